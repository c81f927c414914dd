"""Objects that Keras finds by name and stores as configs, such as initialisers and losses."""

from collections.abc import Callable, Container, Mapping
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

    def __init__(
        self, kind: str, members: Mapping[str, Any], lacking: Callable[[], Container[str]] = tuple
    ) -> None:
        """A name that the release is `lacking` can only have meant an object of the user's."""
        self.kind, self.members, self.lacking = kind, members, lacking

    def get(self, identifier: Any) -> Any:
        if isinstance(identifier, str | dict):
            return self.deserialize(identifier)
        if identifier is not None and not callable(identifier):
            raise ValueError(f"{identifier!r} does not identify a {self.kind}")
        return identifier() if isinstance(identifier, type) else identifier

    def deserialize(self, config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
        if not isinstance(config, str | dict):
            return self.get(config)
        name, settings = _stored_parts(config)
        found = self._find(name, custom_objects, may_be_ours=not _is_foreign(config))
        if not isinstance(found, type):
            if settings:
                raise UnknownName(f"The {self.kind} {name!r:.100} has settings, but is no class.")
            return found
        if settings is not None and hasattr(found, "from_config"):
            return found.from_config(settings)
        return found(**settings or {})

    def _find(self, name: str, custom_objects: Mapping[str, Any] | None, may_be_ours: bool) -> Any:
        from kerasbridge.keras.modelling import names

        ours = self.members.get(name) if may_be_ours and name not in self.lacking() else None
        for found in ((custom_objects or {}).get(name), names.find(name), ours):
            if callable(found):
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


def _stored_parts(stored: str | dict[str, Any]) -> tuple[str, dict[str, Any] | None]:
    """The name of a stored object, and its settings if it is an instance."""
    if isinstance(stored, str):
        return stored, None
    entry = decode(stored)
    if "class_name" not in entry:  # Keras 1
        name, settings = entry.pop("name", None), entry
    elif entry["class_name"] == "function":
        name, settings = entry.get("config"), None
    else:
        name, settings = (
            entry.get("registered_name") or entry["class_name"],
            entry.get("config", {}),
        )
    if not isinstance(name, str) or not isinstance(settings, dict | None):
        raise UnknownName(f"{stored!r:.100} names no class or function")
    return name, settings


def _is_foreign(stored: str | dict[str, Any]) -> bool:
    """Whether the entry says that its class is not Keras' own, whatever it is called."""
    if isinstance(stored, str) or "module" not in stored or stored.get("class_name") == "function":
        return False
    return str(stored["module"]).partition(".")[0] not in ("keras", "tf_keras", "tensorflow")
