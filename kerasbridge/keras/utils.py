"""`keras.utils`. `paths.BORROWED` adds the helpers for sequences, images and custom objects."""

import inspect
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasbridge.keras import config, release
from kerasbridge.keras.tensors import Tensor
from kerasbridge.keras.unsupported import fallback, module_at
from kerasbridge.keras.versions import is_before


def to_categorical(
    x: Any = None,
    num_classes: int | None = None,
    dtype: Any = None,
    *,
    y: Any = None,  # older names of the first two
    nb_classes: int | None = None,
) -> Any:
    given, count = x if y is None else y, num_classes or nb_classes
    writer = release.current().releases[-1]
    if isinstance(given, Tensor) and writer.family == "keras3":
        is_column = given.ndim > 1 and given.shape[-1] == 1
        if is_column and release.decide("to_categorical", lambda r: r.since("keras3", 3, 4)):
            given = given[..., 0]
        return module_at("keras.ops").one_hot(given, count)
    labels = np.asarray(given).astype(int)
    shape = labels.shape
    if len(shape) > 1 and shape[-1] == 1:
        shape = shape[:-1]
    if len(shape) != 1 and is_before("to_categorical's shape", (2, 1)):
        shape = (labels.size,)
    usual = "float32" if (2, 1, 6) <= writer.version < (3,) else "float64"
    rows = np.zeros((labels.size, count or labels.max() + 1), dtype or usual)
    rows[np.arange(labels.size), labels.ravel()] = 1
    return rows.reshape(*shape, rows.shape[1])


def normalize(x: Any, axis: int | None = -1, order: Any = 2) -> Any:
    if isinstance(x, Tensor) and release.current().family == "keras3":
        return module_at("keras.ops").normalize(x, axis=axis, order=order)
    norms = np.linalg.norm(x, order, axis, keepdims=True)
    if axis == 0 and np.ndim(x) > 1 and release.decide("normalize", _takes_zero_for_last):
        norms = norms[0][..., None]
    return x / np.where(norms == 0, 1, norms)


def _takes_zero_for_last(writer: release.Release) -> bool:
    return writer.family == "keras3" and writer.version < (3, 16)


def probas_to_classes(y_pred: np.ndarray) -> np.ndarray:
    if y_pred.ndim > 1 and y_pred.shape[1] > 1:
        return categorical_probas_to_classes(y_pred)
    return (y_pred.ravel() > 0.5).astype(int)


def categorical_probas_to_classes(p: np.ndarray) -> np.ndarray:
    return np.argmax(p, axis=1)


def set_random_seed(seed: int) -> None:
    if not isinstance(seed, int):
        raise ValueError(f"the seed has to be an integer, and not {seed!r}")
    random.seed(seed)
    np.random.seed(seed)


def to_list(x: Any, allow_tuple: bool = False) -> list[Any]:
    if isinstance(x, list):
        return x
    return list(x) if allow_tuple and isinstance(x, tuple) else [x]


def normalize_tuple(value: Any, n: int, name: str, allow_zero: bool = False) -> tuple[int, ...]:
    sizes = (value,) * n if isinstance(value, int) else tuple(value)
    if len(sizes) != n:
        raise ValueError(f"{name} has to be an integer or {n} of them, and not {value!r}")
    return sizes


def normalize_data_format(value: str | None) -> str:
    data_format = (value or config.image_data_format()).lower()
    if data_format not in ("channels_first", "channels_last"):
        raise ValueError(f"data_format is channels_first or channels_last, and not {value!r}")
    return data_format


def has_arg(fn: Callable[..., Any], name: str, accept_all: bool = False) -> bool:
    found = inspect.getfullargspec(fn)
    return name in found.args + found.kwonlyargs or (accept_all and found.varkw is not None)


__getattr__ = fallback(__name__)
