"""Whole public models beside the Keras generation that can load each, and beside onnxruntime.

python benchmarks/models.py [part of a name ...]
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from peers import Call, onnx_session, traced
from timing import best_times, duration, machine, ratio, table

import kerasbridge
from reference_engine import threads

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus" / "real"
GROUPS = {
    "Convolution, attention and dense models": """
        k20-dense-autoencoder-fraud tf2-dense-hand-pose k21-two-input-word-segmenter
        k3-masked-average-sentiment k20-conv1d-jets k3-conv1d-price tf2-resnet-cifar
        tf2-transformer-oplambda k3-lstm-attention-fraud k22-memory-network-qa
        k3-timedistributed-conv-lstm-video tf2-convlstm-actions""",
    "Recurrent models": """
        k3-gru-weather k22-bigru-reviews k21-masked-simplernn-tagger tf2-lstm-decoder-states
        k3-h5-lstm-autoencoder-ecg k21-conv1d-lstm-ecg tf2-zip-conv1d-bilstm-pulse""",
}
BATCH = 64


def keras_model(path: Path, weights: Path | None, writer: str) -> Any:
    keras = __import__(writer)
    if weights is None:
        return keras.models.load_model(path, compile=False)
    model = keras.models.model_from_json(path.read_text())
    model.load_weights(weights)
    return model


def measure(name: str) -> list[dict[str, float]]:
    """The times at batch 1 and at `BATCH`."""
    folder = CORPUS / name
    case = json.loads((folder / "case.json").read_text())
    path, weights = folder / case["model"], case["weights"] and folder / case["weights"]
    ours = {b: kerasbridge.load(path, weights, backend=b) for b in ("fast", "numpy")}
    theirs = keras_model(path, weights, "keras" if case["keras3"] == "ok" else "tf_keras")
    with np.load(folder / "golden.npz") as golden:
        samples = [golden[f"input_{i}"] for i in range(len(ours["fast"].graph.inputs))]
    with tempfile.TemporaryDirectory() as scratch:
        kerasbridge.convert(ours["numpy"], exported := Path(scratch, "model.onnx"), to="onnx")
        sessions = {n: onnx_session(exported.read_bytes(), n) for n in {1, threads.limit}}

    def timed(rows: int) -> dict[str, float]:
        x = [np.resize(sample, (rows, *sample.shape[1:])) for sample in samples]
        calls: dict[str, Call] = {"fast": lambda: ours["fast"].predict(x)}
        calls |= {f"ort {n}": onnx_call(session, x) for n, session in sessions.items()}
        calls["numpy"] = lambda: ours["numpy"].predict(x)
        if rows == 1:
            calls["Keras"] = lambda: theirs.predict(x if x[1:] else x[0], verbose=0)
        else:
            calls["Keras"] = traced(theirs, x, xla=False)
        times = best_times(calls, seconds=0.15, rounds=2, rest=0.05)
        return times | {"onnxruntime": min(times[f"ort {n}"] for n in sessions)}

    return [timed(1), timed(BATCH)]


def onnx_call(session: Any, x: list[np.ndarray]) -> Call:
    feeds = {
        spec.name: array.astype(spec.type[7:-1].replace("float", "float32"))
        for spec, array in zip(session.get_inputs(), x, strict=False)
    }
    return lambda: session.run(None, feeds)


def cells(times: dict[str, float]) -> list[str]:
    pairs = ("Keras", "fast"), ("Keras", "numpy"), ("onnxruntime", "fast")
    return [duration(times["fast"]), *(ratio(times[slow] / times[quick]) for slow, quick in pairs)]


def main() -> None:
    print(f"{machine()}.\n")
    header = ["Model"]
    for rows, peer in ((1, "`predict`"), (BATCH, "`tf.function`")):
        header += [f"Batch {rows}, `fast`", f"over {peer}", "NumPy over it", "over onnxruntime"]
    for title, names in GROUPS.items():
        chosen = [n for n in names.split() if any(part in n for part in sys.argv[1:] or [""])]
        lines = [[name, *(c for times in measure(name) for c in cells(times))] for name in chosen]
        print(f"### {title}\n\n{table(header, lines)}", flush=True)


if __name__ == "__main__":
    main()
