"""The layers that people write, under tf_keras and under ours, with the same weights."""

import numpy as np
import pytest

import kerasbridge.keras
from kerasbridge.keras import tensorflow

pytestmark = pytest.mark.tensorflow


def attention(tf, K, x, mask, weight):
    scores = K.squeeze(K.dot(K.tanh(K.dot(x, weight(4, 4))), K.expand_dims(weight(4))), -1)
    shares = K.exp(scores) * K.cast(mask, K.floatx())
    shares /= K.cast(K.sum(shares, axis=1, keepdims=True) + K.epsilon(), K.floatx())
    return K.sum(x * K.expand_dims(shares), axis=1)


def causal_heads(tf, K, x, mask, weight):
    batch, steps = tf.shape(x)[0], tf.shape(x)[1]
    x = x + weight(9, 4)[tf.newaxis, :steps, :]
    heads = tf.transpose(tf.reshape(x @ weight(4, 4), (batch, -1, 2, 2)), perm=[0, 2, 1, 3])
    scores = tf.matmul(heads, heads, transpose_b=True) / tf.sqrt(tf.cast(tf.shape(x)[-1], x.dtype))
    scores += (1 - tf.linalg.band_part(tf.ones((steps, steps)), -1, 0)) * -1e9
    mixed = tf.transpose(tf.nn.softmax(scores, axis=-1) @ heads, perm=[0, 2, 1, 3])
    return tf.reshape(mixed, (batch, -1, 4))


def capsules(tf, K, x, mask, weight):
    votes = K.reshape(K.conv1d(x, weight(1, 4, 6)), (K.shape(x)[0], K.shape(x)[1], 2, 3))
    votes = K.permute_dimensions(votes, (0, 2, 1, 3))
    agreement = K.zeros_like(votes[:, :, :, 0])
    for _ in range(2):
        y = K.l2_normalize(tf.einsum("bin,binj->bij", K.softmax(agreement, 1), votes), -1)
        agreement = tf.einsum("bij,binj->bin", y, votes)
    return y


def k_max(tf, K, x, mask, weight):
    return K.batch_flatten(tf.nn.top_k(tf.transpose(x, [0, 2, 1]), k=2, sorted=True)[0])


def attending_loop(tf, K, x, mask, weight):
    kernel, context = weight(4, 4) * 0.5, K.mean(x, 1)

    def step(x_t, states):
        h = K.tanh(K.dot(x_t + context, kernel) + states[0] * weight(4))
        return h * 2, [h]

    return K.rnn(step, x, [K.zeros_like(context)], mask=mask)[1]


def static_length_in_a_shape(tf, K, x, mask, weight):
    return K.reshape(K.dot(K.reshape(x, (-1, 4)), weight(4, 1)), (-1, K.int_shape(x)[1]))


def static_length_in_a_branch(tf, K, x, mask, weight):
    return x * 2 if x.shape[1] == 5 else x


def build(keras, tf, function, steps):
    class Snippet(keras.layers.Layer):
        def build(self, input_shape):
            shapes = [(4,), (4, 1), (4, 4), (9, 4), (1, 4, 6)]
            self.own = [self.add_weight(name=f"w{n}", shape=s) for n, s in enumerate(shapes)]

        def compute_mask(self, inputs, mask=None):
            return None

        def call(self, x, mask=None):
            def weight(*shape):
                return next(w for w in self.own if w.shape == shape)

            return function(tf, keras.backend, x, mask, weight)

    ids = keras.Input((steps,), dtype="int32")
    return keras.Model(ids, Snippet()(keras.layers.Embedding(7, 4, mask_zero=True)(ids)))


@pytest.mark.parametrize(
    ("function", "steps"),
    [
        *((f, None) for f in (attention, causal_heads, capsules, k_max, attending_loop)),
        *((f, 5) for f in (attending_loop, static_length_in_a_shape, static_length_in_a_branch)),
    ],
)
def test_a_users_layer_gives_keras_numbers(function, steps):
    real = build(
        pytest.importorskip("tf_keras"), pytest.importorskip("tensorflow"), function, steps
    )
    ours, random = build(kerasbridge.keras, tensorflow, function, steps), np.random.default_rng(0)
    weights = [random.normal(size=w.shape).astype("float32") for w in real.get_weights()]
    real.set_weights(weights)
    ours.set_weights(weights)
    ids = np.array([[1, 0, 3, 6, 0], [0, 2, 5, 4, 1], [3, 3, 0, 0, 0]], "int32")
    np.testing.assert_allclose(ours.predict(ids), real(ids), rtol=1e-4, atol=1e-5)
    assert isinstance(ours.engine.graph.inputs[0].shape[1], int) == bool(steps)
