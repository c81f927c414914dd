"""Running a graph: one loop over its nodes, which frees each value after its last use.

All look-ups by name happen when the plan is made, so a call adds well under a microsecond a node.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from reference_engine.backends import Kernel
from reference_engine.errors import InputError
from reference_engine.graph import Graph, Node
from reference_engine.quiet import quietly
from reference_engine.shapes import Array

# Runs a node in place of its kernel, given that kernel and the node's operands.
Hook = Callable[[Node, Kernel, list[Array]], tuple[Array, ...]]


class Step(NamedTuple):
    node: Node
    kernel: Kernel
    compiled: bool  # such a kernel gives no warnings, and its outputs are new arrays
    inputs: tuple[Hashable, ...]  # the node's, unless a stream adds its state
    outputs: tuple[Hashable, ...]


def steps_of(graph: Graph, compiled: Mapping[str, Kernel]) -> list[Step]:
    return [
        Step(n, compiled.get(n.name, n.op.run), n.name in compiled, n.inputs, n.outputs)
        for n in graph.nodes
    ]


class Plan:
    """Steps with a numbered slot for each value. It holds nothing of any one call.

    The values named in `before` and `after` follow the graph's own inputs and outputs.
    """

    def __init__(
        self,
        graph: Graph,
        steps: Sequence[Step],
        before: Sequence[Hashable] = (),
        after: Sequence[Hashable] = (),
    ) -> None:
        self.graph, self.steps = graph, steps
        given, wanted = [*(spec.name for spec in graph.inputs), *before], [*graph.outputs, *after]
        made = [None, *(name for step in steps for name in step.outputs)]
        slots = {name: slot for slot, name in enumerate(given + made)}
        last_use = {name: step for step in steps for name in step.inputs + step.outputs}
        self._blank = [None] * len(made)
        self._results = _getter([slots[name] for name in wanted])
        self._program = [
            (
                step.kernel,
                _getter([slots[name] for name in step.inputs]),
                slice(slots[step.outputs[0]], slots[step.outputs[-1]] + 1),
                [
                    slots[name]
                    for name in {*step.inputs, *step.outputs}.difference(wanted, given, [None])
                    if last_use[name] is step and step is not steps[-1]
                ],
            )
            for step in steps
        ]
        new = {name for step in steps if step.compiled for name in step.outputs}
        self._borrowed = [
            index
            for index, name in enumerate(graph.outputs)
            if name not in new or wanted.count(name) > 1
        ]
        quiet = all(step.compiled for step in steps)
        self.run = self._run if quiet else quietly(self._run)

    def _run(self, inputs: list[Array], hooks: Mapping[str, Hook] | None = None) -> Sequence[Array]:
        """The outputs, which the caller owns. `hooks` are keyed by a node's first output."""
        values: list[Any] = inputs + self._blank
        try:
            for kernel, read, written, dead in self._hooked(hooks) if hooks else self._program:
                values[written] = kernel(*read(values))
                for slot in dead:
                    values[slot] = None
        except InputError as error:
            raise InputError(f"{self._blame(written, inputs)}: {error}") from None
        outputs = self._results(values)
        return self._owned(list(outputs), inputs) if self._borrowed else outputs

    def _hooked(self, hooks: Mapping[str, Hook]) -> list[Any]:
        program = list(self._program)
        for index, step in enumerate(self.steps):
            if hook := hooks.get(step.node.outputs[0]):
                program[index] = (partial(_call_hook, hook, step), *program[index][1:])
        return program

    def _owned(self, outputs: list[Array], inputs: list[Array]) -> list[Array]:
        """Copy each output that is a weight, or may share memory with an input or an output."""
        for index in self._borrowed:
            y, others = np.asarray(outputs[index]), inputs + outputs[:index] + outputs[index + 1 :]
            shared = not y.flags.writeable or any(np.may_share_memory(y, a) for a in others)
            outputs[index] = y.astype(y.dtype, order="C", copy=shared)
        return outputs

    def _blame(self, written: slice, inputs: Sequence[Array]) -> str:
        node = self.steps[[entry[2] for entry in self._program].index(written)].node
        upstream = self.graph.upstream(node.inputs)
        pairs = zip(self.graph.inputs, inputs, strict=False)
        named = [f"{spec.name!r} of shape {x.shape}" for spec, x in pairs if spec.name in upstream]
        return f"input {' and '.join(named)}, at layer {node.layer!r}"


def _getter(slots: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """`itemgetter` gives a sequence only for two or more items, or for a slice."""
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _call_hook(hook: Hook, step: Step, *operands: Array) -> tuple[Array, ...]:
    return hook(step.node, step.kernel, list(operands))
