"""Puts Dropout layers back for fine-tuning. A graph has no ops for them, only their calls."""

from collections import Counter, defaultdict

from kerasbridge.exporters.origin import dropout_rate
from kerasbridge.exporters.torch.program import Program, call
from kerasbridge.exporters.torch.windows import channels_first
from reference_engine.graph import Graph, LayerCall

_MODULES = {"Dropout": "nn.Dropout", "AlphaDropout": "nn.AlphaDropout"} | {
    f"SpatialDropout{n}D": f"nn.Dropout{n}d" for n in (1, 2, 3)
}


def by_value(graph: Graph) -> dict[str, list[LayerCall]]:
    """Only where one layer takes the value: of several, it is not known which took the dropout."""
    computing = {node.layer for node in graph.nodes}
    takers = Counter(name for it in graph.layers if it.name in computing for name in it.inputs)
    takers.update(graph.outputs)
    found = defaultdict(list)
    for layer in graph.layers:
        for name in layer.inputs if layer.kind in _MODULES else ():
            if takers[name] == 1 and graph.types[name].kind == "float":
                found[name].append(layer)
    return found


def apply(program: Program, name: str, layers: list[LayerCall]) -> None:
    for layer in layers:
        if rate := dropout_rate(program.graph, layer.name):
            spatial = layer.kind.startswith("Spatial")
            order = channels_first(program.rank(name)) if spatial else program.value(name).order
            module = program.module(layer.name, call(_MODULES[layer.kind], rate), dict)
            program.layer = layer.name
            program.define(name, call(module, program.read(name, order)), order)
