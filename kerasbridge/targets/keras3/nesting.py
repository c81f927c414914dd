"""Keras loads a model by recursing along its layers, so a very deep one is cut into parts."""

from collections.abc import Iterator
from typing import Any

from kerasbridge.targets.keras3.network import (
    Network,
    SavedCall,
    SavedLayer,
    SavedTensor,
    input_tensor,
    walk,
)
from reference_engine.utils.trees import map_leaves

MAX_DEPTH = 850  # Python allows 1,000 frames, of which the caller and Keras need some
_PART = 400  # calls


def shallow(network: Network) -> Network:
    """The network itself or, if that is too deep, a chain of nested models that does the same."""
    calls = [call for call in walk(network)[0] if call.args]
    depths: dict[SavedCall, int] = {}
    for call in calls:
        depths[call] = 1 + max(depths.get(x.call, 0) for x in call.tensors)
    if max(depths.values(), default=0) <= MAX_DEPTH:
        return network
    last_uses = {x: place for place, call in enumerate(calls) for x in call.tensors}
    last_uses |= dict.fromkeys(network.outputs, len(calls))
    made: dict[SavedCall, list[SavedTensor]] = {}
    for x in last_uses:
        made.setdefault(x.call, []).append(x)
    outer = {x: x for x in network.inputs}
    for number, (part, results) in enumerate(_parts(calls, made, last_uses), 1):
        sources = list(dict.fromkeys(x for call in part for x in call.tensors if x in outer))
        layer = SavedLayer(
            "Functional", {}, f"part_{number}", inner=_detached(part, sources, results)
        )
        arguments = [outer[x] for x in sources]
        call = SavedCall(layer, [arguments if len(arguments) > 1 else arguments[0]])
        outer |= {
            y: SavedTensor(call, n, shape=y.shape, dtype=y.dtype) for n, y in enumerate(results)
        }
    return network._replace(outputs=[outer[y] for y in network.outputs])


def _parts(
    calls: list[SavedCall],
    made: dict[SavedCall, list[SavedTensor]],
    last_uses: dict[SavedTensor, int],
) -> Iterator[tuple[list[SavedCall], list[SavedTensor]]]:
    """Runs of calls, each with the tensors that outlive it. Those need a known shape."""
    start, alive = 0, dict[SavedTensor, None]()
    for end, call in enumerate(calls, 1):
        alive |= dict.fromkeys(made[call])
        for x in call.tensors:
            if last_uses[x] < end:
                alive.pop(x, None)
        if end == len(calls) or (end - start >= _PART and all(x.shape for x in alive)):
            yield calls[start:end], list(alive)
            start, alive = end, {}


def _detached(
    part: list[SavedCall], sources: list[SavedTensor], results: list[SavedTensor]
) -> Network:
    """The calls as a model of their own: they are rewired to new inputs."""
    inputs = {x: input_tensor("part_input", x.shape or (), x.dtype) for x in sources}

    def rewired(x: object) -> Any:
        return inputs.get(x, x) if isinstance(x, SavedTensor) else x

    for call in part:
        call.args, call.kwargs = map_leaves(rewired, (call.args, call.kwargs))
    return Network(list(inputs.values()), results)
