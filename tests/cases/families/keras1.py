"""Keras 1's own layers and spellings."""

from tests.cases.case import KERAS_1, Blueprint, L, fan, graph, through
from tests.cases.families.masks import MASKING, PROBE
from tests.cases.families.recurrent import ALL, KINDS
from tests.cases.families.structure import sequential
from tests.cases.feeds import IMAGE, PADDED, SEQUENCE, SPATIAL, SPATIAL_FIRST, VECTOR, floats

BORDERS = ("valid", "same")
FULL = {"border_mode": "full"}
FEEDS = {"tf": SPATIAL, "th": SPATIAL_FIRST}


def row(name, feeds, *branches, **options):
    return fan(f"keras1/{name}", feeds, *branches, only=KERAS_1, **options)


def pools(rank, *args, **options):
    return [Blueprint(f"{kind}Pooling{rank}D", *args, **options) for kind in ("Max", "Average")]


def deconvolution(order, kernel, border, rows, columns):
    shape = (2, rows, columns, 3) if order == "tf" else (2, 3, rows, columns)
    options = {"subsample": (2, 2), "border_mode": border, "dim_ordering": order}
    return L.Deconvolution2D(3, *kernel, shape, **options)


def ordered(order):
    """Rows for one `dim_ordering`."""
    image, volume, layout = FEEDS[order][2], FEEDS[order][3], {"dim_ordering": order}
    bordered = [{"border_mode": border, **layout} for border in BORDERS]
    small = floats(3, 2, 2) if order == "tf" else floats(2, 3, 2)
    return [
        row(
            f"convolution_2d_{order}",
            image,
            *(L.Convolution2D(3, 2, 3, activation="tanh", **options) for options in bordered),
            *(L.Convolution2D(2, 3, 2, subsample=(2, 2), bias=False, **o) for o in bordered),
        ),
        row(f"convolution_2d_full_{order}", image, L.Convolution2D(1, 2, 3, **FULL, **layout)),
        row(
            f"atrous_2d_{order}",
            image,
            *(L.AtrousConvolution2D(2, 3, 2, atrous_rate=(2, 2), **o) for o in bordered),
        ),
        row(
            f"convolution_3d_{order}",
            volume,
            L.Convolution3D(1, 2, 3, 2, **layout),
            L.Convolution3D(2, 3, 2, 3, subsample=(2, 2, 1), **bordered[1]),
        ),
        row(f"deconvolution_{order}", small, deconvolution(order, (3, 2), "valid", 7, 4)),
        row(f"deconvolution_same_{order}", small, deconvolution(order, (3, 3), "same", 6, 4)),
        row(
            f"separable_{order}",
            image,
            *(L.SeparableConvolution2D(3, 2, 3, depth_multiplier=2, **o) for o in bordered),
        ),
        row(f"local_2d_{order}", image, L.LocallyConnected2D(3, 3, 2, subsample=(2, 2), **layout)),
        row(
            f"pooling_2d_{order}",
            image,
            *pools(2, **layout),
            *pools(2, (3, 2), strides=(2, 1), **bordered[1]),
            *pools(2, (2, 3), **bordered[1]),
        ),
        row(
            f"global_{order}",
            image,
            L.GlobalMaxPooling2D(**layout),
            L.GlobalAveragePooling2D(**layout),
        ),
        row(f"global_3d_{order}", volume, L.GlobalMaxPooling3D(**layout)),
        row(f"pooling_3d_{order}", volume, *pools(3, **layout)),
        row(
            f"reshaping_{order}",
            small,
            L.ZeroPadding2D((1, 2), **layout),
            [L.UpSampling2D((2, 3), **layout), L.Cropping2D(((1, 2), (2, 1)), **layout)],
            [L.Convolution2D(2, 2, 1, **layout), L.Flatten()],
        ),
        row(
            f"uneven_padding_{order}",
            small,
            L.ZeroPadding2D((0, 1, 2, 0), **layout),
            L.ZeroPadding2D({"top_pad": 1, "right_pad": 2}, **layout),
        ),
        row(
            f"reshaping_3d_{order}",
            volume,
            [
                L.Cropping3D(((1, 2), (1, 1), (1, 1)), **layout),
                L.UpSampling3D((2, 1, 2), **layout),
                L.ZeroPadding3D((0, 1, 1), **layout),
            ],
        ),
        row(
            f"conv_lstm_{order}",
            floats(3, *small.shape),
            L.ConvLSTM2D(2, 3, 3, **bordered[1], **ALL),
        ),
    ]


def merged_sequentials(k):
    branches = [sequential(k, SEQUENCE, L.LSTM(2)), sequential(k, VECTOR, L.Dense(3), L.Dense(2))]
    inner = k.Sequential([k.Merge(branches, mode="mul"), k.Dense(3)])
    outer = k.Merge([inner, sequential(k, VECTOR, L.Dense(2))], mode="concat")
    return k.Sequential([outer, k.Dense(2)])


def masked_merges(second):
    def wire(k, a, b):
        operands = [through(k, a, MASKING), through(k, b, second)]
        return [through(k, operands, L.Merge(mode=m), PROBE) for m in ("sum", "mul", "concat")]

    return wire


ROWS = [
    *(case for order in FEEDS for case in ordered(order)),
    row(
        "consume_less",
        SEQUENCE,
        *(rnn(3, consume_less=mode) for rnn in KINDS.values() for mode in ("mem", "gpu")),
    ),
    row(
        "inner_activation",
        SEQUENCE,
        L.LSTM(2, inner_activation="sigmoid", dropout_W=0.2, dropout_U=0.2),
        L.GRU(2, inner_activation="tanh", activation="softsign"),
    ),
    row(
        "convolution_1d",
        SPATIAL[1],
        *(L.Convolution1D(3, size, border_mode=b) for size in (2, 3) for b in BORDERS),
        *(L.Convolution1D(2, 3, subsample_length=2, border_mode=b) for b in BORDERS),
    ),
    row("convolution_1d_full", SPATIAL[1], L.Convolution1D(2, 3, **FULL)),
    row(
        "atrous_1d",
        SPATIAL[1],
        *(L.AtrousConvolution1D(2, 3, atrous_rate=2, border_mode=b) for b in BORDERS),
    ),
    row("local_1d", SPATIAL[1], L.LocallyConnected1D(3, 3, subsample_length=2)),
    row(
        "pooling_1d",
        SPATIAL[1],
        *pools(1),
        *pools(1, 3, stride=2, border_mode="same"),
        *pools(1, 2, stride=1, border_mode="same"),
    ),
    row("global_1d", SPATIAL[1], L.GlobalMaxPooling1D(), L.GlobalAveragePooling1D()),
    row(
        "dense",
        VECTOR,
        L.Dense(2, bias=False),
        L.Highway(activation="relu"),
        L.Highway(bias=False),
        L.MaxoutDense(3, nb_feature=2),
        L.MaxoutDense(2, bias=False),
    ),
    row("time_distributed_dense", SEQUENCE, L.TimeDistributedDense(2, activation="softmax")),
    row(
        "activations",
        floats(4, 3, low=-3, high=3),
        L.ParametricSoftplus(),
        L.ParametricSoftplus(shared_axes=[1]),
        L.SReLU(),
        L.SReLU(shared_axes=[1]),
    ),
    row("batch_norm_per_sample", SEQUENCE, L.BatchNormalization(mode=1)),
    row("batch_norm_per_batch", IMAGE, L.BatchNormalization(mode=2)),
    row(
        "merge",
        [SEQUENCE] * 3,
        *(L.Merge(mode=mode) for mode in ("sum", "mul", "ave", "max", "concat")),
        L.Merge(mode="concat", concat_axis=1),
    ),
    row("merge_vectors", [VECTOR] * 2, L.Merge(mode="dot"), L.Merge(mode="cos")),
    row("merge_dot", [SEQUENCE] * 2, *(L.Merge(mode="dot", dot_axes=a) for a in (1, [2, 2]))),
    row("merge_cos", [floats(1, 3)] * 2, L.Merge(mode="cos", dot_axes=2)),
    row(
        "masks",
        PADDED,
        [L.Activation("tanh"), L.Dropout(0.5), L.GaussianNoise(1.0), PROBE],
        [L.BatchNormalization(), PROBE],
        [L.TimeDistributedDense(2), PROBE],
        stem=MASKING,
    ),
    graph("keras1/merge_masks", [PADDED, PADDED], masked_merges(MASKING), only=KERAS_1),
    graph("keras1/merge_one_unmasked", [PADDED, SEQUENCE], masked_merges([]), only=KERAS_1),
    graph(
        "keras1/merged_sequentials",
        [SEQUENCE, VECTOR, VECTOR],
        lambda k, *inputs: merged_sequentials(k)(list(inputs)),
        whole=merged_sequentials,
        only=KERAS_1,
    ),
]
