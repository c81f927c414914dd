"""Recipes for model inputs."""

from dataclasses import dataclass

import numpy as np

UNKNOWN_SIZE = 7
"""The size that an axis declared as `None` gets."""


@dataclass(frozen=True)
class Feed:
    """One model input: its declared shape (no batch axis), and values in `[low, high)`."""

    shape: tuple
    dtype: str = "float32"
    low: float = -1.5
    high: float = 1.5
    padding: object = None
    """The value of padded steps, if there are any."""

    def draw(self, random, batch):
        shape = (batch, *(size or UNKNOWN_SIZE for size in self.shape))
        values = random.uniform(self.low, self.high, shape)
        if np.dtype(self.dtype).kind != "f" or isinstance(self.low, int):
            values = np.floor(values)
        if self.padding is not None:
            values[~padding_mask(random, *shape[:2])] = self.padding
        return values.astype(self.dtype)


def padding_mask(random, batch, steps):
    """Rows that are whole, padded before, padded after, holed and all masked, shuffled."""
    step = np.arange(steps)
    before, after = random.randint(1, max(steps - 1, 2), 2)
    rows = [step >= 0, step >= before, step < after, step % 3 != 1, step < 0]
    return np.array([rows[row % len(rows)] for row in random.permutation(batch)])


def floats(*shape, low=-1.5, high=1.5, dtype="float32"):
    return Feed(shape, dtype, float(low), float(high))


def positive(*shape):
    return floats(*shape, low=0.2, high=2)


def integers(*shape, below, dtype="int32"):
    """Whole numbers from 0."""
    return Feed(shape, dtype, 0, below)


def booleans(*shape):
    """Three in four are true."""
    return Feed(shape, "bool", 0, 4)


def pixels(*shape):
    return integers(*shape, below=256, dtype="float32")


def tokens(*shape, below=9, dtype="int32"):
    """Token ids, padded with 0."""
    return Feed(shape, dtype, 1, below, padding=0)


def padded(*shape, value=0.0):
    """Sequences in which some steps are all `value`."""
    return Feed(shape, padding=value)


VECTOR = floats(4)
SEQUENCE = floats(6, 3)
IMAGE = floats(6, 5, 2)
VOLUME = floats(4, 5, 3, 2)
SPATIAL = {1: floats(8, 2), 2: IMAGE, 3: VOLUME}
SPATIAL_FIRST = {1: floats(2, 8), 2: floats(2, 6, 5), 3: floats(2, 4, 5, 3)}
PADDED = padded(6, 3)
TOKENS = tokens(6)
