"""What a graph remembers of its source, beyond the numbers: enough to hand it back as it was."""

import re

from kerasbridge.errors import ConversionError
from reference_engine.graph import Graph, Node

# Each target puts one of these where its users will see it, and `verify` looks for it there.
APPROXIMATE = "Approximate: made by refit, so its outputs differ from the original model's."
APPROXIMATE_NAME = "approximate_refit"  # Keras keeps no text but the model's name


def is_approximate(graph: Graph) -> bool:
    return "approximate" in graph.metadata


def input_keys(graph: Graph) -> list[str]:
    """Of a model that takes a dictionary."""
    return [spec.name for spec in graph.inputs] if graph.metadata.get("keyed_inputs") else []


def output_keys(graph: Graph) -> list[str]:
    """Of a model that returns a dictionary."""
    keys = list(graph.metadata.get("output_keys") or ())
    if len(set(keys)) < len(keys):
        raise ConversionError("The model's metadata is malformed: two outputs have the same key.")
    return keys


def dropout_rate(graph: Graph, layer: str, setting: str = "rate") -> float:
    """0 where none is recorded."""
    rate = graph.metadata.get("dropout", {}).get(layer, {}).get(setting, 0.0)
    return rate if 0 < rate < 1 else 0.0


def is_frozen(graph: Graph, layer: str) -> bool:
    """Whether the layer is frozen, or a nested model around it."""
    frozen = graph.metadata.get("frozen_layers", ())
    return f"{layer}/".startswith(tuple(f"{name}/" for name in frozen))


def is_weight(constant: Node, layer_kind: str) -> bool:
    """Whether a constant is one of its layer's trained arrays, which go by their own names."""
    unnamed = re.search(r"/constant([#_]\d+)?$", constant.name)
    floats = constant.op.weights["value"].dtype.kind == "f"
    return floats and not unnamed and layer_kind not in ("Normalization", "Rescaling")
