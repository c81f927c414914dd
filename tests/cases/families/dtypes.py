"""Floating-point policies other than float32."""

from tests.cases.case import KERAS_3, TF_KERAS, L, chain
from tests.cases.feeds import floats

PLAIN = {"recurrent_initializer": "zeros"}
"""The default, orthogonal one cannot make bfloat16."""


def policy(name, precision):
    return chain(
        f"dtypes/{name}",
        floats(5, 3, dtype="float64" if name == "float64" else "float32"),
        L.Conv1D(4, 2, activation="tanh", dtype=name),
        L.BatchNormalization(dtype=name),
        L.LSTM(3, return_sequences=True, dtype=name, **PLAIN),
        L.GRU(3, dtype=name, **PLAIN),
        L.Dense(2, dtype=name),
        precision=precision,
        only=TF_KERAS | KERAS_3,
    )


ROWS = [
    policy("float16", "float16"),
    policy("mixed_float16", "float16"),
    policy("bfloat16", "bfloat16"),
    policy("mixed_bfloat16", "bfloat16"),
    policy("float64", "float64"),
]
