"""Running one chunk of a stream: checking the state, and passing it through the plan."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from reference_engine.errors import InputError, StreamError
from reference_engine.feeds import Feeds, cast_inputs, fitting_types
from reference_engine.ops import Recurrent
from reference_engine.plan import Plan, Step
from reference_engine.shapes import BATCH, STEPS, Array, Dim, Shape, fixed, with_dim
from reference_engine.streaming import State, Streamer

Part = tuple[str, tuple[int, ...], np.dtype[Any]]  # an entry of the state: name, shape and dtype
_FOREIGN_STATE = "the state is not this model's: start from model.initial_state()"


class StreamPlan:
    """A plan in which the state is further inputs and outputs."""

    def __init__(self, streamer: Streamer, steps: Sequence[Step]) -> None:
        self._streamer, self._graph = streamer, streamer.graph
        self._feeds = Feeds(self._graph, self._expected_state)
        parts = [(key, part) for key, parts in streamer.parts.items() for part in parts]
        self._count = len(self._graph.outputs)
        # Each entry of the state, and its place among the plan's results.
        self._places = [(f"{key}/{part}", i) for i, (key, part) in enumerate(parts, self._count)]
        self._growing = [streamer.carriers[key][1].growing_axis(part) for key, part in parts]
        after: list[Hashable] = []
        steps = [self._carrying(step, after) for step in steps]
        self._plan = Plan(self._graph, steps, [("before", *part) for part in parts], after)

    def _carrying(self, step: Step, after: list[Hashable]) -> Step:
        """The step with its memory as operands and results; the latter's names join `after`."""
        if (key := step.node.outputs[0]) not in self._streamer.carriers:
            return step
        carrier, parts = self._streamer.carriers[key][1], self._streamer.parts[key]
        before = tuple(("before", key, part) for part in parts)
        if isinstance(step.node.op, Recurrent) and len(step.inputs) == 1:
            after += step.outputs[1:]  # the op itself takes and gives its whole memory
            return step._replace(inputs=(*step.inputs, None, *before))

        def kernel(*operands: Array) -> tuple[Array, ...]:
            memory = dict(zip(parts, operands, strict=False))
            outputs, memory = carrier.step(step.kernel, memory, *operands[len(parts) :])
            return *outputs, *(memory[part] for part in parts)

        after += (added := [("after", key, part) for part in parts])
        return Step(step.node, kernel, False, before + step.inputs, (*step.outputs, *added))

    def run(self, chunk: Any, state: Mapping[str, Array]) -> tuple[Any, State]:
        inputs, foreign, (rows, expected) = self._feeds.accept(chunk)
        operands = cast_inputs(self._graph, inputs) if foreign else [*inputs]
        try:
            usual = len(state) == len(expected) + 1 and state["rows"].item() == rows
            for name, shape, dtype in expected:
                array = state[name]
                usual = usual and array.shape == shape and array.dtype is dtype
                operands.append(array)
        except (LookupError, TypeError, AttributeError, ValueError):
            usual = False
        if not usual:
            operands[len(inputs) :] = self._checked_state(state, rows, expected)
        results, after = self._plan.run(operands), {"rows": state["rows"]}
        for name, index in self._places:
            after[name] = results[index]
        return results[0] if self._count == 1 else list(results[: self._count]), after

    def _expected_state(self, shapes: list[Shape]) -> tuple[int, list[Part]]:
        """Check a chunk's sizes, and describe the state that goes with it."""
        sizes: dict[Dim, set[Dim]] = {BATCH: set(), STEPS: set()}
        for general, shape in zip(self._streamer.shapes, shapes, strict=True):
            for dim, size in zip(general, shape, strict=True):
                sizes.get(dim, set()).add(size)
        if len(sizes[STEPS]) > 1:
            raise InputError(f"the chunk's inputs differ in their number of steps: {shapes}")
        # A chunk may be shorter than any window, so its length stays out of the check.
        pairs = zip(self._streamer.shapes, shapes, strict=True)
        fitting_types(self._graph, [_without_length(*pair) for pair in pairs])
        rows = fixed(next(iter(sizes[BATCH]), 1), "the batch")
        state = self._streamer.initial_state(max(rows, 1))
        return rows, [(name, state[name].shape, state[name].dtype) for name, _ in self._places]

    def _checked_state(self, state: Any, rows: int, expected: list[Part]) -> list[Array]:
        """The arrays of a state that has grown with the stream, or that was stored and restored."""
        if not isinstance(state, Mapping) or state.keys() != {"rows", *dict(self._places)}:
            raise StreamError(_FOREIGN_STATE)
        if not np.array_equal(state["rows"], rows):
            raise StreamError(f"the chunk has {rows} rows, but the state {state['rows']}")
        arrays = []
        for (name, shape, dtype), axis in zip(expected, self._growing, strict=True):
            try:
                arrays.append(array := np.asarray(state[name], dtype))
            except (TypeError, ValueError):
                raise StreamError(_FOREIGN_STATE) from None
            allowed: Shape = shape
            if axis is not None and array.ndim == len(shape):
                allowed = with_dim(shape, axis, array.shape[axis])
            if array.shape != allowed:
                raise StreamError(f"{_FOREIGN_STATE}; {name!r} is {array.shape}, not {shape}")
        return arrays


def _without_length(general: Shape, shape: Shape) -> Shape:
    return tuple(dim if dim == STEPS else size for dim, size in zip(general, shape, strict=True))
