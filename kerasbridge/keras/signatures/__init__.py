"""What a call of a layer's constructor means, in the spelling of any release."""

from kerasbridge.keras.signatures.names import CLASS_NAMES, LAYER_FUNCTIONS, call_parameters
from kerasbridge.keras.signatures.settings import Settings, settings_of

__all__ = ["CLASS_NAMES", "LAYER_FUNCTIONS", "Settings", "call_parameters", "settings_of"]
