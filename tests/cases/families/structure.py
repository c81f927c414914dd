"""How layers are put together: wrappers, nesting, sharing, freezing, several inputs and outputs."""

from tests.cases.case import KERAS_3, SINCE_2, TF_KERAS, L, chain, fan, graph, through
from tests.cases.families.masks import submodel
from tests.cases.families.recurrent import ALL
from tests.cases.feeds import IMAGE, SEQUENCE, VECTOR, floats, integers

FROZEN = L.Dense(4, trainable=False)
NORMALISED = (FROZEN, L.BatchNormalization(), L.Dense(4))
"""Legacy HDF5 stores a nested model's frozen arrays last, and all these have matching shapes."""


def sequential(k, feed, first, *rest):
    return k.Sequential([first.build(k, input_shape=feed.shape), *(b.build(k) for b in rest)])


def nested(k, x):
    return k.Dense(2)(sequential(k, VECTOR, *NORMALISED)(submodel(k, VECTOR, *NORMALISED)(x)))


def deeply_nested(k, x):
    inner, middle = submodel(k, VECTOR, *NORMALISED), k.input(VECTOR)
    return k.Model(middle, through(k, inner(k.Dense(4)(middle)), NORMALISED))(x)


def frozen_model(k, x):
    model = submodel(k, VECTOR, L.Dense(4), L.BatchNormalization(), L.Dense(4))
    model.trainable = False
    return model(x)


def nested_pairs(k, a, b):
    left, right = k.input(VECTOR), k.input(VECTOR)
    model = k.Model([left, right], [k.Dense(4)(right), k.Dense(4)(left)])
    return model(model([a, b]))


def shared_layer(k, a, b):
    lstm, dense = k.LSTM(3, **ALL), k.Dense(3, activation="tanh")
    return [dense(lstm(dense(a))), lstm(b)]


def siamese(k, a, b):
    towers = [submodel(k, SEQUENCE, L.GRU(2)), sequential(k, SEQUENCE, L.SimpleRNN(2), L.Dense(2))]
    return [[tower(a), tower(b)] for tower in towers]


def shared_with_nested(k, x):
    dense, inner = k.Dense(4, activation="tanh"), k.input(VECTOR)
    model = k.Model(inner, k.Dense(4)(dense(inner)))
    return k.Dense(2)(dense(model(x)))


def also_called_elsewhere(k, x):
    """Like a decoder cut from a trained model: its layers' first calls are in another graph."""
    dense, model = k.Dense(4), submodel(k, VECTOR, L.Dense(4))
    model(dense(k.input(VECTOR)))
    return model(dense(x))


def misleading_names(k, x):
    return through(k, x, *(L.Dense(4, name=name) for name in ("dense_2", "dense", "dense_1")))


def keyed(k, a, b):
    return {"total": k.Add()([a, k.Dense(4)(b)]), "head": k.Dense(2)(a)}


def keyed_nested(k, a, b):
    inputs = {"right": k.input(VECTOR, name="right"), "left": k.input(VECTOR, name="left")}
    outputs = {"z": k.Dense(2)(inputs["left"]), "a": k.Dense(3)(inputs["right"])}
    result = k.Model(inputs, outputs)({"left": a, "right": b})
    return [result["z"], result["a"]]


def intermediate_outputs(k, x):
    hidden = k.Dense(3)(x)
    return [k.Dense(2)(hidden), hidden]


def distributed_models(k, x):
    frame = (L.Conv1D(2, 2), L.BatchNormalization(), L.Flatten(), L.Dense(2))
    models = [submodel(k, floats(5, 2), *frame), sequential(k, floats(5, 2), *frame)]
    return [k.TimeDistributed(model)(x) for model in models]


def thawed_in_frozen(k, x):
    """The usual slip in fine-tuning, one level down, where the configs do not tell the order."""
    base = submodel(k, VECTOR, L.Dense(4), L.Dense(4), L.Dense(4))
    base.trainable = False
    base.layers[-1].trainable = True
    inner = k.input(VECTOR)
    return k.Model(inner, k.Dense(4)(base(inner)))(x)


def shared_by_wrappers(k, x):
    dense = k.Dense(3)
    return k.Dense(2)(dense(k.TimeDistributed(dense)(k.TimeDistributed(dense)(x))))


def distributed(name, feed, *layers, **options):
    return fan(f"structure/distributed_{name}", feed, *map(L.TimeDistributed, layers), **options)


ROWS = [
    graph("structure/nested", VECTOR, nested),
    graph("structure/deeply_nested", VECTOR, deeply_nested),
    graph("structure/frozen_model", VECTOR, frozen_model),
    chain("structure/frozen_layers", VECTOR, *NORMALISED, L.BatchNormalization(trainable=False)),
    fan(
        "structure/frozen_wrapped",
        SEQUENCE,
        L.Bidirectional(L.LSTM(2, trainable=False)),
        L.TimeDistributed(L.Dense(3), trainable=False),
    ),
    chain(
        "structure/sequential_in_sequential",
        VECTOR,
        L.Dense(4),
        L.Sequential([L.Dense(4), L.Sequential([*NORMALISED])]),
        L.Dense(2),
        only=SINCE_2,
    ),
    chain("structure/built_late", SEQUENCE, L.GRU(3), L.Dense(2), deferred=True, only=SINCE_2),
    graph("structure/nested_pairs", [VECTOR] * 2, nested_pairs),
    graph("structure/shared_layer", [SEQUENCE] * 2, shared_layer),
    graph("structure/siamese", [SEQUENCE] * 2, siamese),
    graph("structure/shared_with_nested", VECTOR, shared_with_nested),
    graph("structure/also_called_elsewhere", VECTOR, also_called_elsewhere),
    graph("structure/misleading_names", VECTOR, misleading_names),
    graph("structure/keyed", [VECTOR, floats(3)], keyed, keyed=True, only=TF_KERAS | KERAS_3),
    graph("structure/keyed_nested", [VECTOR] * 2, keyed_nested, only=TF_KERAS | KERAS_3),
    graph("structure/intermediate_outputs", VECTOR, intermediate_outputs),
    distributed("dense", floats(None, 3), L.Dense(2, activation="softmax"), L.BatchNormalization()),
    distributed("recurrent", IMAGE, L.LSTM(2), L.Bidirectional(L.GRU(2, **ALL))),
    distributed("embedding", integers(3, 2, below=5), L.Embedding(5, 2)),
    distributed(
        "images",
        floats(None, 4, 3, 2),
        L.Conv2D(2, 2),
        L.MaxPooling2D(),
        L.GlobalAveragePooling2D(),
        L.Flatten(),
        L.ZeroPadding2D(),
    ),
    distributed(
        "axes",
        floats(3, 4, 2),
        L.Reshape((2, 4)),
        L.Permute((2, 1)),
        L.BatchNormalization(axis=1),
        L.Softmax(axis=1),
        L.PReLU(),
        L.TimeDistributed(L.Dense(3)),
    ),
    graph("structure/thawed_in_frozen", VECTOR, thawed_in_frozen, only=SINCE_2),
    graph("structure/shared_by_wrappers", floats(4, 3), shared_by_wrappers, only=SINCE_2),
    chain("structure/weighted_activation", VECTOR, L.Dense(3, activation=L.PReLU()), only=TF_KERAS),
    graph("structure/distributed_models", IMAGE, distributed_models),
]
