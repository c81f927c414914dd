"""What the names of a nested model's arrays tell, where their order does not.

Names can be stale, as after renaming a layer, so they count only where they add up.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Container
from itertools import groupby

from kerasbridge.dialects.slots import Slot
from kerasbridge.raw import StoredArray
from kerasbridge.spec import LayerSpec

Place = tuple[LayerSpec, Slot]
_SEARCHED = 300  # characters at the end of a name


def _owner(array: StoredArray, layer_names: Container[str], exact: bool = False) -> str:
    """The innermost of these layers in `model/conv_1/kernel:0` or in `conv_1_W:0`, or else ''.

    A layer's name may hold slashes, and TensorFlow 1 numbers the names that it has seen before.
    """
    *scopes, leaf = array.name[-_SEARCHED:].split("/")[-8:]
    names = ["/".join(scopes[a:b]) for b in range(len(scopes), 0, -1) for a in range(b)]
    if not exact:
        names += [re.sub(r"_\d+$", "", name) for name in names]
        names += [leaf[: found.start()] for found in re.finditer("_[A-Za-z]", leaf)][::-1]
    return next((name for name in names if name in layer_names), "")


def in_named_order(layer: LayerSpec, places: list[Place], arrays: list[StoredArray]) -> list[Place]:
    """Frozen arrays are stored last, and not every release records what was frozen."""
    members = [member for part in layer.walk() if part.model for member in part.model.layers]
    owners = {part: member.name for member in members for part in member.walk()}
    waiting: dict[str, deque[Place]] = defaultdict(deque)
    for place in places:
        waiting[owners.get(place[0], layer.name)].append(place)
    named = [_owner(array, waiting) for array in arrays]
    if Counter(named) != {name: len(queue) for name, queue in waiting.items()}:
        return places
    return [waiting[name].popleft() for name in named]


def claimants(
    layer: LayerSpec, customs: list[LayerSpec], arrays: list[StoredArray], expected: int
) -> list[LayerSpec | None]:
    """The custom layer that each array belongs to, or None for the `expected` others."""
    if not customs or (len(customs) == 1 and not expected):
        return [customs[0] if customs else None] * len(arrays)
    holders: dict[str, LayerSpec | None] = {}
    for part in layer.walk():
        held = part.inner.get("layer", part)
        if not part.model:
            holders[part.name] = held if held in customs else None
    names = [_owner(array, holders) for array in arrays]
    if sum(holders.get(name) is None for name in names) <= expected:
        return [holders.get(name) for name in names]
    # A Sequential inside a custom layer names its arrays after neither, but they stand together.
    names = [_owner(array, holders, exact=True) for array in arrays]
    runs = [("", 0), *((name, len(list(run))) for name, run in groupby(names)), ("", 0)]
    found: list[LayerSpec | None] = []
    for (before, _), (name, count), (after, _) in zip(runs, runs[1:], runs[2:], strict=False):
        near = {holders.get(n) for n in ([name] if name else [before, after])} - {None}
        found += [near.pop() if len(near) == 1 else None] * count
    return found
