import numpy as np
import pytest

from kerasbridge.data import predict_files
from kerasbridge.errors import ConversionError
from reference_engine import LSTM, Model
from reference_engine.ir.graph import Graph, Input, Node
from reference_engine.ir.shapes import BATCH, STEPS
from reference_engine.ops import Cumsum
from tests.data.models import echo, flat, sequence

X = np.random.default_rng(0).normal(size=(2502, 2, 1)).astype("float32")


@pytest.fixture
def x(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "x.npy"


def lstm(batch=None):
    op = LSTM(1, 2, stateful=bool(batch), random_state=0)
    spec = Input("x", (BATCH, STEPS, 1), "float", (batch, 2, 1))
    return Model(Graph((spec,), (Node("l", op, ("x",), ("y", "h", "c"), "l"),), ("y",)), "numpy")


LOADERS = {
    ".npy": np.load,
    ".npz": lambda path: dict(np.load(path))["output_0"],
    ".csv": lambda path: np.loadtxt(path, "float32", delimiter=",", skiprows=1),
}


@pytest.mark.parametrize("suffix", LOADERS)
def test_pieces_make_the_whole(x, suffix):
    out, seen = x.with_name(f"y{suffix}"), []
    predict_files(echo(sequence(2, 1)), [x], out, progress=lambda *step: seen.append(step))
    np.testing.assert_array_equal(LOADERS[suffix](out).reshape(X.shape), X)
    assert seen == [(1024, 2502), (2048, 2502), (2502, 2502)]


def test_state_carries_across_pieces(x):
    predict_files(lstm(3), [x], x.with_name("y.npy"))
    np.testing.assert_array_equal(np.load(x.with_name("y.npy")), lstm(3).predict(X))
    with pytest.raises(ConversionError, match="batches of 4 samples"):
        predict_files(lstm(4), [x], None)


def test_rows_that_interact_reach_the_engine_whole(x):
    model = Model(Graph((sequence(2, 1),), (Node("c", Cumsum(0), ("x",), ("y",), "c"),), ("y",)))
    seen = []
    predict_files(model, [x], x.with_name("y.npy"), progress=lambda *step: seen.append(step))
    np.testing.assert_array_equal(np.load(x.with_name("y.npy")), model.predict(X))
    assert seen == [(2502, 2502)]


def test_several_outputs(tmp_path, capsys):
    model, path = echo(flat(2, "=cmd()"), flat(1, "b")), tmp_path / "x.npz"
    np.savez(path, [[0.1, 2]], [[3]])
    predict_files(model, [path], None)
    assert capsys.readouterr().out == "output_0_0,output_0_1,output_1_0\n0.1,2.0,3.0\n"
    predict_files(model, [path], tmp_path / "y.npz")
    with np.load(tmp_path / "y.npz") as outputs:
        assert outputs["output_1"].tolist() == [[3]]
    with pytest.raises(ConversionError, match="2 outputs"):
        predict_files(model, [path], tmp_path / "y.npy")


def test_refused_outputs_leave_no_trace(x):
    source = x.with_name("model.npz")
    source.write_text("model")
    for out, words in ((x, "the input"), (source, "the input"), (x.with_name("y.txt"), "format")):
        with pytest.raises(ConversionError, match=words):
            predict_files(lstm(), [x], out, sources=[source])
    assert set(x.parent.iterdir()) == {x, source}
    np.testing.assert_array_equal(np.load(x), X)
