"""Seeded random programs that use only what every `keras` since 2.2 has, and users' classes.

The same seed gives the same program with any module, so this runs on Python 3.7 too.
"""

import random
from types import SimpleNamespace

import numpy as np

from tests.cases.feeds import floats, padded, tokens

STEPS = 5


def users_classes(k):
    """As people write them, for this `Writer`."""
    keras3 = k.generation == "keras3"
    K = k.ops if keras3 else k.backend
    dot = K.matmul if keras3 else K.dot

    class Gain(k.Layer):
        """Its variables are not made in the order in which they are stored."""

        def __init__(self, **settings):
            super().__init__(**settings)
            self.supports_masking = True

        def build(self, shape):
            size = (int(shape[-1]),)
            self.shift = self.add_weight(name="b", shape=size, initializer="zeros", trainable=False)
            self.gains = [self.add_weight(name=n, shape=size, initializer="ones") for n in "gh"]
            self.built = True

        def call(self, x):
            return K.tanh(x * self.gains[0]) * self.gains[1] + self.shift

        def compute_output_shape(self, shape):
            return shape

    class Unaware(k.Layer):
        """It says nothing of masks."""

        def call(self, x):
            return x * 0.5 + 0.1

    class MaskFirstLarge(k.Layer):
        def call(self, x):
            return x * 1.0

        def compute_mask(self, x, mask=None):
            return K.greater(K.abs(x[:, :, 0]), 1e-3)

    class Pooling(k.Layer):
        def build(self, shape):
            self.W = self.add_weight(name="W", shape=(int(shape[-1]), 1), initializer="normal")
            self.built = True

        def call(self, x, mask=None):
            scores = K.exp(K.tanh(dot(x, self.W)))
            if mask is not None:
                scores = scores * K.expand_dims(K.cast(mask, "float32"), -1)
            return K.sum(x * scores, axis=1) / (K.sum(scores, axis=1) + 1e-3)

        def compute_mask(self, x, mask=None):
            return None

        def compute_output_shape(self, shape):
            return (shape[0], shape[-1])

    class Cell(k.Layer):
        def __init__(self, units, **settings):
            super().__init__(**settings)
            self.units = self.state_size = self.output_size = units

        def build(self, shape):
            sizes = (int(shape[-1]), self.units), (self.units, self.units)
            self.kernel = self.add_weight(name="kernel", shape=sizes[0], initializer="normal")
            self.again = self.add_weight(name="again", shape=sizes[1], initializer="normal")
            self.built = True

        def call(self, x, states):
            y = K.tanh(dot(x, self.kernel) + dot(states[0], self.again))
            return y, [y]

    def holding(base):
        class Block(base):
            """It holds its layers in attributes, a list and a dictionary."""

            def __init__(self, layers, aware=False):
                super().__init__()
                self.zeta, self.count = layers[0], len(layers)
                self.middle = []
                for layer in layers[1:-2]:
                    self.middle.append(layer)
                rest = layers[1:][-2:]
                self.alpha = {"yx"[place]: layer for place, layer in enumerate(rest)}
                if aware:
                    self.supports_masking = True

            def call(self, x, training=None):
                last = [self.alpha[key] for key in "yx" if key in self.alpha]
                for layer in [self.zeta, *self.middle, *last]:
                    x = layer(x)
                return x

        return Block

    def squash(x):
        return x / (1 + K.abs(x))

    Block, Network = holding(k.Layer), holding(k.Model)
    return SimpleNamespace(**locals())


class Program:
    """`model` maps a sequence to one or two outputs. `lines` tell what is in it."""

    def __init__(self, k, seed):
        self.k, self.users, self.random = k, users_classes(k), random.Random(seed)
        self.keras3 = k.generation == "keras3"
        self.nests_classes = k.generation != "keras2"  # which does not track a class's layers
        self.lines, self.shared = [], []
        self.width = self.size()
        self.feed, stem = self.one(
            (floats(STEPS, self.width), lambda **first: k.Dense(self.width, **first)),
            (padded(STEPS, self.width), k.Masking),
            (tokens(STEPS), lambda **first: k.Embedding(9, self.width, mask_zero=True, **first)),
        )
        self.x = self.feed.draw(np.random.RandomState(seed), 5)
        styles = [self.sequential, self.functional, self.functional]
        later = [self.deferred, self.subclassed, self.subclassed]
        self.style = self.pick(*styles, *later * self.nests_classes)
        self.model = self.style(stem)

    def one(self, *options):
        return self.random.choice(options)

    def pick(self, *makers):
        maker = self.one(*makers)
        self.lines.append(maker.__name__)
        return maker

    def size(self):
        return self.random.randint(2, 4)

    def resize(self):
        self.width = self.size()
        return self.width

    # Models

    def sequential(self, stem):
        model = self.k.Sequential()
        for layer in [stem(input_shape=self.feed.shape), *self.chain(), *self.head()]:
            model.add(layer)
        return model

    def deferred(self, stem):
        return self.k.Sequential([stem(), *self.chain(), *self.head()])

    def subclassed(self, stem):
        return self.users.Network([stem(), *self.chain(), *self.head()])

    def functional(self, stem):
        source = self.k.Input(shape=self.feed.shape, dtype=self.feed.dtype)
        middle = self.branched(self.branched(stem()(source)))
        y = middle
        for layer in self.head():
            y = layer(y)
        return self.k.Model(source, self.one(y, [self.k.Dense(2)(y), middle]))

    def branched(self, x):
        k, width, y = self.k, self.width, x
        for layer in self.chain(2):
            y = layer(y)
        joint = self.one("plain", "add", "concatenate", "shared", "operator")
        self.lines.append(joint)
        if joint == "concatenate":
            self.width += width
            return k.concatenate([x, y])
        if joint == "plain":
            return y
        self.width, y = width, k.Dense(width)(y)
        if joint == "shared":
            shared = k.SimpleRNN(width, return_sequences=True)
            x, y = shared(x), shared(y)
            self.shared.append(shared)
        return x - 0.5 * y if joint == "operator" and self.nests_classes else k.Add()([x, y])

    # Layers from a sequence to a sequence

    def chain(self, longest=3, depth=0):
        return [self.layer(depth) for _ in range(self.random.randint(1, longest))]

    def layer(self, depth):
        makers = [self.recurrent, self.recurrent, self.stepwise, self.stepwise, self.own, self.own]
        nested = [self.nested] + [self.block, self.submodel] * self.nests_classes
        maker = self.pick(*makers, *nested * (depth < 2))
        layer = maker(depth + 1) if maker in nested else maker()
        if self.random.random() < 0.15:
            layer.trainable = False
        self.lines.append(f"{type(layer).__name__}{'' if layer.trainable else '!'};")
        return layer

    def recurrent(self, sequences=True):
        k = self.k
        layer = self.one(k.LSTM, k.GRU, k.SimpleRNN)(self.resize(), return_sequences=sequences)
        return self.one(layer, layer, k.Bidirectional(layer, merge_mode="sum"))

    def stepwise(self):
        k, activation = self.k, self.one("relu", "hard_sigmoid", self.users.squash)
        return self.one(
            lambda: k.Dense(self.resize(), activation=activation),
            lambda: k.TimeDistributed(k.Dense(self.resize())),
            lambda: k.Activation(activation),
            lambda: k.Lambda(lambda x: x * x - x),
            lambda: k.Dropout(0.3),
            k.BatchNormalization,
            k.LeakyReLU,
        )()

    def own(self):
        k, users = self.k, self.users
        return self.one(
            users.Gain,
            users.Gain,
            users.MaskFirstLarge,
            users.Unaware if self.nests_classes else users.Gain,
            lambda: k.TimeDistributed(users.Gain()),
            lambda: k.RNN(users.Cell(self.resize()), return_sequences=True),
        )()

    def nested(self, depth):
        first = [self.k.InputLayer((STEPS, self.width))] if self.one(0, 1) else []
        if not self.nests_classes:
            first = [self.k.InputLayer((STEPS, self.width))]
        return self.k.Sequential(first + self.chain(2, depth))

    def block(self, depth):
        return self.users.Block(self.chain(4, depth), aware=self.one(False, True))

    def submodel(self, depth):
        return self.users.Network(self.chain(3, depth))

    def head(self):
        heads = (self.users.Pooling, self.k.GlobalAveragePooling1D, lambda: self.recurrent(False))
        pooling = self.one(*heads)()
        self.lines.append(type(pooling).__name__)
        return [pooling, self.k.Dense(2)]

    def build(self):
        """A call makes the weights of a model that declares no input."""
        if self.style in (self.subclassed, self.deferred):
            self.model(self.k.ops.array(self.x) if self.keras3 else self.k.tf.constant(self.x))

    def observe(self):
        """What the program computes from its loaded model, by name."""
        k, model, x = self.k, self.model, self.x
        seen = {"predict": model.predict(x, verbose=0), "weights": model.get_weights()}
        seen["parameters"] = model.count_params()
        seen["trainable"] = [len(model.trainable_weights), len(model.non_trainable_weights)]
        if self.style in (self.sequential, self.functional):
            # A nested model's own `output` belongs to its own input.
            layers = [it for it in model.layers if not isinstance(it, k.Model)]
            layer = self.one(*(it for it in layers if it.weights and it not in self.shared))
            seen["cut"] = k.Model(model.inputs, layer.output).predict(x, verbose=0)
            seen["shape"] = int(layer.output.shape[-1])
            source = k.Input(shape=self.feed.shape, dtype=self.feed.dtype)
            seen["wrapped"] = k.Model(source, model(source)).predict(x, verbose=0)
        return seen
