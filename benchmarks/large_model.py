"""`kerasbridge convert` of a 500 MB model: at most 3x the time of a copy, 2.5x its size in memory.

python -m benchmarks.large_model
"""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np

from benchmarks.process import cost
from benchmarks.timing import best_times, duration, machine, ratio, table

UNITS = 3536
NAMES = ["dense", *(f"dense_{index}" for index in range(1, 10))]
KERNEL = np.random.default_rng(0).random((UNITS, UNITS), "float32")


def config(shape_key: str) -> str:
    first = {"class_name": "InputLayer", "config": {"name": "x", shape_key: [None, UNITS]}}
    options = {"units": UNITS, "activation": "linear", "use_bias": False}
    layers = [{"class_name": "Dense", "config": {"name": name, **options}} for name in NAMES]
    body = {"name": "large", "layers": [first, *layers]}
    return json.dumps({"class_name": "Sequential", "config": body})


def write_hdf5(path: Path) -> None:
    with h5py.File(path, "w") as file:
        file.attrs.update(model_config=config("batch_input_shape"), keras_version="2.15.0")
        file.create_group("model_weights").attrs["layer_names"] = NAMES
        for name in NAMES:
            file[f"model_weights/{name}/kernel:0"] = KERNEL
            file[f"model_weights/{name}"].attrs["weight_names"] = ["kernel:0"]


def write_keras(path: Path) -> None:
    weights = path.with_name("model.weights.h5")
    with h5py.File(weights, "w") as file:
        file.update({f"layers/{name}/vars/0": KERNEL for name in NAMES})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "3.16.0"}))
        archive.writestr("config.json", config("batch_shape"))
        archive.write(weights, weights.name)


def measure(name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, name)
        (write_hdf5 if model.suffix == ".h5" else write_keras)(model)
        copy = best_times({"": lambda: shutil.copyfile(model, Path(scratch, "copy"))}, 0)[""]
        run = cost("convert", model)
        memory = run.peak_bytes / model.stat().st_size
    return [name, duration(copy), duration(run.seconds), ratio(run.seconds / copy), ratio(memory)]


if __name__ == "__main__":
    results = [measure("model.h5"), measure("model.keras")]
    print(machine(), end="\n\n")
    print(table(["File", "Copy", "Convert", "Time", "Memory / size"], results))
