"""Windowed, global and adaptive pooling."""

from tests.cases.case import KERAS_3, SINCE_2, Blueprint, fan
from tests.cases.families.convolution import FIRST, KERNELS, SAME, STRIDES
from tests.cases.feeds import SPATIAL, SPATIAL_FIRST, floats


def both(rank, *args, prefix="", **options):
    kinds = (f"{prefix}{kind}Pooling{rank}D" for kind in ("Max", "Average"))
    return [Blueprint(kind, *args, **options) for kind in kinds]


def ranked(rank):
    window, sizes = KERNELS[rank], {1: 3, 2: (4, 3), 3: (3, 2, 2)}[rank]
    return [
        fan(
            f"pooling/{rank}d",
            SPATIAL[rank],
            *both(rank, 2),
            *both(rank, window, strides=1),
            *both(rank, 2, strides=1, **SAME),
            *both(rank, window, strides=STRIDES[rank], **SAME),
            *both(rank, prefix="Global"),
            only=SINCE_2,
        ),
        fan(
            f"pooling/{rank}d_channels_first",
            SPATIAL_FIRST[rank],
            *both(rank, window, strides=2, **SAME, **FIRST),
            *both(rank, prefix="Global", **FIRST),
            only=SINCE_2,
            xla=True,
        ),
        fan(
            f"pooling/{rank}d_keepdims",
            floats(*[None] * rank, 2),
            *both(rank, prefix="Global", keepdims=True),
            *both(rank, prefix="Global", keepdims=True, **FIRST),
        ),
        fan(
            f"pooling/{rank}d_adaptive",
            SPATIAL[rank],
            *both(rank, sizes, prefix="Adaptive"),
            *both(rank, 2, prefix="Adaptive", **FIRST),
            only=KERAS_3,
        ),
    ]


ROWS = [case for rank in (1, 2, 3) for case in ranked(rank)]
