"""`keras.models`."""

from kerasbridge.keras.modelling.cloning import clone_model
from kerasbridge.keras.modelling.loading import load_model, model_from_config, model_from_json
from kerasbridge.keras.modelling.model import Model
from kerasbridge.keras.modelling.sequential import Sequential
from kerasbridge.keras.unsupported import fallback

Functional = Network = Container = Model
save_model = Model.save
__all__ = [
    "Model",
    "Sequential",
    "clone_model",
    "load_model",
    "model_from_config",
    "model_from_json",
    "save_model",
]
__getattr__ = fallback(__name__)
