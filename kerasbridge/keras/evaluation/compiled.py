"""What `compile` was given, and `evaluate`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasbridge.errors import MALFORMED, ConversionError, NotSupportedError
from kerasbridge.keras.catalogue import Catalogue
from kerasbridge.keras.evaluation import batches, loss_classes, metric_table
from kerasbridge.keras.evaluation.conventions import conventions_of
from kerasbridge.keras.evaluation.scoring import Scorer
from kerasbridge.keras.modelling import names
from kerasbridge.reader.raw import RawModel
from reference_engine.utils.text import printable
from reference_engine.utils.trees import map_leaves

if TYPE_CHECKING:
    from kerasbridge.keras.modelling.model import Model

_SETTINGS = ("loss", "loss_weights", "metrics", "weighted_metrics")
# Until Keras 2.3 and TensorFlow 2.2 the metrics came before the loss weights.
_POSITIONAL = ("optimizer", "loss", "third", "fourth")
_WITHOUT_EFFECT = frozenset(
    """sample_weight_mode class_mode run_eagerly steps_per_execution jit_compile auto_scale_loss
    experimental_run_tf_function experimental_steps_per_execution options run_metadata""".split()
)


class Unusable:
    """A stored loss or metric that could not be made, which matters only to `evaluate`."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Compiled:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if len(args) > len(_POSITIONAL):
            raise TypeError("Releases order the later arguments of compile differently: name them.")
        given = dict(zip(_POSITIONAL, args, strict=False)) | kwargs
        for value in filter(None, (given.pop("third", None), given.pop("fourth", None))):
            numbers = all(isinstance(leaf, int | float) for leaf in _entries(value))
            given["loss_weights" if numbers else "metrics"] = value
        self.optimizer = given.pop("optimizer", "rmsprop")
        # The user's objects are found now, while their scope is open.
        self.loss, self.loss_weights, self.metrics, self.weighted_metrics = (
            map_leaves(_own_or_same, given.pop(key, None)) for key in _SETTINGS
        )
        # Most programs compile only to predict, so what `evaluate` cannot honour waits for it.
        self._unknown = [k for k, v in given.items() if v is not None and k not in _WITHOUT_EFFECT]

    @classmethod
    def from_file(cls, raw: RawModel) -> "Compiled | None":
        stored = raw.training_config
        if not stored:
            return None
        losses, metrics = loss_classes.KNOWN, metric_table.KNOWN
        return cls(
            optimizer=stored.get("optimizer_config") or stored.get("optimizer"),
            loss=_restored(stored.get("loss"), losses),
            loss_weights=_restored(stored.get("loss_weights"), losses),
            metrics=_restored(stored.get("metrics"), metrics),
            weighted_metrics=_restored(stored.get("weighted_metrics"), metrics),
        )

    def metrics_names(self, model: "Model") -> list[str]:
        return self._scorers(model)[-1].metrics_names()

    def evaluate(
        self,
        model: "Model",
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Sequence[Any] | None = None,
        *,
        return_dict: bool = False,
        **options: Any,
    ) -> Any:
        batches.check_supported(model, callbacks, options)
        scorers: list[Scorer] = []
        for piece in batches.pieces((x, y, sample_weight), batch_size, steps):
            if not scorers:
                model._input_arrays(piece.data[0])  # which builds a subclass, and shows its outputs
                scorers = self._scorers(model)
            wanted = [head.loss is not None for head in scorers[-1].heads]
            for batch in batches.run(model, wanted, piece):
                scorers = _surviving(partial(scorer.updated, batch) for scorer in scorers)
        if not scorers or not scorers[-1].first_rows:
            raise ValueError("evaluate was given no rows")
        results = _agreed(scorers, model)
        if verbose:
            shown = (f"{name}: {np.round(value, 4)}" for name, value in results.items())
            print(printable(" - ".join(shown)))
        if return_dict:
            return results
        values = scorers[-1].in_order(results)
        return values[0] if len(values) == 1 else values

    def _scorers(self, model: "Model") -> list[Scorer]:
        """One for each way in which the model's possible writers score."""
        if self._unknown:
            raise NotSupportedError(f"evaluate cannot honour compile's {self._unknown[0]}.")
        for entry in _entries([self.loss, self.loss_weights, self.metrics, self.weighted_metrics]):
            if isinstance(entry, Unusable):
                raise NotSupportedError(
                    f"The model's file is compiled with what cannot be evaluated: {entry.error}\n"
                    "Pass it to load_model in custom_objects, or call model.compile without it."
                ) from entry.error
        writer = model.writer
        possible = {conventions_of(release, writer.backend): release for release in writer.releases}
        return _surviving(partial(Scorer, self, model, *pair) for pair in possible.items())


def _surviving(attempts: Iterable[Callable[[], Scorer]]) -> list[Scorer]:
    """A release that rejects the program's settings or data is not the one that it was for."""
    scorers, errors = [], []
    for attempt in attempts:
        try:
            scorers.append(attempt())
        except ValueError as error:
            errors.append(error)
    if not scorers:
        raise errors[-1]
    return scorers


def _agreed(scorers: list[Scorer], model: "Model") -> dict[str, Any]:
    results = scorers[-1].results()
    ours = np.hstack(scorers[-1].in_order(results))
    for other in scorers[:-1]:
        theirs = np.hstack(other.in_order(other.results()))
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-5, 1e-7, equal_nan=True):
            raise ConversionError(
                f"What evaluate gives depends on the version of Keras, {model.writer.why_unknown}: "
                f"{other.release} gives {theirs}, and {scorers[-1].release} gives {ours}.\n"
                "Name it with --keras-version."
            )
    return results


def _entries(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def _own_or_same(entry: Any) -> Any:
    own = names.find(entry) if isinstance(entry, str) else None
    return own if callable(own) else entry


def _restored(stored: Any, known: Catalogue) -> Any:
    """Lists, and dictionaries by output, of names and configs."""
    match stored:
        case {"class_name": "__tuple__", "config": {"value": items}} | {"items": list(items)}:
            return _restored(items, known)
        case {"class_name": _}:
            try:
                return known.deserialize(stored)
            except (ConversionError, *MALFORMED) as error:
                return Unusable(error)
        case dict():
            return {name: _restored(item, known) for name, item in stored.items()}
        case list():
            return [_restored(item, known) for item in stored]
    return stored
