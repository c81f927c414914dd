"""Saves stateful models in the middle of a sequence, with what the live model gives next.

    python tests/containers/write_stateful_models.py FOLDER

stateful_models.tar.xz holds its output, in a folder for each writer: tf_keras 2.22 and tf.keras
2.4. It therefore runs on Python 3.7.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

try:
    import tf_keras as keras
except ImportError:
    keras = tf.keras


def causal(keras):
    layers, kept = keras.layers, {"stateful": True, "return_sequences": True}
    x, inner = (keras.Input(batch_shape=(2, 4, 3)) for _ in range(2))
    y = layers.LSTM(3, **kept)(layers.Masking()(x))
    y = keras.Model(inner, layers.GRU(3, **kept)(inner))(y)
    y = layers.RNN([layers.LSTMCell(3), layers.SimpleRNNCell(3)], **kept)(y)
    return keras.Model(x, layers.SimpleRNN(2, **kept)(y))


def both_ways(keras):
    layers, kept = keras.layers, {"stateful": True, "return_sequences": True}
    x = keras.Input(batch_shape=(2, 4, 3))
    y = layers.Reshape((4, 2, 3, 1))(layers.Bidirectional(layers.LSTM(3, **kept))(x))
    return keras.Model(x, layers.ConvLSTM2D(2, 1, stateful=True)(y))


def under_way(model):
    """Gives the model random weights and runs it once. Returns the input for later calls."""
    random = np.random.RandomState(0)
    model.set_weights([random.uniform(-1, 1, w.shape) for w in model.get_weights()])
    model(random.normal(size=(2, 4, 3)).astype("float32"))
    x = random.normal(size=(2, 4, 3)).astype("float32")
    x[0, 0] = 0
    return x


def write(folder, model):
    x = under_way(model)
    model.save(str(folder), save_format="tf")
    first, second = model(x), model(x)
    model.reset_states()
    np.savez(f"{folder}.npz", x=x, first=first, second=second, reset=model(x))


if __name__ == "__main__":
    write(Path(sys.argv[1], "causal"), causal(keras))
    write(Path(sys.argv[1], "both_ways"), both_ways(keras))
