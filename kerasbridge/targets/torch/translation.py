"""From a graph to the statements of a method: the model's `forward`, or the step of a loop."""

from dataclasses import replace

from kerasbridge.targets.refusal import Unsupported, emitter_for, has_emitter
from kerasbridge.targets.torch import (  # noqa: F401 - importing a family registers it
    layers,
    recurrent,
    tensors,
    windows,
)
from kerasbridge.targets.torch.program import EMITTERS, Program, TorchValue, call, emits, unless
from reference_engine.ir.graph import Graph, Node
from reference_engine.ops import (
    GRU,
    LSTM,
    Dense,
    Dropout,
    Recurrence,
    Recurrent,
    Resize,
    Scan,
    SimpleRNN,
)
from reference_engine.ops.recurrence import has_mask
from reference_engine.passes.decompose import decomposed
from reference_engine.passes.prune import pruned
from reference_engine.passes.rewriting import rewritten


def prepared(graph: Graph) -> Graph:
    """The graph with only the ops and settings that have an emitter."""

    def stays(node: Node) -> bool:
        y = graph.types.get(node.outputs[0])  # None for a part of a decomposition
        match node.op:
            case Resize():
                return y is not None and windows.interpolates(node.op, y.rank)
            case Dropout(style=style):
                return y is not None and style != "gaussian" and node.op.fits(y)
        return has_emitter(node.op, EMITTERS)

    if any(map(recurrent.needs_masking_nodes, graph.nodes)):
        graph = rewritten(graph, recurrent.masked_output_unless_native)
    return pruned(decomposed(graph, stays))


def bind_inputs(program: Program, named: bool) -> list[str]:
    """The variables that hold the inputs, apart from states."""
    variables = []
    for spec in program.graph.inputs:
        if spec.name not in program.states:
            family = program.family(spec.name)
            slot, variable = program.body.parameter(family, spec.name if named else None)
            program.values[spec.name] = TorchValue(slot, program.plain(spec.name))
            variables.append(variable)
    return variables


def translate(program: Program) -> None:
    """Add each node's statements to the program, and collect what is refused."""
    recurrent.pair_directions(program)
    for node in program.graph.nodes:
        program.layer = node.layer
        with program.refusals.collecting(node.layer):
            if hasattr(node.op, "window") and len(node.op.window.size) > 3:
                raise Unsupported("torch convolves and pools over at most three axes")
            emitter_for(node.op, EMITTERS)(program, node, node.op)
            continue
        for name in node.outputs:  # any value serves, so that all other refusals are found as well
            program.define(name, "None")


@emits(SimpleRNN, LSTM, GRU)
def _cell(program: Program, node: Node, op: Recurrent) -> None:
    """A cell that torch lacks is written as it decomposes, but like cells share one step method."""
    if recurrent.is_native(op):
        return recurrent.native(program, node, op)
    owner = program.cell(node.name)
    for role, product in op.products().items():
        assert isinstance(product, Dense)
        layers.linear(program, f"{node.name}/{role}", product)
    if (kind := (op.kind, op.units, op.activations, *op.state_blocks)) not in program.steps:
        variables, lines = _step_method(program, node, op.step_graph())
        program.steps[kind] = name = program.attribute_names.claim(f"{op.kind.lower()}_step")
        lines = [line.replace(f"{owner}.", "cell.") for line in lines]
        program.methods[f"{name}(self, cell, {variables})"] = lines
    step = call("partial", f"self.{program.steps[kind]}", owner)
    _loop(program, node, op, step, call(f"{owner}.from_input", program.read(node.inputs[0])))


@emits(Scan)
def _scan(program: Program, node: Node, op: Scan) -> None:
    """The step becomes a method, and its weights join those of the layer."""
    if node.name not in program.steps:
        variables, lines = _step_method(program, node, op.step)
        program.steps[node.name] = name = program.attribute_names.claim(f"{node.name}_step")
        program.methods[f"{name}(self, {variables})"] = lines
    _loop(program, node, op, f"self.{program.steps[node.name]}", program.read(node.inputs[0]))


def _step_method(program: Program, node: Node, step: Graph) -> tuple[str, list[str]]:
    """Its parameters and its lines."""
    step = prepared(step)
    nodes = (n._replace(name=f"{node.name}/{n.name}", layer=node.layer) for n in step.nodes)
    inner = program.method(replace(step, nodes=tuple(nodes)))
    variables = ", ".join(bind_inputs(inner, named=True))
    translate(inner)
    return variables, inner.body.lines(f"[{', '.join(map(inner.read, step.outputs))}]")


def _loop(program: Program, node: Node, op: Recurrence, step: str, x: str) -> None:
    expression = call(
        "scan",
        step,
        x,
        f"[{', '.join(recurrent.starts(program, node) or recurrent.zeros(program, node))}]",
        mask=program.read(node.inputs[1]) if has_mask(node) else None,
        reverse=unless(op.reverse, False),
    )
    y, state = program.body.slot(), [program.body.slot(name) for name in _families(op)]
    program.body.add(", ".join([y, *state]), expression, program.layer)
    for name, slot in zip(
        node.outputs, [y if op.return_sequences else state[0], *state], strict=True
    ):
        program.define(name, slot)


def _families(op: Recurrence) -> list[str]:
    return [name if name in ("h", "c") else "state" for name in op.state_names]
