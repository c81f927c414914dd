"""Bounds on the work that a few lines of config can ask of the lowering."""

import time
from collections.abc import Callable
from typing import Any

from kerasbridge import limits
from kerasbridge.errors import ConversionError
from kerasbridge.spec import LayerSpec, ModelSpec, leaves
from kerasbridge.tracing import Builder, Tensor, lift
from kerasbridge.tracing.tables import require_table
from reference_engine.errors import TooLargeError
from reference_engine.ops import Op


class BoundedBuilder(Builder):
    """Refuses a model whose conversion outgrows what its weights could explain."""

    def __init__(self, model: ModelSpec) -> None:
        super().__init__()
        if _calls(model.layers, 0) > limits.MAX_CALLS:
            raise _past_a_limit(f"it calls layers more than {limits.MAX_CALLS:,} times")
        stored = sum(array.nbytes for layer in model.walk() for array in layer.weights.values())
        self._bytes_left = limits.FREE_TABLE_BYTES + limits.MAX_WEIGHT_GROWTH * stored
        self._seconds = limits.LOWERING_SECONDS + stored // limits.LOWERING_BYTES_PER_SECOND
        self._start = time.thread_time()

    def spend(self, size: int = 0) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _past_a_limit("its settings call for tables far larger than its weights")
        if time.thread_time() - self._start > self._seconds:
            raise _past_a_limit(f"its layers take more than {self._seconds} s to translate")

    def add(self, op: Op, inputs: list[str | None], role: str | None = None) -> tuple[str, ...]:
        known = len(self._ops)
        outputs = super().add(op, inputs, role)
        is_new = role is None or len(self._ops) > known
        self.spend(sum(array.nbytes for array in op.weights.values()) if is_new else 0)
        return outputs

    def folded(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A call on constants alone, which NumPy computes. Tracing it first tells its size."""
        try:
            rehearsal = leaves(function(lift(Builder(), args[0]), *args[1:], **kwargs))
        except TooLargeError:
            raise
        except Exception:  # some operands, such as a shape, cannot be traced
            rehearsal = []
        for value in rehearsal:
            if isinstance(value, Tensor):
                require_table(*map(int, value.shape))
        result = function(*args, **kwargs)
        self.spend(sum(getattr(value, "nbytes", 0) for value in leaves(result)))
        return result


def _calls(layers: list[LayerSpec], path_length: int) -> int:
    """Counted beforehand, since nested models that call one another multiply."""
    total = 0
    for layer in layers:
        if (length := path_length + len(layer.name)) > limits.MAX_NAME_LENGTH:
            raise _past_a_limit(f"a layer's name has over {limits.MAX_NAME_LENGTH:,} characters")
        total += max(len(layer.calls), 1) * (1 + _calls(layer.children, length))
    return total


def _past_a_limit(what: str) -> ConversionError:
    return ConversionError(f"it is past a limit: {what}.")
