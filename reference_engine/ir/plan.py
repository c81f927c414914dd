"""Running a graph: one loop over its nodes, which frees each value after its last use.

All look-ups by name happen when the plan is made, so a call adds well under a microsecond a node.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from reference_engine.errors import InputError
from reference_engine.ir.graph import Graph
from reference_engine.ir.op import Kernel
from reference_engine.utils.arrays import Array
from reference_engine.utils.quiet import quietly


class Plan:
    """A graph's nodes, with a numbered slot for each value. It holds nothing of any one call.

    `compiled` has, by op, kernels that give new arrays and no warnings. The caller owns the first
    `owned` outputs, by default all; the others may share memory with other values.
    """

    def __init__(
        self, graph: Graph, compiled: Mapping[str, Kernel] = {}, owned: int | None = None
    ) -> None:
        self.graph, nodes = graph, graph.nodes
        given = [spec.name for spec in graph.inputs]
        made = [None, *(name for node in nodes for name in node.outputs)]
        slots = {name: slot for slot, name in enumerate([*given, *made])}
        last_use = {name: node for node in nodes for name in node.inputs + node.outputs}
        lasting = {*graph.outputs, *given, None}
        self._blank = [None] * len(made)
        self._results = _getter([slots[name] for name in graph.outputs])
        self._program = [
            (
                compiled.get(node.name, node.op.run),
                _getter([slots[name] for name in node.inputs]),
                slice(slots[node.outputs[0]], slots[node.outputs[-1]] + 1),
                [
                    slots[name]
                    for name in {*node.inputs, *node.outputs} - lasting
                    if last_use[name] is node and node is not nodes[-1]
                ],
            )
            for node in nodes
        ]
        new = {name for node in nodes if node.name in compiled for name in node.outputs}
        self._borrowed = [
            index
            for index, name in enumerate(graph.outputs[:owned])
            if name not in new or graph.outputs.count(name) > 1
        ]
        self.run = self._run if compiled.keys() >= graph.ops.keys() else quietly(self._run)

    def _run(self, inputs: list[Array]) -> Sequence[Array]:
        values: list[Any] = inputs + self._blank
        try:
            for kernel, read, written, dead in self._program:
                values[written] = kernel(*read(values))
                for slot in dead:
                    values[slot] = None
        except InputError as error:
            raise InputError(f"{self._blame(written, inputs)}: {error}") from None
        outputs = self._results(values)
        return self._owned(list(outputs), inputs) if self._borrowed else outputs

    def _owned(self, outputs: list[Array], inputs: list[Array]) -> list[Array]:
        """Copy each output that is a weight, or may share memory with an input or an output."""
        for index in self._borrowed:
            y, others = np.asarray(outputs[index]), inputs + outputs[:index] + outputs[index + 1 :]
            shared = not y.flags.writeable or any(np.may_share_memory(y, a) for a in others)
            outputs[index] = y.astype(y.dtype, order="C", copy=shared)
        return outputs

    def _blame(self, written: slice, inputs: Sequence[Array]) -> str:
        node = self.graph.nodes[[entry[2] for entry in self._program].index(written)]
        upstream = self.graph.upstream(node.inputs)
        pairs = zip(self.graph.inputs, inputs, strict=False)
        named = [f"{spec.name!r} of shape {x.shape}" for spec, x in pairs if spec.name in upstream]
        return f"input {' and '.join(named)}, at layer {node.layer!r}"


def _getter(slots: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """`itemgetter` gives a sequence only for two or more items, or for a slice."""
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))
