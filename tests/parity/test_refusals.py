"""Layers that the engine cannot match are refused by name."""

import pytest

import kerasbridge
from tests.cases.case import L, chain
from tests.cases.feeds import SEQUENCE, TOKENS, Feed

pytestmark = pytest.mark.tensorflow

WORDS = Feed((1,), "string")
QUANTISABLE = {
    "dense": (SEQUENCE, L.Dense(4, name="culprit")),
    "einsum": (SEQUENCE, L.EinsumDense("abc,cd->abd", (None, 4), name="culprit")),
    "embedding": (TOKENS, L.Embedding(9, 4, name="culprit")),
}


def assert_refused(k, model, folder):
    path, _ = k.save(model, "keras", folder / "model")
    with pytest.raises(kerasbridge.ConversionError, match="culprit"):
        kerasbridge.load(path)


@pytest.mark.parametrize("generation", ["keras3"])
@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("dense", "int8"),
        ("dense", "int4"),
        ("dense", "float8"),
        ("einsum", "int8"),
        ("embedding", "int8"),
    ],
)
def test_quantised_layer_is_refused(k, kind, mode, tmp_path):
    model = k.build(chain("quantised", *QUANTISABLE[kind]))
    model.quantize(mode)
    assert_refused(k, model, tmp_path)


@pytest.mark.parametrize("generation", ["keras3", "tf_keras"])
@pytest.mark.parametrize("kind", ["StringLookup", "TextVectorization"])
def test_string_layer_is_refused(k, kind, tmp_path):
    words = k.input(WORDS)
    ids = getattr(k, kind)(vocabulary=["red", "green"], name="culprit")(words)
    assert_refused(k, k.Model(words, k.Embedding(5, 2)(ids)), tmp_path)
