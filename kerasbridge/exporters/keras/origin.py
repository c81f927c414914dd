"""What a graph's metadata says about the Keras model that it came from."""

from typing import NamedTuple

from kerasbridge.errors import MALFORMED, ConversionError
from reference_engine.graph import Graph


class Origin(NamedTuple):
    functional: bool
    input_keys: list[str] | None
    output_keys: list[str] | None
    frozen: set[str]
    dropout: dict[tuple[str, str], float]  # by layer and setting


def origin_of(graph: Graph) -> Origin:
    facts = graph.metadata
    try:
        keys = facts.get("output_keys")
        if keys and len(set(map(str, keys))) != len(graph.outputs):
            raise ValueError("the keys do not match the outputs")
        return Origin(
            bool(facts.get("functional")),
            [spec.name for spec in graph.inputs] if facts.get("keyed_inputs") else None,
            list(map(str, keys)) if keys else None,
            set(facts.get("frozen_layers", ())),
            {
                (layer, key): rate
                for layer, rates in facts.get("dropout", {}).items()
                for key, rate in rates.items()
                if 0 < rate < 1
            },
        )
    except MALFORMED as error:
        raise ConversionError(f"The model's metadata is malformed: {error!s:.200}") from error
