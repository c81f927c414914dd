"""Training a strict copy of a graph to give the original's outputs."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from kerasbridge.refit import soap
from kerasbridge.refit.samples import TrainingBatch
from reference_engine.functions.activations import LINEAR
from reference_engine.ir.graph import Graph
from reference_engine.ops import Activate, Conv, Dense, Recurrent
from reference_engine.passes.state import Carried
from reference_engine.runtime.backends import Backend
from reference_engine.training.backprop import Backprop, is_trainable
from reference_engine.utils.arrays import Array

WARM_UP, STATE_WEIGHT, FADE = 50, 1.0, 4
# Seconds in a pass of a recurrent layer: for a step, and in each row for a gate and for a weight.
_NUMPY, _COMPILED = (6e-6, 1e-9, 2e-11), (3e-7, 4e-10, 1e-11)


class Imitation:
    """The loss is the squared error of the outputs and, fading out, of the changed layers' states.

    The states give every unit a target at every step, which keeps the copy close to the original
    inside. Only the outputs count in the end, so later layers can make up for earlier ones.
    """

    def __init__(
        self, original: Graph, strict: Graph, probe: list[Array], backend: Backend
    ) -> None:
        self.strict = strict
        changed = {name for name, op in strict.ops.items() if op is not original.ops[name]}
        original, strict = (_with_sequences(graph, changed) for graph in (original, strict))
        self.outputs = dict(zip(strict.outputs, strict.output_masks, strict=True))
        needed = strict.upstream(strict.outputs)
        calls = [node for node in strict.nodes if needed.intersection(node.outputs)]
        self.states = [node.outputs[0] for node in calls if node.name in changed]
        targets, masks = [*self.outputs, *self.states], list(self.outputs.values())
        self.teacher = Backprop(original, [], targets, masks)
        self.student = Backprop(strict, _from_first_change(strict, changed), targets)
        self.teacher.use(backend)
        self.student.use(backend)
        self.values, self.probe_rows = self.teacher.forward(probe)[0], len(probe[0])
        self.variances = {name: float(self.values[name].var()) + 1e-12 for name in targets}

    def step_seconds(self, rows: int) -> float:
        """Roughly what a step on this many rows costs on a fast core.

        A formula rather than a clock, so that the result does not depend on the machine's load.
        """
        seconds = 2e-4 + sum(soap.step_seconds(w.shape) for w, _, _ in self._matrices())
        for spec in self.student.graph.inputs:  # to vary the rows
            seconds += 1e-8 * rows * self.values[spec.name][0].size
        for node in self.student.nodes:
            passes = 2 if self.student.active.isdisjoint(node.outputs) else 4
            y = self.values[node.outputs[0]]
            size = y.size * rows / self.probe_rows
            seconds += passes * (3e-6 + 1e-9 * size)
            if isinstance(node.op, Recurrent):
                steps = self.values[str(node.inputs[0])].shape[1]
                width = node.op.units * len(node.op.gates)
                a_step, a_gate, a_weight = _COMPILED if node.name in self.student.tapes else _NUMPY
                a_row = a_gate * width + a_weight * node.op.param_count
                seconds += passes * (2e-5 + steps * (a_step + rows * a_row))
            elif isinstance(node.op, Dense | Conv):
                seconds += passes * 2e-11 * node.op.param_count * size / y.shape[-1]
        return seconds

    def _matrices(self) -> Iterator[tuple[Array, Array, Array]]:
        """Each trained layer's weights as one matrix, its gradient, and a size for each row."""
        parameters = self.student.parameters
        inputs = {node.name: str(node.inputs[0]) for node in self.student.nodes if node.inputs}
        for name, op in parameters.ops.items():
            span, (width, columns) = parameters.spans[name], op.weights["kernel"].shape
            weights = parameters.vector[span].reshape(-1, columns)
            scale = np.full((len(weights), 1), len(weights) ** -0.5, weights.dtype)
            if name in inputs:  # a weight that meets large inputs must move in small steps
                x = self.values[inputs[name]].reshape(-1, width)
                scale[:width, 0] /= np.maximum(np.sqrt(np.mean(x * x, axis=0)), 1)
            yield weights, parameters.gradient[span].reshape(-1, columns), scale

    def train(
        self,
        batches: Iterator[TrainingBatch],
        steps: int,
        rate: float,
        progress: Callable[[int, int], None],
    ) -> Graph:
        """The strict graph, trained."""
        optimisers = [
            soap.Soap(weights[tile], gradient[tile], scale[tile[0]])
            for weights, gradient, scale in self._matrices()
            for tile in soap.tiles(weights.shape)
        ]
        gradient, usual = self.student.parameters.gradient, math.inf
        carried: tuple[Carried, Carried] = ({}, {})
        for step, (inputs, continues) in zip(range(steps), batches, strict=False):
            left = 1 - step / steps
            carried = carried if continues else ({}, {})
            self._differentiate(inputs, carried, STATE_WEIGHT * left**FADE)
            # Recurrent gradients have rare spikes, which would linger in the moments.
            if 0 < (norm := float(np.linalg.norm(gradient))) < math.inf:
                kept = min(norm, 3 * usual)
                usual = kept if usual == math.inf else 0.9 * usual + 0.1 * kept
                gradient *= kept / norm
                for optimiser in optimisers:
                    optimiser.step(rate * left * min(1, (step + 1) / WARM_UP))
            progress(step + 1, steps)
        trained = {name: replace(self.strict.ops[name]) for name in self.student.parameters.ops}
        self.student.parameters.commit(trained)
        return self.strict.with_ops(trained)

    def _differentiate(
        self, inputs: list[Array], carried: tuple[Carried, Carried], state_weight: float
    ) -> None:
        wanted = self.teacher.forward(inputs, carried[0])[0]
        values, tape = self.student.forward(inputs, carried[1])
        terms = [(name, mask, 1.0) for name, mask in self.outputs.items()]
        terms += [(name, None, state_weight) for name in self.states]
        seeds = [(name, self._error(values, wanted, name, mask) * w) for name, mask, w in terms]
        self.student.parameters.gradient[:] = 0
        self.student.backward(tape, seeds)

    def _error(
        self, values: Mapping[str, Array], wanted: Mapping[str, Array], name: str, mask: str | None
    ) -> Array:
        error = (values[name] - wanted[name]) / (self.variances[name] * values[name].size)
        if mask is None:
            return error
        real = wanted[mask]
        return np.where(real[..., *[None] * (error.ndim - real.ndim)], error, 0)


def _from_first_change(graph: Graph, changed: set[str]) -> list[str]:
    """The changed ops, and the recurrent and dense ones that follow them."""
    affected: set[str | None] = set()
    names = []
    for node in graph.nodes:
        if node.name in changed or affected.intersection(node.inputs):
            affected.update(node.outputs)
            if is_trainable(node.op) and "kernel" in node.op.weights:
                names.append(node.name)
    return list(dict.fromkeys(names))


def _with_sequences(graph: Graph, names: set[str]) -> Graph:
    """The same function, in which the named layers return every step, so each can be imitated."""
    simple = {
        name: replace(op, return_sequences=True)
        for name, op in graph.ops.items()
        if name in names and isinstance(op, Recurrent) and not op.return_sequences
    }
    for node in graph.nodes:  # with a start state or zeroed steps, the output is not the state
        if len(node.inputs) > 2 or getattr(node.op, "masked_output", None) == "zero":
            simple.pop(node.name, None)
    nodes = []
    for node in graph.nodes:
        if node.name in simple:
            y, *state = node.outputs
            nodes.append(node._replace(op=simple[node.name], outputs=(f"{y}/steps", *state)))
            node = node._replace(
                name=f"{y}/last", op=Activate(LINEAR), inputs=(state[0],), outputs=(y,)
            )
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
