"""Which stored layer is which of an architecture's, where their names and their order disagree.

Keras goes by order. Automatic names, such as `dense_2`, only count the layers as they are made.
"""

import re
from collections.abc import Sequence
from typing import Literal

from kerasbridge.errors import ConversionError
from kerasbridge.reader.spec import LayerSpec

WeightsBy = Literal["order", "name"]


def stem(name: str) -> str:
    """`simplernn`, for the class SimpleRNN and for the names that any release gives its layers."""
    return re.sub(r"(_\d+)+$|_", "", name).lower()


def is_automatic(layer: LayerSpec) -> bool:
    return stem(layer.name) in (stem(layer.source_kind), layer.kind.lower())


def pair(
    layers: Sequence[LayerSpec],
    names: Sequence[str],
    shapes: Sequence[object],
    by: WeightsBy | None,
) -> list[int]:
    """For each layer, its position among as many stored ones, which have `names` and `shapes`."""
    in_order = list(range(len(layers)))
    if by == "order" or len(set(names)) < len(names):
        return in_order
    # An automatic name means nothing once the count has shifted.
    shifted = {stem(layer.name) for layer in layers if layer.name not in names}
    known = {
        layer: names.index(layer.name)
        for layer in layers
        if layer.name in names and not (is_automatic(layer) and stem(layer.name) in shifted)
    }
    others = iter(sorted(set(in_order) - set(known.values())))
    by_name = [known[layer] if layer in known else next(others) for layer in layers]
    moved = [layer for index, layer in enumerate(layers) if by_name[index] != index]
    doubtful = [layer for layer in moved if layer in known and is_automatic(layer)]
    if by is None and doubtful and [shapes[index] for index in by_name] == list(shapes):
        raise undecided(doubtful[0])
    for layer in moved:
        layer.depart("weights found by name, not by order")
    return by_name


def undecided(layer: LayerSpec) -> ConversionError:
    return ConversionError(
        f"layer {layer.name!r} gets other weights by their order than by their automatic names, "
        "and both fit.\nPass --weights-by order, as Keras loads them, if the script has made its "
        "layers in another order. Pass --weights-by name if it has listed or frozen them otherwise."
    )
