"""`K.function`: the values of any of a model's tensors."""

from collections.abc import Callable
from typing import Any

from kerasbridge.keras.modelling.model import Model
from kerasbridge.keras.unsupported import refuse
from reference_engine.utils.trees import leaves, nested_like


class _LearningPhase(int):
    """Always 0, but a function can tell it among its inputs."""


_PHASE = _LearningPhase(0)


def learning_phase() -> int:
    return _PHASE


symbolic_learning_phase = learning_phase


def function(
    inputs: Any, outputs: Any, updates: Any = None, name: str | None = None
) -> Callable[[Any], Any]:
    if updates:
        refuse("K.function with updates")
    sources = leaves(inputs)
    is_phase = [x is _PHASE for x in sources]
    model = Model([x for x in sources if x is not _PHASE], leaves(outputs))

    def run(values: Any) -> Any:
        given = list(values) if isinstance(values, list | tuple) else [values]
        pairs = list(zip(given, is_phase, strict=False))
        if any(value for value, phase in pairs if phase):
            refuse("Running a model in the learning phase, with its dropout,")
        results = leaves(model.predict_on_batch([value for value, phase in pairs if not phase]))
        return nested_like(outputs, results)

    return run
