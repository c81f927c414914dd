"""Finding the layers and variables among the attributes of a user's class, in Keras' order.

Keras 3 lists them in the order in which they were added. Before that, the contents of a list stood
together, at the place of its attribute.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kerasbridge.keras.modelling.state import LayerState
from kerasbridge.keras.tensors import Variable


class Trackable:
    """The base of layers."""

    _bridge: LayerState


def _noting(method: Callable[..., Any]) -> Callable[..., Any]:
    def changed(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if self.state:
            note(self.state, self[-1] if method is list.append else self)
        return result

    return changed


class WatchedList(list[Any]):
    state: LayerState | None = None
    append, extend, insert = _noting(list.append), _noting(list.extend), _noting(list.insert)
    __setitem__ = _noting(list.__setitem__)


class WatchedDict(dict[Any, Any]):
    state: LayerState | None = None
    __setitem__, update = _noting(dict.__setitem__), _noting(dict.update)


def watched(state: LayerState, value: Any) -> Any:
    """An attribute's new value, as a container that reports what is added to it."""
    if type(value) in (list, dict):
        value = WatchedList(value) if type(value) is list else WatchedDict(value)
        value.state = state
    note(state, value)
    return value


def note(state: LayerState, value: Any) -> None:
    for _, thing in held_by(value, ""):
        state.held.setdefault(thing)


def held_by(value: Any, path: str, by_key: bool = False) -> Iterator[tuple[str, Any]]:
    """The layers and variables in a value, each with its path, such as `blocks/0`."""
    if isinstance(value, Trackable | Variable):
        yield path, value
    elif isinstance(value, dict | list | tuple):
        items: Iterable[Any] = value.items() if isinstance(value, dict) else enumerate(value)
        if by_key and isinstance(value, dict):
            items = sorted(items, key=lambda item: str(item[0]))
        for key, item in items:
            if not isinstance(item, str | int | float):
                yield from held_by(item, f"{path}/{key}", by_key)


def parts_of(layer: Trackable, kind: type, keras3: bool) -> dict[Any, list[str]]:
    """The layers or variables that a layer holds, in order, each with the paths to it."""
    found: dict[Any, list[str]] = {}
    for name, value in vars(layer).items():
        for path, thing in held_by(value, name, by_key=True):
            if isinstance(thing, kind) and thing is not layer:
                found.setdefault(thing, []).append(path)
    if not keras3:
        return found
    places = {key: place for place, key in enumerate(layer._bridge.held)}
    return dict(sorted(found.items(), key=lambda item: places.get(item[0], len(places))))


def nested(value: Any, replace: Callable[[Any], Any]) -> Any:
    """A value with only its layers, replaced, in the containers that hold them."""
    if isinstance(value, Trackable):
        return replace(value)
    if not isinstance(value, dict | list | tuple):
        return None
    items = (
        nested(item, replace) for item in (value.values() if isinstance(value, dict) else value)
    )
    return [item for item in items if item is not None]
