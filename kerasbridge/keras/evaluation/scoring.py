"""Losses and metrics over all batches, as one release of Keras keeps them."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasbridge.keras.evaluation import weighting
from kerasbridge.keras.evaluation.batches import Batch
from kerasbridge.keras.evaluation.calling import Prediction, floats
from kerasbridge.keras.evaluation.conventions import BatchWeight, Conventions, following
from kerasbridge.keras.evaluation.heads import Generic, Head, Measure, Outputs, heads_of
from kerasbridge.keras.evaluation.loss_classes import Loss, LossFunctionWrapper
from kerasbridge.keras.evaluation.metric_classes import MeanMetricWrapper, Metric
from kerasbridge.keras.evaluation.penalties import activity_penalty, weight_penalty
from kerasbridge.keras.tensors import Tensor
from kerasbridge.reader.dialects.releases import Release
from reference_engine.utils.arrays import Array
from reference_engine.utils.quiet import quietly

if TYPE_CHECKING:
    from kerasbridge.keras.evaluation.compiled import Compiled
    from kerasbridge.keras.modelling.model import Model


class Scorer:
    def __init__(
        self, compiled: "Compiled", model: "Model", conventions: Conventions, release: Release
    ) -> None:
        self.model, self.conventions, self.release = model, conventions, release
        outputs = Outputs.of(model)
        with following(conventions):
            self.heads = heads_of(compiled, outputs)
        self.measures = [measure for head in self.heads for measure in head.measures]
        if conventions.naming == "keras3":
            self.measures.sort(key=lambda measure: measure.weighted)
        scored = [head for head in self.heads if head.loss is not None]
        if conventions.naming == "keras3" and outputs.keyed and isinstance(compiled.loss, dict):
            places = {name: place for place, name in enumerate(compiled.loss)}
            scored.sort(key=lambda head: places.get(head.name, 0))
        several = len(scored if conventions.naming == "keras3" else self.heads) > 1
        reported = several and conventions.output_loss_weight
        self.output_losses = [f"{head.name}_loss" for head in scored] if reported else []
        if reported and conventions.output_losses_as_metrics:
            own = [Measure(head.loss, True, "loss", f"{head.name}_loss") for head in scored]
            for head, measure in zip(scored, own, strict=True):
                head.measures.append(measure)
            self.output_losses, self.measures = [], own + self.measures
        # By name: each batch's value, and what it counts for.
        self.batches: dict[str, list[tuple[float, int]]] = defaultdict(list)
        self.first_rows, self.penalty = 0, 0.0

    def metrics_names(self) -> list[str]:
        if self.conventions.naming == "keras3":
            return ["loss", *(["compile_metrics"] if self.measures else []), *self.output_losses]
        return ["loss", *self.output_losses, *(measure.name for measure in self.measures)]

    def updated(self, batch: Batch) -> "Scorer":
        with following(self.conventions):
            quietly(self._update)(batch)
        return self

    def _update(self, batch: Batch) -> None:
        conventions = self.conventions
        if not self.first_rows:
            self.first_rows, self.penalty = batch.rows, weight_penalty(self.model)
        total: Any = self.penalty + activity_penalty(batch.activities)
        for index, head in enumerate(self.heads):
            y_true, weights = batch.targets[index], batch.weights[index]
            if y_true is None:
                if head.loss is not None:
                    raise ValueError(f"the output {head.name!r} has a loss, but no targets")
                continue
            y_pred = batch.prediction(index)
            if y_true.ndim == 1 and y_pred.ndim == 2 and not conventions.keras3_shapes:
                y_true = y_true[:, None]
            if head.loss is not None:
                loss = self._loss(head, y_true, y_pred, weights)
                total = total + head.loss_weight * loss
                if self.output_losses:
                    shown = loss * head.loss_weight if conventions.output_losses_scaled else loss
                    self._note(f"{head.name}_loss", shown, conventions.output_loss_weight, batch)
            for measure in head.measures:
                own_weights = weights if measure.weighted else None
                self._measure(measure, y_true, y_pred, own_weights, batch)
        self._note("loss", total, conventions.loss_weight, batch)

    def _note(self, name: str, value: Array, weight: BatchWeight | None, batch: Batch) -> None:
        by_rows = weight == "rows" or (weight == "rows if full" and batch.rows == self.first_rows)
        self.batches[name].append((float(np.mean(value)), batch.rows if by_rows else 1))

    def _loss(self, head: Head, y_true: Array, y_pred: Prediction, weights: Array | None) -> Array:
        target = Tensor(
            y_true if self.conventions.integer_targets else floats(y_true, y_pred.value)
        )
        loss = head.loss
        if not isinstance(loss, Loss):
            if self.conventions.divisor in ("nonzero weights", "weights"):
                values = floats(loss(target, y_pred))
                return weighting.batch_mean(values, weights, weighting.mask_of(y_pred))
            loss = LossFunctionWrapper(loss)
        return floats(loss(target, y_pred, weights))

    def _measure(
        self, measure: Measure, y_true: Array, y_pred: Prediction, weights: Any, batch: Batch
    ) -> None:
        conventions = self.conventions
        target = Tensor(y_true if conventions.keras3_shapes else floats(y_true, y_pred.value))
        takes_mask = conventions.metrics_take_mask
        is_masked = takes_mask == "always" or (takes_mask == "with weights" and measure.weighted)
        mask = weighting.mask_of(y_pred) if is_masked else None
        metric = measure.metric
        if isinstance(metric, Generic):
            metric = metric.function_for(target, y_pred)
        if conventions.running_metrics and not isinstance(metric, Metric):
            metric = MeanMetricWrapper(metric, measure.own_name)
        measure.metric = metric
        if not isinstance(metric, Metric):
            value = weighting.batch_mean(floats(metric(target, y_pred)), weights, mask)
            self._note(measure.name, value, "rows", batch)
            return
        if not conventions.keras3_shapes:
            weights = weighting.masked(weights, mask)
        weights = None if weights is None else Tensor(weights)
        metric.update_state(target, y_pred, sample_weight=weights)

    def results(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name in ("loss", *self.output_losses):
            found[name] = self._average(name)
        for measure in self.measures:
            if isinstance(measure.metric, Metric):
                with following(self.conventions):
                    result = quietly(measure.metric.result)()
                found |= result if isinstance(result, dict) else {measure.name: result}
            else:
                found[measure.name] = self._average(measure.name)
        names = sorted(found) if self.conventions.naming == "keras3" else found
        return {n: float(found[n]) if not np.ndim(found[n]) else np.array(found[n]) for n in names}

    def _average(self, name: str) -> float:
        if name not in self.batches:
            raise ValueError(f"{name} needs targets for its output")
        values, weights = zip(*self.batches[name], strict=True)
        return np.average(np.array(values, float), weights=weights)

    def in_order(self, results: dict[str, Any]) -> list[Any]:
        if self.conventions.naming != "keras3":
            return list(results.values())
        # It looks each metric up by its own name, without the output's, and sorts what is left.
        own = [] if self.conventions.results_sorted else [m.own_name for m in self.measures]
        first = [name for name in ("loss", *own, *self.output_losses) if name in results]
        return [results[name] for name in (*first, *(n for n in results if n not in first))]
