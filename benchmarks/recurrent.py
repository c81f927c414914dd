"""Recurrent inference beside onnxruntime, TensorFlow and PyTorch.

python benchmarks/recurrent.py [tuning] [held-out] [stream] [--onnxruntime-only]
"""

import argparse
from statistics import geometric_mean

import numpy as np
from peers import CELLS, Problem, Shape, check_agreement
from threadpoolctl import threadpool_info
from timing import best_times, duration, machine, ratio, table

from reference_engine import Dense, Sequential, threads

# Batch, steps, features, units, and whether all steps are returned. Each runs with every cell.
TUNING = [
    (1, 1, 7, 20, False),
    (1, 500, 1, 8, True),
    (1, 100, 12, 50, False),
    (1, 60, 30, 200, True),
    (2, 30, 100, 512, False),
    (8, 40, 19, 100, True),
    (64, 24, 3, 30, False),
    (256, 20, 50, 250, False),
]
STREAMED = [(1, 1, 3, 8), (1, 1, 12, 30), (1, 1, 32, 64)]
PEERS = ["onnxruntime", "tf.function", "XLA", "Keras predict", "PyTorch"]


def held_out(count: int = 16) -> list[Shape]:
    """Sizes drawn log-uniformly from the whole range. No tuning looked at them."""
    rng, shapes = np.random.default_rng(7), []
    while len(shapes) < count:
        sizes = np.exp(rng.uniform(np.log([1, 1, 1, 8]), np.log([257, 501, 129, 513]))).astype(int)
        batch, steps, features, units = sizes.tolist()
        if batch * steps * units * (features + units) < 1e9:  # keeps the run short
            cell = list(CELLS)[len(shapes) % len(CELLS)]
            shapes.append(Shape(cell, batch, steps, features, units, rng.random() < 0.5))
    return shapes


def measure(problem: Problem, streamed: bool, everyone: bool) -> dict[str, float]:
    calls = {"fast": problem.engine("fast", streamed)}
    calls |= {f"ort {n}": problem.onnxruntime(n, streamed) for n in {1, threads.limit}}
    if everyone:
        calls["NumPy"] = problem.engine("numpy", streamed)
    if everyone and not streamed:
        calls |= problem.tensorflow() | problem.torch()
    check_agreement(calls)
    times = best_times(calls, seconds=0.08, rounds=2, rest=0.02)
    return times | {"onnxruntime": min(times["ort 1"], times[f"ort {threads.limit}"])}


def report(title: str, shapes: list[Shape], everyone: bool, streamed: bool = False) -> None:
    problems = [Problem(shape) for shape in shapes]
    results = [measure(problem, streamed, everyone) for problem in problems]
    columns = {peer: (peer, "fast") for peer in PEERS}
    columns |= {"NumPy": ("NumPy", "fast"), "NumPy over tf.function": ("tf.function", "NumPy")}
    ratios = {
        name: [times[slow] / times[quick] if slow in times else None for times in results]
        for name, (slow, quick) in columns.items()
        if any(slow in times for times in results)
    }
    rows = [
        [problem.shape, duration(times["fast"]), f"{problem.flops / times['fast'] / 1e9:.1f}"]
        + [ratio(value) if value else "" for value in values]
        for problem, times, *values in zip(problems, results, *ratios.values(), strict=True)
    ]
    for label, summary in (("**Geometric mean**", geometric_mean), ("**Lowest**", min)):
        rows.append([label, "", "", *(ratio(summary(filter(None, v))) for v in ratios.values())])
    print(
        f"### {title}\n\n{table(['Layer, input', '`fast`', 'GFLOP/s', *ratios], rows)}", flush=True
    )


def peak() -> str:
    """The best rates on one large matrix product."""
    size, dense = 1536, Dense(1536, 1536, random_state=0)
    x, model = dense.get_weights()[0], Sequential([dense], backend="fast")
    calls = {"`fast`": lambda: model.predict(x), "NumPy": lambda: x @ x}
    times = best_times(calls, seconds=0.6, rest=0.2)
    rates = ", ".join(f"{name} {2 * size**3 / t / 1e9:.0f}" for name, t in times.items())
    blas = next((f"{i['internal_api']} {i.get('architecture')}" for i in threadpool_info()), "?")
    return f"Matrix-product peak in GFLOP/s: {rates} ({blas})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["tuning", "held-out", "stream"])
    parser.add_argument("--onnxruntime-only", action="store_true")
    arguments = parser.parse_args()
    everyone = not arguments.onnxruntime_only
    print(f"{machine()}. {peak()}.\n")
    if "stream" in arguments.tables:
        shapes = [Shape(cell, *sizes) for cell in CELLS for sizes in STREAMED]
        report("One streamed step", shapes, everyone, streamed=True)
    if "tuning" in arguments.tables:
        report("Tuning shapes", [Shape(cell, *s) for cell in CELLS for s in TUNING], everyone)
    if "held-out" in arguments.tables:
        report("Held-out shapes", held_out(), everyone)


if __name__ == "__main__":
    main()
