"""The files in `fixtures/recorded`, as their manifests list them."""

import json
import tarfile
from dataclasses import dataclass

from tests.corpus import FIXTURES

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


RECORDINGS = [
    Recording(manifest.stem, **{**entry, "classes": entry["classes"].split()})
    for manifest in sorted(RECORDED.glob("*.json"))
    for entry in json.loads(manifest.read_text())["files"]
]
