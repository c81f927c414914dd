"""Rewriting a graph node by node, with rules that are written as NumPy code."""

from collections.abc import Callable, Sequence

from reference_engine import tracing  # noqa: F401 - it makes NumPy's functions traceable
from reference_engine.ir.builder import Builder
from reference_engine.ir.graph import Graph, Input, Node, operands
from reference_engine.ir.shapes import TensorType
from reference_engine.ir.tensor import Outputs, Tensor, lift
from reference_engine.passes.prune import pruned, rewired
from reference_engine.utils.trees import leaves

# From a node and its traced inputs to its outputs, or to None if the node can stay as it is.
Rule = Callable[..., Outputs | None]


class Rewriter:
    """Copies a graph through a rule. Each value keeps its name, unless it merges with another."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.builder, self.changed = graph, Builder(), False
        self.values: dict[str, Tensor] = {}
        for spec in graph.inputs:
            name = self.builder.define(spec.name, TensorType(spec.shape, spec.kind))
            self.values[name] = Tensor(self.builder, name)
        self.builder.reserve(graph.types)

    def run(self, rule: Rule) -> None:
        builder = self.builder
        for node in self.graph.nodes:
            builder.layer, builder.prefix = node.layer, node.name
            inputs = operands(node, self.values)
            results = rule(node, *inputs)
            self.changed |= results is not None
            if results is None:
                names = builder.add(node.op, [None if x is None else x.name for x in inputs], "")
                results = [Tensor(builder, name) for name in names]
            outputs = [lift(builder, y) for y in leaves(results)]
            self.values.update(zip(node.outputs, outputs, strict=True))

    def finish(self, inputs: Sequence[Input] = (), outputs: Sequence[Tensor] = ()) -> Graph:
        """The new graph. `inputs` and `outputs` follow its own."""
        if not self.changed:
            return self.graph
        kept = {spec.name: spec.name for spec in inputs}
        for old, tensor in self.values.items():
            kept.setdefault(tensor.name, old)
        nodes = [node.renamed(kept) for node in self.builder.nodes_in(self.graph.dtype)]
        return rewired(
            self.graph,
            nodes,
            {old: kept[tensor.name] for old, tensor in self.values.items()},
            inputs=(*self.graph.inputs, *inputs),
            outputs=(*self.graph.outputs, *(kept.get(y.name, y.name) for y in outputs)),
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

    def rule(node: Node, *inputs: Tensor) -> Outputs | None:
        results = (each(node, *inputs) for each in rules)
        return next((result for result in results if result is not None), None)

    return rule
