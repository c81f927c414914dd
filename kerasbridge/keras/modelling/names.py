"""The user's objects that a name in a file may mean. A file reaches no others."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar, Token
from functools import partial
from typing import Any, TypeVar

from kerasbridge.errors import ConversionError

T = TypeVar("T")
_registered: dict[str, Any] = {}
_scoped: ContextVar[Mapping[str, Any] | None] = ContextVar("custom_objects", default=None)


def get_custom_objects() -> dict[str, Any]:
    """The objects that every file may name. Programs add to it."""
    return _registered


class CustomObjectScope:
    """A `with` block in which files may also name the objects of these dictionaries."""

    def __init__(self, *objects: Mapping[str, Any] | None, custom_objects: Any = None) -> None:
        self.custom_objects = {
            k: v for o in (*objects, custom_objects) for k, v in (o or {}).items()
        }
        self._tokens: list[Token[Any]] = []

    def __enter__(self) -> "CustomObjectScope":
        self._tokens.append(_scoped.set({**(_scoped.get() or {}), **self.custom_objects}))
        return self

    def __exit__(self, *error: object) -> None:
        _scoped.reset(self._tokens.pop())


custom_object_scope = CustomObjectScope


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[T], T]:
    def register(thing: Any) -> Any:
        _registered[f"{package}>{name or thing.__name__}"] = thing
        return thing

    return register


def get_registered_name(thing: Any) -> str:
    return next((name for name, known in _registered.items() if known is thing), thing.__name__)


def in_scope() -> dict[str, Any]:
    return {**_registered, **(_scoped.get() or {})}


def for_later(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> partial[T]:
    """A call that will find the names that are in scope now."""
    return partial(_in_scope_of, in_scope(), partial(function, *args, **kwargs))


def _in_scope_of(objects: Mapping[str, Any], call: Callable[[], T]) -> T:
    with CustomObjectScope(objects):
        return call()


def find(name: str) -> Any:
    """The object of this name, or None. `Package>name` also finds a plain `name`."""
    known = in_scope()
    return next((known[key] for key in (name, name.rpartition(">")[2]) if key in known), None)


def find_class(name: str) -> Any:
    """Keras 3 records a class without the package under which it is registered."""
    registered = [thing for key, thing in _registered.items() if key.endswith(f">{name}")]
    if (found := find(name)) is None and len(registered) > 1:
        raise ConversionError(f"several packages register {name!r}; pass one in custom_objects")
    return registered[0] if found is None and registered else found


def get_registered_object(name: str, custom_objects: Any = None, module_objects: Any = None) -> Any:
    with CustomObjectScope(module_objects, custom_objects):
        return find(name)


def serialize_keras_object(thing: Any) -> Any:
    if hasattr(thing, "get_config"):
        return {"class_name": get_registered_name(type(thing)), "config": thing.get_config()}
    if callable(thing):
        return {"class_name": "function", "config": get_registered_name(thing)}
    return thing


def deserialize_keras_object(
    config: Any, custom_objects: Any = None, module_objects: Any = None, **options: Any
) -> Any:
    """A layer, or one of the other objects that a user's layer keeps in its config."""
    from kerasbridge.keras import activations, constraints, initializers, regularizers
    from kerasbridge.keras.modelling.loading import deserialize

    if isinstance(config, list | tuple):
        return [deserialize_keras_object(item, custom_objects, module_objects) for item in config]
    with CustomObjectScope(module_objects, custom_objects):
        if not isinstance(config, dict) or "class_name" not in config:
            return (find(config) or config) if isinstance(config, str) else config
        name = str(config["class_name"])
        if name == "function":
            return activations.get(config["config"])
        for module in initializers, regularizers, constraints:
            if isinstance(vars(module).get(name), type):
                return module.deserialize(config)
        return deserialize(config)
