"""One recurrent layer with the same weights in every library that the benchmarks compare."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from reference_engine import GRU, LSTM, Sequential, SimpleRNN

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
Call = Callable[[], Any]

# The engine's class and settings, and the order of its gates in ONNX and in PyTorch.
CELLS: dict[str, tuple[Any, dict[str, bool], list[int], list[int] | None]] = {
    "SimpleRNN": (SimpleRNN, {}, [0], [0]),
    "LSTM": (LSTM, {}, [0, 3, 1, 2], [0, 1, 2, 3]),
    "GRU": (GRU, {"reset_after": False}, [0, 1, 2], None),
    "GRU after": (GRU, {"reset_after": True}, [0, 1, 2], [1, 0, 2]),
}


class Shape(NamedTuple):
    cell: str
    batch: int
    steps: int
    features: int
    units: int
    sequences: bool = False

    def __str__(self) -> str:
        sizes = f"{self.batch} x {self.steps} x {self.features}"
        return f"{self.cell} {self.units}, {sizes}{', all steps' * self.sequences}"


class Problem:
    def __init__(self, shape: Shape) -> None:
        self.shape, rng = shape, np.random.default_rng(0)
        kind, self.settings, self.onnx_order, self.torch_order = CELLS[shape.cell]
        self.op = kind(
            shape.features, shape.units, return_sequences=shape.sequences, **self.settings
        )
        scale = 0.7 / np.sqrt(shape.features + shape.units)
        self.op.set_weights(*(rng.normal(0, scale, w.shape) for w in self.op.get_weights()))
        self.x = rng.standard_normal(shape[1:4], np.float32)
        weights = self.op.weights
        recurrent_bias = np.zeros_like(weights["bias"])
        recurrent_bias[:, -shape.units :] = weights.get("recurrent_bias", 0)
        self.arrays = (
            weights["kernel"],
            weights["recurrent_kernel"],
            weights["bias"],
            recurrent_bias,
        )

    def flops(self, streamed: bool) -> int:
        """Of the matrix products. That of a zero initial state is not needed, so it is left out."""
        steps, (kernel, recurrent, *_) = self.shape.steps, self.arrays
        return (
            2 * self.shape.batch * (steps * kernel.size + (steps - 1 + streamed) * recurrent.size)
        )

    def reordered(self, order: list[int]) -> list[np.ndarray]:
        """Both kernels and both biases, transposed, with their gates in this order."""
        blocks = (np.split(array, len(order), axis=1) for array in self.arrays)
        return [np.hstack([gates[i] for i in order]).T.copy() for gates in blocks]

    def engine(self, backend: Any, streamed: bool) -> Call:
        model, x = Sequential([self.op], backend=backend), self.x
        if not streamed:
            return lambda: model.predict(x)
        state = model.initial_state(len(x))
        return lambda: model.stream(x, state)[0]

    def onnxruntime(self, threads: int, streamed: bool) -> Call:
        """A single native node. It gets and gives time-major arrays, so it pays no transpose."""
        from onnx import TensorProto, helper, numpy_helper

        kernel, recurrent, *biases = self.reordered(self.onnx_order)
        constants = {"W": kernel[None], "R": recurrent[None], "B": np.vstack(biases).T}
        states = list(self.op.state_names) if streamed else []
        outputs = ["y"] if self.shape.sequences else ["", "y", *(f"new_{s}" for s in states[1:])]
        node = helper.make_node(
            self.op.kind.removeprefix("Simple"),
            ["x", *constants, "", *states],
            outputs,
            hidden_size=self.shape.units,
            **({"linear_before_reset": 1} if self.settings.get("reset_after") else {}),
        )
        feeds = {"x": self.x.swapaxes(0, 1).copy()}
        feeds |= {s: np.zeros((1, len(self.x), self.shape.units), np.float32) for s in states}
        names = [name for name in outputs if name]
        graph = helper.make_graph(
            [node],
            "layer",
            [
                helper.make_tensor_value_info(n, TensorProto.FLOAT, a.shape)
                for n, a in feeds.items()
            ],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        session = onnx_session(model.SerializeToString(), threads)
        return lambda: session.run(names, feeds)[0]

    def tensorflow(self) -> dict[str, Call]:
        import keras

        shape, (kernel, recurrent, bias, recurrent_bias) = self.shape, self.arrays
        layer = getattr(keras.layers, self.op.kind)(
            shape.units, return_sequences=shape.sequences, **self.settings
        )
        model = keras.Sequential([keras.Input(self.x.shape[1:]), layer])
        bias = np.vstack([bias, recurrent_bias]) if self.settings.get("reset_after") else bias[0]
        layer.set_weights([kernel, recurrent, bias])
        return {
            "Keras predict": lambda: model.predict(self.x, batch_size=shape.batch, verbose=0),
            "tf.function": traced(model, [self.x], xla=False),
            "XLA": traced(model, [self.x], xla=True),
        }

    def torch(self) -> dict[str, Call]:
        """PyTorch has no GRU that resets before its product."""
        import torch

        if self.torch_order is None:
            return {}
        kind = getattr(torch.nn, self.op.kind.removeprefix("Simple"))
        module = kind(self.shape.features, self.shape.units, batch_first=True).eval()
        for parameter, array in zip(
            module.parameters(), self.reordered(self.torch_order), strict=True
        ):
            parameter.data = torch.from_numpy(array).reshape(parameter.shape)
        x = torch.from_numpy(self.x)

        @torch.inference_mode()
        def call() -> Any:
            y = module(x)[0]
            return y if self.shape.sequences else y[:, -1]

        return {"PyTorch": call}


def onnx_session(model: bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options)


def traced(model: Any, inputs: list[np.ndarray], xla: bool) -> Call:
    """A call of a Keras model's concrete function on ready tensors, TensorFlow's fastest way."""
    import tensorflow as tf

    tensors = [tf.constant(x) for x in inputs]
    function = tf.function(
        lambda *x: model(list(x) if x[1:] else x[0], training=False),
        jit_compile=xla,
        autograph=False,
    ).get_concrete_function(*tensors)
    return lambda: function(*tensors)


def check_agreement(calls: dict[str, Call]) -> None:
    """A timing counts only if every library computed the same thing."""
    results = {name: np.asarray(call()) for name, call in calls.items()}
    expected = next(iter(results.values()))
    for name, y in results.items():
        y = y[:, 0].swapaxes(0, 1) if y.ndim == 4 else y.reshape(expected.shape)
        np.testing.assert_allclose(y, expected, atol=2e-5, err_msg=name)
