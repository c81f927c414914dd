import json
import zipfile

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

from kerasbridge.reader import containers
from tests.containers import files
from tests.containers.files import BIAS, CONFIG, KERNEL, read, refusal, values
from tests.corpus import FIXTURES

DENSE = [KERNEL.tolist(), BIAS.tolist()]
LISTED = {"z/dense": DENSE, "dropout": []}
TREE = {"layers/dense": DENSE}


@pytest.mark.parametrize("fork", [False, True])
@pytest.mark.parametrize("options", [None, {"compression": "gzip", "shuffle": True}])
def test_whole_model_under_any_name(tmp_path, fork, options):
    path = files.write_listed(tmp_path / "model.json", dataset_options=options, userblock_size=1024)
    raw = containers.read(path, fork=fork)
    assert (raw.config, raw.keras_version, raw.backend) == (CONFIG, "2.2.4", "theano")
    assert list(values(raw).items()) == list(LISTED.items())
    assert [a.name for a in raw.weights.groups["z/dense"]] == ["d/kernel:0", "d/bias:0"]


def test_files_that_keras_wrote():
    lstm, gru = read(FIXTURES / "forecaster.h5"), read(FIXTURES / "gru_forecaster.keras")
    assert (lstm.weights.layout, lstm.keras_version) == ("listed", "2.2.4")
    assert set(gru.weights.groups) == {"layers/gru/cell", "layers/dense"}
    with zipfile.ZipFile(FIXTURES / "gru_forecaster.keras") as archive:
        stored = h5py.File(archive.open("model.weights.h5"))["layers/gru/cell/vars/1"][:]
    np.testing.assert_array_equal(gru.weights.groups["layers/gru/cell"][1].value, stored)


@pytest.mark.parametrize("dtype", [">f4", ">f8", "<f2", "i1", ">i8", "?"])
def test_arrays_keep_their_type_in_native_order(tmp_path, dtype):
    raw = read(files.write_listed(tmp_path / "m", kernel=KERNEL.astype(dtype)))
    kernel = raw.weights.groups["z/dense"][0].value
    assert kernel.dtype == np.dtype(dtype).newbyteorder("=")
    np.testing.assert_array_equal(kernel, KERNEL.astype(dtype))


def test_bfloat16_scalars_and_text(tmp_path):
    halves = np.array([0x3FC0, 0xC020], "<u2").view("V2")
    arrays = {"vars/0": halves, "vars/1": 5, "vars/2": ["a", "b"], "vars/3": np.zeros((0, 2))}
    raw = read(files.write_tree(tmp_path / "w", arrays))
    assert values(raw) == {"": [[1.5, -2.5], 5, [], []]}
    assert raw.weights.groups[""][0].value.dtype == np.float32


def test_a_large_array_inside_a_zip(tmp_path):
    folder, large = files.write_folder(tmp_path / "m"), np.arange(2**20 + 3, dtype="float32")
    files.write_tree(folder / "model.weights.h5", {"vars/0": large})
    np.testing.assert_array_equal(read(files.zip_folder(folder)).weights.groups[""][0].value, large)


def test_split_name_lists_and_the_models_own_weights(tmp_path):
    path = files.write_listed(tmp_path / "w", whole=False)
    with h5py.File(path, "a") as file:
        file.attrs["layer_names0"], file.attrs["layer_names1"] = ["z/dense"], ["dropout"]
        del file.attrs["layer_names"]
        file["top_level_model_weights/v"] = BIAS
        file["top_level_model_weights"].attrs["weight_names"] = ["v"]
    raw = read(path)
    assert raw.config is None
    assert values(raw) == {**LISTED, "top_level_model_weights": [BIAS.tolist()]}


def test_tree_order_windows_paths_and_training_state(tmp_path):
    arrays = {f"_layer_checkpoint_dependencies\\lstm\\cell/vars/{n}": n for n in range(12)}
    arrays |= {"optimizer/vars/0": 1, "metrics\\mean/vars/0": 1, "layers/f/optimizer/vars/0": 1}
    path = files.write_tree(tmp_path / "w", arrays | {"layers/metrics/vars/0": 4})
    with h5py.File(path, "a") as file:
        file.create_group("layers/lstm/vars").attrs["name"] = "encoder"
    raw = read(path)
    assert values(raw) == {"layers/lstm/cell": list(range(12)), "layers/metrics": [4]}
    assert raw.weights.layer_names == {"layers/lstm": "encoder"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("twice", [False, True])
def test_json_as_people_save_it(tmp_path, encoding, twice):
    text = json.dumps(CONFIG, indent=2)
    (tmp_path / "a").write_text(json.dumps(text) if twice else text, encoding)
    raw = read(tmp_path / "a")
    assert (raw.config, raw.weights) == (CONFIG, None)


def test_each_file_keeps_its_version(tmp_path):
    weights = files.write_listed(tmp_path / "w")
    raw = read(files.write_json(tmp_path / "a", CONFIG | {"keras_version": "2.1.0"}), weights)
    assert (raw.keras_version, raw.backend, values(raw)) == ("2.1.0", None, LISTED)
    assert (raw.weights_file.keras_version, raw.weights_file.backend) == ("2.2.4", "theano")


def test_weights_replace_a_whole_models_own(tmp_path):
    assert (
        values(read(files.write_listed(tmp_path / "m"), files.write_tree(tmp_path / "w"))) == TREE
    )


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("method", [None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_keras_archives(tmp_path, sharded, method):
    folder = files.write_folder(tmp_path / "m")
    if sharded:
        (folder / "model.weights.h5").unlink()
        assert values(read(files.write_shards(folder))) == TREE
    raw = read(folder if method is None else files.zip_folder(folder, method))
    assert (raw.config, raw.keras_version, values(raw)) == (CONFIG, "3.3.3", TREE)


def test_model_and_weights_in_the_wrong_places(tmp_path):
    config, weights = files.write_json(tmp_path / "a", CONFIG), files.write_tree(tmp_path / "w")
    assert "swapped" in refusal(weights, config)
    assert "no architecture" in refusal(weights, weights)
    assert "no weights" in refusal(config, config)


def test_is_fused(tmp_path):
    save_file({"w": BIAS}, tmp_path / "fused", {"reference_engine": "{}"})
    save_file({"w": BIAS}, tmp_path / "other")
    assert containers.is_fused(tmp_path / "fused")
    for other in (tmp_path / "other", tmp_path, tmp_path / "absent", FIXTURES / "forecaster.h5"):
        assert not containers.is_fused(other)
    assert "already converted" in refusal(tmp_path / "fused")
    assert "safetensors" in refusal(tmp_path / "other")
