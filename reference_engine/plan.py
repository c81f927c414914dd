"""Running a graph: one loop over its nodes, which frees each value after its last use."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from reference_engine.errors import InputError
from reference_engine.graph import Graph, Node, operands
from reference_engine.shapes import Array

Kernel = Callable[..., tuple[Array, ...]]
# Runs a node in place of its kernel, given that kernel and the node's operands.
Hook = Callable[[Node, Kernel, list[Array]], tuple[Array, ...]]


class Plan:
    """A graph with a kernel for each node. It holds nothing of any one call."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        last_use = {
            name: index
            for index, node in enumerate(graph.nodes)
            for name in node.inputs + node.outputs
        }
        self.steps = [
            (
                node,
                node.op.run,
                {n for n in node.inputs + node.outputs if n and last_use[n] == index}
                - set(graph.outputs),
            )
            for index, node in enumerate(graph.nodes)
        ]

    def run(self, inputs: Sequence[Array], hooks: Mapping[str, Hook] = {}) -> list[Array]:
        """The graph's outputs. `hooks` are keyed by a node's first output."""
        values = {spec.name: x for spec, x in zip(self.graph.inputs, inputs, strict=True)}
        with np.errstate(all="ignore"):  # overflow and NaN pass on silently, as in TensorFlow
            for node, kernel, dead in self.steps:
                arguments, hook = operands(node, values), hooks.get(node.outputs[0])
                try:
                    results = kernel(*arguments) if hook is None else hook(node, kernel, arguments)
                except InputError as error:
                    raise InputError(f"{self._blame(node, inputs)}: {error}") from None
                values.update(zip(node.outputs, results, strict=True))
                for name in dead:
                    del values[name]
        return [values[name] for name in self.graph.outputs]

    def _blame(self, node: Node, inputs: Sequence[Array]) -> str:
        upstream = self.graph.upstream(node.inputs)
        pairs = zip(self.graph.inputs, inputs, strict=True)
        named = [f"{spec.name!r} of shape {x.shape}" for spec, x in pairs if spec.name in upstream]
        return f"input {' and '.join(named)}, at layer {node.layer!r}"
