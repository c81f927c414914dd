"""What ten times the rows costs `kerasbridge predict`: at most 12x the time and 1.5x the memory.

python -m benchmarks.scale_rows [ROWS]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.process import Cost, cost
from benchmarks.timing import duration, machine, ratio, table

MODEL = Path(__file__).resolve().parents[1] / "fixtures/forecaster.h5"
WRITERS = {
    ".npy": np.save,
    ".npz": np.savez,
    ".csv": lambda path, x: np.savetxt(path, x[..., 0], "%.5f", ","),
}


def predict(folder: Path, suffix: str, rows: int) -> Cost:
    path = folder / f"input{suffix}"
    WRITERS[suffix](path, np.random.default_rng(0).random((rows, 24, 1), "float32"))
    return cost("predict", MODEL, path, "-o", folder / f"output{suffix}", runs=2)


def compare(folder: Path, suffix: str, rows: int) -> list[str]:
    few, many = predict(folder, suffix, rows), predict(folder, suffix, 10 * rows)
    return [
        suffix,
        *(f"{duration(run.seconds)}, {run.peak_bytes / 1e6:.0f} MB" for run in (few, many)),
        *(ratio(more / less) for more, less in zip(many, few, strict=True)),
    ]


if __name__ == "__main__":
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    with tempfile.TemporaryDirectory() as scratch:
        results = [compare(Path(scratch), suffix, rows) for suffix in WRITERS]
    print(machine(), end="\n\n")
    print(
        table(
            ["In and out", f"{rows:,} rows", f"{10 * rows:,} rows", "Time", "CPU", "Memory"],
            results,
        )
    )
