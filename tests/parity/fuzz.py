"""Compare random Keras models with their conversions, one per seed.

python -m tests.parity.fuzz START COUNT [--only keras3] [--keep FOLDER]
"""

import argparse
import random
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import numpy as np

from tests.cases import CONTAINERS, live
from tests.parity.converted import assert_file_matches
from tests.parity.random_models import random_case


class InvalidModel(Exception):
    """Keras itself cannot build, save or run the seed's model, so there is nothing to compare."""


def generation_of(seed):
    """Mostly Keras 3, which builds three times as fast."""
    return "tf_keras" if seed % 3 == 0 else "keras3"


def container_of(k, seed):
    draw = random.Random(f"container {seed}")
    if k.generation == "tf_keras" and draw.random() < 0.02:
        return "savedmodel"
    return draw.choice(CONTAINERS[k.generation])


class Trial:
    """A seed's model, saved in `folder`, and what Keras computes with it."""

    def __init__(self, k, seed, folder):
        k.reset()
        self.k, self.container = k, container_of(k, seed)
        try:
            self.case = random_case(k, seed)
            self.model, self.inputs = k.build(self.case, seed), self.case.inputs(seed)
            self.files = k.save(self.model, self.container, folder / "model")
            self.expected = k.run(self.case, self.model, self.inputs)
        except Exception as error:
            raise InvalidModel(f"{type(error).__name__}: {error}") from error
        if not all(output.size and np.isfinite(output).all() for output in self.expected):
            raise InvalidModel("An output is empty or not finite.")

    def check(self):
        assert_file_matches(self.k, self.case, self.files, self.inputs, self.expected)

    def describe(self):
        return f"{self.k.generation} {self.k.version}, {self.container}: {outline(self.model)}"


def outline(layer):
    """The class names of a model's layers, with what each one wraps."""
    inner = getattr(layer, "operations", None) or getattr(layer, "layers", None)
    wrapped = getattr(layer, "forward_layer", None) or getattr(layer, "layer", None)
    parts = inner or ([wrapped] if wrapped else [])
    return type(layer).__name__ + (f"[{' '.join(map(outline, parts))}]" if parts else "")


def verdict(k, seed, folder, keep):
    try:
        trial = Trial(k, seed, folder)
    except InvalidModel:
        return "invalid in Keras"
    try:
        trial.check()
    except Exception as error:
        message = "".join(traceback.format_exception_only(error))
        print(f"seed {seed}: {trial.describe()}\n{message}", flush=True)
        if keep:
            arrays = {f"input_{index}": x for index, x in enumerate(trial.inputs)}
            arrays |= {f"output_{index}": y for index, y in enumerate(trial.expected)}
            np.savez(folder / "golden.npz", **arrays)
            shutil.copytree(folder, keep / str(seed), dirs_exist_ok=True)
        return "failed"
    return "matched"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("start", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--only", choices=CONTAINERS, help="one generation for every seed")
    parser.add_argument("--keep", type=Path, help="a folder for the files of failing seeds")
    options = parser.parse_args()
    tally = Counter()
    for seed in range(options.start, options.start + options.count):
        with tempfile.TemporaryDirectory() as folder:
            k = live(options.only or generation_of(seed))
            tally[verdict(k, seed, Path(folder), options.keep)] += 1
    print(", ".join(f"{count} {name}" for name, count in sorted(tally.items())))
    return bool(tally["failed"])


if __name__ == "__main__":
    sys.exit(main())
