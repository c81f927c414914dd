"""Keras' inference API, without TensorFlow: `from kerasbridge import keras`."""
