"""Objects that Keras finds by name and stores as configs, such as initialisers and losses."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from kerasbridge.reader.dialects.values import decode

Base = TypeVar("Base", bound=type)


class Configured:
    """An object whose settings are its attributes. A class lists them, in order, in `defaults`."""

    defaults: ClassVar[Mapping[str, Any]] = {}
    spellings: ClassVar[Mapping[str, str]] = {}  # other releases' names for them

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        named = {self.spellings.get(key, key): value for key, value in kwargs.items()}
        placed = dict(zip(self.defaults, args, strict=False))
        if len(args) > len(placed):
            raise TypeError(f"{type(self).__name__} takes at most {len(placed)} arguments")
        if wrong := [key for key in named if key in placed or key not in self.defaults]:
            raise TypeError(f"{type(self).__name__} got the unexpected argument {wrong[0]!r}")
        vars(self).update({**self.defaults, **placed, **named})

    def __getattr__(self, name: str) -> Any:
        if name in self.defaults:  # a user's subclass need not call `__init__`
            return self.defaults[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def get_config(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.defaults}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Any:
        return cls(**config)


def subclass(name: str, base: Base, defaults: Mapping[str, Any], **members: Any) -> Base:
    """A class from a row of a table."""
    members.update(defaults=defaults, __module__=base.__module__)
    return type(name, (base,), members)  # type: ignore[return-value]


class UnknownName(ValueError):
    """Neither Keras nor the program has an object of that name."""


class Catalogue:
    """`get`, `serialize` and `deserialize` for one kind of object."""

    def __init__(self, kind: str, members: Mapping[str, Any]) -> None:
        self.kind, self.members = kind, members

    def get(self, identifier: Any) -> Any:
        if isinstance(identifier, str | dict):
            return self.deserialize(identifier)
        if identifier is not None and not callable(identifier):
            raise ValueError(f"{identifier!r} does not identify a {self.kind}")
        return identifier() if isinstance(identifier, type) else identifier

    def deserialize(self, config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
        if not isinstance(config, str | dict):
            return self.get(config)
        name, settings = stored_parts(config)
        found = self.find(name, custom_objects)
        if not isinstance(found, type):
            if settings:
                raise UnknownName(f"The {self.kind} {name!r:.100} has settings, but is no class.")
            return found
        if settings is not None and hasattr(found, "from_config"):
            return found.from_config(settings)
        return found(**settings or {})

    def find(self, name: str, custom_objects: Mapping[str, Any] | None = None) -> Any:
        from kerasbridge.keras.modelling import names

        for found in ((custom_objects or {}).get(name), names.find(name), self.members.get(name)):
            if found is not None:
                return found
        raise UnknownName(
            f"Unknown {self.kind}: {name!r:.100}. If it is your own, pass it in custom_objects."
        )

    @staticmethod
    def serialize(instance: Any) -> Any:
        if instance is None or isinstance(instance, str | dict):
            return instance
        if hasattr(instance, "get_config"):
            return {"class_name": type(instance).__name__, "config": instance.get_config()}
        return instance.__name__


def stored_parts(stored: str | dict[str, Any]) -> tuple[str, dict[str, Any] | None]:
    """The name of a stored object, and its settings if it is an instance."""
    match decode(stored):
        case str(name) | {"class_name": "function", "config": str(name)}:
            return name, None
        case {"class_name": str(name), "config": dict(settings), **rest}:
            return rest.get("registered_name") or name, settings
        case {"class_name": str(name), **rest} if "config" not in rest:
            return name, {}
        case {"name": str(name), **settings}:  # Keras 1
            return name, settings
    raise UnknownName(f"{stored!r:.100} names no class or function")
