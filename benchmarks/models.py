"""Whole public models: beside the Keras generation that can load each, or beside onnxruntime.

python -m benchmarks.models {keras,onnxruntime} [part of a name ...]

`keras` takes the models with convolutions or attention, or with no recurrent layer. `onnxruntime`
takes those with a recurrent layer, through their ONNX export.
"""

import argparse
import importlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import kerasbridge
from benchmarks.peers import Call, onnx_session, traced
from benchmarks.timing import duration, machine, ratio_table, typical_times
from reference_engine import Model
from reference_engine.utils import threads

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus" / "real"
BATCH = 64
CELLS, OTHERS = {"SimpleRNN", "LSTM", "GRU"}, {"Conv", "ConvLSTM", "Attention", "Einsum"}


class Case:
    def __init__(self, folder: Path, facts: dict[str, Any]) -> None:
        self.name, self.path = folder.name, folder / facts["model"]
        self.weights = facts["weights"] and folder / facts["weights"]
        self.loaders = [
            key.removesuffix("3") for key in ("keras3", "tf_keras") if facts[key] == "ok"
        ]
        self.fast = kerasbridge.load(self.path, self.weights, backend="fast")
        self.plain = Model(self.fast.graph, "numpy")
        self.kinds = {op.kind for op in self.fast.graph.ops.values()}
        with np.load(folder / "golden.npz") as golden:
            self.samples = [golden[f"input_{i}"] for i in range(len(self.fast.graph.inputs))]

    def inputs(self, rows: int) -> list[np.ndarray]:
        return [np.resize(sample, (rows, *sample.shape[1:])) for sample in self.samples]

    def times(self, x: list[np.ndarray], peers: dict[str, Call]) -> dict[str, float]:
        ours = {"fast": lambda: self.fast.predict(x), "NumPy": lambda: self.plain.predict(x)}
        return typical_times(ours | peers)


def cases(parts: list[str]) -> Iterator[Case]:
    for path in sorted(CORPUS.glob("*/case.json")):
        facts = json.loads(path.read_text())
        if facts["expect"] == "run" and any(part in path.parent.name for part in parts or [""]):
            yield Case(path.parent, facts)


def beside_keras(case: Case) -> dict[str, Any] | None:
    if not case.loaders or (case.kinds & CELLS and not case.kinds & OTHERS):
        return None
    models = importlib.import_module(case.loaders[0]).models
    if case.weights:
        theirs = models.model_from_json(case.path.read_text())
        theirs.load_weights(case.weights)
    else:
        theirs = models.load_model(case.path, compile=False)
    x, batch = case.inputs(1), case.inputs(BATCH)
    one = case.times(x, {"peer": lambda: theirs.predict(x if x[1:] else x[0], verbose=0)})
    many = case.times(batch, {"peer": traced(theirs, batch, xla=False)})
    row: dict[str, Any] = {}
    for rows, peer, times in ((1, "`predict`", one), (BATCH, "`tf.function`", many)):
        row[f"Batch {rows}, `fast`"] = duration(times["fast"])
        row[f"`fast` over {peer}"] = times["peer"] / times["fast"]
        row[f"NumPy over {peer}"] = times["peer"] / times["NumPy"]
    return row


def beside_onnxruntime(case: Case) -> dict[str, Any] | None:
    if not case.kinds & CELLS or case.fast.stateful_batch:  # such a model takes one batch size
        return None
    with tempfile.TemporaryDirectory() as scratch:
        kerasbridge.convert(case.plain, exported := Path(scratch, "model.onnx"), to="onnx")
        sessions = {f"ort {n}": onnx_session(exported.read_bytes(), n) for n in {1, threads.limit}}
    row: dict[str, Any] = {}
    for rows in (1, BATCH):
        x = case.inputs(rows)
        calls = {name: onnx_call(session, x) for name, session in sessions.items()}
        times = typical_times({"fast": lambda x=x: case.fast.predict(x)} | calls)
        row[f"Batch {rows}, `fast`"] = duration(times["fast"])
        row[f"Over onnxruntime at {rows}"] = min(times[name] for name in sessions) / times["fast"]
    return row


def onnx_call(session: Any, x: list[np.ndarray]) -> Call:
    feeds = {
        spec.name: array.astype(spec.type[7:-1].replace("float", "float32"))
        for spec, array in zip(session.get_inputs(), x, strict=True)
    }
    return lambda: session.run(None, feeds)


def main() -> None:
    peers = {"keras": beside_keras, "onnxruntime": beside_onnxruntime}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    print(f"{machine()}.\n")
    rows = {case.name: peers[arguments.peer](case) for case in cases(arguments.names)}
    print(ratio_table("Model", {name: row for name, row in rows.items() if row}))


if __name__ == "__main__":
    main()
