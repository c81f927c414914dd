import numpy as np
import pytest

from reference_engine import Model
from reference_engine.ir.graph import Graph, Input, Node
from reference_engine.ir.shapes import BATCH
from reference_engine.ops import Conv
from reference_engine.utils.buffers import recycled

SHAPE = (300, np.int64(300))


def test_memory_is_reused_only_after_its_last_view_is_gone():
    first = recycled(SHAPE, "float32")
    address, view = first.ctypes.data, first.T[5:].view("int32")
    del first
    second = recycled(SHAPE, "float32")
    assert not np.shares_memory(view, second)
    del view
    assert recycled(SHAPE, "float32").ctypes.data == address


@pytest.mark.parametrize("backend", ["numpy", "auto"])
def test_a_later_call_leaves_earlier_outputs_alone(backend):
    window = {"size": (3,), "strides": (1,), "dilation": (1,), "padding": "same"}
    weights = {"kernel": np.ones((3, 4, 4)), "bias": np.zeros(4)}
    node = Node("conv", Conv(**window, channels=4, filters=4, weights=weights), ("x",), ("y",), "")
    model = Model(Graph((Input("x", (BATCH, 500, 4)),), (node,), ("y",)), backend)
    outputs = [model.predict(np.full((40, 500, 4), n, "float32")) for n in range(6)]
    for n, y in enumerate(outputs):
        assert (y[:, 1:-1] == 12 * n).all()
        assert (y[:, [0, -1]] == 8 * n).all()
