"""Optimisers. They see all of a model's parameters as one vector, and update it in place."""

import math

import numpy as np

from reference_engine.errors import ConfigError
from reference_engine.utils.arrays import Array

_BLOCK = 1 << 15  # elements updated together, so that an update's passes stay in the cache


class Optimizer:
    """With `global_clipnorm`, a longer gradient is scaled down to that length as a whole."""

    def __init__(self, learning_rate: float, global_clipnorm: float | None, moments: int) -> None:
        _require("learning_rate", learning_rate, 0 < learning_rate < math.inf)
        _require("global_clipnorm", global_clipnorm, global_clipnorm is None or global_clipnorm > 0)
        self.learning_rate, self.global_clipnorm = learning_rate, global_clipnorm
        self.moments = np.zeros((moments, 0))
        self.steps = 0
        self._owner: object = None

    def bind(self, owner: object, parameters: Array) -> None:
        """Continue where the last `fit` stopped if `owner` is the same; else start afresh."""
        if owner != self._owner:
            self.moments = np.zeros((len(self.moments), parameters.size), parameters.dtype)
            self.steps, self._owner = 0, owner

    def step(self, parameters: Array, gradient: Array) -> None:
        """One update, which may overwrite `gradient`."""
        if self.global_clipnorm is not None:
            norm = float(np.linalg.norm(gradient.astype(np.float64)))
            if norm > self.global_clipnorm:
                gradient *= self.global_clipnorm / norm
        self.steps += 1
        for start in range(0, parameters.size, _BLOCK):
            block = slice(start, start + _BLOCK)
            parameters[block] -= self.descent(gradient[block], *self.moments[:, block])

    def descent(self, gradient: Array, *moments: Array) -> Array:
        """Advance the moments in place, and return what to subtract from the parameters."""
        raise NotImplementedError


class SGD(Optimizer):
    """Gradient descent: `velocity = momentum * velocity + learning_rate * gradient`."""

    def __init__(
        self,
        learning_rate: float = 0.01,
        momentum: float = 0.0,
        *,
        global_clipnorm: float | None = None,
    ) -> None:
        super().__init__(learning_rate, global_clipnorm, moments=1)
        _require("momentum", momentum, 0 <= momentum < 1)
        self.momentum = momentum

    def descent(self, gradient: Array, *moments: Array) -> Array:
        (velocity,) = moments
        velocity *= self.momentum
        velocity += self.learning_rate * gradient
        return velocity


class Adam(Optimizer):
    """Adam, whose running means of the gradient and of its square decay by `beta1` and `beta2`.

    As in the paper and in RustyML, `epsilon` is added after the bias correction.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        *,
        global_clipnorm: float | None = None,
    ) -> None:
        super().__init__(learning_rate, global_clipnorm, moments=2)
        _require("beta1", beta1, 0 <= beta1 < 1)
        _require("beta2", beta2, 0 <= beta2 < 1)
        _require("epsilon", epsilon, epsilon > 0)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def descent(self, gradient: Array, *moments: Array) -> Array:
        mean, square = moments
        mean += (1 - self.beta1) * (gradient - mean)
        square += (1 - self.beta2) * (gradient * gradient - square)
        # Both corrections as scalars, which spares two passes over the parameters.
        root = math.sqrt(1 - self.beta2**self.steps)
        rate = self.learning_rate * root / (1 - self.beta1**self.steps)
        return rate * mean / (np.sqrt(square) + self.epsilon * root)


def _require(name: str, value: float | None, valid: bool) -> None:
    if not valid:
        raise ConfigError(f"an optimiser cannot work with {name}={value!r}")
