"""Exporting to ONNX and running the result in onnxruntime."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import kerasbridge
from reference_engine import Model
from reference_engine.ir.graph import Input
from reference_engine.ir.shapes import BATCH, STEPS, Free
from reference_engine.ir.subgraphs import traced
from reference_engine.passes.prune import pruned
from tests.cases import assert_matches, flat

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


class Exported:
    """An engine model's export, which has passed the checker."""

    def __init__(self, model, **options):
        with tempfile.TemporaryDirectory() as folder:
            data = kerasbridge.convert(model, Path(folder, "model.onnx"), **options).read_bytes()
        onnx.checker.check_model(data, full_check=True)
        self.proto = onnx.load_from_string(data)
        self.nodes = [node.op_type for node in self.proto.graph.node]
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(data, settings, ["CPUExecutionProvider"])
        self.inputs, self.outputs = self.session.get_inputs(), self.session.get_outputs()
        elements = [port.type.tensor_type.elem_type for port in self.proto.graph.input]
        self.dtypes = list(map(onnx.helper.tensor_dtype_to_np_dtype, elements))

    def __call__(self, *arrays):
        feeds = zip(self.inputs, arrays, self.dtypes, strict=True)
        return self.session.run(None, {port.name: x.astype(dtype) for port, x, dtype in feeds})

    def in_turn(self, calls):
        """The model's own outputs for each list of inputs, with the state carried from zeros."""
        rows, results = len(calls[0][0]), []
        state = [
            np.zeros([n if isinstance(n, int) else rows * (n == "batch") for n in port.shape])
            for port in self.inputs[len(calls[0]) :]
        ]
        count = len(self.outputs) - len(state)
        for inputs in calls:
            outputs = self(*inputs, *state)
            results.append(outputs[:count])
            state = outputs[count:]
        return results


def model_of(function, *inputs, dtype="float32"):
    """The engine model of a NumPy function. An input is a shape, or a shape and a kind."""
    pairs = [spec if isinstance(spec[0], tuple) else (spec, "float") for spec in inputs]
    specs = [Input(f"x{index}", *pair) for index, pair in enumerate(pairs)]
    return Model(traced(function, specs, dtype), "numpy")


def randomised(op, seed=0):
    """The op with random values in every weight; zero biases would hide swapped gates."""
    rng = np.random.default_rng(seed)
    op.set_weights(*(rng.uniform(-0.6, 0.6, array.shape) for array in op.weights.values()))
    return op


def each_output(model):
    """A model for each output by itself."""
    return [Model(pruned(replace(model.graph, outputs=(y,))), "numpy") for y in model.graph.outputs]


def resized(model, inputs, rows, steps):
    """Rows and steps drawn from the inputs, so that ids stay valid and masks get holes."""
    rng, result = np.random.default_rng(rows), []
    for spec, x in zip(model.graph.inputs, inputs, strict=True):
        for axis, dim in enumerate(spec.shape):
            if dim == BATCH or (isinstance(dim, Free) and dim.name.startswith(STEPS.name)):
                size = rows if dim == BATCH else x.shape[axis] + steps
                x = x.take(rng.integers(x.shape[axis], size=size), axis)
        result.append(x)
    return result


def predicted(model, inputs):
    """The engine's outputs from a fresh state, with all rows in one batch."""
    model.reset_states()
    return flat(model.predict(list(inputs), batch_size=len(inputs[0]) or None))


def assert_streams(model, exported, inputs, spans):
    """Chunk by chunk the export gives what `stream` does, and in all what one pass does."""
    timed = [str(spec.shape[1:2]).startswith(f"({STEPS}") for spec in model.graph.inputs]
    calls = [[x[:, a:b] if t else x for x, t in zip(inputs, timed, strict=True)] for a, b in spans]
    results, state = exported.in_turn(calls), model.initial_state(len(inputs[0]))
    for chunk, result in zip(calls, results, strict=True):
        expected, state = model.stream(chunk, state)
        assert_matches(result, flat(expected))
    joined = []
    for name, parts in zip(model.graph.outputs, zip(*results, strict=True), strict=True):
        axes = [a for a, d in enumerate(model.graph.types[name].shape) if STEPS.name in str(d)]
        joined.append(np.concatenate(parts, axes[0]) if axes else parts[-1])
    assert_matches(joined, predicted(model, inputs))
