"""`load_weights` from PyTorch's files."""

import numpy as np
import pytest
from click.testing import CliRunner

import kerasbridge
from kerasbridge.cli import main
from reference_engine import GRU, LSTM, Bidirectional, Dense, Embedding, Sequential, SimpleRNN
from tests.cases import assert_matches
from tests.importers.helpers import assert_refused, weights_of

torch = pytest.importorskip("torch")
nn = torch.nn


def as_safetensors(state, path):
    pytest.importorskip("safetensors.torch").save_file(state, path)


def as_checkpoint(state, path):
    optimizer = {"state": {0: {"step": torch.ones(())}}, "param_groups": [{"lr": 0.1}]}
    state = {f"module.{key}": tensor for key, tensor in state.items()}
    torch.save({"epoch": 3, "loss": torch.ones(()), "net": state, "optimizer": optimizer}, path)


WRITERS = {
    "safetensors": as_safetensors,
    "zip": torch.save,
    "old": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "checkpoint": as_checkpoint,
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def saved(tmp_path):
    def saved(**modules):
        as_safetensors(nn.ModuleDict(modules).state_dict(), tmp_path / "weights")
        return tmp_path / "weights"

    return saved


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_modules_find_their_layers_in_any_order(writer, dtype, tmp_path):
    gru = nn.GRU(3, 4, 2, bidirectional=True, batch_first=True)
    net = nn.ModuleDict({"fc": nn.Linear(8, 2), "rnn": gru, "words": nn.Embedding(9, 3)})
    WRITERS[writer](net.to(getattr(torch, dtype)).state_dict(), tmp_path / "saved")
    path = (tmp_path / "saved").rename(tmp_path / "any.safetensors")
    stack = [Bidirectional(GRU(n, 4, reset_after=True, return_sequences=True)) for n in (3, 8)]
    model = Sequential([Embedding(9, 3), *stack, Dense(8, 2)], backend="numpy")
    ids = torch.randint(9, (2, 5))
    model.predict(ids.numpy())
    kerasbridge.load_weights(model, path)
    assert_matches(model.predict(ids.numpy()), [net.float().fc(gru(net.words(ids))[0])])


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("module", "layers"),
    [
        (lambda: nn.LSTM(3, 4), [LSTM(3, 4)]),
        (lambda: nn.LSTM(3, 4, bias=False), [LSTM(3, 4)]),
        (lambda: nn.LSTM(3, 4, proj_size=2), [LSTM(3, 4), Dense(4, 2)]),
        (lambda: nn.RNN(3, 4, nonlinearity="relu"), [SimpleRNN(3, 4, "relu")]),
        (lambda: nn.GRU(3, 4, bias=False), [GRU(3, 4, reset_after=True, use_bias=False)]),
    ],
)
def test_bare_modules(module, layers, tmp_path):
    module, model, x = module(), Sequential(layers, backend="numpy"), torch.randn(5, 2, 3)
    torch.save(module.state_dict(), tmp_path / "w.pt")
    kerasbridge.load_weights(model, tmp_path / "w.pt")
    assert_matches(model.predict(x.transpose(0, 1).numpy()), [module(x)[0][-1]])


def test_cell(saved):
    cell, model, x = nn.GRUCell(3, 4), Sequential([GRU(3, 4, reset_after=True)]), torch.randn(2, 3)
    kerasbridge.load_weights(model, saved(cell=cell))
    assert_matches(model.predict(np.stack([x, x], 1)), [cell(x, cell(x))])


def test_numbers_order_layers_of_one_shape(saved):
    net = nn.Sequential(*(nn.Linear(2, 2) for _ in range(12)))
    model = Sequential([Dense(2, 2) for _ in net])
    kerasbridge.load_weights(model, saved(net=net))
    np.testing.assert_equal(weights_of(model)[::2], [it.weight.T.numpy(force=True) for it in net])


def test_only_names_order_other_layers_of_one_shape(saved):
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    path = saved(dense=second, encoder=first)
    assert_refused(Sequential([Dense(2, 2), Dense(2, 2)]), path, "which runs first")
    model, x = Sequential().add(Dense(2, 2), "encoder").add(Dense(2, 2), "dense"), torch.ones(1, 2)
    kerasbridge.load_weights(model, path)
    assert_matches(model.predict(x.numpy()), [second(first(x))])


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ([GRU(3, 4), Dense(4, 1)], "are for reset_after=True"),
        ([GRU(3, 4, "relu", reset_after=True), Dense(4, 1)], 'for activation="tanh"'),
        ([GRU(3, 4, reset_after=True, gate_activation="hard_sigmoid"), Dense(4, 1)], "gate_act"),
        ([GRU(3, 4, reset_after=True, reverse=True), Dense(4, 1)], "reverse=False"),
        ([GRU(3, 4, reset_after=True), Dense(4, 1, use_bias=False)], "holds a bias"),
        ([GRU(3, 4, reset_after=True), Dense(4, 2)], "'dense'.*finds no weights"),
        ([GRU(3, 4, reset_after=True)], "no layer left for 'fc'"),
        ([GRU(3, 4, reset_after=True), Dense(4, 1), Dense(1, 1)], "no more layers"),
        ([LSTM(3, 3), Dense(3, 1)], "'lstm'.*finds no weights"),
    ],
)
def test_mismatch_changes_nothing(layers, cause, saved):
    assert_refused(Sequential(layers), saved(rnn=nn.GRU(3, 4), fc=nn.Linear(4, 1)), cause)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickle_runs_no_code(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save({"weight": Payload(tmp_path / "ran")}, tmp_path / "w.pt")
    assert_refused(Sequential([Dense(1, 1)]), tmp_path / "w.pt", "can run code")
    assert not (tmp_path / "ran").exists()


ODD = {
    "more than tensors": lambda state: nn.Linear(1, 1),
    "several state_dicts": lambda state: {"model": state, "average": state},
    "no state_dict": lambda state: [state],
    "'scale'": lambda state: state | {"scale": torch.ones(1)},
    "quantised": lambda state: state | {"weight": torch.ones(1, 1, dtype=torch.int8)},
    "past a limit": lambda state: state | {"weight": torch.ones(1).expand(10**6, 10**6)},
    "'weight_ih_l0'": lambda state: {"weight_ih_l0": torch.ones(4, 1)},
}


@pytest.mark.parametrize("cause", ODD)
def test_odd_contents(cause, tmp_path):
    torch.save(ODD[cause](dict(nn.Linear(1, 1).state_dict())), tmp_path / "w.pt")
    assert_refused(Sequential([Dense(1, 1)]), tmp_path / "w.pt", cause)


@pytest.mark.parametrize("writer", WRITERS)
def test_cut_off_file(writer, tmp_path):
    WRITERS[writer](nn.Linear(1, 1).state_dict(), path := tmp_path / "w")
    path.write_bytes(path.read_bytes()[:-3])
    assert_refused(Sequential([Dense(1, 1)]), path, "damaged")


def test_command_line_takes_a_python_architecture(saved, tmp_path):
    lstm, x = nn.LSTM(3, 4, batch_first=True), torch.randn(2, 5, 3)
    code, given, output = (tmp_path / name for name in ("net.py", "x.npy", "y.npy"))
    code.write_text("from reference_engine import *\nmodel = Sequential([LSTM(3, 4)])")
    np.save(given, x.numpy())
    arguments = ["predict", code, given, "--weights", saved(rnn=lstm), "-o", output]
    assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0
    assert_matches(np.load(output), [lstm(x)[0][:, -1]])
