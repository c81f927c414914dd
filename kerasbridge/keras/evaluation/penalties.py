"""What regularisers add to the loss."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from kerasbridge.errors import NotSupportedError
from kerasbridge.keras import regularizers
from kerasbridge.keras.evaluation.conventions import current
from kerasbridge.keras.tensors import Tensor
from reference_engine.ir.graph import Graph
from reference_engine.utils.arrays import Array

if TYPE_CHECKING:
    from kerasbridge.keras.modelling.layer import Layer
    from kerasbridge.keras.modelling.model import Model


def weight_penalty(model: "Model") -> float:
    scope = current().penalties
    if scope == "none":
        return 0.0
    counted = set(map(id, model.trainable_weights if scope == "trainable" else model.weights))
    pairs = [pair for pair in model.regularized() if id(pair[1]) in counted]
    return sum(float(regularizers.get(given)(variable)) for given, variable in pairs)


def activity_penalty(activities: Sequence[tuple[Any, Array]]) -> float:
    conventions = current()
    if conventions.penalties == "none":
        return 0.0
    return sum(
        float(regularizer(Tensor(values))) / (len(values) if conventions.activity_per_row else 1)
        for regularizer, values in activities
    )


def watched_values(model: "Model", graph: Graph) -> list[tuple[Any, str]]:
    """Each activity regulariser, with each value of the graph that it applies to."""
    found = []
    for path, regularizer in _activity_regularizers(model, ""):
        if "/" in path and model.writer.family == "keras1":
            continue  # it looks for them under inputs that the inner layers were not called on
        values = [value for call in graph.layers if call.name == path for value in call.outputs]
        if not values or None in values:
            raise NotSupportedError(
                f"evaluate cannot compute the activity regulariser of {path!r}; "
                "score what predict gives."
            )
        found += [(regularizer, str(value)) for value in values]
    return found


def _activity_regularizers(holder: "Layer", prefix: str) -> Iterator[tuple[str, Any]]:
    for layer in holder.sublayers:
        if type(layer).__name__ == "ActivityRegularization":
            config = layer.get_config()
            yield prefix + layer.name, regularizers.L1L2(config.get("l1"), config.get("l2"))
        elif layer.activity_regularizer is not None:
            yield prefix + layer.name, regularizers.get(layer.activity_regularizer)
        yield from _activity_regularizers(layer, f"{prefix}{layer.name}/")
