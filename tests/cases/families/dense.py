"""Matrix products, embeddings, and the layers that do nothing at inference."""

from unittest import mock

from tests.cases.case import KERAS_3, TF_KERAS, L, chain, fan, graph
from tests.cases.feeds import IMAGE, SEQUENCE, VECTOR, VOLUME, floats, integers

IDS = integers(5, below=7)


def reversible(k, ids):
    layers = [
        k.ReversibleEmbedding(7, 3),
        k.ReversibleEmbedding(7, 3, tie_weights=False, logit_soft_cap=0.5),
    ]
    return [[layer(ids), layer(layer(ids), reverse=True)] for layer in layers]


def spectral(k, x):
    # tf_keras takes this class from `tf.keras`, which is Keras 3 when both are installed.
    with mock.patch.object(k.tf.keras.layers, "InputSpec", k.InputSpec):
        return [k.SpectralNormalization(layer)(x) for layer in (k.Dense(3), k.Conv2D(2, 2))]


ROWS = [
    chain("dense/stack", VECTOR, L.Dense(5, activation="relu"), L.Dense(3, activation="softmax")),
    fan("dense/ranks", IMAGE, L.Dense(3, use_bias=False), [L.Reshape((10, 6)), L.Dense(1)]),
    chain("dense/embedding", IDS, L.Embedding(7, 3), L.Flatten(), L.Dense(2)),
    chain("dense/embedding_grid", integers(2, 3, below=7, dtype="int64"), L.Embedding(7, 2)),
    chain("dense/embedding_fractions", floats(5, low=0, high=6.9), L.Embedding(7, 2)),
    graph("dense/reversible_embedding", IDS, reversible, only=KERAS_3),
    fan(
        "dense/einsum",
        SEQUENCE,
        L.EinsumDense("abc,cd->abd", (None, 4), bias_axes="d", activation="relu"),
        L.EinsumDense("abc,cde->abde", (6, 2, 3), bias_axes="de"),
        L.EinsumDense("abc,cde->abde", (6, 2, 3), bias_axes="bd"),
        L.EinsumDense("...x,xy->...y", 2, bias_axes="y"),
        L.EinsumDense("abc,bcd->ad", 2),
        L.EinsumDense("ab...,bc->ac...", 2, bias_axes="c"),
    ),
    graph("dense/spectral", IMAGE, spectral),
    chain("dense/ternary", VECTOR, L.TernaryDense(3), L.TernaryDense(2, 0.2), only=KERAS_3),
    fan(
        "dense/random_fourier_features",
        VECTOR,
        L.RandomFourierFeatures(5),
        L.RandomFourierFeatures(3, "laplacian", scale=2.0, trainable=True),
        only=TF_KERAS,
    ),
    chain(
        "dense/lora",
        IDS,
        L.Embedding(7, 4, lora_rank=2),
        L.Dense(4, lora_rank=2, lora_alpha=3),
        L.Conv1D(3, 2, lora_rank=2),
        L.EinsumDense("abc,cd->abd", (None, 3), bias_axes="d", lora_rank=2),
        only=KERAS_3,
    ),
    chain(
        "dense/noise",
        SEQUENCE,
        L.Dropout(0.5),
        L.SpatialDropout1D(0.5),
        L.GaussianNoise(1.0),
        L.GaussianDropout(0.5),
        L.ActivityRegularization(l2=0.1),
        L.Dense(2),
    ),
    chain("dense/noise_2d", IMAGE, L.SpatialDropout2D(0.5), L.AlphaDropout(0.5), L.Dense(2)),
    chain("dense/noise_3d", VOLUME, L.SpatialDropout3D(0.5), L.Identity()),
    graph(
        "dense/training_off",
        VECTOR,
        lambda k, x: k.BatchNormalization()(k.Dropout(0.5)(x, training=False), training=False),
    ),
]
