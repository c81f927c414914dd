"""Which loss and metrics each output has, and what they are called."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from kerasbridge.errors import NotSupportedError
from kerasbridge.keras.evaluation import formulas, loss_classes, metric_table
from kerasbridge.keras.evaluation.calling import name_of
from kerasbridge.keras.evaluation.conventions import current
from kerasbridge.keras.evaluation.metric_classes import Metric
from kerasbridge.keras.tensors import Function, Tensor
from reference_engine.utils.trees import leaves

if TYPE_CHECKING:
    from kerasbridge.keras.evaluation.compiled import Compiled
    from kerasbridge.keras.modelling.model import Model

# Names that stand for the binary, categorical or sparse function, whichever suits the output.
_GENERIC = {"accuracy": "acc", "acc": "acc", "crossentropy": "ce", "ce": "ce"}
_ENDINGS = {"acc": "accuracy", "ce": "crossentropy"}
_OLD_NAMES = {"kl_divergence": "kullback_leibler_divergence", "log_cosh": "logcosh"}


@dataclass
class Measure:
    """One metric of one output."""

    metric: "Metric | Function | Generic"
    weighted: bool
    own_name: str
    name: str = ""  # among all results


@dataclass
class Head:
    name: str
    loss: Any  # None if the output has none
    loss_weight: float
    measures: list[Measure]


class Outputs(NamedTuple):
    """What a program may call a model's outputs."""

    names: Sequence[str]  # in results
    aliases: Sequence[str]
    keyed: bool = False  # the model gives a dictionary

    @classmethod
    def of(cls, model: "Model") -> "Outputs":
        names, ends = model.output_names, model._bridge.ends
        is_subclass, keras3 = model._bridge.layers is None, model.writer.family == "keras3"
        if ends and isinstance(ends[1], dict) and len(ends[1]) == len(names):
            keys = sorted(ends[1])
            return cls(keys, names, True) if keras3 or is_subclass else cls(names, keys, True)
        if keras3 and is_subclass and len(names) > 1:
            raise NotSupportedError(
                f"evaluate cannot name the outputs of {type(model).__name__} as Keras 3 does; "
                "return them in a dictionary."
            )
        return cls(names, names)

    def each(self, given: Any, what: str) -> list[Any]:
        """One entry for each output, from a dictionary, a list, or one entry for all."""
        if isinstance(given, Mapping):
            for names in self.names, self.aliases:
                if given.keys() <= set(names):
                    return [given.get(name) for name in names]
            raise ValueError(f"{what} has {list(given)}, but the outputs are {list(self.names)}")
        if not isinstance(given, list | tuple):
            return [given] * len(self.names)
        if len(given) != len(self.names):
            raise ValueError(f"{what} has {len(given)} entries, for {len(self.names)} outputs")
        return list(given)


def heads_of(compiled: "Compiled", outputs: Outputs) -> list[Head]:
    names = outputs.names
    losses = outputs.each(compiled.loss or None, "loss")
    weights = outputs.each(compiled.loss_weights, "loss_weights")
    plain = _metrics_by_output(compiled.metrics, outputs, "metrics")
    weighted = _metrics_by_output(compiled.weighted_metrics, outputs, "weighted_metrics")
    heads = []
    for name, given, weight, *lists in zip(names, losses, weights, plain, weighted, strict=True):
        loss = loss_classes.KNOWN.get(given)
        if current().mse_is_object and isinstance(given, str) and loss is formulas.SHARED["mse"]:
            loss = loss_classes.LossFunctionWrapper(loss)
        measures = [
            _measure(entry, is_weighted, loss, name if len(names) > 1 else None)
            for is_weighted, entries in zip((False, True), lists, strict=True)
            for entry in entries
        ]
        if loss is None and current().accuracy_follows_loss:
            measures = []  # such an output takes no targets
        heads.append(Head(name, loss, 1.0 if weight is None else float(weight), measures))
    if all(head.loss is None for head in heads):
        raise NotSupportedError("evaluate needs a loss; give one to model.compile.")
    _name_measures(heads)
    return heads


def _metrics_by_output(given: Any, outputs: Outputs, what: str) -> list[list[Any]]:
    names = outputs.names
    if isinstance(given, list | tuple):
        is_flat = not any(isinstance(entry, list | tuple | dict) for entry in given)
        if not given or len(names) == 1 or (is_flat and current().naming != "keras3"):
            given = [given] * len(names)
    return [[m for m in leaves(entry) if m is not None] for entry in outputs.each(given, what)]


def _measure(given: Any, weighted: bool, loss: Any, output: str | None) -> Measure:
    conventions = current()
    if isinstance(given, str) and (short := _GENERIC.get(given.lower())):
        metric, plain_name = Generic(_ENDINGS[short], loss), short
    else:
        if isinstance(given, str) and conventions.naming == "keras3":
            metric = metric_table.KNOWN.get(metric_table.CLASSES_IN_LOWER_CASE.get(given, given))
        else:
            metric = metric_table.KNOWN.get(given)
        plain_name = name_of(metric)
        if conventions.naming == "functions":
            plain_name = _OLD_NAMES.get(plain_name, plain_name)
    name = given if isinstance(given, str) and conventions.naming != "functions" else plain_name
    if output and isinstance(metric, Metric):
        name = name.removeprefix(f"{output}_")  # tf.keras stores it as it is in the results
    if isinstance(metric, Metric):
        # One object may serve several outputs, and several possible writers.
        metric = copy.deepcopy(metric)
        metric.reset_states()
    elif getattr(metric, "stateful", False):
        raise NotSupportedError(f"The metric {name!r} is a layer; subclass keras.metrics.Metric.")
    return Measure(metric, weighted, name)


class Generic:
    """An accuracy or cross-entropy, until the first batch shows which function is meant."""

    def __init__(self, ending: str, loss: Any) -> None:
        self.ending, self.of_loss = ending, getattr(loss, "fn", loss)

    def function_for(self, y_true: Tensor, y_pred: Tensor) -> Function:
        binary = y_pred.shape[-1] == 1
        if current().accuracy_follows_loss:
            binary = binary or self.of_loss is formulas.binary_crossentropy
            sparse = self.of_loss is formulas.sparse_categorical_crossentropy
        else:
            sparse = y_true.ndim < y_pred.ndim or y_true.shape[-1] == 1
        kind = "binary" if binary else "sparse_categorical" if sparse else "categorical"
        return getattr(formulas, f"{kind}_{self.ending}")


def _name_measures(heads: list[Head]) -> None:
    naming = current().naming
    pairs = [(head, measure) for head in heads for measure in head.measures]
    if naming == "keras3":
        pairs.sort(key=lambda pair: pair[1].weighted)
    taken = set[str]()
    for head, measure in pairs:
        prefix = f"{head.name}_" if len(heads) > 1 else ""
        base = prefix + measure.own_name
        marks = naming == "functions" or (naming != "strings" and base in taken)
        if measure.weighted and marks:
            base = f"{prefix}weighted_{measure.own_name}"
        measure.name, repeats = base, 0
        while measure.name in taken:
            repeats += 1
            measure.name = f"{base}_{repeats}"
        taken.add(measure.name)
