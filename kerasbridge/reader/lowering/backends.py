"""Where Keras 3 computes something else on torch or JAX than on TensorFlow."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kerasbridge.reader.lowering.layer import CalledLayer
from kerasbridge.reader.spec import Assumption
from reference_engine.ops.windows import Window
from reference_engine.tracing import Tensor
from reference_engine.tracing.movement import cut
from reference_engine.tracing.tables import counting


def backend_for(layer: CalledLayer, difference: str, *differing: str) -> str:
    """The writer's backend. If the file leaves one of the `differing` open, a note says so."""
    others = " or ".join(b for b in differing if b in layer.context.writer.other_backends)
    note = Assumption(f"assumes the TensorFlow backend; on {others}, {difference}")
    if others and note not in layer.notes:
        layer.note(note)
    return layer.rules.backend


def _possible_totals(x: Tensor, window: Window) -> list[range]:
    """What the padding of each axis can add up to. It is negative where strides skip the end."""
    totals = []
    for size, span, stride in zip(x.dims[1:-1], window.spans, window.strides, strict=True):
        every = range(span - stride, span)
        if isinstance(size, int):
            total = every[-size % stride]
            every = range(total, total + 1)
        totals.append(every)
    return totals


def _torch_pads(layer: CalledLayer, x: Tensor, window: Window) -> list[tuple[int, int]]:
    totals = [
        span - 1 if stride == 1 else span - 1 - (int(size) - 1) % stride
        for size, span, stride in zip(x.shape[1:-1], window.spans, window.strides, strict=True)
    ]
    if min(totals) < 0 and not layer.rules.torch_padding_crops:
        totals = [max(total, 0) for total in totals]
    return [(total // 2, total - total // 2) for total in totals]


def _cropped(x: Tensor, pads: list[tuple[int, int]]) -> Tensor:
    for axis, (before, after) in enumerate(pads, 1):
        if before < 0:
            x = cut(x, axis, -before, after or None)
    return x


def cropped_by_padding(layer: CalledLayer, x: Tensor, window: Window) -> Tensor:
    """`x` without the positions that torch's negative `same` padding removes."""
    if window.padding != "same" or all(total[0] >= 0 for total in _possible_totals(x, window)):
        return x
    if not layer.rules.torch_padding_crops:
        return x
    if backend_for(layer, "the strides start later", "torch") != "torch":
        return x
    return _cropped(x, _torch_pads(layer, x, window))


def padded_for_average(layer: CalledLayer, x: Any, window: Window) -> tuple[Tensor, Window]:
    """An input and a window that average as the writer did. Uneven padding counts on torch."""
    if window.padding != "same":
        return x, window
    totals = _possible_totals(x, window)
    if not any(len(total) > 1 or total[0] % 2 for total in totals):
        return x, window
    mode = layer.rules.torch_average_padding
    # Repeating the edge does not change the mean of a window of two.
    padded = [size for size, total in zip(window.size, totals, strict=True) if total[-1] > 0]
    if mode == "ignored" or max(padded, default=0) < (3 if mode == "edge" else 2):
        return x, window
    if backend_for(layer, "the padding counts in the mean", "torch") != "torch":
        return x, window
    pads = _torch_pads(layer, x, window)
    x, pads = _cropped(x, pads), [(max(before, 0), max(after, 0)) for before, after in pads]
    if mode == "edge":
        x = np.pad(x, [(0, 0), *pads, (0, 0)], "edge")
        return x, window._replace(padding=((0, 0),) * len(pads))
    # The zeros go to the last axes, whichever ones are uneven.
    zeros = sorted((0, after - before) for before, after in pads)
    even = tuple((before, before) for before, _ in pads)
    x = np.pad(x, [(0, 0), *zeros, (0, 0)])
    return x, window._replace(padding=even)


def resizing_backend(layer: CalledLayer, method: str, antialias: bool = False) -> str:
    """Whose way of resizing to follow. They differ only in bicubic without antialiasing."""
    if method != "bicubic" or antialias:
        return "tensorflow"
    return backend_for(layer, "bicubic has other weights", "jax", "torch")


def operation_settings(layer: CalledLayer, name: str, given: Mapping[str, Any]) -> dict[str, str]:
    """The settings that make one of `keras.ops` compute what the writer's backend did."""
    has = given.get
    if name == "Resize":
        return {
            "backend": resizing_backend(layer, str(has("interpolation")), bool(has("antialias")))
        }
    if name != "Pad" or has("mode") != "symmetric" or layer.rules.torch_mirrors_symmetric:
        return {}
    wide = np.max(given["pad_width"]) > 1  # one mirrored position is the edge
    if wide and backend_for(layer, "the edge is repeated", "torch") == "torch":
        return {"mode": "edge"}
    return {}


def bicubic(x: Any, axis: int, count: int, backend: str) -> Any:
    """Resample one axis. Unlike TensorFlow, the others do not round the positions to a table's.

    torch has a sharper kernel, and repeats the edge where the others leave out what lies beyond.
    """
    length, a = int(x.shape[axis]), -0.75 if backend == "torch" else -0.5
    first, t = np.divmod((counting(count) + 0.5) * length / count - 0.5, 1)
    samples = first.astype(int) + np.arange(-1, 3)[:, None]
    inner = [1 - (a + 3) * d**2 + (a + 2) * d**3 for d in (t, 1 - t)]
    weights = np.array([a * t * (1 - t) ** 2, *inner, a * t**2 * (1 - t)])
    inside = samples.clip(0, length - 1)
    if backend != "torch":
        weights *= samples == inside
        weights /= weights.sum(axis=0)
    weights = np.expand_dims(weights, tuple(range(2, x.ndim + 1 - axis)))
    return sum(np.take(x, places, axis) * w for places, w in zip(inside, weights, strict=True))
