"""`keras.ops` calls on symbolic tensors, which Keras 3 records as operations."""

from tests.cases.case import KERAS_3, graph
from tests.cases.families.tf_ops import MATRIX, ROW, X, each
from tests.cases.feeds import floats, integers, positive


def calls(name, feeds, wire):
    return graph(f"ops/{name}", feeds, lambda k, *inputs: wire(k.ops, *inputs), only=KERAS_3)


def beside_namesakes(k, x, y):
    """These operations have the class names of layers."""
    ops = k.ops
    joined = k.Concatenate()([k.Add()([x, y]), ops.add(x, y), k.Dense(3)(ops.multiply(x, y))])
    return k.Dense(2)(ops.concatenate([joined, ops.softmax(ops.reshape(x, (-1, 4, 3)))], axis=-1))


ROWS = [
    calls(
        "unary",
        X,
        lambda ops, x: each(
            ops,
            "abs absolute negative square exp expm1 sin cos tan arctan sinh cosh tanh erf sign "
            "floor ceil round",
            x,
        ),
    ),
    calls("positive", positive(3), lambda ops, x: each(ops, "sqrt rsqrt log log1p log2 log10", x)),
    calls(
        "binary",
        [positive(4, 3), positive(1, 3)],
        lambda ops, x, y: [
            each(ops, "add subtract multiply divide true_divide maximum minimum power", x, y),
            ops.divide_no_nan(x, ops.floor(y)),
            ops.maximum(1.0, x),
            ops.multiply(x, ROW),
            ops.reciprocal(x),
        ],
    ),
    calls(
        "nn",
        X,
        lambda ops, x: [
            each(ops, "relu relu6 elu selu softsign softplus sigmoid log_sigmoid silu", x * 5),
            each(ops, "hard_sigmoid hard_silu leaky_relu gelu softmax log_softmax", x * 5),
            ops.gelu(x, approximate=False),
            ops.leaky_relu(x, 0.1),
            ops.softmax(x, axis=1),
            ops.normalize(x, axis=1),
        ],
    ),
    graph(
        "ops/activation_functions",
        X,
        lambda k, x: each(k.activations, "relu gelu sigmoid softmax tanh swish", x),
        only=KERAS_3,
    ),
    calls(
        "reductions",
        X,
        lambda ops, x: [
            each(ops, "sum mean max min prod amax amin", x, axis=1),
            each(ops, "sum mean", x, (1, 2), keepdims=True),
            each(ops, "any all", x > 0, -1),
            each(ops, "argmax argmin cumsum", x, axis=-1),
        ],
    ),
    calls(
        "statistics",
        X,
        lambda ops, x: [
            each(ops, "std var logsumexp", x, axis=1, keepdims=True),
            ops.norm(x, axis=-1),
        ],
    ),
    calls("across_batch", X, lambda ops, x: [x - ops.mean(x), x - ops.max(x, axis=0)]),
    calls(
        "selection",
        [X, X],
        lambda ops, x, y: [
            ops.where(ops.greater(x, y), x, y * 2),
            ops.where(ops.logical_and(ops.less(x, 1.0), ops.not_equal(x, y)), x, 0.0),
            ops.clip(x, -0.5, 1.0),
            ops.cast(ops.cast(x * 3, "int32"), "float32"),
            ops.cast(ops.equal(ops.floor(x), ops.floor(y)), "float32"),
            ops.stop_gradient(x) + ops.ones_like(y) + ops.zeros_like(y),
        ],
    ),
    calls(
        "shapes",
        X,
        lambda ops, x: [
            ops.reshape(x, (-1, 2, 6)),
            ops.transpose(x, (0, 2, 1)),
            ops.swapaxes(x, 1, 2),
            ops.moveaxis(x, -1, 1),
            ops.expand_dims(x, -1),
            ops.squeeze(x[:, :1], axis=1),
            ops.tile(x, (1, 2, 1)),
            ops.flip(x, 1),
            ops.pad(x, ((0, 0), (1, 2), (0, 1)), constant_values=0.5),
            *(ops.pad(x, ((0, 0), (2, 1), (0, 0)), mode) for mode in ("reflect", "symmetric")),
        ],
    ),
    calls(
        "joining",
        [X, X],
        lambda ops, x, y: [
            ops.concatenate([x, y], axis=1),
            ops.stack([x, y], axis=-1),
            ops.split(x, 2, axis=1),
            ops.split(y, [1], axis=-1),
            ops.unstack(x, axis=2)[1],
        ],
    ),
    calls(
        "indexing",
        [X, integers(2, below=3)],
        lambda ops, x, ids: [
            ops.take(x, ROW.argsort(), axis=1),
            ops.take(MATRIX, ids, axis=0),
            ops.one_hot(ids, 3),
        ],
    ),
    calls(
        "rearranging",
        [X, integers(2, 3, below=4)],
        lambda ops, x, ids: [
            ops.take_along_axis(x, ids, axis=1),
            ops.repeat(x, 2, axis=1),
            ops.roll(x, 1, axis=1),
        ],
    ),
    calls(
        "products",
        [X, X],
        lambda ops, x, y: [
            ops.matmul(x, ops.transpose(y, (0, 2, 1))),
            ops.einsum("btf,bsf->bts", x, y),
            ops.tensordot(x, MATRIX, axes=1),
            ops.dot(x, MATRIX),
        ],
    ),
    calls(
        "images",
        floats(2, 4, 2),
        lambda ops, x: [ops.image.resize(x, (3, 6)), ops.image.resize(x, (4, 8), "nearest")],
    ),
    calls("triangles", X, lambda ops, x: [ops.tril(x), ops.triu(x, -1), ops.moments(x, [1])]),
    graph("ops/beside_namesakes", [X, X], beside_namesakes, only=KERAS_3),
]
