"""Stand-ins for what we lack, and the search for a name that a module does not define itself."""

import sys
from abc import ABCMeta
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn

from kerasbridge.errors import NotSupportedError
from kerasbridge.keras import paths

_PLUMBING = ("inert", "installing", "unsupported", "versions")


def refuse(name: str) -> NoReturn:
    raise NotSupportedError(
        f"{name} is not part of kerasbridge's Keras API, which only runs trained models. "
        "Take its use out of the program, or run that part with TensorFlow."
    )


class Missing(ABCMeta):
    """The type of stand-ins. They are classes, so they suit bases, annotations and `isinstance`."""

    _stands_for: str

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):  # Python and libraries probe for protocols
            raise AttributeError(name)
        return missing(f"{cls._stands_for}.{name}")

    def _refuse(cls, *args: object, **kwargs: object) -> NoReturn:
        refuse(cls._stands_for)

    # A missing constant must not pass for a value.
    __call__ = __bool__ = __iter__ = __getitem__ = __int__ = __float__ = __index__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _refuse
    __truediv__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __repr__(cls) -> str:
        return f"<{cls._stands_for}, which kerasbridge lacks>"


_stand_ins: dict[str, Missing] = {}


def missing(dotted_name: str) -> Any:
    """Something to import, subclass, hold and take attributes of, which refuses to be used."""
    if dotted_name not in _stand_ins:
        module, _, name = dotted_name.rpartition(".")
        members = {
            "_stands_for": dotted_name,
            "__module__": module,
            "__new__": lambda *args, **kwargs: refuse(dotted_name),  # as pickle makes objects
        }
        _stand_ins.setdefault(dotted_name, Missing(name, (), members))
    return _stand_ins[dotted_name]


class Namespace(ModuleType):
    """A module of some generation that we have no file for. It shows the names of its `homes`."""

    def __init__(self, path: str, homes: list[str]) -> None:
        super().__init__(path)
        self.__spec__ = ModuleSpec(path, None, is_package=True)
        self.__path__ = []
        self._homes = homes
        self._hidden: Any = missing(path)  # what its import has replaced, as `layers.merge`'s does

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [name for home in self._homes for name in _public_names(module_at(home))]
        if name == "__version__" and self._homes:
            return module_at(self._homes[0]).__version__
        return _search(self, self.__name__, name, self._homes)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self._hidden(*args, **kwargs)


def fallback(module_name: str) -> Callable[[str], Any]:
    """A module's `__getattr__`: its submodules, what `paths` gives it, and otherwise stand-ins."""
    path = paths.public_name(module_name)
    borrowed = paths.BORROWED.get(path, {})

    def __getattr__(name: str) -> Any:
        module = sys.modules[module_name]
        if name == "__path__":  # any module may have been a package once
            return []
        if name == "__all__":
            return _public_names(module)
        if has_submodule(module, name):
            return import_module(f"{module_name}.{name}")
        lender = paths.listed(paths.BORROWED, path, name)
        homes = [lender] if lender else [home for home in borrowed if borrowed[home] == "*"]
        return _search(module, path, name, homes)

    return __getattr__


def module_at(path: str) -> ModuleType:
    return import_module(paths.module_name(path))


def has_submodule(module: ModuleType, name: str) -> bool:
    folders = vars(module).get("__path__")
    return bool(folders and not name.startswith("_") and PathFinder.find_spec(name, folders))


def inner_module(path: str, name: str) -> ModuleType | None:
    if same := paths.listed(paths.SAME, path, name):
        return module_at(same)
    homes = paths.listed(paths.INNER, path, name)
    return None if homes is None else Namespace(f"{path}.{name}", homes.split())


def _search(module: ModuleType, path: str, name: str, homes: list[str]) -> Any:
    found = None if name.startswith("__") else _lookup(path, name, homes)
    if found is not None:
        setattr(module, name, found)  # so that the next use costs nothing
        return found
    if name.startswith("_"):
        raise AttributeError(f"module {path!r} has no attribute {name!r}")
    return missing(f"{path}.{name}")


def _lookup(path: str, name: str, homes: list[str]) -> Any:
    if inner := inner_module(path, name):
        return inner
    if kind := paths.listed(paths.INERT, path, name):
        return getattr(module_at("keras.inert"), kind)
    candidates = (getattr(module_at(home), name, None) for home in homes)
    return next((c for c in candidates if c is not None and not isinstance(c, Missing)), None)


def _public_names(module: ModuleType) -> list[str]:
    """What `import *` gives: not what the module imports for its own use."""
    path = paths.public_name(module.__name__)
    names = list(vars(module).get("__all__", ()))
    names = names or [name for name in dir(module) if _is_public(module, name)]
    for home, lent in paths.BORROWED.get(path, {}).items():
        names += _public_names(module_at(home)) if lent == "*" else lent.split()
    for listed in (*paths.INERT.get(path, {}).values(), paths.STARRED.get(path, "")):
        names += listed.split()
    return [name for name in names if not name.startswith("_")]


def _is_public(module: ModuleType, name: str) -> bool:
    origin = getattr(getattr(module, name), "__module__", None) or ""
    return origin.startswith(paths.PACKAGE) and origin.rpartition(".")[2] not in _PLUMBING
