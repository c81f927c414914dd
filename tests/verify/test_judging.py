"""Verdicts on hard cases. Keras' side is made up, so that each case is exactly what it says."""

import numpy as np
import pytest

from kerasbridge.verify import verify
from kerasbridge.verify.record import Oracle, Record, RecordedBatch, RecordedCall
from tests.keras_files import dense, layer, write_model
from tests.verify.records import made_up, replay, source

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
FUNCTIONS = {"linear": lambda x: x, "relu": lambda x: np.maximum(x, 0)}
FUNCTIONS["sigmoid"] = lambda x: 1 / (1 + np.exp(-x))


@pytest.fixture
def judge(tmp_path):
    def judge(*layers, error=0.0):
        """A chain of Dense layers, of which Keras got the last one wrong by `error`."""
        model, x, calls = write_model(tmp_path / "m.h5", (3,), *layers), X, []
        for stored in layers:
            x = FUNCTIONS[stored.config["activation"]](x @ stored.weights[0] + stored.weights[1])
            x = x + np.float32(error * (stored is layers[-1]))
            calls.append(RecordedCall(stored.config["name"], "Dense", "float32", [x]))
        oracle = Oracle("tf_keras", "2.22.0", "tensorflow", "2.22.1", "3.11")
        Record(oracle, [RecordedBatch("rows", [X], [x], calls)]).save(tmp_path / "r", source(model))
        return replay(model, record=tmp_path / "r")

    return judge


def shifted(stored, bias):
    stored.weights[1][...] = bias
    return stored


def test_inputs_that_die_in_a_layer_prove_nothing(judge):
    result = judge(shifted(dense("dead", 3, 2, activation="relu"), -99), dense("head", 2, 2))
    assert result.verdict == "not verified"
    assert "'dead'" in result.message and "--input" in result.message


def test_a_saturated_layer_is_pointed_out_if_the_outputs_still_respond(judge):
    steep = shifted(dense("steep", 3, 4, activation="sigmoid"), 0)
    steep.weights[0][...] *= 1e4
    with np.errstate(over="ignore"):
        result = judge(steep, dense("head", 4, 2))
    assert (result.verdict, result.layers[0].status) == ("verified", "barely tested")
    assert "Barely tested on these inputs: layer 'steep'" in result.message


def test_the_coarse_tail_of_an_old_sigmoid_is_no_fault(judge):
    rare = shifted(dense("rare", 3, 1, activation="sigmoid"), -9)
    assert judge(rare, error=6e-8).verdict == "verified"
    assert judge(rare, error=1e-6).verdict == "differs"


def test_small_outputs_are_judged_by_their_own_size(judge):
    small = shifted(dense("small", 3, 1), 0)
    small.weights[0][...] *= 1e-4
    assert judge(small, error=6e-8).verdict == "differs"


def test_no_keras_is_advised_for_a_setting_that_every_keras_would_lose(tmp_path):
    lone_gamma = layer("LayerNormalization", "norm", (3,), axis=[-1], epsilon=1e-3)
    model = source(write_model(tmp_path / "m.h5", (3,), lone_gamma, version="3.3.3"))
    result = verify(model, replay=made_up(model, tmp_path / "r"))
    assert result.verdict == "not verified"
    assert "--expect" in result.message and "pip install" not in result.message


def test_an_assumption_that_keras_shares_is_named(tmp_path):
    up = layer("UpSampling2D", "up", size=[2, 2])
    model = source(write_model(tmp_path / "m.h5", (2, 2, 1), up, version="2.2.4-tf"))
    result = verify(model, replay=made_up(model, tmp_path / "r"))
    assert "layer 'up'" in result.message and "interpolation is not recorded" in result.message
