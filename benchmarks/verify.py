"""Processor time of `kerasbridge verify`, with TensorFlow and as a replay, on two models.

python -m benchmarks.verify
"""

import tempfile
from pathlib import Path

import keras
from keras import layers

from benchmarks.process import cost
from benchmarks.timing import duration, machine, ratio, table

SMALL = Path(__file__).parents[1] / "fixtures" / "gru_forecaster.keras"


def write_large(path: Path) -> Path:
    keras.utils.set_random_seed(0)
    stack = [
        keras.Input((100,), dtype="int32"),
        layers.Embedding(50_000, 256, mask_zero=True),
        layers.Bidirectional(layers.LSTM(512, return_sequences=True)),
        layers.GRU(512, return_sequences=True),
        layers.Dense(10_000),
    ]
    keras.Sequential(stack).save(path)
    return path


def measure(name: str, model: Path, record: Path) -> list[str]:
    live = cost("verify", model, "--record", record, runs=1).processor_seconds
    replay = cost("verify", model, "--replay", record).processor_seconds
    sizes = [f"{path.stat().st_size / 1e6:.2f} MB" for path in (model, record)]
    return [name, *sizes, duration(live), duration(replay), ratio(live / replay)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        models = {"GRU forecaster": SMALL, "Tagger": write_large(Path(scratch, "large.keras"))}
        rows = [measure(name, path, Path(scratch, "record.npz")) for name, path in models.items()]
    print(machine(), end="\n\n")
    print(table(["Model", "File", "Record", "--record", "--replay", "Ratio"], rows))
