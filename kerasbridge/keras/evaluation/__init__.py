"""`compile` and `evaluate`, with the numbers of the release that wrote the model."""

from typing import Any


def __getattr__(name: str) -> Any:
    """Regularisers use parts of this package, and should not pay for the rest."""
    if name != "Compiled":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kerasbridge.keras.evaluation.compiled import Compiled

    return Compiled
