"""Functions that torch lacks."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F


def hard_sigmoid(x: Tensor, slope: float) -> Tensor:
    """`F.hardsigmoid` has the slope 1/6."""
    return (x * slope + 0.5).clamp(0, 1)


def squareplus(x: Tensor, b: float) -> Tensor:
    return (x + torch.sqrt(x * x + b)) / 2


def sparse_plus(x: Tensor) -> Tensor:
    return torch.where(x < 1, torch.relu(x + 1).square() / 4, x)


def sparsemax(x: Tensor) -> Tensor:
    counts = torch.arange(1, x.shape[-1] + 1, device=x.device)
    thresholds = (x.sort(descending=True).values.cumsum(-1) - 1) / counts
    return torch.relu(x - thresholds.amax(-1, keepdim=True))


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, causal: bool = False
) -> tuple[Tensor, Tensor]:
    """The output and the weights. A query that may look nowhere attends to all keys alike."""
    scores = query @ key.transpose(2, 3)
    if causal:
        earlier = torch.ones(scores.shape[2:], dtype=torch.bool, device=scores.device).tril()
        mask = earlier if mask is None else mask & earlier
    weights = (scores if mask is None else torch.where(mask, scores, -1e9)).softmax(-1)
    return weights @ value, weights


def pad_same(x: Tensor, spans: tuple, strides: tuple, value: float = 0.0) -> Tensor:
    """TensorFlow's `same` padding, which under a stride depends on the input's size."""
    widths: list[int] = []
    for size, span, stride in zip(x.shape[2:], spans, strides, strict=True):
        total = max(span - 1 - (size - 1) % stride, 0)
        widths = [total // 2, total - total // 2, *widths]
    return F.pad(x, widths, value=value)


def average_pool(
    x: Tensor, size: tuple, strides: tuple, dilation: tuple, pad: Callable[[Tensor], Tensor]
) -> Tensor:
    """The mean of each window, in which padding does not count."""

    def total(x: Tensor) -> Tensor:
        x = pad(x)
        for dim, (taps, stride, gap) in enumerate(zip(size, strides, dilation, strict=True), 2):
            x = x.unfold(dim, gap * (taps - 1) + 1, stride)[..., ::gap].sum(-1)
        return x

    return total(x) / total(torch.ones_like(x[:1, :1]))
