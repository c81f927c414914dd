"""Removing nodes, and keeping a graph's record of its layers in step."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial

from reference_engine.ir.graph import Graph, Input, LayerCall, Node, needed_nodes
from reference_engine.ops import Dropout


def pruned(graph: Graph) -> Graph:
    """The graph without the nodes that no output needs, such as masks kept for training."""
    nodes = needed_nodes(graph.nodes, graph.outputs)
    return graph if len(nodes) == len(graph.nodes) else rewired(graph, nodes)


def without_dropout(graph: Graph) -> Graph:
    """The graph without its Dropout nodes, which change nothing in inference."""
    aliases: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, Dropout):
            source = str(node.inputs[0])
            aliases[node.outputs[0]] = aliases.get(source, source)
        else:
            nodes.append(node.renamed(aliases) if aliases else node)
    return rewired(graph, nodes, aliases) if aliases else graph


def rewired(
    graph: Graph,
    nodes: Sequence[Node],
    aliases: Mapping[str, str] = {},
    inputs: Sequence[Input] | None = None,
    outputs: Sequence[str] | None = None,
) -> Graph:
    """The graph with other nodes. Its records follow `aliases`, and forget values that are gone."""
    inputs, outputs = inputs or graph.inputs, outputs or graph.outputs
    values = {spec.name for spec in inputs}.union(*(node.outputs for node in nodes))

    find = partial(_surviving, values, aliases)
    metadata = dict(graph.metadata)
    if "output_masks" in metadata:
        masks = list(map(find, graph.output_masks))
        metadata["output_masks"] = masks + [None] * (len(outputs) - len(masks))
    names = {node.name for node in nodes}
    return replace(
        graph,
        inputs=tuple(inputs),
        nodes=tuple(nodes),
        outputs=tuple(aliases.get(name, name) for name in outputs),
        layers=surviving_calls(graph.layers, values, aliases),
        metadata=metadata,
        states={name: state for name, state in graph.states.items() if name in names},
    )


def surviving_calls(
    calls: Iterable[LayerCall], values: Set[str], aliases: Mapping[str, str] = {}
) -> tuple[LayerCall, ...]:
    """The calls, renamed by `aliases`, and without whatever is not among `values`."""
    find = partial(_surviving, values, aliases)
    return tuple(
        call._replace(
            inputs=tuple(filter(None, map(find, call.inputs))),
            outputs=tuple(map(find, call.outputs)),
            mask=find(call.mask),
        )
        for call in calls
    )


def _surviving(values: Set[str], aliases: Mapping[str, str], name: str | None) -> str | None:
    name = name and aliases.get(name, name)
    return name if name in values else None
