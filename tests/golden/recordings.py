"""The files in `fixtures/recorded`, as their manifests list them."""

import json
import tarfile
from dataclasses import dataclass

import numpy as np

from tests.cases import flat
from tests.cases.compare import mismatches
from tests.cases.writer import lone
from tests.corpus import FIXTURES, numbered

RECORDED = FIXTURES / "recorded"


@dataclass(frozen=True, eq=False)
class Recording:
    writer: str
    model: str
    weights: str | None
    golden: str
    calls: int
    classes: list
    rows: dict
    """The number of outputs of each row that the model holds, in order."""
    refused: bool = False

    def unpack(self, root):
        """The folder, under `root`, with this writer's files."""
        if not (root / self.writer).exists():
            with tarfile.open(RECORDED / f"{self.writer}.tar.xz") as archive:
                archive.extractall(root, filter="data")
        return root / self.writer

    def outputs_of(self, row, outputs):
        """The row's share of the outputs of all calls."""
        owners = [id for id, count in self.rows.items() for _ in range(count)] * self.calls
        return [output for output, owner in zip(outputs, owners, strict=True) if owner == row]

    def faults(self, model, folder):
        """A line for each output of `model` that is not the writer's."""
        inputs, expected = golden(folder / self.golden)
        actual = flat([model.predict(inputs) for _ in range(self.calls)])
        return [
            f"{row}, {fault}"
            for row in self.rows
            for fault in mismatches(self.outputs_of(row, actual), self.outputs_of(row, expected))
        ]


def listed(manifests):
    return [
        Recording(writer, **{**entry, "classes": entry["classes"].split()})
        for manifest in sorted(RECORDED.glob(manifests))
        for writer in [manifest.relative_to(RECORDED).with_suffix("").as_posix()]
        for entry in json.loads(manifest.read_text())["files"]
    ]


def golden(path):
    with np.load(path) as arrays:
        return lone(numbered(arrays, "input")), numbered(arrays, "output")


RECORDINGS = listed("*.json")
AT_BOUNDARIES = listed("boundaries/*.json")
