"""Locally connected layers: a convolution with another kernel at every position."""

import math
from typing import Any

import numpy as np

from kerasbridge.reader.lowering import activations
from kerasbridge.reader.lowering.core import bias_of
from kerasbridge.reader.lowering.layer import Blocker, CalledLayer
from kerasbridge.reader.lowering.registry import lowers
from kerasbridge.reader.lowering.windows import channels_first, convolution_window
from reference_engine.ir.shapes import fixed
from reference_engine.tracing import Tensor
from reference_engine.tracing.tables import counting, require_table


@lowers("LocallyConnected1D LocallyConnected2D")
def locally_connected(layer: CalledLayer) -> Tensor:
    first, window, filters = channels_first(layer), convolution_window(layer), layer.get("filters")
    x: Any = layer.x
    x = np.moveaxis(x, 1, -1) if first else x
    batch, channels, space = x.shape[0], int(x.shape[-1]), tuple(map(int, x.shape[1:-1]))
    if window.padding == "same":  # here, an even window leans to the left
        window = window._replace(padding=tuple((n // 2, (n - 1) // 2) for n in window.size))
    positions = [fixed(n, "an axis") for n in window.output_space(space)]
    # For each position, the flat indices of its taps; -1 where they fall on padding.
    window.check()
    require_table(*positions, *window.size)
    taps = window.view(counting(math.prod(space)).reshape(1, *space, 1), fill=-1)
    taps = taps.reshape(math.prod(positions), -1)
    kernel = _kernel(layer, taps, space, channels, positions) * (taps >= 0)[..., None, None]
    seen = np.take(x.reshape(batch, -1, channels), np.maximum(taps, 0), 1)
    y: Any = np.einsum("bptc,ptcf->bpf", seen, layer.constant(kernel, "kernel"))
    y, bias = y.reshape(batch, *positions, filters), bias_of(layer, *positions, filters)
    if first:  # Keras reshapes the bias where a transposition was meant
        y, bias = np.moveaxis(y, -1, 1), bias.reshape(filters, *positions)
    return activations.applied(layer, y + layer.constant(bias, "bias"))


def _kernel(
    layer: CalledLayer,
    taps: np.ndarray,
    space: tuple[int, ...],
    channels: int,
    positions: list[int],
) -> np.ndarray:
    """The kernel of any `implementation` as (positions, taps, channels, filters)."""
    first, filters, (count, width) = channels_first(layer), layer.get("filters"), taps.shape
    match layer.get("implementation", 1):
        case 1:
            kernel = layer.weight("kernel", count, width * channels, filters)
            if first:
                return kernel.reshape(count, channels, width, filters).swapaxes(1, 2)
            return kernel.reshape(count, width, channels, filters)
        case 2:  # a dense matrix from every input to every output
            if first:
                dense = layer.weight("kernel", channels, *space, filters, *positions)
                dense = dense.reshape(channels, -1, filters, count).transpose(3, 1, 0, 2)
            else:
                dense = layer.weight("kernel", *space, channels, *positions, filters)
                dense = dense.reshape(-1, channels, count, filters).transpose(2, 0, 1, 3)
            return dense[np.arange(count)[:, None], taps]
        case 3:  # that matrix's connected entries, output by output
            entries = layer.weight("kernel", int((taps >= 0).sum()) * channels * filters)
            kernel = np.zeros((count, width, channels, filters), entries.dtype)
            connected = np.broadcast_to((taps >= 0)[..., None, None], kernel.shape)
            order = (3, 0, 2, 1) if first else (0, 3, 1, 2)
            kernel.transpose(order)[connected.transpose(order)] = entries
            return kernel
    raise Blocker("its implementation is unknown")
