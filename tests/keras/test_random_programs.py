"""The same random programs on real Keras and on ours, with the weights passed between them."""

import tarfile

import numpy as np
import pytest

from fixtures.programs import FILES, record
from kerasbridge.reader import containers
from kerasbridge.reader.dialects.releases import stated_release
from kerasbridge.reader.dialects.writers import weights_writer
from tests.cases import flat, live
from tests.cases.compare import mismatches
from tests.corpus import FIXTURES
from tests.keras.in_code import Ours, as_a_user, start_program
from tests.keras.random_programs import Program

SEEDS = [pytest.param(seed, marks=pytest.mark.slow if seed else ()) for seed in range(30)]
RECORDINGS = sorted((FIXTURES / "recorded/programs").glob("*.tar.xz"))


def recorded(folder):
    seen = {}
    with np.load(folder / "seen.npz") as arrays:
        for name, array in arrays.items():
            seen.setdefault(name.split()[0], []).append(array)
    return seen


def check(generation, version, seed, folder, monkeypatch):
    ours, expected = Ours(generation, version), recorded(folder)

    def run(name):
        """Without a file, the weights come as arrays."""
        program = Program(ours, seed)
        print(seed, name, *program.lines)
        program.build()
        if name:
            program.model.load_weights(folder / name)
        else:
            program.model.set_weights(expected["weights"])
        return program.observe() | {"call": program.model(program.x)}

    for name in [*FILES[generation], None]:
        start_program(monkeypatch, version)
        seen = as_a_user(monkeypatch, lambda n=name: run(n), version)[0] if name else run(None)
        if (generation, name) == ("tf_keras", "m.weights.h5"):
            # Keras 3.0 writes the same file, and lists nested weights in another order.
            order = [array.tobytes() for array in expected["weights"]]
            seen["weights"].sort(key=lambda array, order=order: order.index(array.tobytes()))
        for key, theirs in (expected | {"call": expected["predict"]}).items():
            assert len(flat(seen[key])) == len(theirs), key
            assert not (faults := mismatches(flat(seen[key]), theirs)), f"{key}: {faults}"


@pytest.mark.tensorflow
@pytest.mark.parametrize("generation", ["keras3", "tf_keras"])
@pytest.mark.parametrize("seed", SEEDS)
def test_against_live_keras(generation, seed, tmp_path, monkeypatch):
    pytest.importorskip("tf_keras")
    k = live(generation)
    record(k, seed, tmp_path / "real")
    check(generation, k.version, seed, tmp_path / "real", monkeypatch)


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_against_old_releases(path, tmp_path, monkeypatch):
    generation, _, version = path.name.removesuffix(".tar.xz").partition("-")
    with tarfile.open(path) as archive:
        archive.extractall(tmp_path, filter="data")
    for folder in sorted(tmp_path.iterdir()):
        check(generation, version, int(folder.name), folder, monkeypatch)


@pytest.mark.parametrize(
    ("version", "first", "last"),
    [("1.15", "1.15", "tf2.1"), ("tf2.1", "1.15", "tf2.1"), ("2.4", "2.3.0-tf", "2.9")],
)
def test_a_checkpoint_narrows_down_its_release(version, first, last, tmp_path):
    with tarfile.open(FIXTURES / f"recorded/programs/tf.keras-{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    files = [containers.read(folder / "ckpt") for folder in tmp_path.iterdir()]
    spans = [weights_writer(raw, None).releases for raw in files]
    assert all(stated_release(version) in releases for releases in spans)
    narrowest = min(spans, key=len)
    assert (str(narrowest[0]), str(narrowest[-1])) == (first, last)
