"""A small forecasting script, as a whole process: at least 15x faster than under TensorFlow, in at
most a fifth of the memory. And `model.predict` within 2 µs of the engine's own.

python -m benchmarks.program
"""

import compileall
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.process import cost, python_cost
from benchmarks.timing import best_times, duration, machine, ratio, table
from kerasbridge import keras
from reference_engine import Model
from reference_engine.runtime.backends import calls_to_repay_startup

ROOT = Path(__file__).resolve().parents[1]
MODELS = [ROOT / "fixtures" / name for name in ("gru_forecaster.keras", "forecaster.h5")]
PROGRAM = """
import sys

import numpy as np
from {package}.models import load_model

model = load_model(sys.argv[1], compile=False)
recent = list(np.loadtxt(sys.argv[2], skiprows=1))
for _ in range(7):
    recent.append(model.predict(np.reshape(recent[-24:], (1, 24, 1)), verbose=0)[0, 0])
print(recent[-7:])
"""


def processes(model: Path, program: Path) -> list[str]:
    # Keras 3 cannot load the older file.
    package = "tf_keras" if model.suffix == ".h5" else "tensorflow.keras"
    program.write_text(PROGRAM.format(package=package))
    arguments = program, model, ROOT / "fixtures/series.csv"
    ours, theirs = cost("run", *arguments, runs=7), python_cost(*arguments)
    return [
        *(f"{duration(run.seconds)}, {run.peak_bytes / 1e6:.0f} MB" for run in (ours, theirs)),
        ratio(theirs.seconds / ours.seconds),
        ratio(theirs.peak_bytes / ours.peak_bytes),
    ]


def added_times(path: Path) -> Iterator[str]:
    """On NumPy, where a model starts, and then with the kernels that its calls have repaid."""
    model, x = keras.models.load_model(path), np.ones((1, 24, 1), "float32")
    for backend, seconds in ("numpy", 0.1), ("fast", 1):
        calls = {
            "keras": partial(model.predict, x, verbose=0),
            "engine": partial(Model(model.engine.graph, backend).predict, x),
        }
        times = best_times(calls, seconds, rounds=20)
        yield f"{(times['keras'] - times['engine']) * 1e6:.1f} µs to {duration(times['engine'])}"
        for _ in range(int(calls_to_repay_startup(model.engine.graph, [x.shape]))):
            model.predict(x)


if __name__ == "__main__":
    for package in "kerasbridge", "reference_engine":  # as installing does
        compileall.compile_dir(ROOT / package, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            [
                f"`{model.name}`",
                *processes(model, Path(scratch, "forecast.py")),
                *added_times(model),
            ]
            for model in MODELS
        ]
    header = ["Model", "`kerasbridge run`", "TensorFlow", "Faster", "Smaller"]
    header += ["`predict` adds, on NumPy", "With `fast`"]
    print(machine(), table(header, rows), sep="\n\n")
