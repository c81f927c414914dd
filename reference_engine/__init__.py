"""Runs and trains fused models with NumPy alone."""

from reference_engine.activations import Activation
from reference_engine.errors import EngineError
from reference_engine.model import Model, load
from reference_engine.ops import GRU, LSTM, Dense, Embedding, SimpleRNN

__all__ = [
    "GRU",
    "LSTM",
    "Activation",
    "Dense",
    "Embedding",
    "EngineError",
    "Model",
    "SimpleRNN",
    "load",
]
