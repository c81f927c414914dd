"""Convolutions of every kind and rank."""

from tests.cases.case import KERAS_2, KERAS_3, SINCE_2, TF_KERAS, Blueprint, L, chain, fan
from tests.cases.feeds import IMAGE, SPATIAL, SPATIAL_FIRST, floats

KERNELS = {1: 3, 2: (2, 3), 3: (2, 3, 2)}
STRIDES = {1: 3, 2: (2, 3), 3: (2, 1, 2)}
SAME = {"padding": "same"}
FIRST = {"data_format": "channels_first"}
LOCAL = KERAS_2 | TF_KERAS


def variants(kind, rank, *filters, strides=None, **options):
    """Both paddings, with and without strides, for odd and even kernels."""
    kernel, strides = KERNELS[rank], strides or STRIDES[rank]
    return [
        Blueprint(kind, *filters, kernel, activation="tanh", **options),
        Blueprint(kind, *filters, 2, use_bias=False, **SAME, **options),
        Blueprint(kind, *filters, kernel, strides=strides, **options),
        Blueprint(kind, *filters, kernel, strides=strides, **SAME, **options),
    ]


def dilated(kind, *filters, **options):
    return [
        Blueprint(kind, *filters, 2, dilation_rate=rate, padding=padding, **options)
        for rate, padding in ((2, "valid"), (3, "same"))
    ]


def row(name, feed, branches, only=SINCE_2, **options):
    return fan(f"convolution/{name}", feed, *branches, only=only, **options)


def ranked(rank):
    plain, transposed = f"Conv{rank}D", f"Conv{rank}DTranspose"
    last, first, kernel = SPATIAL[rank], SPATIAL_FIRST[rank], KERNELS[rank]
    return [
        row(f"{rank}d", last, [*variants(plain, rank, 2), *dilated(plain, 1)]),
        row(f"{rank}d_transposed", last, variants(transposed, rank, 1, strides=2)),
        row(
            f"{rank}d_channels_first",
            first,
            [
                Blueprint(kind, 3, kernel, strides=2, **SAME, **FIRST)
                for kind in (plain, transposed)
            ],
            xla=True,
        ),
        row(
            f"{rank}d_grouped",
            floats(*last.shape[:-1], 4),
            [Blueprint(plain, 6, kernel, groups=2), Blueprint(plain, 4, 2, groups=4, strides=2)],
        ),
    ]


def depthwise(rank):
    alone, separable = f"DepthwiseConv{rank}D", f"SeparableConv{rank}D"
    double = {"depth_multiplier": 2}
    return [
        row(
            f"{rank}d_depthwise",
            SPATIAL[rank],
            [*variants(alone, rank, strides=2, **double), *dilated(alone)],
        ),
        row(
            f"{rank}d_separable",
            SPATIAL[rank],
            [*variants(separable, rank, 3, strides=2, **double), *dilated(separable, 2)],
        ),
        row(
            f"{rank}d_depthwise_channels_first",
            SPATIAL_FIRST[rank],
            [Blueprint(alone, 2, **double, **FIRST), Blueprint(separable, 3, 3, **SAME, **FIRST)],
            xla=True,
        ),
    ]


def output_padding(kind, **options):
    return [
        Blueprint(kind, 1, kernel, strides=3, output_padding=extra, padding=padding, **options)
        for kernel, extra, padding in ((3, 1, "valid"), (3, 1, "same"), (4, 2, "same"))
    ]


ROWS = [
    *(case for rank in (1, 2, 3) for case in ranked(rank)),
    *(case for rank in (1, 2) for case in depthwise(rank)),
    row(
        "causal",
        floats(None, 2),
        [
            [L.Conv1D(3, 2, padding="causal"), L.Conv1D(2, 3, padding="causal", dilation_rate=2)],
            L.Conv1D(2, 3, padding="causal", strides=2),
        ],
    ),
    row("causal_separable", SPATIAL[1], [L.SeparableConv1D(2, 3, padding="causal")], TF_KERAS),
    row("1d_output_padding", SPATIAL[1], output_padding("Conv1DTranspose")),
    row("2d_output_padding", floats(3, 2, 2), output_padding("Conv2DTranspose")),
    row(
        "transposed_wide_strides",
        floats(3, 2, 2),
        [L.Conv2DTranspose(1, (2, 1), strides=(3, 2), padding=p) for p in ("valid", "same")],
    ),
    row("transposed_dilated", IMAGE, dilated("Conv2DTranspose", 1), xla=True),
    row("transposed_dilated_1d", SPATIAL[1], dilated("Conv1DTranspose", 2), KERAS_3, xla=True),
    chain(
        "convolution/unknown_size",
        floats(None, None, 2),
        L.Conv2D(3, 3, strides=2, **SAME),
        L.MaxPooling2D(**SAME),
        L.UpSampling2D(),
        L.Conv2DTranspose(2, 3, strides=2, **SAME),
        only=SINCE_2,
    ),
    row(
        "local_1d",
        SPATIAL[1],
        [L.LocallyConnected1D(2, 3), L.LocallyConnected1D(3, 2, strides=2, use_bias=False)],
        LOCAL,
    ),
    row(
        "local_2d",
        floats(4, 5, 2),
        [
            L.LocallyConnected2D(2, (2, 3), activation="relu"),
            L.LocallyConnected2D(3, 2, strides=(1, 2), **FIRST),
        ],
        LOCAL,
    ),
    row(
        "local_implementations",
        floats(4, 3, 2),
        [
            L.LocallyConnected2D(2, 2, implementation=2),
            L.LocallyConnected2D(2, 3, strides=2, implementation=2, **SAME),
            L.LocallyConnected2D(2, 2, implementation=3),
            [L.Reshape((6, 4)), L.LocallyConnected1D(2, 3, implementation=2)],
            [L.Reshape((6, 4)), L.LocallyConnected1D(2, 3, implementation=3, **FIRST)],
        ],
        TF_KERAS,
    ),
]
