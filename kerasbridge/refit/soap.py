"""SOAP: Adam, run in the eigenbasis of the gradients' row and column covariances.

An imitation's error has no noise floor, and lies in long narrow valleys. This step follows them
almost as a second-order method would, for a few small products more than Adam costs.
"""

import math

import numpy as np

from reference_engine.utils.arrays import Array

_MOMENTUM, _MEMORY = 0.95, 0.99
_REFRESH = 25  # steps between eigendecompositions
_SIDE = 400  # a larger matrix is cut into tiles, since the cost is cubic in the side


def tiles(shape: tuple[int, ...]) -> list[tuple[slice, slice]]:
    rows, columns = (math.ceil(size / math.ceil(size / _SIDE)) for size in shape)
    return [
        (slice(i, min(i + rows, shape[0])), slice(j, min(j + columns, shape[1])))
        for i in range(0, shape[0], rows)
        for j in range(0, shape[1], columns)
    ]


def step_seconds(shape: tuple[int, ...]) -> float:
    """Roughly what one step costs for a matrix, on a fast core."""
    sides = [(a.stop - a.start, b.stop - b.start) for a, b in tiles(shape)]
    return sum(3e-5 + 6e-11 * m * n * (m + n) + (1e-7 * (m**2 + n**2)) / _REFRESH for m, n in sides)


class Soap:
    """Updates one matrix in place. `scale` is each row's natural size, as a column."""

    def __init__(self, weights: Array, gradient: Array, scale: Array) -> None:
        self.weights, self.gradient, self.scale = weights, gradient, scale
        self.covariances = [np.zeros((n, n), weights.dtype) for n in weights.shape]
        self.left, self.right = (np.eye(n, dtype=weights.dtype) for n in weights.shape)
        self.mean, self.square = np.zeros_like(weights), np.zeros_like(weights)
        self.steps = 0

    def step(self, rate: float) -> None:
        gradient = self.gradient * self.scale
        for total, side in zip(self.covariances, (gradient, gradient.T), strict=True):
            total += (1 - _MEMORY) * (side @ side.T - total)
        if self.steps % _REFRESH == 0:
            self._turn()
        self.steps += 1
        gradient = self.left.T @ gradient @ self.right
        self.mean += (1 - _MOMENTUM) * (gradient - self.mean)
        self.square += (1 - _MEMORY) * (gradient * gradient - self.square)
        rate *= math.sqrt(1 - _MEMORY**self.steps) / (1 - _MOMENTUM**self.steps)
        direction = self.mean / (np.sqrt(self.square) + 1e-15)
        self.weights -= rate * self.scale * (self.left @ direction @ self.right.T)

    def _turn(self) -> None:
        """Move to the present eigenbasis, and take the moments along."""
        left, right = (np.linalg.eigh(total).eigenvectors for total in self.covariances)
        rows, columns = left.T @ self.left, self.right.T @ right
        self.mean = rows @ self.mean @ columns
        self.square = np.square(rows) @ self.square @ np.square(columns)
        self.left, self.right = left, right
