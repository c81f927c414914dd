"""Users' classes as they write them, traced by us and run by the real Keras."""

import numpy as np
import pytest

import kerasbridge
from kerasbridge import ConversionError, keras
from tests.keras.twins import IDS, OURS, REAL, X, assert_same, randomised, real


def masks(k, tf):
    """Each way in which a class takes a mask, and passes it on or not."""

    class Pool(k.layers.Layer):
        def build(self, shape):
            self.count = self.add_weight(name="count", shape=(), trainable=False)
            self.query = self.add_weight(name="query", shape=(shape[-1],))

        def call(self, x, mask=None):
            shares = tf.exp(tf.reduce_sum(x * self.query, -1))
            shares = shares if mask is None else shares * tf.cast(mask, "float32")
            return tf.reduce_sum(x * shares[..., None], 1) + self.count

        def compute_mask(self, x, mask=None):
            return None

    class Keeps(k.layers.Layer):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.supports_masking = True

        def call(self, x):
            return x + 1

    class Drops(k.layers.Layer):
        def call(self, x):
            return x + 1

    class Delegates(k.layers.Layer):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.dense = k.layers.Dense(3)

        def call(self, x):
            return self.dense(x)

    class Embeds(k.layers.Layer):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.table = k.layers.Embedding(7, 3, mask_zero=True)

        def call(self, ids):
            return 2 * self.table(ids)

        def compute_mask(self, ids, mask=None):
            return self.table.compute_mask(ids)

    ids = k.Input((5,), dtype="int32")
    x = Embeds()(ids)
    outputs = [Pool()(y) for y in (x, Keeps()(x), Drops()(x), Delegates()(x))]
    return k.Model(ids, outputs), [Pool, Keeps, Drops, Delegates, Embeds], IDS


def containers(k, tf):
    """Sub-layers of equal shapes, whose order only the release's own rules give."""

    class Stack(k.layers.Layer):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.late, self.ups, self.downs = None, [], []
            for _ in range(2):
                down, up = k.layers.Dense(4), k.layers.Dense(4, "tanh")
                self.ups.append(up)
                self.downs.append(down)
            self.named = {"z": k.layers.Dense(4), "a": k.layers.BatchNormalization()}
            self.tail = k.Sequential([k.layers.Dense(4), k.layers.Dropout(0.5), k.layers.Dense(4)])
            self.alias, self.unused = self.ups[1], k.layers.Dense(4)

        def build(self, shape):
            self.late = k.layers.Dense(4, name="late")

        def call(self, x, training=None):
            for up, down in zip(self.ups, self.downs, strict=True):
                x = down(up(x))
            x = self.named["a"](self.named["z"](x), training=training)
            return self.tail(self.late(x)) + self.alias(x)

    x = k.Input((5, 4))
    shared = Stack()
    return k.Model(x, Stack()(shared(shared(x)))), [Stack], X


def cells(k, tf):
    class Leaky(k.layers.Layer):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.state_size, self.output_size = [3, 2], 4
            self.out = k.layers.Dense(4)

        def build(self, shape):
            self.kernel = self.add_weight(name="kernel", shape=(shape[-1] + 5, 5))
            with tf.name_scope("out"):
                self.out.build((None, 5))

        def call(self, x, states):
            z = tf.tanh(tf.concat([x, *states], -1) @ self.kernel)
            return self.out(z), [z[:, :3], 0.5 * states[1] + z[:, 3:]]

    class Around(k.layers.Layer):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.cell, self.state_size = k.layers.GRUCell(3), 3

        def build(self, shape):
            with tf.name_scope(self.name):
                self.cell.build(shape)

        def call(self, x, states):
            y, _ = self.cell(x, list(states))
            return y / 2, [y / 2]

    x, rnn = k.Input((None, 4)), k.layers.RNN
    masked = k.layers.Masking()(x)
    y, *states = rnn(Leaky(), return_sequences=True, return_state=True)(masked)
    with k.utils.custom_object_scope({"Around": Around}):
        both = k.layers.Bidirectional(rnn(Around(), return_sequences=True))
    outputs = [
        y,
        rnn(Leaky(), go_backwards=True)(x, initial_state=states),
        both(masked),
        rnn([k.layers.LSTMCell(2), Around()])(masked),
    ]
    return k.Model(x, outputs), [Leaky, Around], X


def derived(k, tf):
    """Subclasses of Keras' own layers, and functions as activations."""

    class Doubled(k.layers.Dense):
        def call(self, inputs):
            return super().call(inputs) * 2 + self.bias

    class Renamed(k.layers.GRU):
        pass

    class Pair(k.layers.Layer):
        def call(self, inputs):
            a, b = inputs
            return a * b, tf.reduce_sum(a, 1)

    def over_steps(x):
        return tf.nn.softmax(x, axis=1)

    def bent(x):
        return tf.tanh(x) + x / 4

    x = k.Input((5, 4))
    y = Doubled(3)(k.layers.Masking()(x))
    product, total = Pair()([x, k.layers.Dense(4, over_steps)(x)])
    each = k.layers.TimeDistributed(k.layers.Dense(3, over_steps))(product)
    loops = [
        k.layers.LSTM(2, activation=bent)(y),
        k.layers.GRU(2, recurrent_activation=over_steps)(y),
    ]
    outputs = [Renamed(2)(y), total, each, *loops]
    return k.Model(x, outputs), [Doubled, Renamed, Pair, over_steps, bent], X


def subclassed(k, tf):
    class Block(k.Model):
        def __init__(self):
            super().__init__()
            self.second, self.first = k.layers.Dense(4), k.layers.Dense(4)

        def call(self, x):
            return self.second(tf.nn.relu(self.first(x)))

    class Tagger(k.Model):
        def __init__(self):
            super().__init__()
            self.words = k.layers.Embedding(7, 4, mask_zero=True)
            self.rnn = k.layers.LSTM(4, return_sequences=True)
            self.blocks = [Block(), Block()]
            self.dense, self.out = k.layers.Dense(4), k.layers.Dense(4)
            self.drop = k.layers.Dropout(0.5)

        def call(self, ids, training=False):
            x = self.drop(self.rnn(self.words(ids)), training=training)
            for block in self.blocks:
                x = block(x)
            return {"tags": self.out(self.dense(x)), "last": x[:, x.shape[1] - 1]}

    model = Tagger()
    model(IDS[:1])
    return model, None, IDS


PROGRAMS = [masks, containers, cells, derived, subclassed]


@pytest.mark.parametrize("package", REAL)
@pytest.mark.parametrize("program", PROGRAMS)
def test_classes_give_the_real_numbers(program, package, tmp_path):
    theirs, classes, x = program(*real(package))
    expected = randomised(theirs)(x)
    paths = (
        [tmp_path / "model.weights.h5"]
        if package == "keras"
        else [tmp_path / "old.h5", tmp_path / "saved"]
    )
    for path in paths:
        theirs.save_weights(str(path))
        mine, classes, _ = program(*OURS)
        mine.load_weights(path)
        assert_same(mine.predict(x), expected)
    assert_same(mine(x), expected)
    assert_same(mine.get_weights(), theirs.get_weights())
    fused = kerasbridge.load(kerasbridge.convert(mine, tmp_path / "fused.safetensors"))
    assert_same(fused.predict(x), expected)

    for ending in ("keras", "h5") if classes else ():
        theirs.save(path := str(tmp_path / f"whole.{ending}"))
        objects = {thing.__name__: thing for thing in program(*OURS)[1]}
        assert_same(keras.models.load_model(path, objects).predict(x), expected)
        assert_same(kerasbridge.load(path, custom_objects=objects).predict(x), expected)


def filled(model):
    model.set_weights([np.ones(weight.shape) for weight in model.weights])
    return model


def test_code_that_cannot_be_traced_is_refused_with_its_line():
    class Branches(keras.layers.Layer):
        def call(self, x):
            return x if x[0, 0] > 0 else -x

    line = Branches.call.__code__.co_firstlineno + 1
    with pytest.raises(ConversionError, match=f"test_users_layers.py, line {line}: a traced"):
        keras.Sequential([keras.Input((2,)), Branches()]).predict(np.ones((1, 2)))
    assert Branches()(-np.ones((1, 2))).numpy().tolist() == [[1, 1]]


def test_what_build_computes_from_weights_follows_them():
    class Halves(keras.layers.Layer):
        def build(self, shape):
            self.kernel = self.add_weight((2, 4), name="kernel")
            self.left = self.kernel[:, :2] * 3

        def call(self, x):
            return x @ self.left

    model = filled(keras.Sequential([keras.Input((2,)), Halves()]))
    assert model.predict(np.ones((1, 2))).tolist() == [[6, 6]]
    model.layers[0].kernel.assign(np.zeros((2, 4)))
    assert model.predict(np.ones((1, 2))).tolist() == [[0, 0]]


def test_a_call_before_loading_builds_but_has_no_values():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(3)

        def call(self, x):
            return self.dense(x)

    model = Net()
    y = Net()(model(np.ones((2, 4))) + 1)
    assert y.shape == (2, 3) and model.count_params() == 15
    for read in y.numpy, lambda: model.predict(np.ones((2, 4))), model.get_weights:
        with pytest.raises(ConversionError, match="never loaded"):
            read()
    assert filled(model)(np.ones((1, 4))).numpy().tolist() == [[5, 5, 5]]


def test_dropout_at_inference_is_refused():
    class Always(keras.layers.Dropout):
        def call(self, x):
            return super().call(x, training=True)

    with pytest.raises(ConversionError, match="training=True"):
        keras.Sequential([keras.Input((2,)), Always(0.5)]).predict(np.ones((1, 2)))


@pytest.mark.parametrize(("version", "expected"), [("2.2.4", [[1, 2]]), ("3.16", [[2, 2]])])
def test_a_lambda_in_a_loop_sees_what_its_release_saw(version, expected):
    keras.release.choose(version)
    x, columns = keras.Input((2,)), []
    for column in range(2):
        columns.append(keras.layers.Lambda(lambda x: x[:, column : column + 1])(x))  # noqa: B023
    model = keras.Model(x, keras.layers.concatenate(columns))
    assert model.predict(np.array([[1, 2]])).tolist() == expected


def test_sub_layers_of_one_name_keep_their_own_weights():
    class Twice(keras.layers.Layer):
        def build(self, shape):
            self.parts = [keras.layers.Dense(1, use_bias=False, name="same") for _ in range(2)]
            self.gains = [self.add_weight(name="same", shape=()) for _ in range(2)]

        def call(self, x):
            return self.parts[1](self.parts[0](x)) * self.gains[0] * self.gains[1]

    model = keras.Sequential([keras.Input((1,)), Twice()])
    model.set_weights([2, 3, [[5]], [[7]]])
    assert model.predict(np.ones((1, 1))).item() == 210


def test_code_sees_the_sizes_that_the_input_declares():
    x = keras.Input(batch_shape=(2, 3, 1))
    sizes = keras.layers.Lambda(lambda x: x * (x.shape[0] or 0) * (x.shape[1] or 0))
    assert keras.Model(x, sizes(x)).predict(np.ones((2, 3, 1))).min() == 6
