"""Lookups, and strings as values of a graph."""

import numpy as np
import pytest

import kerasbridge
from reference_engine import FileError, InputError, Model, ShapeError, load, ops
from reference_engine.ir.graph import Input
from reference_engine.ir.shapes import BATCH, STEPS
from reference_engine.ir.subgraphs import traced
from reference_engine.tracing import apply
from reference_engine.tracing.arithmetic import constant
from tests.engine.test_file import edit

WORDS, LABELS = ["tea", "", "café\0", "tea"], np.array(["none", "=1+1", "two", "three"], object)
TEXT = Input("text", (BATCH, STEPS), "string")


def labeller():
    def function(text):
        text.builder.layer = "vocabulary"
        ids = apply(ops.Lookup(4, "string", weights={"keys": np.array(WORDS, object)}), text)
        return ids, np.take(constant(text.builder, LABELS, "string"), ids[:, 0] + 1, 0)

    return Model(traced(function, [TEXT], "float32"))


def test_strings_go_in_and_come_out_also_of_a_file(tmp_path):
    labeller().save(tmp_path / "m.safetensors")
    for model in (labeller(), load(tmp_path / "m.safetensors")):
        ids, labels = model.predict([["tea", "café"], ["café\0", ""], ["TEA", "tea"]])
        assert ids.tolist() == [[0, -1], [2, 1], [-1, 0]]
        assert labels.tolist() == ["=1+1", "three", "none"]


def test_numbers_are_no_strings():
    for given in ([[1, 2]], np.array([["tea", None]], object)):
        with pytest.raises(InputError, match="takes strings"):
            labeller().predict(given)
    with pytest.raises(ShapeError, match="string"):
        traced(lambda text: apply(ops.Embedding(3, 2), text), [TEXT], "float32")


def test_a_table_of_other_things_is_refused(tmp_path):
    labeller().save(path := tmp_path / "m.safetensors")
    edit(path, lambda _, t: t.update({"lookup/keys": np.frombuffer(b"[1,2,3,4]", np.uint8)}))
    with pytest.raises(FileError, match="other than strings"):
        load(path)


@pytest.mark.parametrize("to", ["onnx", "torch", "keras", "rustyml"])
def test_exports_refuse_strings_and_say_where_the_ids_start(to, tmp_path):
    with pytest.raises(kerasbridge.ConversionError, match=r"(?s)strings.*--inputs vocabulary"):
        kerasbridge.convert(labeller(), tmp_path / "out", to)
