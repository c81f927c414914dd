"""Collects everything that a target cannot express, so that one message names it all."""

from collections.abc import Iterator
from contextlib import contextmanager

from kerasbridge.errors import ConversionError

_LISTED = 40  # layers in one message


class Unsupported(Exception):
    """Its arguments are the reasons why the target cannot express a node."""


class Refusals:
    def __init__(self, target: str) -> None:
        self.target = target
        self.reasons: dict[str, dict[str, None]] = {}  # by layer, each once and in order

    @contextmanager
    def collecting(self, layer: str) -> Iterator[None]:
        try:
            yield
        except Unsupported as error:
            self.add(layer, *error.args)

    def add(self, layer: str, *reasons: str) -> None:
        self.reasons.setdefault(layer, {}).update(dict.fromkeys(reasons))

    def check(self, *remedies: str) -> None:
        """Raise ConversionError if anything was collected."""
        lines = [f"  layer {name!r}: {'; '.join(why)}" for name, why in self.reasons.items()]
        if len(lines) > _LISTED:
            lines[_LISTED:] = [f"  and {len(lines) - _LISTED} more"]
        if lines:
            raise ConversionError(
                "\n".join([f"Cannot export to {self.target}:", *lines, *remedies])
            )
