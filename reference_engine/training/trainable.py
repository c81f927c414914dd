"""The training methods of every Model. The machinery behind them loads on first use."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from reference_engine.errors import ConfigError, TrainingError
from reference_engine.ir.graph import Graph
from reference_engine.runtime.backends import Backend
from reference_engine.runtime.inputs import Inputs
from reference_engine.training.losses import Loss
from reference_engine.training.optimizers import Optimizer
from reference_engine.utils.arrays import Array

if TYPE_CHECKING:
    from reference_engine.training.objective import Objective


class Trainable:
    """The part of `Model` that trains: `compile`, `fit`, `evaluate` and `gradients`."""

    graph: Graph
    backend: Backend
    optimizer: Optimizer | None = None
    loss: Loss | Sequence[Loss] = ()

    @property
    def stateful_batch(self) -> int | None:
        raise NotImplementedError

    def compile(self, optimizer: Optimizer, loss: Loss | Sequence[Loss]) -> Self:
        """Choose how `fit` trains. `loss` is one for all outputs, or a list with one for each."""
        if not isinstance(optimizer, Optimizer):
            raise ConfigError(f"the optimiser must be an Adam(...) or SGD(...), not {optimizer!r}")
        if not all(isinstance(it, Loss) for it in (loss if isinstance(loss, Sequence) else [loss])):
            raise ConfigError(
                "the loss must be a MeanSquaredError(), CrossEntropy() or BinaryCrossEntropy(), "
                f"not {loss!r}"
            )
        self.optimizer, self.loss = optimizer, loss
        return self

    def fit(
        self,
        x: Inputs,
        y: ArrayLike | Sequence[ArrayLike],
        epochs: int = 1,
        batch_size: int | None = None,
        *,
        shuffle: bool = True,
        frozen: Collection[str] | None = None,
        unfrozen: Collection[str] | None = None,
        random_state: "int | np.random.Generator | None" = None,
        verbose: bool = True,
    ) -> list[float]:
        """Train in place, and return each epoch's loss, as measured before its updates.

        An epoch is one step on all rows or, with `batch_size`, one on each shuffled mini-batch.
        The layers named in `frozen` keep their weights, and so do those that were saved frozen,
        unless `unfrozen` names them. A stateful model takes its batches in order, and starts each
        epoch from a zero state.
        """
        from reference_engine.training import fit, objective

        if not isinstance(epochs, int | np.integer) or epochs < 0:
            raise ConfigError(f"epochs must be a whole number from 0 up, not {epochs!r}")
        goal = self._objective(objective.trained_ops(self.graph, frozen, unfrozen))
        data = goal.accept(x, y)
        size = fit.batch_rows(goal, data, self.stateful_batch if batch_size is None else batch_size)
        rng = np.random.default_rng(random_state) if shuffle and not goal.stateful else None
        assert self.optimizer is not None
        self.optimizer.bind(
            [self.graph.ops[n] for n in goal.parameters.ops], goal.parameters.vector
        )
        try:
            return fit.fit(goal, self.optimizer, data, epochs, size, rng, verbose, self.backend)
        finally:
            goal.parameters.commit(self.graph.ops)

    def evaluate(self, x: Inputs, y: ArrayLike | Sequence[ArrayLike]) -> float:
        """The loss that `fit` minimises, for the inputs `x` and the targets `y`."""
        from reference_engine.training import fit

        goal = self._objective([])
        data = goal.accept(x, y)
        size = fit.batch_rows(goal, data, self.stateful_batch)
        return fit.mean_loss(goal, fit.batches(data, size, None), lambda loss: None)

    def gradients(
        self,
        x: Inputs,
        y: ArrayLike | Sequence[ArrayLike],
        *,
        frozen: Collection[str] | None = None,
        unfrozen: Collection[str] | None = None,
    ) -> dict[str, dict[str, Array]]:
        """The gradient of the loss on one batch, by op and by weight, before any clipping."""
        from reference_engine.training import fit, objective

        goal = self._objective(objective.trained_ops(self.graph, frozen, unfrozen))
        data = goal.accept(x, y)
        fit.choose_backend(goal.backprop, min(data.rows, data.micro_batch), self.backend)
        goal(data)
        return goal.parameters.gradients

    def _objective(self, trained: Collection[str]) -> "Objective":
        from reference_engine.training.objective import Objective

        if self.optimizer is None:
            raise TrainingError("call compile(optimizer, loss) first")
        count = len(self.graph.outputs)
        losses = self.loss if isinstance(self.loss, Sequence) else [self.loss] * count
        if len(losses) != count:
            raise TrainingError(f"the model has {count} outputs, but {len(losses)} losses")
        return Objective(self.graph, losses, trained)
