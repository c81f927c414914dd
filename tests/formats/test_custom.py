"""A user's NumPy function, traced, gives what it gives when NumPy runs it."""

import numpy as np
import pytest

import kerasbridge
import reference_engine
from tests.cases import assert_matches, live
from tests.cases.weights import randomise
from tests.keras_files import layer, recurrent, write_model

FUNCTIONS = """
x / 127.5 - 1
-x ** 2 + 2 ** x - abs(x) % 0.3 + x // 0.7
x[:, -1] + x[:, 0, ::-1] + x[..., 1:3].sum((1, 2))[:, None]
x[:, 1:] - x[:, :-1]
x[:, :, [2, 0]]
x @ w + b
np.dot(np.tanh(x), w)
np.tensordot(x, w, 1)
np.einsum("btf,fu->bu", x, w)
x @ x.transpose(0, 2, 1) / np.sqrt(x.shape[-1])
np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
(x - x.mean(1, keepdims=True)) / (np.std(x, axis=1, keepdims=True) + 1)
np.sum(x, axis=1) / x.shape[1]
np.where((x > 0) & (x < 1), x, np.maximum(0.1 * x, -0.05))
np.clip(x, -0.5, 0.5) + np.sign(x) * np.log1p(np.abs(x)) + np.round(x) + np.floor(x)
np.concatenate([x.max(1), x.min(axis=1), np.mean(x, 1)], axis=-1)
np.stack([np.sin(x), np.cos(x)], -1).reshape(x.shape[0], -1, 6)
np.split(x, 3, axis=-1)[1].squeeze(-1)
np.expand_dims(x, 1).swapaxes(1, 3)
np.repeat(x, 2, axis=1) + np.tile(x, (1, 2, 1))
np.pad(x, ((0, 0), (2, 0), (0, 1)))
np.cumsum(np.flip(x, 1), axis=1)
x / np.linalg.norm(x, axis=-1, keepdims=True)
np.argmax(x, -1).astype("float32")
np.zeros_like(x) + np.ones_like(x) * b[0]
x + np.arange(x.shape[2])
np.diff(x, axis=1)
np.roll(x, 1, axis=-1)
np.logaddexp(x, 0) + np.hypot(x, 1)
np.tril(x @ x.swapaxes(1, 2)) + np.triu(x @ x.swapaxes(1, 2), 2)
np.average(x, 1, weights=np.abs(x)) + np.average(x, 1) + np.sum(x > 0, 1, dtype="float32")
np.average(x.swapaxes(1, 2), 1, weights=np.abs(w[:, 0]))
np.append(np.tile(w.T[None], (x.shape[0], 1, 1)), x, axis=1)
np.broadcast_to(w[:, 0], x.shape) * x
"""
if hasattr(np, "unstack"):  # NumPy 2.1
    FUNCTIONS += "np.unstack(x.mT, axis=1)[2]"
CUSTOM = layer("Custom", "mine", (3, 2), (2,), factor=3)


def converted(folder, function, *layers):
    path = write_model(folder / "m.h5", [None, 3], *layers or [CUSTOM])
    fused = kerasbridge.convert(path, custom_layers={"Custom": function})
    return reference_engine.load(fused, "numpy")


@pytest.mark.parametrize("expression", FUNCTIONS.strip().splitlines())
def test_traced_function_equals_numpy(expression, tmp_path):
    def function(x, weights):
        return eval(expression, {"np": np, "x": x, "w": weights[0], "b": weights[1]})

    model = converted(tmp_path, function)
    for shape in (2, 5, 3), (3, 2, 3):
        x = np.random.default_rng(0).normal(size=shape).astype("float32")
        assert_matches(model.predict(x), [function(x, CUSTOM.weights)])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.sum() > 0 else -x, "np.where"),
        (lambda x: np.fft.fft(x), "fft"),
        (lambda x: np.asarray(x) * 2, "array"),
        (lambda x: x @ np.ones((4, 4)), "4"),
        (lambda x: None, "not an array"),
    ],
)
def test_what_cannot_be_traced_is_refused(function, cause, tmp_path):
    with pytest.raises(kerasbridge.ConversionError, match=f"'mine'.*{cause}"):
        converted(tmp_path, function)


def test_user_must_say_whether_a_mask_passes(tmp_path):
    def scale(x, config):
        return x * config["factor"]

    layers = layer("Masking", "m", mask_value=0.0), CUSTOM, recurrent("GRU", "gru", 3, 2)
    with pytest.raises(kerasbridge.ConversionError, match="supports_masking"):
        converted(tmp_path, scale, *layers)
    x = np.array([[[1, 2, 3], [0, 0, 0]]])
    for scale.supports_masking in (True, False):
        model = converted(tmp_path, scale, *layers)
        assert np.allclose(model.predict(x), model.predict(x[:, :1])) == scale.supports_masking


def test_custom_layer_can_start_a_mask(tmp_path):
    def embed(ids, weights):
        return weights[0][ids]

    def load():
        return kerasbridge.load(path, custom_layers={"Tokens": embed})

    layers = layer("Tokens", "t", (5, 3), mask_zero=True), recurrent("GRU", "gru", 3, 2)
    path = write_model(tmp_path / "m.h5", [None], *layers)
    with pytest.raises(kerasbridge.ConversionError, match="compute_mask"):
        load()
    for embed.compute_mask, skips in (lambda ids: ids != 0, True), (lambda ids: None, False):
        assert np.allclose(load().predict([[1, 4, 0]]), load().predict([[1, 4]])) == skips


@pytest.mark.tensorflow
@pytest.mark.parametrize("generation", ["keras3", "tf_keras"])
def test_later_inputs_arrive_by_position_or_by_name(generation, tmp_path):
    pytest.importorskip("tensorflow")
    k = live(generation)

    class Decoder(k.Layer):
        def call(self, x, memory):
            return x - 2 * memory

    a, b = k.Input((3,)), k.Input((3,))
    path, _ = k.save(k.Model([a, b], Decoder()(a, b)), "h5", tmp_path / "m")
    with pytest.raises(kerasbridge.ConversionError, match=r"def decoder\(x0, x1"):
        kerasbridge.load(path)
    for function in (lambda x0, x1: x0 - 2 * x1), (lambda x, memory: x - 2 * memory):
        model = kerasbridge.load(path, custom_layers={"Decoder": function})
        assert_matches(model.predict([np.ones((1, 3))] * 2), [-np.ones((1, 3))])


def attention(x, weights, mask):
    kernel, bias, context = weights
    scores = np.exp(np.tanh(x @ kernel + bias) @ context) * mask[..., None]
    return (x * scores).sum(axis=1) / scores.sum(axis=1)


@pytest.mark.tensorflow
@pytest.mark.parametrize("container", ["h5", "keras"])
@pytest.mark.parametrize("generation", ["keras3", "tf_keras"])
def test_attention_with_weights_matches_keras(generation, container, tmp_path):
    tf = pytest.importorskip("tensorflow")
    k = live(generation)

    class Pooling(k.Layer):
        def build(self, shape):
            self.kernel = self.add_weight(name="kernel", shape=(shape[-1], 5))
            self.bias = self.add_weight(name="bias", shape=(5,))
            self.context = self.add_weight(name="context", shape=(5, 1))

        def call(self, x, mask=None):
            scores = tf.tanh(x @ self.kernel + self.bias) @ self.context
            return tf.reduce_sum(x * tf.nn.softmax(tf.where(mask[..., None], scores, -1e9), 1), 1)

        def compute_mask(self, x, mask=None):
            return None

    ids = k.Input((None,), dtype="int32")
    original = k.Model(ids, k.Dense(2)(Pooling()(k.Embedding(9, 4, mask_zero=True)(ids))))
    randomise(k, original, 0)
    path, _ = k.save(original, container, tmp_path / "m")
    x = np.array([[3, 8, 0, 0], [0, 1, 2, 5]], "int32")
    model = kerasbridge.load(path, custom_layers={"Pooling": attention})
    assert_matches(model.predict(x), [np.array(original(x))])
