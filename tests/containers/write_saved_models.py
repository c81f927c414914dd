"""Saves the same models as SavedModel and as HDF5, with whichever Keras 2 is installed.

    python tests/containers/write_saved_models.py FOLDER NAME...

saved_models.tar.xz holds its output, in a folder for each writer: tf_keras 2.22, tf.keras 2.4 and
TensorFlow 1.15. It therefore runs on Python 3.7.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

try:
    import tf_keras as keras
except ImportError:
    keras = tf.keras

layers = keras.layers


class Mixer(layers.Layer):
    """Sublayers, a list and variables of both kinds, made in an awkward order."""

    def build(self, shape):
        self.inner = layers.Dense(3)
        self.offset = self.add_weight("offset", (3,), trainable=False)
        self.steps = [layers.BatchNormalization(), layers.Dense(3)]
        self.gain = self.add_weight("gain", (3,))

    def call(self, x):
        return self.steps[1](self.steps[0](self.inner(x))) * self.gain + self.offset


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(2)

    def call(self, x):
        return self.dense(x)


def nested():
    def block(**options):
        parts = [layers.Dense(3, trainable=False), layers.BatchNormalization(), layers.Dense(3)]
        return keras.Sequential([keras.Input((3,)), *parts], **options)

    x = keras.Input((3,))
    shared, frozen = layers.Dense(3), block(name="frozen")
    frozen.trainable = False
    inner_x = keras.Input((3,))
    inner = keras.Model(inner_x, shared(block()(inner_x)), name="inner")
    inner.compile("adam", "mse", metrics=["mae"])
    inner.test_on_batch(np.ones((2, 3)), np.ones((2, 3)))
    y = layers.Dropout(0.5)(frozen(inner(shared(shared(x)))))
    model = keras.Model(x, Mixer()(layers.Reshape((1, 3))(y)))
    model.compile("adam", "mse", metrics=["mae"])
    model.train_on_batch(np.ones((2, 3)), np.ones((2, 1, 3)))
    return model


def recurrent():
    return keras.Sequential(
        [
            layers.Embedding(5, 2, batch_input_shape=(2, 4)),
            layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True, stateful=True)),
            layers.TimeDistributed(layers.BatchNormalization()),
            layers.RNN([layers.GRUCell(2), layers.LSTMCell(2)], stateful=True),
        ]
    )


def attention():
    x = keras.Input((4, 2))
    y = layers.MultiHeadAttention(2, 2, dropout=0.1)(x, x)
    normalization = layers.experimental.preprocessing.Normalization()
    normalization.adapt(np.arange(16.0).reshape(2, 4, 2))
    return keras.Model(x, normalization(y)[:, 1:, ...] * 2)


def deferred():
    model = keras.Sequential([layers.Dense(3), layers.Activation("relu"), layers.Dense(2)])
    model(np.ones((2, 4), "float32"))
    return model


def save_both_ways(model, folder, **options):
    random = np.random.RandomState(0)
    model.set_weights([random.uniform(1, 2, np.shape(w)) for w in model.get_weights()])
    model.save(str(folder), save_format="tf", **options)
    model.save(f"{folder}.h5", include_optimizer=False)


def save_subclassed(folder):
    model = Subclassed()
    model.predict(np.ones((2, 3), "float32"))
    model.save(str(folder), save_format="tf")


def save_unconfigurable(folder):
    """Before TensorFlow 2.2, one layer without get_config() costs the model its whole config."""

    class Scale(layers.Layer):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        def call(self, x):
            return x * self.factor

    model = keras.Sequential([layers.Dense(2, input_shape=(3,)), Scale(2.0)])
    model.save(str(folder), save_format="tf")


def save_module(folder):
    module = tf.Module()
    module.value = tf.Variable(1.0)
    tf.saved_model.save(module, str(folder))


def write(folder, name):
    """`name` is a model above, with `-untraced` for `save_traces=False`."""
    keras.backend.clear_session()
    if name in ("subclassed", "unconfigurable", "module"):
        return globals()[f"save_{name}"](folder / name)
    model, _, untraced = name.partition("-")
    options = {"save_traces": False} if untraced else {}
    return save_both_ways(globals()[model](), folder / name, **options)


if __name__ == "__main__":
    tf.compat.v1.enable_eager_execution()
    for wanted in sys.argv[2:]:
        write(Path(sys.argv[1]), wanted)
