"""The order in which a model's layers are called."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from kerasbridge.errors import ConversionError
from kerasbridge.reader.spec import Call, LayerSpec, ModelSpec, Ref
from reference_engine.utils.trees import leaves

C = TypeVar("C")  # a call
L = TypeVar("L")  # its layer
Key = tuple[str, int]  # a layer's name, and which of its calls


def schedule(model: ModelSpec) -> list[tuple[LayerSpec, int, Call]]:
    """The calls that the outputs need, deepest first, as Keras runs them."""
    specs = {spec.name: spec for spec in model.layers}
    sources = _sources(model, specs)
    depths, _ = depths_of(sources, lambda key: key[0])
    # Keras' order within one depth matters only where attention strips its inputs' masks.
    # Elsewhere, the file's order reads better.
    exact = any(layer.kind == "MultiHeadAttention" for layer in model.walk())
    places = {name: 0 if exact else place for place, name in enumerate(specs)}
    order = sorted(filter(sources.__contains__, depths), key=lambda k: (-depths[k], places[k[0]]))
    return [(specs[name], index, specs[name].calls[index]) for name, index in order]


def depths_of(
    sources: Mapping[C, Sequence[C]], layer_of: Callable[[C], L]
) -> tuple[dict[C, int], dict[L, int]]:
    """How far each call and each layer is from the outputs, as Keras counts it.

    `sources` has the calls that each call reads, for each call after all of those.
    """
    depths: dict[C, int] = {}
    layer_depths: dict[L, int] = defaultdict(int)
    for call in reversed(list(sources)):
        layer = layer_of(call)
        depths[call] = layer_depths[layer] = max(depths.get(call, 0), layer_depths[layer])
        for source in sources[call]:
            depths[source] = max(depths[call] + 1, depths.get(source, 0))
    return depths, layer_depths


def _sources(model: ModelSpec, specs: dict[str, LayerSpec]) -> dict[Key, list[Key]]:
    """The calls that each call reads, for each call after all of those."""
    given = {(ref.layer, 0) for ref in model.inputs}
    done: dict[Key, list[Key]] = {}
    entered: dict[Key, list[Key]] = {}
    stack = [((ref.layer, ref.call), False) for ref in reversed(model.outputs)]
    while stack:
        key, leaving = stack.pop()
        name, index = key
        if leaving:
            done[key] = entered[key]
        elif key in entered and key not in done:
            raise ConversionError(f"its graph has a cycle through layer {name!r}")
        elif key not in entered and key not in given:
            if index >= len(specs[name].calls):
                raise ConversionError(f"its graph is broken: nothing feeds layer {name!r}")
            call = specs[name].calls[index]
            refs = leaves([call.args, call.kwargs])
            entered[key] = [(ref.layer, ref.call) for ref in refs if isinstance(ref, Ref)]
            stack += [(key, True), *((source, False) for source in reversed(entered[key]))]
    return done
