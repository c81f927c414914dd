"""What programs set up for training, logging or devices, and which cannot change a prediction."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from kerasbridge.keras.unsupported import missing

Function = TypeVar("Function", bound=Callable[..., Any])


def nothing(*args: object, **kwargs: object) -> None:
    pass


def no_devices() -> list[str]:
    return []


@contextmanager
def scope(*args: object, **kwargs: object) -> Iterator[None]:
    yield


def decorator(function: Function | None = None) -> Any:
    return decorator if function is None else function


class ForTraining:
    """An object that only `fit` would use. It keeps its named settings, and refuses the rest."""

    def __init__(self, *args: object, **settings: object) -> None:
        self._settings = settings

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        settings = vars(self).get("_settings", {})
        return settings[name] if name in settings else missing(f"{type(self).__name__}.{name}")

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self).get("_settings", {}))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ForTraining":
        return cls(**config)


def subclasses(base: type, names: str) -> dict[str, type]:
    return {name: type(name, (base,), {"__module__": base.__module__}) for name in names.split()}
