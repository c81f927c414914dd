"""What kernels need beyond Numba's Python: pointers, records, calls by address and atomics."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeAlias, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typeconv import Conversion
from numba.core.typing import Context, Signature
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_cast,
    models,
    overload,
    register_jitable,
    register_model,
    unbox,
)

from reference_engine.fast.target import IS_X86
from reference_engine.fast.vector import call_llvm
from reference_engine.utils.arrays import Array

# Kernels allocate nothing and never raise, so they need neither reference counts nor checks.
OPTIONS = {"_nrt": False, "error_model": "numpy"}
helper = register_jitable(**OPTIONS)  # a function that both kernels and Python may call

FLOAT = np.dtype(np.float32)
LINE = 64  # bytes in a cache line
# The types of a record's fields. Each takes eight bytes.
Int: TypeAlias = Annotated[Any, types.int64]
Ints: TypeAlias = Annotated[Any, types.CPointer(types.int64)]
Floats: TypeAlias = Annotated[Any, types.CPointer(types.float32)]
Flags: TypeAlias = Annotated[Any, types.CPointer(types.uint8)]


@cache
def record_type(record: type) -> types.Type:
    """Numba's type for a named tuple of such fields, or of other such tuples."""
    return types.BaseTuple.from_types(annotated_types(record), record)


def annotated_types(owner: Callable[..., object]) -> list[types.Type]:
    """Of a record's fields or of a kernel's parameters."""
    hints = get_type_hints(owner, include_extras=True)
    hints.pop("return", None)
    return [record_type(h) if isinstance(h, type) else h.__metadata__[0] for h in hints.values()]


class Pinned:
    """A record in memory, for a kernel to read. It keeps alive the arrays that it points to."""

    def __init__(self, record: NamedTuple) -> None:
        self.record: Any = record
        self._memory = np.array(words(record), np.int64)
        self.address = self._memory.ctypes.data


def words(field: tuple[Any, ...] | Array | int) -> list[int]:
    """A record's fields as integers: each array becomes its address."""
    if isinstance(field, tuple):
        return [word for inner in field for word in words(inner)]
    return [field.ctypes.data if isinstance(field, np.ndarray) else field]


def aligned_zeros(size: int) -> Array:
    """`size` float32 zeros that start on a cache line."""
    memory = np.zeros(size + LINE // 4, FLOAT)
    return memory[-memory.ctypes.data % LINE // 4 :][:size]


def reader(record: type) -> Any:
    """A function with which a kernel reads a pinned record of this class from its address."""

    @intrinsic
    def read(typing_context: Context, address: types.Type) -> Any:
        def generate(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            values: Sequence[ir.Value],
        ) -> Any:
            kind = context.get_value_type(signature.return_type)
            return builder.load(builder.inttoptr(values[0], kind.as_pointer()))

        return record_type(record)(types.int64), generate

    return read


def _lowered(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, values: emit(builder, *values)


@intrinsic
def call(typing_context: Context, routine: types.Type, arguments: types.Type) -> Any:
    """Call the routine at this address on a record."""

    def emit(builder: ir.IRBuilder, routine: ir.Value, arguments: ir.Value) -> None:
        slot = cgutils.alloca_once_value(builder, arguments)
        kind = ir.FunctionType(ir.VoidType(), [slot.type])
        builder.call(builder.inttoptr(routine, kind.as_pointer()), [slot])

    fields = zip(arguments, annotated_types(arguments.instance_class), strict=True)
    fits = all(typing_context.can_convert(*pair) for pair in fields)
    return (types.void(types.int64, arguments), _lowered(emit)) if fits else None


class ArrayArgument(types.CPointer):
    """A C-contiguous array that reaches a kernel as a pointer to its data; None becomes null.

    Numba's own array arguments would cost more than the arithmetic of a streamed step.
    """

    def __init__(self, dtype: types.Type) -> None:
        super().__init__(dtype)
        self.name = f"array argument of {dtype}"

    def can_convert_to(self, context: Context, other: types.Type) -> Any:
        return Conversion.safe if other == types.CPointer(self.dtype) else None


register_model(ArrayArgument)(models.PointerModel)
lower_cast(ArrayArgument, types.CPointer)(lambda context, builder, source, target, value: value)


@unbox(ArrayArgument)
def _array_data(kind: ArrayArgument, array: ir.Value, c: Any) -> NativeValue:
    pointer = cgutils.alloca_once_value(c.builder, c.context.get_constant_null(kind))
    with c.builder.if_then(c.builder.icmp_unsigned("!=", array, c.pyapi.borrow_none())):
        # `PyArray_DATA`: in NumPy's binary interface, the field after the object's head.
        field = cgutils.pointer_add(c.builder, array, object.__basicsize__, pointer.type)
        c.builder.store(c.builder.load(field), pointer)
    return NativeValue(c.builder.load(pointer))


@intrinsic
def given(typing_context: Context, pointer: types.Type) -> Any:
    """Whether the pointer is not null."""
    return types.boolean(pointer), _lowered(cgutils.is_not_null)


@intrinsic
def workspace(typing_context: Context, memory: types.Type, size: types.Type) -> Any:
    """`memory` from its first whole cache line on or, if it is null, `size` zeros on the stack."""

    def emit(builder: ir.IRBuilder, memory: ir.Value, size: ir.Value) -> Any:
        absent = cgutils.is_null(builder, memory)
        count = builder.select(absent, size, size.type(0))
        stack = builder.alloca(ir.FloatType(), count)
        cgutils.memset(builder, stack, builder.mul(count, count.type(4)), 0)
        address = builder.ptrtoint(builder.select(absent, stack, memory), size.type)
        address = builder.and_(builder.add(address, size.type(LINE - 1)), size.type(-LINE))
        return builder.inttoptr(address, memory.type)

    return types.CPointer(types.float32)(memory, types.int64), _lowered(emit)


@intrinsic
def as_ints(typing_context: Context, pointer: types.Type) -> Any:
    """The same address, as a pointer to integers."""

    def emit(builder: ir.IRBuilder, pointer: ir.Value) -> Any:
        return builder.bitcast(pointer, ir.IntType(64).as_pointer())

    return types.CPointer(types.int64)(pointer), _lowered(emit)


@intrinsic
def _moved(typing_context: Context, pointer: types.Type, count: types.Type) -> Any:
    signature = types.CPointer(pointer.dtype)(pointer, types.int64)
    return signature, _lowered(lambda builder, pointer, count: builder.gep(pointer, [count]))


@overload(operator.add, jit_options=OPTIONS)
def _pointer_arithmetic(pointer, count):  # type: ignore[no-untyped-def]
    if isinstance(pointer, types.CPointer):
        return lambda pointer, count: _moved(pointer, count)


@intrinsic
def copy(typing_context: Context, target: types.Type, source: types.Type, count: types.Type) -> Any:
    """Copy `count` floats."""

    def emit(builder: ir.IRBuilder, target: ir.Value, source: ir.Value, count: ir.Value) -> None:
        cgutils.raw_memcpy(builder, target, source, count, itemsize=4)

    return types.void(target, source, types.int64), _lowered(emit)


@intrinsic
def atomic_read(typing_context: Context, counter: types.Type) -> Any:
    return types.int64(counter), _lowered(lambda builder, p: builder.load_atomic(p, "acquire", 8))


@intrinsic
def atomic_increment(typing_context: Context, counter: types.Type) -> Any:
    def emit(builder: ir.IRBuilder, counter: ir.Value) -> Any:
        return builder.atomic_rmw("add", counter, ir.IntType(64)(1), "acq_rel")

    return types.int64(counter), _lowered(emit)


@intrinsic
def increment_from(typing_context: Context, counter: types.Type, expected: types.Type) -> Any:
    """Add one if the counter holds `expected`, and tell whether it did."""

    def emit(builder: ir.IRBuilder, counter: ir.Value, expected: ir.Value) -> Any:
        following = builder.add(expected, expected.type(1))
        return builder.extract_value(builder.cmpxchg(counter, expected, following, "seq_cst"), 1)

    return types.boolean(counter, types.int64), _lowered(emit)


@intrinsic
def pause(typing_context: Context) -> Any:
    """Let some tens of cycles pass."""

    def emit(builder: ir.IRBuilder) -> None:
        if IS_X86:
            call_llvm(builder, "x86.sse2.pause", ir.VoidType())
        else:
            builder.fence("seq_cst")

    return types.void(), _lowered(emit)
