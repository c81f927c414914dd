"""Python operators and `tf.*` calls on symbolic tensors, which tf.keras records as layers."""

import numpy as np

from tests.cases.case import KERAS_3, OLD_TF_KERAS, TF_KERAS, graph
from tests.cases.feeds import TOKENS, floats, integers, positive

X = floats(4, 3)
ROW = np.array([0.5, -1.0, 2.0], "float32")
MATRIX = np.arange(6, dtype="float32").reshape(3, 2) / 4


def operators(name, feeds, wire, **options):
    """Python's own operators, which Keras 3 records too."""
    return graph(f"operators/{name}", feeds, wire, only=TF_KERAS | KERAS_3, **options)


def calls(name, feeds, wire):
    return graph(f"tf/{name}", feeds, lambda k, *inputs: wire(k.tf, *inputs), only=TF_KERAS)


def each(namespace, names, *args, **kwargs):
    return [getattr(namespace, name)(*args, **kwargs) for name in names.split()]


def shape_driven(tf, x):
    shape = tf.shape(x)
    batch, steps = shape[0], shape[1]
    return [
        tf.reshape(x, [batch, -1]),
        tf.reshape(x, (batch, steps * 2, 2)),
        tf.reshape(x, tf.stack([batch, steps, 2, 2])),
        tf.reshape(tf.reshape(x, [-1, 4]) * 2.0, shape),
        x / tf.cast(steps, tf.float32),
    ]


def shape_filled(tf, x):
    batch, steps = tf.shape(x)[0], tf.shape(x)[1]
    return [
        tf.zeros((batch, 3)),
        tf.ones([batch, steps]),
        tf.fill([batch, 2], 0.5),
        tf.tile(x[:, :1], [1, steps, 1]),
        tf.broadcast_to(x[:, :1], tf.shape(x)),
        x + tf.cast(tf.range(steps), tf.float32)[:, None],
    ]


def unscoped(tf, x):
    """TensorFlow 1.15 cannot save calls that make helper nodes under their own name."""
    shape = tf.shape(x)
    return [
        tf.reshape(x, tf.stack([shape[0], shape[1] * 2, 2])),
        tf.matmul(x, x, transpose_b=True),
        tf.where(x > 0, x, tf.exp(x)),
        tf.cast(tf.cast(x * 3, tf.int32), tf.float32),
        each(tf.nn, "relu relu6 elu selu softsign softmax leaky_relu", x * 5),
    ]


def mixed_with_layers(k, x):
    scores = k.Dense(1)(k.GRU(3, return_sequences=True)(x * 0.5))
    return k.Dense(2)(k.tf.reduce_sum(k.tf.nn.softmax(scores, axis=1) * x, axis=1))


def cast_keeps_mask(k, ids):
    ops = k.ops if k.generation == "keras3" else k.tf
    x = k.Embedding(9, 3, mask_zero=True)(ids)
    keeping = [ops.cast(x, "float32"), ops.convert_to_tensor(x)]
    return [k.GRU(2)(y) for y in (*keeping, x * 1.5, k.activations.relu(x))]


ROWS = [
    operators("arithmetic", [X, X], lambda k, x, y: [x + y, x - y, x * y, x / (y * y + 1), -x]),
    operators("constants", X, lambda k, x: [x * 2 + 1, 1 - x, 3 / (x + 2), x / 4, x**2, x * ROW]),
    operators("rounding", X, lambda k, x: [abs(x), x // 0.4, x % 0.4, 2.0**x]),
    operators("matmul", [X, floats(3, 2)], lambda k, x, y: [x @ y, x @ MATRIX]),
    operators(
        "logic",
        [X, X],
        lambda k, x, y: [x > y, x <= 0.5, (x >= 0) & (y < 0), (x > 0) | ~(y > 0)],
    ),
    operators(
        "slicing",
        floats(None, 4),
        lambda k, x: [x[:, -1], x[:, 1:-1, ::2], x[..., 0], x[:, ::-1], x[:, None, -3:, 3:0:-2]],
        unsaveable=("keras",),
    ),
    calls(
        "unary",
        X,
        lambda tf, x: each(
            tf.math,
            "abs negative square exp expm1 sin cos tan atan sinh cosh tanh sigmoid softplus erf "
            "sign floor ceil round",
            x,
        ),
    ),
    calls(
        "positive", positive(3), lambda tf, x: each(tf.math, "sqrt rsqrt log log1p reciprocal", x)
    ),
    calls(
        "binary",
        [positive(4, 3), positive(1, 3)],
        lambda tf, x, y: [
            each(tf.math, "add subtract multiply divide maximum minimum pow", x, y),
            each(tf.math, "squared_difference divide_no_nan", x, y),
            tf.add_n([x, x * y, x]),
            tf.maximum(1.0, x),
        ],
    ),
    calls(
        "nn",
        X,
        lambda tf, x: [
            each(tf.nn, "relu relu6 elu selu softsign softmax log_softmax leaky_relu", x * 5),
            tf.nn.leaky_relu(x, alpha=0.1),
            tf.nn.bias_add(x, ROW),
            tf.nn.l2_normalize(x, axis=1),
        ],
    ),
    calls("nn_newer", X, lambda tf, x: [tf.nn.gelu(x), tf.nn.gelu(x, True), tf.nn.silu(x)]),
    calls(
        "reductions",
        X,
        lambda tf, x: [
            each(tf, "reduce_sum reduce_mean reduce_max reduce_min reduce_prod", x, axis=1),
            each(tf, "reduce_sum reduce_mean", x, [1, 2], True),
            each(tf, "reduce_any reduce_all", x > 0, -1),
            each(tf, "argmax argmin cumsum", x, axis=-1),
        ],
    ),
    calls(
        "statistics",
        X,
        lambda tf, x: [
            each(tf.math, "reduce_std reduce_variance reduce_logsumexp", x, axis=1, keepdims=True),
            tf.norm(x, axis=-1),
            tf.cumsum(x, 1, exclusive=True, reverse=True),
        ],
    ),
    calls("across_batch", X, lambda tf, x: [x - tf.reduce_mean(x), x - tf.reduce_max(x, axis=0)]),
    calls(
        "selection",
        [X, X],
        lambda tf, x, y: [
            tf.where(tf.greater(x, y), x, y * 2),
            tf.where(tf.logical_and(tf.less(x, 1.0), tf.not_equal(x, y)), x, tf.zeros_like(x)),
            tf.clip_by_value(x, -0.5, 1.0),
            tf.cast(tf.cast(x * 3, tf.int32), tf.float32),
            tf.cast(tf.equal(tf.floor(x), tf.floor(y)), "float32"),
            tf.stop_gradient(tf.identity(x)) + tf.ones_like(y),
        ],
    ),
    calls(
        "shapes",
        X,
        lambda tf, x: [
            tf.reshape(x, (-1, 2, 6)),
            tf.transpose(x, [0, 2, 1]),
            tf.expand_dims(x, -1),
            tf.squeeze(x[:, :1], axis=1),
            tf.tile(x, [1, 2, 1]),
            tf.reverse(x, [1]),
            tf.pad(x, [[0, 0], [1, 2], [0, 1]], constant_values=0.5),
            *(tf.pad(x, [[0, 0], [2, 1], [0, 0]], mode) for mode in ("REFLECT", "SYMMETRIC")),
        ],
    ),
    calls(
        "joining",
        [X, X],
        lambda tf, x, y: [
            tf.concat([x, y], axis=1),
            tf.stack([x, y], axis=-1),
            tf.split(x, 2, axis=1),
            tf.split(y, [1, -1], axis=-1),
            tf.unstack(x, axis=2)[1],
        ],
    ),
    calls(
        "indexing",
        [X, integers(2, below=3)],
        lambda tf, x, ids: [
            tf.gather(x, [2, 0], axis=1),
            tf.gather(MATRIX, ids),
            tf.one_hot(ids, 3),
            tf.slice(x, [0, 1, 0], [-1, 2, -1]),
        ],
    ),
    calls(
        "rearranging",
        [X, integers(2, below=3)],
        lambda tf, x, ids: [
            tf.gather(x, ids, batch_dims=1),
            tf.repeat(x, 2, axis=1),
            tf.roll(x, 1, axis=1),
        ],
    ),
    calls(
        "products",
        [X, X],
        lambda tf, x, y: [
            tf.matmul(x, y, transpose_b=True),
            tf.matmul(x, y, transpose_a=True),
            tf.tensordot(x, MATRIX, axes=1),
        ],
    ),
    calls(
        "images",
        floats(2, 4, 4),
        lambda tf, x: [
            tf.image.resize(x, (3, 6)),
            tf.image.resize(x, (4, 8), method="nearest"),
            tf.nn.depth_to_space(x, 2),
            tf.nn.space_to_depth(x, 2),
        ],
    ),
    calls(
        "pictures",
        floats(2, 4, 3),
        lambda tf, x: [
            each(tf.image, "flip_left_right flip_up_down rgb_to_grayscale", x),
            tf.image.per_image_standardization(x),
            tf.image.grayscale_to_rgb(x[:, :, :, :1]),
        ],
    ),
    calls(
        "sequences",
        [X, integers(2, below=3)],
        lambda tf, x, ids: [
            *(tf.linalg.band_part(x, *band) for band in [(-1, 0), (1, -1), (2, 1)]),
            tf.linalg.normalize(x, axis=-1),
            tf.linalg.matvec(x, x[:, 0]),
            tf.math.reduce_euclidean_norm(tf.ensure_shape(x, [None, 4, 3]), 1),
            tf.sequence_mask(ids, 4, tf.float32),
            tf.nn.embedding_lookup(MATRIX, ids),
        ],
    ),
    graph(
        "tf/constant_into_layer",
        X,
        lambda k, x: [
            k.Add()([x, k.tf.constant(np.tile(ROW, (1, 4, 1)))]),
            k.backend.batch_flatten(x),
        ],
        only=TF_KERAS,
    ),
    operators("cast_keeps_mask", TOKENS, cast_keeps_mask),
    calls("shape_driven", floats(None, 4), shape_driven),
    calls("shape_filled", floats(None, 4), shape_filled),
    graph("tf/unscoped", floats(None, 4), lambda k, x: unscoped(k.tf, x), only=OLD_TF_KERAS),
    graph("tf/mixed_with_layers", X, mixed_with_layers, only=TF_KERAS),
]
