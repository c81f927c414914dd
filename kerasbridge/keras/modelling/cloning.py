"""`clone_model`: the same calls, of new layers that have no weights yet."""

from collections.abc import Callable
from typing import Any

from kerasbridge.keras.modelling.builtin import blank_copy
from kerasbridge.keras.modelling.layer import Layer
from kerasbridge.keras.modelling.model import Model
from kerasbridge.keras.modelling.sequential import Sequential
from kerasbridge.keras.modelling.symbols import Node, Symbol
from kerasbridge.keras.modelling.topology import Input, calls_between
from reference_engine.utils.trees import leaves, map_leaves, nested_like


def clone_model(
    model: Model,
    input_tensors: Any = None,
    clone_function: Callable[[Layer], Layer] | None = None,
) -> Model:
    own = model._bridge
    if own.layers is None:
        return type(model).from_config(model.get_config())

    def clone(layer: Layer) -> Layer:
        if layer._is_operation:
            return layer
        copy = (clone_function or blank_copy)(layer)
        for part in copy._flatten_layers():  # its settings mean what they meant to the original
            part._bridge.writer = part._bridge.writer or layer._bridge.writer
        return copy

    sources = model._sources()
    inputs = list(map(_input_like, sources)) if input_tensors is None else leaves(input_tensors)
    if isinstance(model, Sequential) and len(sources) < 2:
        copies = {layer: clone(layer) for layer in dict.fromkeys(own.chain)}
        return Sequential([*inputs, *map(copies.__getitem__, own.chain)], name=model.name)
    given = dict(zip(map(id, sources), inputs, strict=True))
    calls = [node for node in calls_between(sources, model.outputs)[0] if node.args]
    copies = {layer: clone(layer) for layer in dict.fromkeys(node.layer for node in calls)}
    nodes: dict[Node, Node] = {}

    def symbol(x: Any) -> Any:
        if not isinstance(x, Symbol):
            return x
        return given[id(x)] if id(x) in given else nodes[x.node].symbol(x.index)

    for node in calls:
        copy = copies[node.layer]
        copy._call_symbolically(*map_leaves(symbol, (node.args, node.kwargs)))
        nodes[node] = copy._bridge.nodes[-1]
    outputs = map_leaves(symbol, model.output)
    return Model(nested_like(model.input, inputs), outputs, name=model.name)


def _input_like(x: Symbol) -> Symbol:
    return Input(batch_shape=x.shape.as_list(), dtype=x.dtype.name, name=x.node.layer.name)
