"""Faults that hide behind an input's range, a larger column, or weights that no input reaches."""

from dataclasses import replace

import numpy as np
import pytest

import kerasbridge
from kerasbridge.verify import verify
from kerasbridge.verify.inputs import generate
from reference_engine import Model
from tests.keras_files import dense, layer, recurrent, write_model
from tests.verify.mistakes import MISTAKES, edited_weight
from tests.verify.records import made_up, source

MEAN, DEVIATION = np.array([1013.0, -40.0, 0.002]), np.array([8.0, 0.5, 1e-4])


def normalization(mean=MEAN, deviation=DEVIATION):
    return layer("Normalization", "n", axis=[-1], mean=list(mean), variance=list(deviation**2))


def batch_normalization():
    stored = layer("BatchNormalization", "n", *[(3,)] * 4, axis=-1, epsilon=1e-12)
    stored.weights[2:] = MEAN.astype("float32"), (DEVIATION**2).astype("float32")
    return stored


SCALERS = {
    "Normalization": [normalization()],
    "BatchNormalization": [batch_normalization()],
    "Rescaling": [
        layer("Rescaling", "r", scale=list(1 / DEVIATION), offset=list(-MEAN / DEVIATION))
    ],
    "a chain": [
        layer("Rescaling", "before", scale=0.5),
        layer("Permute", "turned", dims=[2, 1]),
        layer("Permute", "back", dims=[2, 1]),
        normalization(MEAN / 2, DEVIATION / 2),
        layer("Rescaling", "after", scale=1.0, offset=0.5),
    ],
}


@pytest.fixture
def write(tmp_path):
    return lambda *layout, **options: source(write_model(tmp_path / "m.h5", *layout, **options))


def zero(weight):
    weight[...] = 0


@pytest.mark.parametrize("scaler", SCALERS)
def test_inputs_have_the_range_that_the_model_expects(write, tmp_path, scaler):
    model = write((20, 3), *SCALERS[scaler], recurrent("LSTM", "lstm", 3, 4), dense("d", 4, 1))
    graph = model.graph()
    standard = [(probe.inputs[0] - MEAN) / DEVIATION for probe in generate(graph)]
    assert max(abs(z).max() for z in standard) < 5
    assert np.allclose(standard[0].std((0, 1)), 1, atol=0.3)

    faulty = edited_weight(graph, "lstm", "recurrent_kernel", zero)
    # An earlier release recorded inputs around zero, which saturate every gate.
    blind = [np.random.default_rng(0).normal(size=(3, 20, 3)).astype("float32")]
    for inputs in None, blind:
        record = made_up(model, tmp_path / "record", inputs=inputs)
        export = kerasbridge.convert(Model(faulty), tmp_path / "m.onnx")
        assert verify(model, export, replay=record).verdict == "differs"
        export = kerasbridge.convert(Model(graph), tmp_path / "m.onnx")
        assert inputs or verify(model, export, replay=record).verdict == "verified"


def test_whole_numbers_span_the_range_of_their_scaling(write):
    model = write((50,), layer("Rescaling", "r", scale=1 / 255), dense("d", 50, 2), dtype="uint8")
    x = generate(model.graph())[0].inputs[0]
    assert 0 <= x.min() < 20 and 235 < x.max() <= 255


@pytest.mark.parametrize(
    ("encoder", "dtype"),
    [
        (layer("Discretization", "e", bin_boundaries=[1990.0, 1991.0, 2020.0]), "float32"),
        (
            layer(
                "IntegerLookup",
                "e",
                vocabulary=[404, 200, 503],
                num_oov_indices=1,
                output_mode="int",
            ),
            "int64",
        ),
    ],
)
def test_every_category_comes_up(write, encoder, dtype):
    table = layer("Embedding", "table", (4, 2), input_dim=4, output_dim=2)
    graph = write((2,), encoder, table, dtype=dtype).graph()
    y = Model(graph, "numpy").predict(generate(graph)[0].inputs)
    assert len(np.unique(y.reshape(-1, 2), axis=0)) == 4


@pytest.mark.parametrize("activation", ["linear", "relu"])
@pytest.mark.parametrize("tail", [[], [layer("Reshape", "r", target_shape=[2, 1])]])
def test_a_small_target_is_judged_by_its_own_scale(write, tmp_path, activation, tail):
    head = dense("head", 4, 2, activation=activation)
    for weight in head.weights:
        weight *= [1e5, 1e-3]
    head.weights[1][...] = abs(head.weights[1])
    model = write((5, 3), recurrent("LSTM", "lstm", 3, 4), head, *tail)
    graph, record = model.graph(), made_up(model, tmp_path / "record")

    def negate(kernel):
        kernel[:, 1] *= -1

    faulty = edited_weight(graph, "head", "kernel", negate)
    for converted, verdict in (graph, "verified"), (faulty, "differs"):
        export = kerasbridge.convert(Model(converted), tmp_path / "m.onnx")
        assert verify(model, export, replay=record).verdict == verdict
    # The fresh conversion too, were Keras to disagree with it.
    result = verify(model, replay=made_up(model, tmp_path / "record", faulty))
    assert "in layer 'head' (Dense), column 1:" in result.message


@pytest.mark.parametrize("activation", ["linear", "relu", "softmax", "sigmoid"])
def test_a_column_that_is_small_by_accident_raises_no_alarm(write, activation):
    """Column 0 all but cancels, and column 1 is far down a tail."""
    x = np.random.default_rng(0).normal(size=(1, 64)).astype("float32") + np.zeros((3, 1), "f")
    head = dense("head", 64, 8, activation=activation)
    head.weights[1][:2] = [1e-6, -30] - x[0].astype(float) @ head.weights[0][:, :2]
    model = write((64,), head)
    known = Model(model.graph(), "numpy", "float64").predict(x)
    if activation == "sigmoid":
        known = np.float32(known - 0.5) + np.float32(0.5)  # as older TensorFlows round it
    assert abs(Model(model.graph(), "numpy").predict(x) / (known + 1e-30) - 1).max() > 1e-7
    assert verify(model, inputs=x, expect=known).verdict == "verified"


@pytest.fixture
def text_model(write):
    table = layer("Embedding", "table", (20_000, 4), input_dim=20_000, output_dim=4)
    return write((5,), table, recurrent("GRU", "gru", 4, 3, reset_after=False))


def test_rows_of_an_embedding_that_no_input_reaches_are_compared(text_model, tmp_path):
    graph, record = text_model.graph(), made_up(text_model, tmp_path / "record")
    used = {token for probe in generate(graph) for token in probe.inputs[0].flat}
    assert used.isdisjoint({7000, 7001})

    def swap(table):
        table[[7000, 7001]] = table[[7001, 7000]]

    faulty = Model(edited_weight(graph, "table", "embeddings", swap), "numpy")
    faulty.save(tmp_path / "m.safetensors")
    x = np.arange(10).reshape(2, 5)
    for truth in {"replay": record}, {"inputs": x, "expect": Model(graph, "numpy").predict(x)}:
        for converted in faulty, tmp_path / "m.safetensors":
            result = verify(text_model, converted, **truth)
            assert (result.first_difference.name, result.passing_tolerance) == ("table", None)
            assert "in 2 of its 20,000 rows, first in row 7000" in result.message
        assert verify(text_model, Model(graph, "numpy", "float64"), **truth).verdict == "verified"

    for converted, verdict in (Model(graph), "verified"), (faulty, "differs"):
        export = kerasbridge.convert(converted, tmp_path / "m.onnx")
        assert verify(text_model, export, replay=record).verdict == verdict

    refit = replace(faulty.graph, metadata={"approximate": {"layers": ["table"]}})
    assert verify(text_model, Model(refit, "numpy"), replay=record).verdict == "approximate"


def test_other_weights_for_another_slope_are_no_fault(write, tmp_path):
    model = write((5, 3), recurrent("LSTM", "lstm", 3, 4, recurrent_activation="hard_sigmoid"))
    in_keras_3 = kerasbridge.convert(model.path, tmp_path / "m.keras")
    converted = kerasbridge.load(in_keras_3, backend="numpy")
    kernels = (graph.ops["lstm"].weights["kernel"] for graph in (model.graph(), converted.graph))
    assert not np.allclose(*kernels)
    result = verify(model, converted, replay=made_up(model, tmp_path / "record"))
    assert result.verdict == "verified"


def test_the_recurrent_kernel_of_a_single_step_is_compared(write, tmp_path):
    model = write((1, 3), recurrent("LSTM", "lstm", 3, 4))
    faulty = Model(MISTAKES["transposed kernel"](model.graph(), "lstm"), "numpy")
    record = made_up(model, tmp_path / "record")
    for converted in faulty, kerasbridge.convert(faulty, tmp_path / "faulty.onnx"):
        result = verify(model, converted, replay=record)
        assert (result.verdict, result.outputs[0].status) == ("differs", "ok")
    right = kerasbridge.convert(model.path, tmp_path / "right.onnx")
    assert verify(model, right, replay=record).verdict == "verified"


def test_a_mask_that_no_input_raises_is_compared(write, tmp_path):
    masking = layer("Masking", "masking", mask_value=0.0)
    model = write((5, 3), dense("d", 3, 3), masking, recurrent("LSTM", "lstm", 3, 4))
    faulty = Model(MISTAKES["lost mask"](model.graph(), "lstm"), "numpy")
    result = verify(model, faulty, replay=made_up(model, tmp_path / "record"))
    assert (result.verdict, result.outputs[0].status) == ("differs", "ok")


@pytest.mark.parametrize("to", ["fused", "onnx"])
def test_a_slight_fault_is_not_lost_in_the_tolerance_of_float16(write, tmp_path, to):
    policy = {"class_name": "Policy", "config": {"name": "mixed_float16"}}
    model = write((5, 3), recurrent("LSTM", "lstm", 3, 4, dtype=policy))
    graph, x = model.graph(), np.random.default_rng(0).normal(size=(3, 5, 3))
    known = Model(graph, "numpy").predict(x).astype("float16")
    faulty = MISTAKES["recurrent_kernel is scaled by 1.01"](graph, "lstm")
    for converted, verdict in (graph, "verified"), (faulty, "differs"):
        path = kerasbridge.convert(Model(converted), tmp_path / to, to)
        assert verify(model, path, inputs=x, expect=known).verdict == verdict
