"""Every activation name, and the activation layers."""

from tests.cases.case import BEFORE_3, KERAS_3, L, fan, graph
from tests.cases.feeds import IMAGE, floats

WIDE = floats(3, 6, low=-7, high=7)
OLDEST = "linear relu tanh sigmoid hard_sigmoid softmax softplus softsign"
KERAS_2 = "elu selu exponential"
NEWER = "gelu swish mish relu6 leaky_relu log_softmax silu"
KERAS_3_ONLY = (
    "celu glu hard_shrink hard_silu hard_swish hard_tanh log_sigmoid soft_shrink sparse_plus "
    "sparse_sigmoid squareplus tanh_shrink"
)


def named(name, activations, **options):
    return fan(f"activations/{name}", WIDE, *map(L.Activation, activations.split()), **options)


def functions(k, x):
    nn = k.tf.nn
    chosen = (nn.relu, nn.softmax, nn.leaky_relu, nn.tanh, nn.silu, nn.gelu, nn.relu6, nn.elu)
    return [k.Dense(3, activation=function)(x) for function in chosen]


ROWS = [
    named("oldest", OLDEST),
    named("keras2", KERAS_2),
    named("newer", NEWER),
    named("keras3", KERAS_3_ONLY, only=KERAS_3),
    named("sparsemax", "sparsemax", only=KERAS_3),
    graph("activations/tensorflow_functions", WIDE, functions),
    fan("activations/layers", WIDE, L.LeakyReLU(), L.LeakyReLU(0.1), L.ELU(), L.ELU(0.4)),
    fan(
        "activations/relu",
        WIDE,
        L.ReLU(),
        L.ReLU(6.0),
        L.ReLU(negative_slope=0.2),
        L.ReLU(threshold=1.5),
        L.ReLU(max_value=4.0, negative_slope=0.3, threshold=1.0),
    ),
    fan("activations/thresholded", WIDE, L.ThresholdedReLU(), L.ThresholdedReLU(2), only=BEFORE_3),
    fan("activations/prelu", IMAGE, *(L.PReLU(shared_axes=a) for a in (None, [1, 2], [3]))),
    fan("activations/softmax", IMAGE, L.Softmax(), L.Softmax(axis=1), L.Activation("softmax")),
    fan("activations/softmax_axes", IMAGE, L.Softmax(axis=[1, 2])),
    fan(
        "activations/layer_as_argument",
        WIDE,
        L.Dense(3, activation=L.LeakyReLU(0.1)),
        L.Conv1D(2, 2, activation=L.ReLU(2.0)),
        L.Activation(L.ELU(0.5)),
        L.SimpleRNN(2, activation=L.LeakyReLU(0.1)),
    ),
]
