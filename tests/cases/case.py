"""A row of the table, and the words that rows are written in."""

from dataclasses import dataclass
from functools import partial
from typing import Callable, Optional

import numpy as np

from tests.cases.feeds import Feed

KERAS_1 = frozenset({"keras1"})
KERAS_2 = frozenset({"keras2"})
OLD_TF_KERAS = frozenset({"tf.keras"})
"""The Keras inside TensorFlow 2.4 and earlier."""
TF_KERAS = OLD_TF_KERAS | {"tf_keras"}
KERAS_3 = frozenset({"keras3"})
BEFORE_3 = KERAS_1 | KERAS_2 | TF_KERAS
SINCE_2 = KERAS_2 | TF_KERAS | KERAS_3


@dataclass(frozen=True)
class Case:
    id: str
    """`family/name`."""
    feeds: tuple
    wire: Callable
    """From a `Writer` and one symbolic tensor per feed to the model's outputs."""
    layers: tuple = ()
    """The blueprints of a plain chain, which is built as a Sequential."""
    whole: Optional[Callable] = None
    """From a `Writer` to the model, where neither of the above can describe it."""
    only: frozenset = KERAS_1 | SINCE_2
    """The generations that the row is meant for."""
    stateful: bool = False
    """The batch size is fixed, and the model is called twice."""
    keyed: bool = False
    """The model takes a dictionary."""
    deferred: bool = False
    """The Sequential declares no input, and is built later."""
    predicted: bool = False
    """The outputs come from `predict`, which is slower than a direct call and can differ."""
    xla: bool = False
    """TensorFlow's CPU kernels lack an option, so XLA computes the outputs."""
    unsaveable: tuple = ()
    """Containers in which one of today's two generations fails to save the model."""
    precision: str = "float32"
    """The key of the row's tolerance."""

    @property
    def batch(self):
        """Enough rows for every kind of padding."""
        return 5 if any(feed.padding is not None for feed in self.feeds) else 2

    def inputs(self, seed=0):
        """One array per model input."""
        random = np.random.RandomState(seed)
        return [feed.draw(random, self.batch) for feed in self.feeds]


class Blueprint:
    """A layer that is not built yet, so that rows exist without any Keras."""

    def __init__(self, kind, *args, **kwargs):
        self.kind, self.args, self.kwargs = kind, args, kwargs

    def __repr__(self):
        arguments = [*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())]
        return f"{self.kind}({', '.join(arguments)})"

    def build(self, k, **extra):
        kwargs = {key: built(k, value) for key, value in self.kwargs.items()}
        return getattr(k, self.kind)(*built(k, list(self.args)), **kwargs, **extra)


class Blueprints:
    """`L.Dense(3)` is the blueprint of `keras.layers.Dense(3)`."""

    def __getattr__(self, kind):
        return partial(Blueprint, kind)


L = Blueprints()


def built(k, value):
    if isinstance(value, list):
        return [built(k, item) for item in value]
    return value.build(k) if isinstance(value, Blueprint) else value


def flat(nest):
    """The leaves of nested lists, tuples and dictionaries, the last in key order."""
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    if isinstance(nest, (list, tuple)):
        return [leaf for item in nest for leaf in flat(item)]
    return [nest]


def through(k, x, *blueprints):
    """`x` after each layer in turn."""
    for blueprint in flat(blueprints):
        x = blueprint.build(k)(x)
    return x


def graph(id, feeds, wire, **options):
    """A Functional model with the outputs `wire(k, *inputs)`."""
    return Case(id, (feeds,) if isinstance(feeds, Feed) else tuple(feeds), wire, **options)


def chain(id, feed, *layers, **options):
    """A Sequential model."""
    return graph(id, feed, lambda k, x: through(k, x, layers), layers=layers, **options)


def fan(id, feeds, *branches, stem=(), **options):
    """A model with an output per branch: a layer or a list of them.

    Each input first goes through its own `stem`. Several inputs reach a branch as a list.
    """

    def wire(k, *inputs):
        stems = [through(k, x, stem) for x in inputs]
        return [through(k, stems if len(stems) > 1 else stems[0], b) for b in branches]

    return graph(id, feeds, wire, **options)
