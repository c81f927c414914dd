"""Which release of Keras the program's calls stand for."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from kerasbridge.errors import ConversionError
from kerasbridge.reader.dialects.releases import NEWEST, Release, Writer, identify
from kerasbridge.reader.dialects.rules import Rules, rules_of
from kerasbridge.reader.raw import RawModel

if TYPE_CHECKING:
    from kerasbridge.reader.lowering.layer import Layer

Answer = TypeVar("Answer", bound=Hashable)


def writer_named(version: str) -> Writer:
    return identify(RawModel("program", None, None), version)


stated: str | None = None  # --keras-version
_writer = writer_named(".".join(map(str, NEWEST)))
has_weights = False
# What the program's helpers took the release to do, before any weights told which it is.
_assumed: dict[str, tuple[Callable[[Release], Hashable], Hashable]] = {}
# While the user's code is traced: the call of the layer that it belongs to.
traced_layer: ContextVar["Layer | None"] = ContextVar("traced_layer", default=None)


def choose(version: str) -> None:
    """Settle what the program's files leave open, as --keras-version does."""
    global stated, _writer
    stated, _writer = version, writer_named(version)


def adopt(writer: Writer) -> None:
    """The program has loaded weights, so from now on it is taken for one of their release."""
    global _writer, has_weights
    _writer, has_weights = writer, True
    while _assumed:
        what, (question, answer) = _assumed.popitem()
        if decide(what, question) != answer:
            raise ConversionError(
                f"The weights are from {writer}, in which {what} gives other results than the "
                f"program has already had from it. Pass --keras-version {writer.releases[-1]}."
            )


def decide(what: str, question: Callable[[Release], Answer]) -> Answer:
    """How the release behaves in a helper such as Tokenizer. Ask only where it matters."""
    writer = current()
    answer, *others = {question(release) for release in writer.releases}
    if others:
        raise ConversionError(
            f"The result of {what} depends on the version that saved the weights, "
            f"{writer.doubt}. Pass --keras-version, such as {writer.releases[-1]}."
        )
    if not has_weights and not stated:
        _assumed[what] = question, answer
    return answer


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
