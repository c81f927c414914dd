"""Runs and trains fused models with NumPy alone."""

from reference_engine.activations import Activation
from reference_engine.chain import Bidirectional, Flatten, Masking, RepeatVector
from reference_engine.errors import EngineError
from reference_engine.model import Model, load
from reference_engine.ops import GRU, LSTM, Dense, Embedding, SimpleRNN
from reference_engine.sequential import Sequential

__all__ = [
    "GRU",
    "LSTM",
    "Activation",
    "Bidirectional",
    "Dense",
    "Embedding",
    "EngineError",
    "Flatten",
    "Masking",
    "Model",
    "RepeatVector",
    "Sequential",
    "SimpleRNN",
    "load",
]
