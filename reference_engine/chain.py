"""A list of layers as a Graph, and the layers that are compositions of ops."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reference_engine import ops
from reference_engine.errors import ConfigError, ShapeError, WeightError
from reference_engine.graph import Graph, Input, LayerCall, Node
from reference_engine.ops import Op, Recurrent
from reference_engine.ops.base import Precision
from reference_engine.shapes import Array, Kind, TensorType

# As in Keras, these hand a mask on, and any other op ends it.
_KEEP_MASK = (ops.Dense, ops.Activate, ops.PReLU, ops.BatchNorm, ops.LayerNorm)


class Chain:
    """A graph under construction: each layer continues from `value` and its `mask`."""

    def __init__(self, source: Input, dtype: Precision) -> None:
        self.source, self.dtype = source, dtype
        self.value = source.name
        self.mask: str | None = None
        self.types = {source.name: TensorType(source.shape, source.kind)}
        self.nodes: list[Node] = []
        self.calls: list[LayerCall] = []
        self.layer = ""

    def append(self, name: str, layer: "Op | Composite") -> None:
        self.layer, before = name, self.value
        try:
            if isinstance(layer, Composite):
                layer.extend(self)
            else:
                self._apply(layer)
        except ShapeError as error:
            raise ShapeError(f"layer {name!r}: {error}") from None
        call = sum(earlier.name == name for earlier in self.calls)
        self.calls.append(LayerCall(name, type(layer).__name__, call, (before,), (self.value,)))

    def _apply(self, op: Op) -> None:
        x = self.value
        if isinstance(op, Recurrent):
            self.value = self.recur(op, self.layer)
            self.mask = self.mask if op.return_sequences else None
            return
        self.value = self.emit(op, x, name=self.layer)
        if isinstance(op, ops.Embedding) and op.mask_zero:
            self.mask = self.differs(x, 0)
        elif not isinstance(op, _KEEP_MASK):
            self.mask = None

    def emit(self, op: Op, *inputs: str, name: str | None = None) -> str:
        """Add a node, and return its first output."""
        unique = f"{self.layer}/{op.kind.lower()}_{len(self.nodes)}"
        try:
            results = op.infer(*(self.types[value] for value in inputs))
        except TypeError:
            raise ConfigError(f"{op.kind} does not take a single input") from None
        outputs = tuple(f"{unique}:{index}" for index in range(len(results)))
        self.types.update(zip(outputs, results, strict=True))
        self.nodes.append(Node(name or unique, op, inputs, outputs, self.layer))
        return outputs[0]

    def recur(self, op: Recurrent, name: str) -> str:
        return self.emit(op, *filter(None, (self.value, self.mask)), name=name)

    def constant(self, number: float, kind: Kind = "float") -> str:
        return self.emit(
            ops.Constant((), kind, weights={"value": np.array(number)}, dtype=self.dtype)
        )

    def differs(self, x: str, number: float) -> str:
        return self.emit(ops.Math("not_equal"), x, self.constant(number, self.types[x].kind))

    def zero_masked_steps(self) -> None:
        if self.mask is not None:
            ones = (1,) * (self.types[self.value].rank - 2)
            real = self.emit(ops.Reshape((None, None, *ones), (0, 1)), self.mask)
            self.value = self.emit(ops.Where(), real, self.value, self.constant(0))

    def graph(self) -> Graph:
        nodes, calls, metadata = tuple(self.nodes), tuple(self.calls), {"output_masks": [self.mask]}
        return Graph((self.source,), nodes, (self.value,), calls, metadata, self.dtype)


class Composite:
    """A layer that is several ops in the graph."""

    @property
    def parts(self) -> Sequence[Op]:
        """Its ops with weights, in Keras' order."""
        return ()

    def extend(self, chain: Chain) -> None:
        raise NotImplementedError

    @property
    def param_count(self) -> int:
        return sum(op.param_count for op in self.parts)

    def get_weights(self) -> list[Array]:
        return [array for op in self.parts for array in op.get_weights()]

    def set_weights(self, *arrays: ArrayLike) -> None:
        """Replace all weights, given in the order of `get_weights`."""
        expected = [array.shape for op in self.parts for array in op.weights.values()]
        if (given := [np.shape(array) for array in arrays]) != expected:
            raise WeightError(f"{type(self).__name__} needs the shapes {expected}, not {given}")
        remaining = iter(arrays)
        for op in self.parts:
            op.set_weights(*[next(remaining) for _ in op.weights])


class Masking(Composite):
    """Marks as padding, and zeroes, the steps whose features all equal `mask_value`."""

    def __init__(self, mask_value: float = 0.0) -> None:
        self.mask_value = mask_value

    def extend(self, chain: Chain) -> None:
        chain.types[chain.value].expect("float", 3)
        chain.mask = chain.emit(
            ops.Reduce("any", (2,)), chain.differs(chain.value, self.mask_value)
        )
        chain.zero_masked_steps()


class Flatten(Composite):
    """Joins all axes but the batch."""

    def extend(self, chain: Chain) -> None:
        chain.value, chain.mask = chain.emit(ops.Reshape((None, -1), (0,)), chain.value), None


class RepeatVector(Composite):
    """From (batch, features) to (batch, n, features)."""

    def __init__(self, n: int) -> None:
        self.repeat = ops.Repeat(1, n)

    def extend(self, chain: Chain) -> None:
        chain.types[chain.value].expect("float", 2)
        step = chain.emit(ops.Reshape((None, 1, None), (0, 1)), chain.value)
        chain.value, chain.mask = chain.emit(self.repeat, step), None


class Bidirectional(Composite):
    """Runs `layer` and a reversed twin, and merges their outputs. Padded steps give zeros."""

    MERGES = ("concat", "sum", "mul", "ave")

    def __init__(
        self, layer: Recurrent, merge_mode: str = "concat", backward_layer: Recurrent | None = None
    ) -> None:
        if not isinstance(layer, Recurrent) or layer.reverse:
            raise ConfigError("Bidirectional wraps a SimpleRNN, LSTM or GRU that runs forwards")
        if merge_mode not in self.MERGES:
            raise ConfigError(f"merge_mode must be one of {self.MERGES}, not {merge_mode!r}")
        twin = backward_layer or _reversed_twin(layer)
        if not twin.reverse or twin.return_sequences != layer.return_sequences:
            raise ConfigError("backward_layer needs reverse=True and the same return_sequences")
        self.forward_layer, self.backward_layer, self.merge_mode = layer, twin, merge_mode

    @property
    def parts(self) -> Sequence[Op]:
        return self.forward_layer, self.backward_layer

    def extend(self, chain: Chain) -> None:
        forward = chain.recur(self.forward_layer, f"{chain.layer}/forward")
        backward = chain.recur(self.backward_layer, f"{chain.layer}/backward")
        merge: Op = ops.Math("multiply" if self.merge_mode == "mul" else "add")
        if self.merge_mode == "concat":
            merge = ops.Concat(chain.types[forward].rank - 1)
        chain.value = chain.emit(merge, forward, backward)
        if self.merge_mode == "ave":
            chain.value = chain.emit(ops.Math("multiply"), chain.value, chain.constant(0.5))
        if not self.forward_layer.return_sequences:
            chain.mask = None
        chain.zero_masked_steps()


def _reversed_twin(layer: Recurrent) -> Recurrent:
    """Freshly initialised. Seeding it with the layer's weights lets one `random_state` fix both."""
    seed = np.random.default_rng(list(layer.weights["kernel"].ravel()[:16].tobytes()))
    changes: dict[str, Any] = {"weights": {}, "random_state": seed}
    return replace(layer, reverse=True, **changes)


def default_name(layer: Op | Composite, taken: Sequence[str]) -> str:
    """Keras' naming: `simple_rnn`, `simple_rnn_1`, ..."""
    stem = re.sub("(?<=[a-z])(?=[A-Z])", "_", type(layer).__name__.replace("ReLU", "relu")).lower()
    names = (f"{stem}_{index}" if index else stem for index in range(len(taken) + 1))
    return next(name for name in names if name not in taken)
