"""Batches to imitate on. The original labels any input, so scarce rows can be varied freely."""

from collections.abc import Iterator

import numpy as np

from reference_engine.utils.arrays import Array

TrainingBatch = tuple[list[Array], bool]  # the inputs, and whether they continue the batch before
_EPISODE = 32  # consecutive batches through which a stateful model carries its state
_NOISE = 0.1  # at most, of a feature's spread


def shuffled(
    inputs: list[Array], size: int, varied: float, masked: bool, rng: np.random.Generator
) -> Iterator[TrainingBatch]:
    """Endless epochs, in which the share `varied` of each batch is recombined with other rows."""
    rows, count = len(inputs[0]), round(size * varied)
    # Padding, token ids and one-hot features stop meaning what they did if their values move.
    smooth = [
        (x[:256] % 1 != 0).any(axis=tuple(range(max(1, x.ndim - 1)))) & (not masked) for x in inputs
    ]
    spread = [x[:256].std(axis=tuple(range(max(1, x.ndim - 1)))) for x in inputs]
    means = [x.mean(axis=0) for x in inputs]
    order = np.empty(0, np.intp)
    while True:
        while len(order) < size:
            order = np.concatenate([order, rng.permutation(rows)])
        chosen, order = order[:size], order[size:]
        partners, amounts = rng.integers(rows, size=count), rng.random(count, np.float32)
        batch = [x[chosen] for x in inputs]
        for x, part, features, mean, scale in zip(
            inputs, batch, smooth, means, spread, strict=True
        ):
            ours, theirs = part[:count], x[partners]
            amount = amounts.reshape(-1, *[1] * (x.ndim - 1))
            if features.any():
                # Turning one row towards another keeps the data's means and covariances.
                angle = (amount - 0.5) * (np.pi / 2)
                change = (np.cos(angle) - 1) * (ours - mean) + np.sin(angle) * (theirs - mean)
                noise = _NOISE * amount * scale * rng.standard_normal(ours.shape, np.float32)
                ours += features * (change + noise)
            elif x.ndim > 1:  # one row's beginning, with another's end
                position = np.arange(x.shape[1]).reshape(-1, *[1] * (x.ndim - 2))
                np.copyto(ours, theirs, where=position > amount * x.shape[1] - 0.5)
        yield batch, False


def consecutive(
    inputs: list[Array], size: int, stride: int, rng: np.random.Generator
) -> Iterator[TrainingBatch]:
    """For a stateful model, in whose data row `i + stride` continues row `i`."""
    rows = len(inputs[0])
    while True:
        starts = rng.integers(rows, size=size)
        for step in range(_EPISODE):
            yield [x[(starts + step * stride) % rows] for x in inputs], step > 0
