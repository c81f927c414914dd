"""`from_torch` against torch itself."""

import numpy as np
import pytest

import kerasbridge
import reference_engine
from kerasbridge import ConversionError
from tests.cases import assert_matches, flat

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

MODULES = {
    "rnn": lambda **more: nn.RNN(3, 4, **more),
    "relu": lambda **more: nn.RNN(3, 4, nonlinearity="relu", **more),
    "lstm": lambda **more: nn.LSTM(3, 4, **more),
    "projected": lambda **more: nn.LSTM(3, 5, proj_size=2, **more),
    "gru": lambda **more: nn.GRU(3, 4, **more),
}
OPTIONS = [
    {},
    {"batch_first": True, "bias": False},
    {"num_layers": 3, "dropout": 0.5, "batch_first": True},
    {"num_layers": 2, "bidirectional": True},
    {"bidirectional": True, "batch_first": True, "bias": False},
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def run_packed(module, x, lengths):
    rnn, first = nn.utils.rnn, module.batch_first
    out, state = module(rnn.pack_padded_sequence(x, lengths, first, enforce_sorted=False))
    return rnn.pad_packed_sequence(out, first, total_length=x.shape[first])[0], state


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("kind", MODULES)
def test_outputs_and_head_with_and_without_padding(kind, options):
    module = MODULES[kind](**options).eval()
    rows, lengths = torch.randn(4, 6, 3), torch.tensor([3, 6, 1, 5])
    padded = torch.where((torch.arange(6) < lengths[:, None])[..., None], rows, -7.1)
    x, padded = (t if module.batch_first else t.transpose(0, 1) for t in (rows, padded))
    head = nn.Linear(module(x)[0].shape[-1], 2, bias=module.bias)
    trials = [
        (x, None, module(x), [-1] * 4),
        (padded, -7.1, run_packed(module, x, lengths), lengths - 1),
    ]
    for given, mask_value, (out, state), ends in trials:
        model = kerasbridge.from_torch(module, mask_value=mask_value, backend="numpy")
        assert_matches(model.predict(given.numpy()), flat([out, state]))
        last = (out if module.batch_first else out.transpose(0, 1))[range(4), ends]
        model = kerasbridge.from_torch(module, head, mask_value, backend="numpy")
        assert_matches(model.predict(given.numpy()), [head(last)])


def test_wide_rnn_within_1e_5_also_after_saving(tmp_path):
    module, x = nn.RNN(512, 64, batch_first=True), torch.randn(2, 10, 512)
    kerasbridge.from_torch(module).save(tmp_path / "rnn")
    outputs = reference_engine.load(tmp_path / "rnn").predict(x.numpy())
    assert [y.shape for y in outputs] == [(2, 10, 64), (1, 2, 64)]
    for ours, theirs in zip(outputs, module(x), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)


def test_nan_as_padding():
    module, x = nn.GRU(3, 4, batch_first=True, bidirectional=True), torch.randn(2, 4, 3)
    x[0, 2:] = torch.nan
    model = kerasbridge.from_torch(module, mask_value=np.nan)
    assert_matches(model.predict(x.numpy()), run_packed(module, x, [2, 4]))


def test_float64_is_kept_and_bfloat16_widened():
    module, x = nn.LSTM(3, 4, dtype=torch.float64), torch.randn(5, 2, 3, dtype=torch.float64)
    assert_matches(kerasbridge.from_torch(module).predict(x.numpy()), flat(module(x)), "float64")
    model = kerasbridge.from_torch(module.bfloat16())
    assert_matches(model.predict(x.numpy()), flat(module.float()(x.float())))


def test_weights_are_copied_and_parametrizations_apply():
    module, x = nn.RNN(1, 1), torch.randn(5, 2, 1)
    nn.utils.parametrizations.weight_norm(module, "weight_hh_l0")
    model, expected = kerasbridge.from_torch(module), module(x)
    for parameter in module.parameters():
        parameter.add_(1)
    assert_matches(model.predict(x.numpy()), expected)


def test_model_with_a_head_streams():
    module, head = nn.LSTM(3, 4, 2, batch_first=True), nn.Linear(4, 1)
    model, x = kerasbridge.from_torch(module, head), torch.randn(2, 6, 3)
    state = model.stream(x[:, :4].numpy(), model.initial_state(2))[1]
    assert_matches(model.stream(x[:, 4:].numpy(), state)[0], [head(module(x)[0][:, -1])])


class Doubling(nn.GRU):
    def forward(self, x):
        return super().forward(2 * x)


def hooked():
    module = nn.GRU(2, 3)
    module.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
    return module


REFUSED = {
    "not a Doubling": lambda: [Doubling(2, 3)],
    "not a LSTMCell": lambda: [nn.LSTMCell(2, 3)],
    "forward hooks": lambda: [hooked()],
    "head must be an nn.Linear": lambda: [nn.GRU(2, 3), nn.Sequential(nn.Linear(3, 1))],
    "takes 3 features, not 6": lambda: [nn.GRU(2, 3, bidirectional=True), nn.Linear(3, 1)],
    "no real numbers": lambda: [nn.GRU(2, 3, device="meta")],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals(cause):
    with pytest.raises(ConversionError, match=cause):
        kerasbridge.from_torch(*REFUSED[cause]())
