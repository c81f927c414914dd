"""From starting Python to the first prediction, with a cold and a warm compile cache.

python -m benchmarks.first_call
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import duration, machine, table
from reference_engine import LSTM, Dense, Sequential

PROGRAM = """
import sys, numpy, reference_engine
reference_engine.load(*sys.argv[1:]).predict(numpy.ones((1, 50, 8)))
"""


def seconds(model: Path, backend: str) -> float:
    environment = os.environ | {"NUMBA_CACHE_DIR": str(model.parent)}
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", PROGRAM, model, backend], env=environment, check=True)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.safetensors")
        Sequential([LSTM(8, 64), Dense(64, 10, "softmax")]).save(model)
        times = {
            "`numpy`": min(seconds(model, "numpy") for _ in range(5)),
            "`fast`, cold cache": seconds(model, "fast"),
            "`fast`, warm cache": min(seconds(model, "fast") for _ in range(5)),
        }
    rows = [(name, duration(value)) for name, value in times.items()]
    print(f"{machine()}.\n\n{table(['Backend', 'First prediction'], rows)}")


if __name__ == "__main__":
    main()
