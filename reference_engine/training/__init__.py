"""Training any graph of differentiable ops, with NumPy alone."""

from reference_engine.training.losses import (
    BinaryCrossEntropy,
    CrossEntropy,
    Loss,
    MeanSquaredError,
)
from reference_engine.training.optimizers import SGD, Adam, Optimizer
from reference_engine.training.trainable import Trainable

__all__ = [
    "SGD",
    "Adam",
    "BinaryCrossEntropy",
    "CrossEntropy",
    "Loss",
    "MeanSquaredError",
    "Optimizer",
    "Trainable",
]
