"""From a graph to the layers of a RustyML Sequential, or to everything that stands in the way."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from kerasbridge import strict
from kerasbridge.errors import ConversionError
from kerasbridge.reader.containers.postcard import StoredLayer
from kerasbridge.targets.refusal import Refusals, Unsupported
from reference_engine import ShapeError, ops
from reference_engine.functions.activations import LINEAR, Activation
from reference_engine.ir.graph import Graph, Input, Node
from reference_engine.ir.shapes import Free, Shape, TensorType
from reference_engine.ops.recurrence import has_mask
from reference_engine.passes.prune import pruned

Fixed = tuple[int, ...]  # the shape of a value for one sample

_OTHER_TARGETS = "The ONNX and PyTorch exports have none of these limits."
_MASKS = "it makes or uses a mask, and RustyML has no masks"
_NO_SHAPE = "Unknown"  # what the crate stores for a layer that is built without one

_ACTIVATIONS = {
    Activation("linear"): "Linear",
    Activation("relu"): "ReLU",
    Activation("leaky_relu", 0): "ReLU",
    Activation("sigmoid"): "Sigmoid",
    Activation("tanh"): "Tanh",
    Activation("softmax"): "Softmax",
    Activation("selu"): "SELU",
    Activation("softplus"): "Softplus",
    Activation("softsign"): "Softsign",
    Activation("exponential"): "Exponential",
    Activation("hard_sigmoid", 1 / 6): "HardSigmoid",
}
_PARAMETERS = {"leaky_relu": ("LeakyReLU", "negative_slope"), "elu": ("ELU", "alpha")}


@dataclass
class RustLayer:
    """A layer's entry in the weights file, and the Rust that constructs it."""

    stored: StoredLayer
    arguments: list[object]  # of `new`, apart from the activation
    activation: str | None = None
    suffix: str = "?"
    label: str = ""

    @property
    def constructor(self) -> str:
        arguments = [*self.arguments, *filter(None, [self.activation])]
        return f"{self.stored.kind}::new({', '.join(map(str, arguments))}){self.suffix}"


class Stack(NamedTuple):
    """A graph as the layers of a RustyML Sequential."""

    graph: Graph
    layers: list[RustLayer]
    input_shape: tuple[int | None, ...]  # without the batch axis; None where any length will do


def translate(graph: Graph) -> Stack:
    """The graph's layers, or a ConversionError that names all that RustyML lacks."""
    graph = pruned(graph)
    stacker, refusals = _Stacker(graph), Refusals("RustyML")
    _check_ends(graph, refusals)
    for node in graph.nodes:
        with refusals.collecting(node.layer):
            stacker.add(node)
    refit = [strict.REMEDY] if any(map(strict.strict_violations, graph.ops.values())) else []
    refusals.check(*refit, _OTHER_TARGETS)
    if not stacker.layers:
        raise ConversionError("Cannot export to RustyML: the model computes nothing.")
    shape = stacker.types[graph.inputs[0].name].shape if stacker.sized else graph.inputs[0].shape
    return Stack(graph, stacker.layers, tuple(n if isinstance(n, int) else None for n in shape[1:]))


def literal(number: float | None) -> str:
    """The shortest Rust literal that gives this float32."""
    return str(np.float32(number))


def _check_ends(graph: Graph, refusals: Refusals) -> None:
    makers = {name: node.layer for node in graph.nodes for name in node.outputs}
    if graph.dtype == "float64":
        refusals.add(graph.inputs[0].name, "the model is float64, and RustyML is float32")
    for spec in graph.inputs[1:]:
        refusals.add(spec.name, "it is a further input, and a Sequential has only one")
    for name in graph.outputs[1:]:
        refusals.add(
            makers.get(name, name), "it gives a further output, and a Sequential has only one"
        )


def _activation(activation: Activation) -> str:
    if activation in _ACTIVATIONS:
        return f"Activation::{_ACTIVATIONS[activation]}"
    if activation.name in _PARAMETERS and 0 < (activation.parameter or 0) < 1e38:
        name, key = _PARAMETERS[activation.name]
        return f"Activation::{name} {{ {key}: {literal(activation.parameter)} }}"
    raise Unsupported(f"RustyML lacks the activation {activation}")


def _sample_types(graph: Graph) -> dict[str, TensorType]:
    """Every value's type for one row of the trained length or, failing that, of any that fits."""

    def shape(spec: Input, length: int) -> Shape:
        sizes = zip(spec.shape, spec.declared or (None,) * len(spec.shape), strict=True)
        return (1, *[n if isinstance(n, int) else m or length for n, m in sizes][1:])

    for length in (16, 256, 4096, 65536):
        try:
            return graph.infer([shape(spec, length) for spec in graph.inputs])
        except ShapeError:
            continue
    raise ConversionError(
        f"Cannot export to RustyML: no input of one row fits the model.\n{_OTHER_TARGETS}"
    )


def _text(shape: Sequence[int | None]) -> str:
    return f"({', '.join(map(str, shape))})"


@dataclass
class _Stacker:
    """Appends the layers for one node after another. Every op that it accepts has a single input
    and output, so a graph of them is a chain."""

    graph: Graph
    layers: list[RustLayer] = field(default_factory=list)
    sized: bool = False  # a constructor holds the input's length

    def __post_init__(self) -> None:
        graph = self.graph
        self.types: dict[Any, Any] = _sample_types(graph)
        self.kinds = {call.name: call.kind for call in graph.layers}
        self.used = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs)}
        masks = {node.inputs[1] for node in graph.nodes if has_mask(node)}
        self.masking = {node.layer for node in graph.nodes if masks.intersection(node.outputs)}

    def add(self, node: Node) -> None:
        if self.kinds.get(node.layer) == "Bidirectional":
            raise Unsupported("RustyML has no Bidirectional", *strict.strict_violations(node.op))
        if isinstance(node.op, ops.Constant):
            return  # the op that reads it is refused
        if layer := self.layer_for(node):
            self.layers.append(replace(layer, label=layer.label or node.layer))

    def layer_for(self, node: Node) -> RustLayer | None:
        op, (x, y) = node.op, (self.types[name].shape for name in (node.inputs[0], node.outputs[0]))
        match op:
            case ops.SimpleRNN() | ops.LSTM() | ops.GRU() if not isinstance(op, ops.ConvLSTM):
                return self.recurrent(node, op)
            case ops.Dense():
                return _dense(op, x)
            case ops.Embedding():
                stored = StoredLayer("Embedding", _NO_SHAPE, list(op.weights.values()))
                return RustLayer(stored, [op.input_dim, op.output_dim])
            case ops.Conv() if len(op.size) == 1 == op.groups:
                return self.convolution(op, x, y)
            case ops.Pool() if len(op.size) == 1 and op.function == "max":
                return self.pooling(op, x, y)
            case ops.BatchNorm() | ops.LayerNorm() | ops.PReLU():
                return self.per_feature(node, op, x)
            case ops.Dropout(style="plain"):
                return RustLayer(StoredLayer("Dropout", _NO_SHAPE), [literal(op.rate), "vec![]"])
            case ops.Dropout():
                return None
            case ops.Activate():
                return self.activate(node, op.activation, x)
            case ops.Reshape() if node.layer not in self.masking and len(node.inputs) == 1:
                return self.reshape(node, x, y)
            case ops.Repeat() if op.axis == 1 and self.follows_new_axis(node):
                self.layers.pop()
                return RustLayer(StoredLayer("RepeatVector", _NO_SHAPE), [op.count])
            case ops.Cast() if op.to == "float" and node.inputs[0] == self.graph.inputs[0].name:
                return None  # RustyML takes every input as floats
        if node.layer in self.masking:
            raise Unsupported(_MASKS)
        raise Unsupported(
            f"the export has no RustyML layer for {self.kinds.get(node.layer, op.kind)}"
        )

    def recurrent(self, node: Node, op: ops.Recurrent) -> RustLayer:
        lacking = {
            "return_sequences": op.return_sequences,
            "go_backwards": op.reverse,
            "stateful layers": op.stateful,
            "masks": has_mask(node),
            "initial states": len(node.inputs) > 2,
            "returned states": not self.used.isdisjoint(node.outputs[1:]),
            f"{op.activation} in a cell": not op.activation.elementwise,
        }
        needs = [feature for feature, needed in lacking.items() if needed]
        if reasons := strict.strict_violations(op) + [
            f"RustyML has no {feature}" for feature in needs
        ]:
            raise Unsupported(*reasons)
        stored = StoredLayer(op.kind, _text((None, op.units)), list(op.weights.values()))
        return RustLayer(stored, [op.input_dim, op.units], _activation(op.activation))

    def convolution(self, op: ops.Conv, x: Fixed, y: Fixed) -> RustLayer:
        if op.window.spans != op.size:
            raise Unsupported("RustyML has no dilation")
        suffix = "?"
        if op.padding != ((0, 0),):
            same = op.window._replace(padding="same")
            if op.padding != "same" and (op.strides != (1,) or op.padding != same.pads(x[1:2])):
                raise Unsupported("RustyML pads only as `valid` or `same`, and never causally")
            suffix += ".with_padding(PaddingType::Same)"
        arguments = [op.filters, op.size[0], self.shape_argument(x), op.strides[0]]
        stored = StoredLayer("Conv1D", _text(y), list(op.weights.values()))
        return RustLayer(stored, arguments, _activation(op.activation), suffix)

    def pooling(self, op: ops.Pool, x: Fixed, y: Fixed) -> RustLayer:
        if not op.strides == op.size == op.window.spans or op.padding != ((0, 0),):
            raise Unsupported(
                "the export pools only without padding, in strides of the pool's size"
            )
        return RustLayer(
            StoredLayer("MaxPooling1D", _text(y)), [op.size[0], self.shape_argument(x)]
        )

    def per_feature(
        self, node: Node, op: ops.BatchNorm | ops.LayerNorm | ops.PReLU, x: Fixed
    ) -> RustLayer:
        self.require_fixed(node)
        arrays, shape = list(op.weights.values()), self.shape_argument(x)
        if isinstance(op, ops.PReLU):
            alpha = np.broadcast_to(arrays[0], x)[0]
            return RustLayer(StoredLayer("PReLU", _text(x), [alpha]), [shape, 0.0])
        if op.axes != (len(x) - 1,):
            raise Unsupported("the export normalises only along the last axis")
        if not 0 < np.float32(op.epsilon) < np.inf:
            raise Unsupported(f"RustyML needs a positive epsilon, not {op.epsilon}")
        momentum = [0.99] if isinstance(op, ops.BatchNorm) else []
        stored = StoredLayer(f"{op.kind}alization", _text(x), arrays)
        return RustLayer(stored, [shape, *momentum, literal(op.epsilon)])

    def activate(self, node: Node, activation: Activation, x: Fixed) -> RustLayer | None:
        if activation.name == "softmax":
            return RustLayer(StoredLayer("Softmax", _NO_SHAPE), [], suffix="")
        last = next((it for it in reversed(self.layers) if it.stored.kind != "Dropout"), None)
        if (
            last
            and last.stored.kind in ("Dense", "Conv1D")
            and last.activation == _activation(LINEAR)
        ):
            last.activation = _activation(activation)
            last.label += f" and {node.layer}"
            return None
        # Anywhere else, a layer that multiplies by the identity carries it.
        if len(x) == 2:
            weights = {"kernel": np.eye(x[1], dtype="f4"), "bias": np.zeros((1, x[1]))}
            return _dense(ops.Dense(x[1], x[1], activation, weights=weights), x)
        if len(x) != 3:
            raise Unsupported(f"the export applies no activation to {len(x)}-D values")
        window: Any = {"size": (1,), "strides": (1,), "dilation": (1,), "padding": ((0, 0),)}
        weights = {"kernel": np.eye(x[2], dtype="f4")[None], "bias": np.zeros(x[2])}
        op = ops.Conv(**window, channels=x[2], filters=x[2], activation=activation, weights=weights)
        return self.convolution(op, x, x)

    def reshape(self, node: Node, x: Fixed, y: Fixed) -> RustLayer:
        rows = {self.graph.types[name].shape[:1] for name in (str(node.inputs[0]), *node.outputs)}
        if len(rows) > 1 or len(y) < 2:
            raise Unsupported("it reshapes the batch axis, which RustyML keeps")
        self.require_fixed(node)
        shape, stored = self.shape_argument(x), _text((None, *y[1:]))
        if len(y) == 2 and 3 <= len(x) <= 5 and self.kinds.get(node.layer) != "Reshape":
            return RustLayer(StoredLayer("Flatten", stored), [shape])
        return RustLayer(StoredLayer("Reshape", stored), [f"vec!{list(y[1:])}"])

    def follows_new_axis(self, node: Node) -> bool:
        """RepeatVector is a reshape from (batch, n) to (batch, 1, n), and then a repeat."""
        shape = self.types[node.inputs[0]].shape
        last = self.layers[-1] if self.layers else None
        reshaped = last is not None and (last.stored.kind, last.label) == ("Reshape", node.layer)
        return reshaped and self.kinds.get(node.layer) == "RepeatVector" and len(shape) == 3

    def shape_argument(self, shape: Sequence[int | None]) -> str:
        self.sized |= len(shape) > 2
        return f"vec!{list(shape)}"

    def require_fixed(self, node: Node) -> None:
        varies = any(isinstance(n, Free) for n in self.graph.types[str(node.inputs[0])].shape[1:])
        if varies and None in (self.graph.inputs[0].declared[1:] or [None]):
            raise Unsupported("RustyML fixes its input's length, and the model declares none")


def _dense(op: ops.Dense, x: Fixed) -> RustLayer:
    if len(x) != 2:
        raise Unsupported("RustyML's Dense takes only (batch, features), and no sequences")
    stored = StoredLayer("Dense", _text((None, op.units)), list(op.weights.values()))
    return RustLayer(stored, [op.input_dim, op.units], _activation(op.activation))
