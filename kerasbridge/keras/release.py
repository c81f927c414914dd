"""Which release of Keras the program's calls stand for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from kerasbridge.reader.dialects.releases import NEWEST, Writer, identify
from kerasbridge.reader.dialects.rules import Rules, rules_of
from kerasbridge.reader.raw import RawModel

if TYPE_CHECKING:
    from kerasbridge.reader.lowering.layer import Layer


def writer_named(version: str) -> Writer:
    return identify(RawModel("program", None, None), version)


stated: str | None = None  # --keras-version
_writer = writer_named(".".join(map(str, NEWEST)))
# While the user's code is traced: the call of the layer that it belongs to.
traced_layer: ContextVar["Layer | None"] = ContextVar("traced_layer", default=None)


def choose(version: str) -> None:
    """Settle what the program's files leave open, as --keras-version does."""
    global stated, _writer
    stated, _writer = version, writer_named(version)


def adopt(writer: Writer) -> None:
    """The program has loaded weights, so from now on it is taken for one of their release."""
    global _writer
    _writer = writer


def current() -> Writer:
    layer = traced_layer.get()
    return layer.context.writer if layer else _writer


def rules() -> Rules:
    """In a trace, reading one makes the model depend on it, as in a lowering."""
    layer = traced_layer.get()
    return layer.rules if layer else rules_of(_writer.releases[-1], _writer.backend)


@contextmanager
def tracing(layer: "Layer") -> Iterator[None]:
    token = traced_layer.set(layer)
    try:
        yield
    finally:
        traced_layer.reset(token)
