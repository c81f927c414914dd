"""A stateful model goes on from where it was when it was saved."""

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import kerasbridge
import reference_engine
from kerasbridge.cli.convert import convert
from kerasbridge.testing import assert_parity
from tests.cases import live
from tests.containers.files import unpack_saved_models
from tests.corpus import assert_close


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return unpack_saved_models(tmp_path_factory.mktemp("saved"), "stateful_models")


@pytest.fixture
def causal(saved):
    return saved / "tf_keras/causal"


def golden(folder):
    return dict(np.load(f"{folder}.npz"))


def assert_gives(model, folder, *calls):
    for call in calls:
        assert_close(model.predict(golden(folder)["x"]), [golden(folder)[call]], 1e-5)


@pytest.mark.parametrize("writer", ["tf24", "tf_keras"])
@pytest.mark.parametrize("name", ["causal", "both_ways"])
def test_predict_continues_until_reset(saved, writer, name, tmp_path):
    folder = saved / writer / name
    fused = kerasbridge.convert(folder, tmp_path / "m.safetensors")
    for model in (
        kerasbridge.load(folder, backend="numpy"),
        reference_engine.load(fused, "numpy", "float64"),
    ):
        assert_gives(model, folder, "first", "second")
        model.reset_states()
        assert_gives(model, folder, "reset")


def test_a_stream_starts_from_the_stored_state(causal):
    model, expected = kerasbridge.load(causal, backend="numpy"), golden(causal)
    with pytest.raises(reference_engine.StreamError, match=r"2 rows, not 1.*reset_states"):
        model.initial_state(1)
    for call in ("first", "reset"):
        state, steps = model.initial_state(2), []
        for chunk in np.split(expected["x"], 4, axis=1):
            step, state = model.stream(chunk, state)
            steps.append(step)
        assert_close(np.concatenate(steps, 1), [expected[call]], 1e-5)
        model.reset_states()


def test_only_a_stored_state_adds_tensors_to_the_fused_file(causal, tmp_path):
    model = kerasbridge.load(causal)
    model.save(tmp_path / "kept")
    model.reset_states()
    model.save(tmp_path / "reset")
    added = load_file(tmp_path / "kept").keys() - load_file(tmp_path / "reset").keys()
    assert {"lstm/state_h", "lstm/state_c", "gru/state_h"} < added and len(added) == 7
    assert_gives(reference_engine.load(tmp_path / "reset", "numpy"), causal, "reset")


@pytest.mark.parametrize("key", ["lstm/state_c", "gru/state_c", "nobody/state_h"])
def test_a_state_that_does_not_fit_is_refused(causal, tmp_path, key):
    path = kerasbridge.convert(causal, tmp_path / "m.safetensors")
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    save_file(load_file(path) | {key: np.ones((1, 3), "float32")}, path, metadata)
    with pytest.raises(reference_engine.FileError, match=key.partition("/")[0]):
        reference_engine.load(path)


@pytest.mark.parametrize("to", ["onnx", "torch", "keras", "rustyml"])
def test_exports_do_not_drop_the_state(causal, tmp_path, to):
    with pytest.raises(kerasbridge.ConversionError, match=r"(?s)'lstm'.*--reset-states"):
        kerasbridge.convert(causal, tmp_path / "out", to)


def test_the_option_starts_from_zeros(causal, tmp_path):
    fused = kerasbridge.convert(causal, tmp_path / "m.safetensors")
    for source in (causal, fused):
        arguments = [str(source), "--reset-states", "-o", str(tmp_path / "m.keras")]
        assert CliRunner().invoke(convert, arguments).exit_code == 0
        assert_gives(kerasbridge.load(tmp_path / "m.keras", backend="numpy"), causal, "reset")


def test_loading_weights_restores_no_state(causal):
    assert_gives(kerasbridge.load(causal, causal, backend="numpy"), causal, "reset")


@pytest.mark.tensorflow
@pytest.mark.parametrize("generation", ["keras3", "tf_keras"])
def test_a_live_model_is_taken_with_its_state(generation):
    pytest.importorskip("tf_keras")
    from tests.containers import write_stateful_models as models

    for build in (models.causal, models.both_ways):
        theirs = build(live(generation).module)
        x = models.under_way(theirs)
        ours = kerasbridge.from_keras(theirs, backend="numpy")
        for _ in range(2):
            assert_close(ours.predict(x), [np.array(theirs(x))], 1e-5)


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", ["causal", pytest.param("both_ways", marks=pytest.mark.slow)])
def test_verify_has_keras_restore_the_state(saved, name, tmp_path):
    pytest.importorskip("tf_keras")
    folder, record = saved / "tf_keras" / name, tmp_path / "record"
    assert_parity(folder, record=record)
    with pytest.raises(AssertionError, match="differs"):
        assert_parity(folder, kerasbridge.load(folder, reset_states=True), replay=record)
