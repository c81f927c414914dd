"""Narrower forms of rows that multi-backend Keras 2, or its Theano backend, cannot run whole."""

from tests.cases.case import KERAS_2, Blueprint, L, fan
from tests.cases.families.convolution import FIRST, SAME
from tests.cases.families.masks import MASKING
from tests.cases.families.recurrent import ALL, BOTH
from tests.cases.feeds import PADDED, SEQUENCE, SPATIAL, SPATIAL_FIRST, floats


def row(name, feed, *branches, **options):
    return fan(f"keras2/{name}", feed, *branches, only=KERAS_2, **options)


def transposed(rank):
    """Theano pads `same` for odd kernels only."""
    kind, feed = f"Conv{rank}DTranspose", floats(*(3, 2, 2)[:rank], 2)
    return row(
        f"transposed_{rank}d",
        feed,
        Blueprint(kind, 1, (2, 3, 2)[:rank]),
        Blueprint(kind, 2, (3, 2, 1)[:rank], strides=2),
        *(Blueprint(kind, 1, 3, strides=strides, **SAME) for strides in (1, 2)),
        Blueprint(kind, 3, 3, strides=2, **SAME, **FIRST),
    )


ROWS = [
    *map(transposed, (2, 3)),
    row(
        "transposed_output_padding",
        floats(3, 2, 2),
        *(
            L.Conv2DTranspose(1, 3, strides=2, output_padding=1, padding=p)
            for p in ("valid", "same")
        ),
    ),
    row("transposed_dilated", floats(4, 3, 2), L.Conv2DTranspose(1, 3, dilation_rate=2, **SAME)),
    *(
        row(f"channels_first_{rank}d", feed, Blueprint(f"Conv{rank}D", 3, 2, **SAME, **FIRST))
        for rank, feed in SPATIAL_FIRST.items()
    ),
    *(
        row(
            f"full_{rank}d",
            floats(*(3, 2, 2)[:rank], 2),
            Blueprint(f"Conv{rank}D", 1, 2, padding="full"),
        )
        for rank in SPATIAL
    ),
    row(
        "causal",
        SPATIAL[1],
        L.Conv1D(2, 2, padding="causal", dilation_rate=3),
        L.Conv1D(2, 3, padding="causal", strides=2),
    ),
    row("bilinear", floats(3, 4, 1), L.UpSampling2D(interpolation="bilinear")),
    row("gru", SEQUENCE, L.GRU(3, **BOTH), L.GRU(2, use_bias=False)),
    row("stacked_states", SEQUENCE, L.RNN([L.LSTMCell(3), L.GRUCell(2)], **BOTH)),
    row("masked_cells", PADDED, L.RNN([L.LSTMCell(2), L.GRUCell(2)], **ALL), stem=MASKING),
]
