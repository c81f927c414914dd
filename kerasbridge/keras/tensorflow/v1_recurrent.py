"""`keras.layers.recurrent`, which from Keras 2.5 held the layers of TensorFlow 1."""

from kerasbridge.keras.tensorflow.v1_layers import early_layers

globals().update(early_layers(__name__, (2, 5)))
