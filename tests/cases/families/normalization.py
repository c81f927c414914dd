"""Normalisation layers."""

from tests.cases.case import KERAS_3, SINCE_2, TF_KERAS, L, fan
from tests.cases.feeds import SEQUENCE, VECTOR, floats

CHANNELS = floats(4, 2, 6)
AFFINE = ({"center": False}, {"scale": False}, {"center": False, "scale": False})

ROWS = [
    fan(
        "normalization/batch",
        CHANNELS,
        L.BatchNormalization(),
        L.BatchNormalization(axis=1, epsilon=0.1),
        L.BatchNormalization(axis=2),
    ),
    fan("normalization/batch_affine", VECTOR, *(L.BatchNormalization(**o) for o in AFFINE)),
    fan("normalization/batch_axes", CHANNELS, L.BatchNormalization(axis=[1, 3]), only=TF_KERAS),
    fan("normalization/batch_renorm", SEQUENCE, L.BatchNormalization(renorm=True), only=SINCE_2),
    fan("normalization/batch_synchronized", VECTOR, L.BatchNormalization(synchronized=True)),
    fan("normalization/batch_sync_class", VECTOR, L.SyncBatchNormalization(), only=TF_KERAS),
    fan(
        "normalization/layer",
        CHANNELS,
        L.LayerNormalization(),
        L.LayerNormalization(axis=1, epsilon=0.1),
        L.LayerNormalization(axis=[1, 3], epsilon=1e-6),
        L.LayerNormalization(axis=[-2, -1]),
        *(L.LayerNormalization(**options) for options in AFFINE),
    ),
    fan(
        "normalization/layer_over_any_length",
        floats(None, 2),
        L.LayerNormalization(axis=1, **AFFINE[2]),
        only=KERAS_3,
    ),
    fan(
        "normalization/rms",
        CHANNELS,
        L.RMSNormalization(),
        L.RMSNormalization(axis=[-2, -1], epsilon=0.1),
        only=KERAS_3,
    ),
    fan("normalization/rms_scaling", VECTOR, L.LayerNormalization(rms_scaling=True), only=KERAS_3),
    fan(
        "normalization/group",
        CHANNELS,
        *(L.GroupNormalization(groups) for groups in (1, 3, -1)),
        L.GroupNormalization(2, axis=1, epsilon=0.1),
        *(L.GroupNormalization(2, **options) for options in AFFINE),
    ),
    fan("normalization/unit", CHANNELS, *(L.UnitNormalization(axis) for axis in (-1, 1, [1, 3]))),
    fan(
        "normalization/adapted",
        SEQUENCE,
        *(L.Normalization(axis) for axis in (-1, 1, (1, 2), None)),
        L.Normalization(invert=True),
    ),
    fan(
        "normalization/given_statistics",
        SEQUENCE,
        L.Normalization(mean=[0.1, -0.4, 2.0], variance=[0.5, 2.0, 1.5]),
        L.Normalization(axis=None, mean=0.3, variance=4.0, invert=True),
        L.Normalization(mean=0.5, variance=0.0),
    ),
]
