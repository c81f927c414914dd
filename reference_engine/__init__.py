"""Runs and trains fused models with NumPy alone."""

from reference_engine.errors import (
    BackwardError,
    ConfigError,
    DivergenceError,
    EngineError,
    FileError,
    InputError,
    ShapeError,
    StreamError,
    TrainingError,
    WeightError,
)
from reference_engine.functions.activations import Activation
from reference_engine.models.layers import Bidirectional, Flatten, Masking, RepeatVector
from reference_engine.models.model import Model, load
from reference_engine.models.sequential import Sequential
from reference_engine.ops import GRU, LSTM, Dense, Embedding, SimpleRNN
from reference_engine.training import SGD, Adam, BinaryCrossEntropy, CrossEntropy, MeanSquaredError
from reference_engine.utils.threads import set_threads

__all__ = [
    "GRU",
    "LSTM",
    "SGD",
    "Activation",
    "Adam",
    "BackwardError",
    "Bidirectional",
    "BinaryCrossEntropy",
    "ConfigError",
    "CrossEntropy",
    "Dense",
    "DivergenceError",
    "Embedding",
    "EngineError",
    "FileError",
    "Flatten",
    "InputError",
    "Masking",
    "MeanSquaredError",
    "Model",
    "RepeatVector",
    "Sequential",
    "ShapeError",
    "SimpleRNN",
    "StreamError",
    "TrainingError",
    "WeightError",
    "load",
    "set_threads",
]
