"""Convolutions. The engine is channels-last, so other layouts are transposed."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from kerasbridge.reader.lowering import activations
from kerasbridge.reader.lowering.backends import backend_for, cropped_by_padding
from kerasbridge.reader.lowering.core import adapted, bias_of
from kerasbridge.reader.lowering.layer import Blocker, CalledLayer
from kerasbridge.reader.lowering.registry import Lowering, lowers
from reference_engine.functions.activations import LINEAR, Activation
from reference_engine.ops.windows import Conv, ConvTranspose, Padding, Window
from reference_engine.tracing import Tensor, apply


def rank_of(layer: CalledLayer) -> int:
    return int(next(c for c in layer.kind if c.isdigit()))


def channels_first(layer: CalledLayer) -> bool:
    return {"channels_first": True, "channels_last": False}[
        layer.get("data_format", "channels_last")
    ]


def channels_last(lower: Callable[[CalledLayer, Any], Any]) -> Lowering:
    """Give a lowering its input with the channels last, and put the result's back."""

    @wraps(lower)
    def wrapped(layer: CalledLayer) -> Any:
        x: Any = layer.x
        if not channels_first(layer):
            return lower(layer, x)
        y = lower(layer, np.moveaxis(x, 1, -1))
        return np.moveaxis(y, -1, 1) if y.ndim == x.ndim else y

    return wrapped


def _with_activation(lower: Callable[[CalledLayer, Tensor, Activation], Tensor]) -> Lowering:
    def wrapped(layer: CalledLayer) -> Tensor:
        held, rest = activations.fusable(layer)
        # A softmax works across the last axis of the layer's own layout.
        apart = channels_first(layer) and not held.elementwise
        y = channels_last(lambda _, x: lower(layer, x, LINEAR if apart else held))(layer)
        square = channels_first(layer) and y.dims[-1] == y.dims[1] != 1
        if square and layer.get("use_bias", True) and layer.rules.bias_may_take_wrong_axis:
            raise Blocker(
                "its output is as wide as it has channels, where Keras 3.7 to 3.15 add the bias "
                "along the width on TensorFlow and along the channels on other backends"
            )
        return rest(activations.activate(y, held) if apart else y)

    return wrapped


def convolution_window(layer: CalledLayer) -> Window:
    rank = rank_of(layer)
    size, dilation = layer.sizes("kernel_size", rank), layer.sizes("dilation_rate", rank, 1)
    window = Window(size, layer.sizes("strides", rank, 1), dilation, "same")
    return padded(window, layer.get("padding"), layer.rules.theano)


def padded(window: Window, mode: str, theano: bool) -> Window:
    reach = [span - 1 for span in window.spans]
    padding: dict[str, Padding] = {
        "valid": tuple((0, 0) for _ in reach),
        "causal": tuple((n, 0) for n in reach),
        "full": tuple((n, n) for n in reach),
        "same": tuple((n - n // 2, n // 2) for n in reach) if theano else "same",
    }
    return window._replace(padding=padding[mode])


def convolve(
    layer: CalledLayer,
    x: Tensor,
    window: Window,
    kernel: np.ndarray,
    bias: np.ndarray | None = None,
    groups: int = 1,
    activation: Activation = LINEAR,
    role: str = "",
) -> Tensor:
    x = cropped_by_padding(layer, x, window)
    op = Conv(
        **window._asdict(),
        channels=kernel.shape[-2] * groups,
        filters=kernel.shape[-1],
        groups=groups,
        activation=activation,
        use_bias=bias is not None and bool(layer.get("use_bias", True)),
        **layer.holding(kernel=kernel, bias=np.zeros(kernel.shape[-1]) if bias is None else bias),
    )
    return apply(op, x, role=role)


@lowers("Conv#D")
@_with_activation
def convolution(layer: CalledLayer, x: Tensor, activation: Activation) -> Tensor:
    window, filters = convolution_window(layer), layer.get("filters")
    kernel = adapted(layer, "kernel", *window.size, None, filters)
    extra = x.shape[: x.ndim - len(window.size) - 1]  # tf.keras allows several batch axes
    x = x.reshape(-1, *x.shape[len(extra) :]) if len(extra) > 1 else x
    y = convolve(
        layer, x, window, kernel, bias_of(layer, filters), layer.get("groups", 1), activation
    )
    return y.reshape(*extra, *y.shape[1:]) if len(extra) > 1 else y


def _depthwise_kernel(layer: CalledLayer, name: str, window: Window) -> tuple[np.ndarray, int]:
    """The kernel as that of a grouped convolution, and the number of groups."""
    layer.ignore("groups depth_multiplier")
    kernel = layer.weight(name, *window.size, None, None)
    return kernel.reshape(*window.size, 1, -1), kernel.shape[-2]


@lowers("DepthwiseConv1D DepthwiseConv2D")
@_with_activation
def depthwise(layer: CalledLayer, x: Tensor, activation: Activation) -> Tensor:
    window = convolution_window(layer)
    kernel, groups = _depthwise_kernel(layer, "kernel", window)
    return convolve(layer, x, window, kernel, bias_of(layer, kernel.shape[-1]), groups, activation)


@lowers("SeparableConv1D SeparableConv2D")
@_with_activation
def separable(layer: CalledLayer, x: Tensor, activation: Activation) -> Tensor:
    window, filters = convolution_window(layer), layer.get("filters")
    if layer.rules.theano and layer.get("padding") == "same":  # even kernels grow the size
        window = window._replace(padding=tuple((span // 2, span // 2) for span in window.spans))
    kernel, groups = _depthwise_kernel(layer, "depthwise_kernel", window)
    x = convolve(layer, x, window, kernel, groups=groups, role="depthwise")
    ones = (1,) * len(window.size)
    point = Window(ones, ones, ones, ((0, 0),) * len(ones))
    kernel = layer.weight("pointwise_kernel", *ones, kernel.shape[-1], filters)
    return convolve(layer, x, point, kernel, bias_of(layer, filters), 1, activation, "pointwise")


@lowers("Conv#DTranspose")
@_with_activation
def transposed(layer: CalledLayer, x: Tensor, activation: Activation) -> Tensor:
    window, filters = convolution_window(layer), layer.get("filters")
    if layer.get("groups", 1) != 1:
        raise Blocker("it has groups, which Keras itself ignores in this layer")
    kernel = layer.weight("kernel", *window.size, filters, None)
    axes = zip(window.spans, window.strides, _surplus(layer, x, window), strict=True)
    crop = [_crop(layer, span, stride, surplus) for span, stride, surplus in axes]
    op = ConvTranspose(
        size=window.size,
        strides=window.strides,
        dilation=window.dilation,
        crop=tuple(crop),
        channels=kernel.shape[-1],
        filters=filters,
        activation=activation,
        use_bias=bool(layer.get("use_bias", True)),
        **layer.holding(kernel=kernel, bias=bias_of(layer, filters)),
    )
    return apply(op, x, role="")


def _crop(layer: CalledLayer, span: int, stride: int, surplus: int | None) -> tuple[int, int]:
    """What to trim from each end of the `(n - 1) * stride + span` positions along an axis."""
    if layer.get("padding") != "same":
        return 0, min(span - stride, 0) if surplus is None else surplus
    surplus = span - stride if surplus is None else surplus
    before = span // 2 if layer.rules.theano else max(surplus, 0) // 2
    shifted = surplus > 0 and surplus % 2 == 1 and layer.rules.torch_shifts_transposed
    if shifted and backend_for(layer, "the result is shifted", "torch") == "torch":
        # It crops both ends alike, and can give back less than a stride.
        return before + 1, before + 1 if stride == 1 else before
    return before, surplus - before


def _surplus(layer: CalledLayer, x: Tensor, window: Window) -> list[int | None]:
    """By how much each axis of the full result exceeds the size that the layer asks for."""
    rank, same = len(window.size), layer.get("padding") == "same"
    if shape := layer.get("output_shape", None):  # Keras 1
        sizes = shape[-rank:] if channels_first(layer) else shape[-rank - 1 : -1]
        axes = zip(x.shape[1:-1], window.strides, window.spans, sizes, strict=True)
        return [(int(n) - 1) * stride + span - int(size) for n, stride, span, size in axes]
    if layer.get("output_padding", None) is None:
        return [None] * rank
    pairs = zip(window.spans, layer.sizes("output_padding", rank), strict=True)
    return [same * (span - span % 2) - extra for span, extra in pairs]
