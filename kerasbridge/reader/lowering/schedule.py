"""The order in which a model's layers are called."""

from collections import defaultdict

from kerasbridge.errors import ConversionError
from kerasbridge.reader.spec import Call, LayerSpec, ModelSpec, Ref
from reference_engine.utils.trees import leaves

Key = tuple[str, int]  # a layer's name, and which of its calls


def schedule(model: ModelSpec) -> list[tuple[LayerSpec, int, Call]]:
    """The calls that the outputs need, deepest first, as Keras runs them."""
    specs = {spec.name: spec for spec in model.layers}
    sources = _sources(model, specs)
    depths: dict[Key, int] = {}
    layer_depths: dict[str, int] = defaultdict(int)
    for key in reversed(sources):
        depths[key] = layer_depths[key[0]] = max(depths.get(key, 0), layer_depths[key[0]])
        for source in sources[key]:
            depths[source] = max(depths[key] + 1, depths.get(source, 0))
    # Keras' order within one depth matters only where attention strips its inputs' masks.
    # Elsewhere, the file's order reads better.
    exact = any(layer.kind == "MultiHeadAttention" for layer in model.walk())
    places = {name: 0 if exact else place for place, name in enumerate(specs)}
    order = sorted(filter(sources.__contains__, depths), key=lambda k: (-depths[k], places[k[0]]))
    return [(specs[name], index, specs[name].calls[index]) for name, index in order]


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
