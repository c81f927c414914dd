"""Graph rewrites: what a target lacks is replaced by a traced NumPy function of the same result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from kerasbridge.spec import leaves
from kerasbridge.tracing import Builder, Tensor, apply, apply_all, lift
from reference_engine.activations import LINEAR, Activation
from reference_engine.graph import Graph, Input, LayerCall, Node, operands
from reference_engine.ops import Op, Recurrent
from reference_engine.ops.base import Precision
from reference_engine.ops.elementwise import Activate
from reference_engine.shapes import TensorType

# From a node and its traced inputs to its outputs, or to None if the node can stay as it is.
Rule = Callable[..., Any]


class Rewriter:
    """Copies a graph node by node. Inputs and outputs may be added on the way."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.builder = graph, Builder()
        self.inputs: list[Input] = []
        self.values = {spec.name: self.add_input(spec) for spec in graph.inputs}

    def add_input(self, spec: Input) -> Tensor:
        name = self.builder.define(spec.name, TensorType(spec.shape, spec.kind))
        self.inputs.append(spec._replace(name=name))
        return Tensor(self.builder, name)

    def run(self, rule: Rule) -> None:
        builder = self.builder
        for node in self.graph.nodes:
            builder.layer, builder.prefix = node.layer, node.name
            inputs = operands(node, self.values)
            results = rule(node, *inputs)
            if results is None:
                names = builder.add(node.op, [None if x is None else x.name for x in inputs], "")
                results = [Tensor(builder, name) for name in names]
            outputs = [lift(builder, y) for y in leaves(results)]
            self.values.update(zip(node.outputs, outputs, strict=True))

    def finish(self, further_outputs: Sequence[Tensor] = ()) -> Graph:
        names = {old: tensor.name for old, tensor in self.values.items()}
        outputs = [names[name] for name in self.graph.outputs] + [y.name for y in further_outputs]
        return replace(
            self.graph,
            inputs=tuple(self.inputs),
            nodes=_nodes(self.builder, self.graph.dtype),
            outputs=tuple(outputs),
            layers=_renamed(self.graph.layers, names),
        )


def rewritten(graph: Graph, *rules: Rule) -> Graph:
    """The graph after each rule in turn has seen every node, pruned."""
    for rule in rules:
        rewriter = Rewriter(graph)
        rewriter.run(rule)
        graph = rewriter.finish()
    return pruned(graph)


def first_of(*rules: Rule) -> Rule:
    """One rule, and so one pass, for rules of which none needs to see another's results."""

    def rule(node: Node, *inputs: Tensor) -> Any:
        results = (each(node, *inputs) for each in rules)
        return next((result for result in results if result is not None), None)

    return rule


def pruned(graph: Graph) -> Graph:
    """The graph without the nodes that no output needs, such as masks kept for training."""
    needed = graph.upstream(graph.outputs)
    nodes = tuple(node for node in graph.nodes if needed.intersection(node.outputs))
    if len(nodes) == len(graph.nodes):
        return graph
    kept = [spec.name for spec in graph.inputs] + [name for n in nodes for name in n.outputs]
    return replace(graph, nodes=nodes, layers=_renamed(graph.layers, {name: name for name in kept}))


def traced(function: Callable[..., Any], inputs: Sequence[Input], dtype: Precision) -> Graph:
    """A NumPy function as a graph of its own."""
    builder = Builder()
    names = [builder.define(spec.name, TensorType(spec.shape, spec.kind)) for spec in inputs]
    outputs = leaves(function(*(Tensor(builder, name) for name in names)))
    return Graph(tuple(inputs), _nodes(builder, dtype), tuple(y.name for y in outputs), dtype=dtype)


def instead(op: Op, *inputs: Tensor | None) -> list[Tensor]:
    """Within a rule: apply an op that takes over the node's name, and its sharing among calls."""
    return apply_all(op, *inputs, role="")


def spelled_activations(
    alone: Callable[[Activation], bool], fused: Callable[[Activation], bool] = LINEAR.__eq__
) -> Rule:
    """The rule that replaces activations by their NumPy definitions.

    The target has those for which `alone` holds, and has those for which `fused` holds as part of
    a dense or convolution layer. Recurrent layers keep theirs.
    """

    def rule(node: Node, *inputs: Tensor) -> Any:
        op: Any = node.op
        activation = getattr(op, "activation", None)
        if activation is None or isinstance(op, Recurrent):
            return None
        if isinstance(op, Activate):
            return None if alone(activation) else activation.function(inputs[0])
        if activation == LINEAR or fused(activation):
            return None
        (y,) = instead(replace(op, activation=LINEAR), *inputs)
        return apply(Activate(activation), y) if alone(activation) else activation.function(y)

    return rule


def _nodes(builder: Builder, dtype: Precision) -> tuple[Node, ...]:
    ops = {name: op.astype(dtype) for name, op in {n.name: n.op for n in builder.nodes}.items()}
    return tuple(node._replace(op=ops[node.name]) for node in builder.nodes)


def _renamed(calls: Sequence[LayerCall], names: dict[str, str]) -> tuple[LayerCall, ...]:
    return tuple(
        call._replace(
            inputs=tuple(names[name] for name in call.inputs if name in names),
            outputs=tuple(None if name is None else names.get(name) for name in call.outputs),
        )
        for call in calls
    )
