"""What a container holds, before any of it is given a meaning."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

DIRECTIONS = ("forward_layer", "backward_layer")  # of a Bidirectional


class StoredArray(NamedTuple):
    name: str
    value: np.ndarray


@dataclass
class StoredWeights:
    """Arrays by group, each group in the order in which Keras wrote it.

    In the `listed` layout (legacy HDF5, SavedModel, live models) a group is a top-level layer's
    name, and holds that layer's trainable arrays and then the others. In the `tree` layout
    (`.keras`, `.weights.h5`) it is the path before `/vars`, such as `layers/lstm/cell`.
    """

    layout: Literal["listed", "tree"]
    groups: dict[str, list[StoredArray]]
    layer_names: dict[str, str] = field(default_factory=dict)  # by group, where a tree has them
    # What stateful layers had reached, by path: ("encoder", "bidirectional", "forward_layer").
    states: dict[tuple[str, ...], list[np.ndarray]] = field(default_factory=dict)


@dataclass
class RawModel:
    container: str  # for people: "HDF5 whole model"
    config: dict[str, Any] | None  # {"class_name": ..., "config": ...}; None for weights alone
    weights: StoredWeights | None  # None for an architecture alone
    keras_version: str | None = None
    backend: str | None = None
    weights_file: "RawModel | None" = None  # if the weights are another file's: all that it holds
    training_config: dict[str, Any] | None = None  # what `compile` was given
