"""The ONNX export: native recurrent nodes, with any batch size and length."""

from pathlib import Path

from kerasbridge.errors import require
from reference_engine.ir.graph import Graph


def write(graph: Graph, path: Path, expose_state: bool = False) -> None:
    """Write the model. With `expose_state`, a causal one runs in chunks, as `Model.stream` does."""
    require("onnx", "onnx")
    from kerasbridge.targets.onnx.model import export

    export(graph, path, expose_state)
