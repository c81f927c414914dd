"""A folder for PyTorch: a `model.py` to read and fine-tune, and its `weights.safetensors`."""

from pathlib import Path

from kerasbridge.exporters import decompositions
from kerasbridge.exporters.refusal import Refusals
from kerasbridge.exporters.rewrites import first_of, pruned, rewritten
from kerasbridge.exporters.torch import (  # noqa: F401 - importing a family registers it
    dropout,
    layers,
    recurrent,
    tensors,
    windows,
)
from kerasbridge.exporters.torch.model_file import bind_inputs, model_py
from kerasbridge.exporters.torch.program import EMITTERS, Program
from kerasbridge.exporters.torch.weights_file import write_weights
from reference_engine.graph import Graph

_RULES = (
    recurrent.masked_output_unless_native,
    decompositions.padding_as_gather,
    decompositions.transposed_convolution_only_crops,
    windows.resize_unless_native,
)


def write(graph: Graph, path: Path) -> None:
    graph = pruned(graph)
    _refuse_wide_windows(graph)
    program = Program(rewritten(graph, first_of(*_RULES)))
    recurrent.pair_directions(program)
    parameters, dropouts = bind_inputs(program), dropout.by_value(program.graph)
    for spec in program.graph.inputs:
        dropout.apply(program, spec.name, dropouts[spec.name])
    for node in program.graph.nodes:
        program.layer = node.layer
        EMITTERS[type(node.op)](program, node, node.op)
        for name in node.outputs:
            dropout.apply(program, name, dropouts[name])
    (path / "model.py").write_text(model_py(program, parameters), encoding="ascii", newline="\n")
    write_weights(program.weights, path / "weights.safetensors")


def _refuse_wide_windows(graph: Graph) -> None:
    refusals = Refusals("PyTorch")
    for node in graph.nodes:
        if hasattr(node.op, "window") and len(node.op.window.size) > 3:
            refusals.add(node.layer, "torch convolves and pools over at most three axes")
    refusals.check()
