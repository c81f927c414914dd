"""Random layers with random options, for a tensor of a given shape."""

from tests.cases.case import Blueprint, L

ACTIVATIONS = "linear relu tanh sigmoid hard_sigmoid softsign softplus elu selu gelu swish".split()
"""All continuous, so that rounding cannot tip a comparison."""


class RandomLayers:
    """Each method gives the blueprint of a layer for a tensor of `shape`, batch axis left out.

    Keras may still reject it, as when a kernel is wider than its input.
    """

    def __init__(self, random, generation):
        self.random, self.generation = random, generation

    def one(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, probability=0.25, **options):
        """A few of the options; the rest keep their defaults."""
        return {key: value for key, value in options.items() if self.chance(probability)}

    def size(self):
        return self.random.randint(1, 4)

    def sizes(self, rank, largest=3):
        return tuple(self.random.randint(1, largest) for _ in range(rank))

    def activation(self):
        return self.one(*ACTIVATIONS)

    def layer(self, shape):
        makers = [self.pointwise, self.pointwise, self.normalization, self.reshaping]
        if len(shape) in (2, 3, 4):
            makers += [self.convolution, self.pooling, self.distributed]
        if len(shape) == 2:
            makers += [self.recurrent] * 4 + [self.bidirectional] * 2
        if len(shape) in (3, 4):
            makers += [self.convolution, self.conv_lstm]
        return self.one(*makers)(shape)

    def dense(self):
        options = self.some(use_bias=False, trainable=False)
        return L.Dense(self.size(), activation=self.activation(), **options)

    def pointwise(self, shape):
        return self.one(
            self.dense(),
            self.dense(),
            L.Activation(self.one(self.activation(), "softmax" if shape[-1] != 1 else "tanh")),
            self.one(L.Dropout(0.3), L.GaussianNoise(0.5), L.Identity(), L.Rescaling(0.5, 0.2)),
            self.one(L.LeakyReLU(), L.ELU(0.5), L.ReLU(1.0, 0.1), L.PReLU(shared_axes=[1])),
        )

    def normalization(self, shape):
        axis = self.one(-1, self.random.randint(1, len(shape)))
        options = self.some(center=False, scale=False, trainable=False)
        return self.one(
            L.BatchNormalization(axis=axis, **options),
            # The default epsilon would magnify rounding on these few, often similar, features.
            L.LayerNormalization(axis=axis, epsilon=0.05, **options),
            self.one(L.Normalization(axis=axis), L.GroupNormalization(1, epsilon=0.05)),
        )

    def reshaping(self, shape):
        rank = len(shape)
        options = [
            L.Flatten(),
            L.Permute(self.random.sample(range(1, rank + 1), rank)),
            L.Reshape(self.one((-1, shape[-1]), (-1, 1, shape[-1]))),
        ]
        if rank == 1:
            return self.one(L.RepeatVector(self.size()), *options)
        margins = tuple((self.one(0, 1), self.one(0, 1)) for _ in range(rank - 1))
        factors = self.sizes(rank - 1, 2)
        if rank == 2:
            margins, factors = margins[0], factors[0]
        spatial = {"ZeroPadding": margins, "Cropping": margins, "UpSampling": factors}
        return self.one(*options, *(Blueprint(f"{k}{rank - 1}D", v) for k, v in spatial.items()))

    def convolution(self, shape):
        rank = len(shape) - 1
        kinds = ["Conv{}D", "Conv{}D", "Conv{}DTranspose"]
        kind = self.one(*kinds, *(["SeparableConv{}D", "DepthwiseConv{}D"] if rank < 3 else []))
        options = self.some(use_bias=False, activation=self.activation(), trainable=False)
        causal = ["causal"] if kind.format(rank) == "Conv1D" else []
        options["padding"] = self.one("valid", "same", *causal)
        if self.chance(0.4):
            options["strides"] = self.sizes(rank) if kind.startswith("Conv") else 2
        elif self.chance(0.3) and "Transpose" not in kind:
            options["dilation_rate"] = 2
        if not kind.startswith("Conv"):
            options["depth_multiplier"] = self.one(1, 2)
        filters = [] if kind.startswith("Depthwise") else [self.size()]
        return Blueprint(kind.format(rank), *filters, self.sizes(rank), **options)

    def pooling(self, shape):
        rank = len(shape) - 1
        kind = f"{self.one('Max', 'Average')}Pooling{rank}D"
        if self.chance(0.3):
            return Blueprint(f"Global{kind}", **self.some(keepdims=True))
        options = self.some(0.5, strides=self.sizes(rank), padding="same")
        return Blueprint(kind, self.sizes(rank), **options)

    def distributed(self, shape):
        return L.TimeDistributed(self.dense() if self.chance(0.4) else self.layer(shape[1:]))

    def cell_options(self, kind):
        options = self.some(use_bias=False, activation=self.one("relu", "sigmoid", "softsign"))
        if kind != "SimpleRNN":
            options |= self.some(recurrent_activation=self.one("hard_sigmoid", "sigmoid"))
        if kind == "GRU":
            options["reset_after"] = self.chance(0.5)
        return options

    def cell(self):
        kind = self.one("SimpleRNN", "LSTM", "GRU")
        return Blueprint(f"{kind}Cell", self.size(), **self.cell_options(kind))

    def recurrent(self, shape, **fixed):
        options = self.some(go_backwards=True, zero_output_for_mask=True, trainable=False)
        options |= self.some(0.15, unroll=True) if shape[0] else {}
        options |= {"return_sequences": self.chance(0.7), **fixed}
        if self.chance(0.15):
            return L.RNN(self.one(self.cell(), [self.cell(), self.cell()]), **options)
        kind = self.one("SimpleRNN", "LSTM", "GRU")
        return Blueprint(kind, self.size(), **self.cell_options(kind), **options)

    def bidirectional(self, shape, **fixed):
        fixed = {"return_sequences": self.chance(0.7), **fixed}
        forward = self.recurrent(shape, go_backwards=False, **fixed)
        if self.chance(0.2):
            backward = self.recurrent(shape, go_backwards=True, **fixed)
            return L.Bidirectional(forward, backward_layer=backward)
        return L.Bidirectional(forward, merge_mode=self.one("concat", "sum", "mul", "ave"))

    def conv_lstm(self, shape):
        rank = len(shape) - 2
        options = self.some(
            0.4, padding="same", return_sequences=True, go_backwards=True, strides=2
        )
        return Blueprint(f"ConvLSTM{rank}D", self.size(), self.sizes(rank, 2), **options)

    def merge(self):
        return self.one(L.Add(), L.Subtract(), L.Multiply(), L.Average(), L.Maximum(), L.Minimum())

    def attention(self):
        options = self.some(use_bias=False, dropout=0.1)
        layers = [L.MultiHeadAttention(self.one(1, 2), self.size(), **options)]
        if self.generation == "keras3":
            layers.append(L.GroupQueryAttention(self.size(), 2, self.one(1, 2), **options))
        return self.one(*layers)
