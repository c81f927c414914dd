"""The cross-entropies of `K` and `keras.ops`, which are the losses without their last mean."""

from typing import Any

from kerasbridge.keras import release
from kerasbridge.keras.unsupported import module_at


def _loss(name: str, target: Any, output: Any, **settings: Any) -> Any:
    if release.current().family == "keras1":  # it took the output first
        target, output = output, target
    # The losses load on demand, since few programs use them.
    return getattr(module_at("keras.evaluation.formulas"), name)(target, output, **settings)


def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Any:
    return _loss("binary_entropies", target, output, from_logits=from_logits)


def categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Any:
    return _loss("categorical_crossentropy", target, output, from_logits=from_logits, axis=axis)


def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Any:
    return _loss(
        "sparse_categorical_crossentropy", target, output, from_logits=from_logits, axis=axis
    )


FUNCTIONS = {
    function.__name__: function
    for function in (binary_crossentropy, categorical_crossentropy, sparse_categorical_crossentropy)
}
