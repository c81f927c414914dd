"""Layers that move, add or drop elements."""

from tests.cases.case import KERAS_3, SINCE_2, L, fan
from tests.cases.families.convolution import FIRST
from tests.cases.feeds import IMAGE, SEQUENCE, VECTOR, VOLUME, floats

SMALL = floats(3, 4, 2)

ROWS = [
    fan("reshaping/reshape", SMALL, L.Flatten(), L.Reshape((-1, 3)), L.Permute((3, 1, 2))),
    fan("reshaping/unknown_length", floats(None, 4), L.Reshape((-1, 2)), L.Permute((2, 1))),
    fan("reshaping/vector", VECTOR, L.RepeatVector(3), L.Reshape((2, 1, 2))),
    fan("reshaping/flatten_channels_first", SMALL, L.Flatten(**FIRST)),
    fan(
        "reshaping/1d",
        SEQUENCE,
        *map(L.ZeroPadding1D, (2, (0, 1))),
        *map(L.Cropping1D, ((1, 2), (2, 0))),
        L.UpSampling1D(3),
    ),
    fan("reshaping/1d_channels_first", SEQUENCE, L.ZeroPadding1D((1, 2), **FIRST), only=KERAS_3),
    fan(
        "reshaping/2d",
        IMAGE,
        *map(L.ZeroPadding2D, ((1, 2), ((0, 1), (2, 0)))),
        *map(L.Cropping2D, (1, ((0, 2), (1, 0)))),
        L.UpSampling2D((1, 2)),
        only=SINCE_2,
    ),
    fan(
        "reshaping/2d_channels_first",
        SMALL,
        L.ZeroPadding2D(((0, 1), (2, 0)), **FIRST),
        L.Cropping2D(((1, 2), (0, 1)), **FIRST),
        L.UpSampling2D((2, 3), **FIRST),
        only=SINCE_2,
    ),
    fan(
        "reshaping/3d",
        VOLUME,
        *(
            [
                L.Cropping3D(((1, 2), (0, 1), (1, 0)), **layout),
                L.UpSampling3D((2, 1, 3), **layout),
                L.ZeroPadding3D(((0, 1), (1, 0), (0, 2)), **layout),
            ]
            for layout in ({}, FIRST)
        ),
        only=SINCE_2,
    ),
    fan(
        "reshaping/bilinear",
        SMALL,
        L.UpSampling2D((2, 3), interpolation="bilinear"),
        L.UpSampling2D(interpolation="bilinear", **FIRST),
    ),
    fan(
        "reshaping/bilinear_unknown_size",
        floats(None, None, 1),
        L.UpSampling2D(interpolation="bilinear"),
    ),
    fan(
        "reshaping/other_interpolations",
        SMALL,
        *(L.UpSampling2D(interpolation=name) for name in ("bicubic", "lanczos3", "lanczos5")),
    ),
]
