"""`keras.preprocessing`: text, sequences and images, before they reach a model."""

from kerasbridge.keras.unsupported import fallback

__getattr__ = fallback(__name__)
