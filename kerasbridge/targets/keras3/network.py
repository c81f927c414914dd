"""A Keras model as plain data: layers, their calls, and the tensors between those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from reference_engine.utils.trees import leaves

LAYERS = "keras.layers"
Sizes = tuple[int | None, ...]
# These hand an implicit mask on, and never compute with it.
MASK_BLIND = frozenset(
    """Dense Activation ReLU LeakyReLU ELU PReLU LayerNormalization Identity Dropout AlphaDropout
    GaussianDropout SpatialDropout1D SpatialDropout2D SpatialDropout3D""".split()
)


@dataclass(eq=False)
class SavedLayer:
    """A layer or, with another `module`, an operation."""

    kind: str
    config: dict[str, Any]
    name: str = ""  # as wanted; the archive makes it legal and distinct
    source: str = ""  # the source layer that it is part of
    original: bool = False  # whether `name` is that layer's own, and so has the first claim
    module: str = LAYERS
    weights: dict[str, list[np.ndarray]] = field(default_factory=dict)  # by path under the layer
    built_for: Sizes | None = None  # its input's shape, which Keras cannot always infer
    inner: "Network | None" = None  # of a nested model

    @property
    def is_operation(self) -> bool:
        return self.module.startswith("keras.src.ops")

    def recurrent_setting(self, key: str) -> bool:
        """A setting of a recurrent layer, also if it is inside a Bidirectional."""
        return bool(self.config.get("layer", self.entry())["config"].get(key))

    def entry(self) -> dict[str, Any]:
        """As Keras serialises an object."""
        return {"module": self.module, "class_name": self.kind, "config": self.config}


@dataclass(eq=False)
class SavedCall:
    """One call of a layer. An input layer's has no arguments."""

    layer: SavedLayer
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def tensors(self) -> list["SavedTensor"]:
        return [x for x in leaves([self.args, self.kwargs]) if isinstance(x, SavedTensor)]


@dataclass(eq=False)
class SavedTensor:
    """Output number `index` of a call."""

    call: SavedCall
    index: int = 0
    masked: bool = False  # some releases of Keras send an implicit mask along with it
    shape: Sizes | None = None  # known for the values of the graph, and not for steps between them
    dtype: str = "float32"

    @property
    def layer(self) -> SavedLayer:
        return self.call.layer


class MaskStart(NamedTuple):
    """`layer`, called on `x`, gives what `call` gives, and starts the mask by itself."""

    call: SavedCall
    layer: SavedLayer
    x: SavedTensor


class Network(NamedTuple):
    """A Keras model, given by its inputs and outputs."""

    inputs: list[SavedTensor]
    outputs: list[SavedTensor]
    input_keys: Sequence[str] = ()  # of a model that takes a dictionary
    output_keys: Sequence[str] = ()
    sequential: bool = False  # whether to be a Sequential, if it is a plain stack
    mask_starts: Mapping[SavedTensor, MaskStart] = {}  # by mask


def input_tensor(name: str, shape: Sizes, dtype: str) -> SavedTensor:
    """The tensor of a new input layer."""
    layer = SavedLayer("InputLayer", {"batch_shape": shape, "dtype": dtype}, name, original=True)
    return SavedTensor(SavedCall(layer), shape=shape, dtype=dtype)


def walk(network: Network) -> tuple[list[SavedCall], list[SavedLayer]]:
    """Depth first from the outputs: the calls as they finish, and the layers as they are met."""
    finished: dict[SavedCall, None] = {}
    met: dict[SavedLayer, None] = {}
    pending = [(y.call, False) for y in reversed(network.outputs)]
    while pending:
        call, returning = pending.pop()
        if returning:
            finished[call] = None
        elif call not in finished:
            met[call.layer] = None
            pending += [(call, True), *((x.call, False) for x in reversed(call.tensors))]
    return list(finished), list(met)


def in_keras_order(network: Network) -> list[SavedLayer]:
    """The layers as `model.layers` will list them, which decides where their weights are stored.

    That is by distance from the outputs, and then as a depth-first walk meets them.
    """
    calls, met = walk(network)
    call_depths: dict[SavedCall, int] = {}
    depths: dict[SavedLayer, int] = {}
    for call in reversed(calls):
        depth = depths[call.layer] = max(call_depths.get(call, 0), depths.get(call.layer, 0))
        for x in call.tensors:
            call_depths[x.call] = max(call_depths.get(x.call, 0), depth + 1)
    unused = [x.layer for x in network.inputs if x.layer not in depths]
    return sorted(unused + met, key=lambda layer: -depths.get(layer, 0))
