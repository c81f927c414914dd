"""What a weights file says about its layers, and whether that suits an op."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from reference_engine import Activation
from reference_engine.ir.graph import Graph, Node
from reference_engine.models.sequential import Usage
from reference_engine.ops import Activate, Constant, Op, Recurrent

Half = Literal["forward", "backward"] | None  # of a bidirectional layer
_BIASES = ("bias", "recurrent_bias")


@dataclass(eq=False)
class StoredOp:
    """The arrays that a file holds for one op."""

    name: str
    # By the kind of op that it may be, the arrays in that op's order. Biases may be absent.
    forms: Mapping[str, Sequence[np.ndarray]]
    settings: Mapping[str, Collection[Any]] = field(default_factory=dict)  # the values it allows
    half: Half = None

    def __str__(self) -> str:
        shapes = [array.shape for array in next(iter(self.forms.values()))]
        return _described(self.name, " or ".join(self.forms), self.half, shapes)


class Contents(NamedTuple):
    """Each series is in running order. How several interleave, the file does not say."""

    series: list[list[StoredOp]]
    if_ambiguous: str = ""
    # How the recurrent ops were used, once it is known which arrays are whose.
    usages: Callable[["Pairs"], dict[str, Usage]] = lambda pairs: {}


class Place(NamedTuple):
    """An op of a graph that holds weights."""

    node: Node
    settings: dict[str, Any]

    @property
    def half(self) -> Half:
        halves: dict[str, Half] = {"/forward": "forward", "/backward": "backward"}
        return halves.get(self.node.name.removeprefix(self.node.layer))

    def __str__(self) -> str:
        op = self.node.op
        return _described(self.node.layer, op.kind, self.half, list(op.weight_shapes().values()))

    def has_shape_of(self, stored: StoredOp) -> bool:
        """Apart from the biases, whose mismatch deserves a message of its own."""
        shapes = self.node.op.weight_shapes()
        wanted = [shape for name, shape in shapes.items() if name not in _BIASES]
        given = [array.shape for array in stored.forms.get(self.node.op.kind, ())]
        return self.half == stored.half and given[: len(wanted)] == wanted

    def differences(self, stored: StoredOp) -> list[str]:
        op = self.node.op
        found = [
            f"it has {key}={_shown(self.settings[key])}, and the weights are for "
            f"{key}={' or '.join(map(_shown, allowed))}"
            for key, allowed in stored.settings.items()
            if key in self.settings and _rounded(self.settings[key]) not in map(_rounded, allowed)
        ]
        if found:
            return found
        for name, array in self.weights_from(stored).items():
            if array.dtype.kind != "f":
                found.append(f"its {name} is stored as {array.dtype}, so it is quantised")
            elif array.shape != op.weights[name].shape:
                found.append(f"its {name} has shape {op.weights[name].shape}, not {array.shape}")
            elif name not in op.parameter_names and array.any():
                found.append(f"it has use_bias=False, and the file holds a {name}")
        return found

    def weights_from(self, stored: StoredOp) -> dict[str, np.ndarray]:
        op = self.node.op
        absent = {name: np.zeros(op.weights[name].shape) for name in _BIASES if name in op.weights}
        return absent | dict(zip(op.weights, stored.forms[op.kind], strict=False))


Pairs = list[tuple[Place, StoredOp]]


def places_of(graph: Graph) -> list[Place]:
    """In running order, and a shared op once."""
    following = {n.inputs[0]: n.op.activation for n in graph.nodes if isinstance(n.op, Activate)}
    places: dict[str, Place] = {}
    for node in graph.nodes:
        if _is_trained(node.op):
            settings = node.op.settings()
            # An activation is the same within a layer and as the next one.
            if str(settings.get("activation")) == "linear" and not isinstance(node.op, Recurrent):
                settings["activation"] = following.get(node.outputs[0], settings["activation"])
            places.setdefault(node.name, Place(node, settings))
    return list(places.values())


def _is_trained(op: Op) -> bool:
    return bool(op.param_count if isinstance(op, Constant) else op.weights)


def _described(name: str, kind: str, half: Half, shapes: list[tuple[int, ...]]) -> str:
    kind = f"the {half} {kind} of a bidirectional layer" if half else kind
    return f"{name!r:.80} ({kind}: {', '.join(map(str, shapes))})"


def _shown(value: object) -> str:
    if not isinstance(value, Activation):
        return repr(value)
    plain = value.parameter is None
    return f'"{value.name}"' if plain else f'Activation("{value.name}", {value.parameter:.8g})'


def _rounded(value: object) -> Any:
    """Keras records some numbers in float32."""
    if isinstance(value, Activation):
        return value.name, _rounded(value.parameter)
    return np.float32(value) if isinstance(value, float) else value


def cell_kind(recurrent_kernel_shape: Sequence[int]) -> str | None:
    """The cell whose recurrent kernel has this shape."""
    units, width = recurrent_kernel_shape
    return {units: "SimpleRNN", 3 * units: "GRU", 4 * units: "LSTM"}.get(width) if units else None
