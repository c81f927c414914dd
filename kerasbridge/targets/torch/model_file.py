"""The text of `model.py` around the translated ops."""

from collections.abc import Iterator
from textwrap import indent

import numpy as np

from kerasbridge.targets.origin import APPROXIMATE, is_approximate, output_keys
from kerasbridge.targets.torch import library
from kerasbridge.targets.torch.body import wrapped
from kerasbridge.targets.torch.naming import quoted
from kerasbridge.targets.torch.program import DTYPE, Program, call
from kerasbridge.targets.torch.translation import bind_inputs, prepared, translate
from reference_engine import Model, ops
from reference_engine.ir.graph import Graph
from reference_engine.passes.prune import pruned
from reference_engine.passes.state import for_calls

_HEADER = '''\
"""A Keras model in PyTorch, written by kerasbridge. It needs only torch and safetensors.

    model = load()
    y = model(x)

It takes and returns what the Keras model does, so images and sequences stay channels-last.
{remark}"""
'''
_INPUTS_COMMENT = "# Shapes and types. None is any size, and `float` is the type of the weights."
_LOAD = '''\
def load(weights=WEIGHTS) -> Model:
    """The trained model, in eval mode."""
    model = Model(){cast}
    model.load_state_dict(load_file(weights))
    return model.eval()
'''


def model_py(graph: Graph) -> tuple[str, dict[str, np.ndarray]]:
    """The text, and the weights that it loads."""
    state = for_calls(pruned(graph))
    program = Program(prepared(state.graph), state.updates)
    variables = bind_inputs(program, named=len(graph.inputs) > 1)
    translate(program)
    program.refusals.check()
    constants = ['WEIGHTS = Path(__file__).absolute().with_name("weights.safetensors")']
    load = _LOAD.format(cast=".double()" if graph.dtype == "float64" else "")
    model = _model_class(state.source, program, variables)
    constants += [_INPUTS_COMMENT, "INPUTS = {", *_input_lines(state.source, program), "}"]
    if keys := output_keys(graph):
        constants.append(f"OUTPUTS = [{', '.join(map(quoted, keys))}]")
    own = ["\n".join(constants), model, load.rstrip()]
    imports, helpers = library.needed_by("\n".join(own))
    # The model comes first for its readers, unless it needs a base class.
    bases = [text for text in helpers if text.startswith("class Stateful")]
    parts = [own[0], *bases, *own[1:], *(text for text in helpers if text not in bases)]
    header = _HEADER.format(remark=f"\n{APPROXIMATE}\n" if is_approximate(graph) else "")
    return f"{header}\n{imports}\n\n" + "\n\n\n".join(parts) + "\n", program.weights


def _model_class(graph: Graph, program: Program, variables: list[str]) -> str:
    results, count = list(map(program.read, program.graph.outputs)), len(graph.outputs)
    outputs = results[:count]
    for key, state in zip(program.states.values(), results[count:], strict=True):
        program.body.add("", call("self.remember", key, state), program.layer)
    keys, rows = output_keys(graph), Model(graph, "numpy").stateful_batch
    returned = "dict(zip(OUTPUTS, {}))" if keys else "{}"
    result = f"[{', '.join(outputs)}]" if len(outputs) > 1 or keys else outputs[0]
    lines = program.body.lines(result if rows else returned.format(result))
    accept = "accept(self, inputs, INPUTS)"
    targets = ", ".join(variables) if len(variables) > 1 else f"({variables[0]},)"
    declarations = [wrapped(*declaration) for declaration in program.declarations]
    methods = {"__init__(self) -> None": ["super().__init__()", *declarations]}
    if rows:
        batches = "return " + returned.format(f"in_batches(self.forward_batch, {rows}, inputs)")
        methods["forward(self, *inputs)"] = [f"inputs = {accept}", batches]
        methods[f"forward_batch(self, {', '.join(variables)})"] = lines
    else:
        methods["forward(self, *inputs)"] = [f"{targets} = {accept}", *lines]
    methods |= program.methods
    if program.frozen_norms:
        methods["train(self, mode=True)"] = [
            '"""As in Keras, frozen batch normalisation keeps its statistics."""',
            "super().train(mode)",
            *(f"{norm}.eval()" for norm in program.frozen_norms),
            "return self",
        ]
    texts = [f"def {head}:\n" + indent("\n".join(body), "    ") for head, body in methods.items()]
    base = "Stateful" if graph.stateful else "nn.Module"
    text = "\n\n".join(texts).replace(f"to({DTYPE})", f"to({program.dtype})")
    return f"class Model({base}):\n" + indent(text, "    ")


def _input_lines(graph: Graph, program: Program) -> Iterator[str]:
    """Floats follow the weights, except for token ids, which half precision would round."""
    tokens = {node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Embedding)}
    for spec in graph.inputs:
        floats = (
            f"torch.{graph.dtype}" if spec.name in tokens or not program.parameters else "float"
        )
        dtype = {"int": "torch.int64", "bool": "torch.bool", "float": floats}[spec.kind]
        shape = tuple(size if isinstance(size, int) else None for size in spec.shape)
        yield f"    {quoted(spec.name)}: ({shape}, {dtype}),"
