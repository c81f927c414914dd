"""What a graph remembers of its source, beyond the numbers: enough to hand it back as it was."""

from kerasbridge.errors import ConversionError
from reference_engine.ir.graph import Graph

# Each target puts one of these where its users will see it, and `verify` looks for it there.
APPROXIMATE = "Approximate: made by refit, so its outputs differ from the original model's."
APPROXIMATE_NAME = "approximate_refit"  # Keras keeps no text but the model's name


def is_approximate(graph: Graph) -> bool:
    """Whether `refit` made the model."""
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
