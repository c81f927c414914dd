"""Compiling with Numba: once, only what is asked for, and cached on disk.

There are two kinds of code. A *kernel* is ordinary Numba, called from Python, and does the
bookkeeping. A *routine* is SIMD code that a kernel calls by address, so that the matrix product is
compiled once for all layers and a new activation costs only its own few instructions.
"""

import hashlib
import marshal
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, get_type_hints

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from reference_engine.fast.cache import cache_for
from reference_engine.fast.emit import Word
from reference_engine.fast.native import OPTIONS, ArrayArgument, annotated_types, record_type
from reference_engine.fast.target import PROCESSOR
from reference_engine.functions import activations, cells, derivatives
from reference_engine.utils.forks import delaying_forks, foreign_locks

_WRITERS: dict[str, tuple[Callable[..., None], tuple[Any, ...]]] = {}
_ROUTINES: dict[str, Any] = {}  # machine code lives as long as its Python object

foreign_locks.append(global_compiler_lock)


@cache
def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """The compiled function. For a pointer it takes an array, on trust, or None."""
    arguments = tuple(
        ArrayArgument(kind.dtype) if isinstance(kind, types.CPointer) else kind
        for kind in annotated_types(function)
    )
    named = _renamed(function, _fingerprint(function))
    with delaying_forks:
        dispatcher = numba.njit(nogil=True, **OPTIONS)(named)
        dispatcher._cache = cache_for(named)
        # Bypassing the dispatcher saves about half of the cost of a call.
        return dispatcher.compile(arguments)


def routine(write: Callable[..., None], *settings: object) -> int:
    """The address of the code that `write(arguments, *settings)` writes."""
    name = _fingerprint(write, *settings)

    def entry(arguments: Any) -> None:
        _written(name, arguments)

    with delaying_forks:
        if name not in _ROUTINES:
            _WRITERS[name] = write, settings
            named = _renamed(entry, name)
            pointer = types.CPointer(record_type(_argument_class(write)))
            compiled = CFunc(named, ((pointer,), types.void), {}, dict(OPTIONS))
            compiled._cache = cache_for(named)  # type: ignore[attr-defined]
            compiled.compile()
            _ROUTINES[name] = compiled
    return _ROUTINES[name].address


def _argument_class(write: Callable[..., None]) -> Any:
    return next(iter(get_type_hints(write).values()))


@intrinsic(prefer_literal=True)
def _written(typing_context: Context, name: types.Type, arguments: types.Type) -> Any:
    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        write, settings = _WRITERS[name.literal_value]
        fields = cgutils.unpack_tuple(builder, builder.load(values[1]))
        write(_argument_class(write)(*(Word(builder, field) for field in fields)), *settings)

    return types.void(name, arguments), generate


def _fingerprint(function: Callable[..., Any], *settings: object) -> str:
    """A name that changes with anything that the machine code depends on.

    Numba itself notices edits to a function's own file only. A name for each variant also gives
    each its own cache files, so processes that compile at the same time cannot mix them up.
    """
    named = [getattr(setting, "__name__", setting) for setting in settings]
    facts = repr((function.__module__, named, PROCESSOR, numba.__version__, _SOURCES))
    return f"{function.__name__}_{hashlib.sha256(facts.encode()).hexdigest()[:20]}"


def _digest_sources() -> str:
    """The cells and activations also count as loaded: their files may have changed since."""
    here = Path(__file__).parent
    modules = cells, activations, derivatives
    paths = [*sorted(here.glob("*.py")), *(Path(str(module.__file__)) for module in modules)]
    loaded = [value for module in modules for value in vars(module).values()]
    loaded += [*activations.FUNCTIONS.values(), *derivatives.FROM_OUTPUT.values()]
    code = [function.__code__ for function in loaded if isinstance(function, FunctionType)]
    # A frozen application has no sources. There, Numba stamps the cache with its executable.
    texts = [path.read_bytes() for path in paths if path.is_file()]
    # Later versions of marshal's format vary with reference counts.
    return hashlib.sha256(marshal.dumps((code, texts), 2)).hexdigest()


_SOURCES = _digest_sources()


def _renamed(function: Any, name: str) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, name, None, function.__closure__)
    copy.__qualname__ = name
    return copy
