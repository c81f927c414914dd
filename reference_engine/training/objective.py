"""A model's loss on some data, and its gradient."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from reference_engine.errors import InputError, ShapeError, TrainingError
from reference_engine.ir.graph import Graph, needed_nodes
from reference_engine.ops import Recurrent
from reference_engine.passes.prune import without_dropout
from reference_engine.passes.state import Carried
from reference_engine.runtime.inputs import Inputs, cast_inputs, gather_inputs
from reference_engine.training.backprop import Backprop, describe, is_trainable
from reference_engine.training.logits import loss_input
from reference_engine.training.losses import Loss
from reference_engine.utils.arrays import Array

_MICRO_BATCH_ELEMENTS = 1 << 20  # in the largest value of a micro-batch
_MICRO_BATCH_ROWS = 64  # at least, since products are slow on fewer
_TAPE_WIDTH = 16  # a compiled tape pads a narrower layer to this many units


class Data(NamedTuple):
    """Checked inputs and targets, with the same number of rows."""

    inputs: list[Array]
    targets: list[Array]
    micro_batch: int  # how many rows to put on the tape at once

    @property
    def rows(self) -> int:
        return len(self.inputs[0])

    def take(self, rows: slice | Array) -> "Data":
        return Data(
            [x[rows] for x in self.inputs], [y[rows] for y in self.targets], self.micro_batch
        )


class Head(NamedTuple):
    """One output, as its loss reads it."""

    loss: Loss
    value: str
    mask: str | None
    probabilities: bool

    def score(self, values: Mapping[str, Array], target: Array) -> tuple[float, Array]:
        """The loss over the real steps, and its gradient."""
        output = values[self.value]
        if self.mask is None or (real := values[self.mask]).all():
            return self._score(output, target)
        grad = np.zeros(output.shape, output.dtype)
        if not real.any():
            return 0.0, grad
        loss, grad[real] = self._score(output[real], target[real])
        return loss, grad

    def _score(self, output: Array, target: Array) -> tuple[float, Array]:
        if not self.probabilities:
            return self.loss(output, target)
        logits, slope = self.loss.to_logits(output)
        loss, grad = self.loss(logits, target)
        return loss, grad * slope


def trained_ops(
    graph: Graph, frozen: Collection[str] | None, unfrozen: Collection[str] | None
) -> list[str]:
    """The ops that training changes. Weights that it cannot train must be `frozen` by name."""
    layers = list(dict.fromkeys(node.layer for node in graph.nodes))

    def within(names: Collection[str]) -> set[str]:
        """The layers of these names, and those of nested models of these names."""
        prefixes = tuple(f"{name}/" for name in names)
        return {layer for layer in layers if f"{layer}/".startswith(prefixes)}

    def chosen(names: Collection[str] | None, verb: str) -> set[str]:
        names = [names] if isinstance(names, str) else names or ()
        if unknown := set(names) - {*layers, *(call.name for call in graph.layers)}:
            raise TrainingError(f"cannot {verb} {sorted(unknown)}: the layers are {layers}")
        return within(names)

    saved_frozen = set(filter(graph.is_frozen, layers)) - chosen(unfrozen, "unfreeze")
    named_frozen = chosen(frozen, "freeze")
    fixed = saved_frozen | named_frozen
    weighted = [node for node in graph.nodes if node.op.param_count and node.layer not in fixed]
    if stuck := [node for node in weighted if not is_trainable(node.op)]:
        names = [
            layer for layer in layers if layer in named_frozen | {node.layer for node in stuck}
        ]
        raise TrainingError(
            f"cannot train {describe(stuck)}; only SimpleRNN, LSTM, GRU, Dense and Embedding "
            f"learn. To train the other layers, pass frozen={names}"
        )
    if not weighted:
        remedy = "; name layers that were saved frozen in unfrozen=[...]" if saved_frozen else ""
        raise TrainingError(f"the model has no weights to train{remedy}")
    return list(dict.fromkeys(node.name for node in weighted))


class Objective:
    """The sum, over the outputs, of each one's mean loss."""

    def __init__(self, graph: Graph, losses: Sequence[Loss], trained: Collection[str]) -> None:
        self.heads: list[Head] = []
        graph = without_dropout(graph)
        for output, mask, loss in zip(graph.outputs, graph.output_masks, losses, strict=True):
            if graph.types[output].kind != "float":
                raise TrainingError(f"the output {output!r} is not a real number, so has no loss")
            graph, value, probabilities = loss_input(graph, output, loss)
            self.heads.append(Head(loss, value, mask, probabilities))
        masks = [head.mask for head in self.heads]
        self.backprop = Backprop(graph, trained, [head.value for head in self.heads], masks)
        self.graph, self.parameters = self.backprop.graph, self.backprop.parameters
        self._mask_nodes = needed_nodes(self.backprop.nodes, masks)
        self.stateful = graph.stateful

    def accept(self, x: Inputs, y: Any) -> Data:
        """Check a user's inputs and targets."""
        graph = self.graph
        if not graph.batch_first:
            raise TrainingError("training needs the batch as the first axis of inputs and outputs")
        inputs = gather_inputs(graph, x)
        if not all(array.size for array in inputs):
            raise InputError(f"the input is empty: {[array.shape for array in inputs]}")
        try:
            types = graph.infer([array.shape for array in inputs])
        except ShapeError as error:
            raise InputError(f"the input does not fit: {error}") from None
        shapes: dict[str, Any] = {name: value.shape for name, value in types.items()}
        pairs = zip(self.heads, self._targets(y, len(inputs[0])), strict=True)
        targets = [head.loss.accept(target, shapes[head.value]) for head, target in pairs]
        return Data(inputs, targets, self._micro_batch_rows(shapes, len(inputs[0])))

    def _targets(self, y: Any, rows: int) -> list[Array]:
        count = len(self.heads)
        listed = isinstance(y, list | tuple) and len(y) == count
        if count > 1 and not listed:
            raise InputError(f"the model has {count} outputs, so needs a list of {count} targets")
        wrapped = listed and (count > 1 or np.shape(y[0])[:1] == (rows,))
        try:
            arrays = [np.asarray(target) for target in (y if wrapped else [y])]
            return [a if a.dtype.kind in "biuf" else a.astype(float) for a in arrays]
        except (TypeError, ValueError) as error:
            raise InputError(f"the targets are not an array of numbers: {error}") from None

    def _micro_batch_rows(self, shapes: Mapping[str, tuple[int, ...]], rows: int) -> int:
        if self.stateful or not self.graph.splits_by_rows:
            return rows
        sizes = [math.prod(shape) for shape in shapes.values()] + [
            math.prod(shapes[str(node.inputs[0])][:2]) * max(node.op.units, _TAPE_WIDTH)
            for node in self.graph.nodes
            if isinstance(node.op, Recurrent)
        ]
        return max(_MICRO_BATCH_ROWS, _MICRO_BATCH_ELEMENTS * rows // max(sizes))

    def __call__(self, data: Data, carried: Carried | None = None) -> tuple[Array, Array]:
        """Each output's loss and its number of real places; and `parameters.gradient` is replaced.

        Many rows are taken in micro-batches, each weighted by its share of the real places.
        """
        self.parameters.gradient[:] = 0
        size = data.micro_batch
        micro_batches = [data.take(slice(i, i + size)) for i in range(0, data.rows, size)]
        with np.errstate(all="ignore"):
            counts = np.array([self._count(batch) for batch in micro_batches])
            totals = counts.sum(axis=0)
            shares = (counts / np.maximum(totals, 1)).tolist()
            losses = [self._add(*pair, carried) for pair in zip(micro_batches, shares, strict=True)]
        return np.sum(losses, axis=0), totals

    def _count(self, data: Data) -> list[int]:
        values = self.backprop.state.feed(cast_inputs(self.graph, data.inputs), {})
        for node in self._mask_nodes:
            values.update(zip(node.outputs, self.backprop.run_node(node, values)[0], strict=True))
        return [data.rows if h.mask is None else int(values[h.mask].sum()) for h in self.heads]

    def _add(self, data: Data, shares: list[float], carried: Carried | None) -> list[float]:
        values, tape = self.backprop.forward(cast_inputs(self.graph, data.inputs), carried)
        losses, seeds = [], []
        for head, target, share in zip(self.heads, data.targets, shares, strict=True):
            loss, grad = head.score(values, target)
            losses.append(loss * share)
            seeds.append((head.value, grad if share == 1 else grad * share))
        self.backprop.backward(tape, seeds)
        return losses
