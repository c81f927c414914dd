"""Which release of Keras the program's calls stand for."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from kerasbridge.errors import ConversionError
from kerasbridge.reader.dialects.releases import (
    NEWEST,
    Release,
    Writer,
    identify,
    parse_release,
    stated_release,
)
from kerasbridge.reader.dialects.rules import Rules, rules_of
from kerasbridge.reader.raw import RawModel

if TYPE_CHECKING:
    from kerasbridge.reader.lowering.layer import CalledLayer

Answer = TypeVar("Answer", bound=Hashable)

T = TypeVar("T")


def writer_named(version: str) -> Writer:
    return identify(RawModel("program", None, None), version)


stated: str | None = None  # --keras-version
_writer = writer_named(".".join(map(str, NEWEST)))
has_weights = False
# What the program's helpers took the release to do, before any weights told which it is.
_assumed: dict[str, tuple[Callable[[Release], Hashable], Hashable]] = {}
_reading: ContextVar[Writer | None] = ContextVar("reading", default=None)
# While the user's code is traced: the call of the layer that it belongs to.
traced_layer: ContextVar["CalledLayer | None"] = ContextVar("traced_layer", default=None)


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
            f"{writer.why_unknown}. Pass --keras-version, such as {writer.releases[-1]}."
        )
    if not has_weights and not stated:
        _assumed[what] = question, answer
    return answer


def current() -> Writer:
    layer = traced_layer.get()
    return layer.context.writer if layer else _reading.get() or _writer


def rules() -> Rules:
    """In a trace, reading one makes the model depend on it, as in a lowering."""
    layer, writer = traced_layer.get(), current()
    return layer.rules if layer else rules_of(writer.releases[-1], writer.backend)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def tracing(layer: "CalledLayer | None") -> AbstractContextManager[None]:
    return setting(traced_layer, layer)


def reading(writer: Writer) -> AbstractContextManager[None]:
    """While the layers of this writer's file are made."""
    return setting(_reading, writer)


def stated_for(*files: RawModel) -> str | None:
    """A program may load files of several releases, so the option yields to what they record."""
    recorded = [parse_release(raw.keras_version) for raw in files if raw.keras_version]
    if not stated or not recorded or any(each.is_unknown for each in recorded):
        return stated
    line = stated_release(stated).version[:2]
    return stated if any(each.version[:2] == line for each in recorded) else None
