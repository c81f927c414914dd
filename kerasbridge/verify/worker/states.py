"""Giving stateful layers the states in a SavedModel, which `load_weights` leaves out."""

from typing import Any


def restore_states(model: Any, checkpoint: str) -> None:
    """TensorFlow restores whatever a layer holds under the name that its states were saved as."""
    import tensorflow as tf

    for layer in model.submodules:
        if hasattr(layer, "cell") and getattr(layer, "stateful", False):
            layer.keras_api = tf.train.Checkpoint(states=_as_lists(layer.states))
    model.load_weights(checkpoint).expect_partial()


def _as_lists(states: Any) -> Any:
    return [_as_lists(part) for part in states] if isinstance(states, (list, tuple)) else states
