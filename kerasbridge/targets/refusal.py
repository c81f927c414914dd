"""Collects everything that a target cannot express, so that one message names it all."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from kerasbridge.errors import ConversionError
from reference_engine.ir.graph import Graph
from reference_engine.ops import ConvTranspose, Einsum, Op, Pad, Scan
from reference_engine.ops.scan import MAX_UNROLLED_STEPS

Emitter = TypeVar("Emitter")

_LISTED = 40  # layers in one message


class Unsupported(Exception):
    """Its arguments are the reasons why the target cannot express a node."""


class Refusals:
    """The reasons why one target cannot express a model, by layer."""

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


def has_emitter(op: Op, emitted: Collection[type[Op]]) -> bool:
    """No target has every form of a Pad, ConvTranspose or Einsum, so the odd ones decompose."""
    return type(op) in emitted and not isinstance(op, Pad | ConvTranspose | Einsum)


def emitter_for(op: Op, emitters: Mapping[type[Op], Emitter]) -> Emitter:
    """Whatever has a decomposition is gone by now."""
    if type(op) in emitters:
        return emitters[type(op)]
    if isinstance(op, Scan) and not op.stateful:
        raise Unsupported(
            f"its cell can only be unrolled, over a fixed length of at most {MAX_UNROLLED_STEPS} "
            "steps; give one with --input-shape"
        )
    raise Unsupported(f"the export has nothing for {op.kind}")


def check_exportable(graph: Graph, target: str) -> None:
    """Refuse what only a fused file holds: strings, and a state to start from."""
    refusals, remedies, ids = Refusals(target), [], []
    for spec in graph.inputs:
        if spec.kind == "string":
            refusals.add(spec.name, "it takes strings")
    for node in graph.nodes:
        kinds = [graph.types[name].kind for name in (*node.inputs, *node.outputs) if name]
        if "string" in kinds:
            refusals.add(node.layer, "it works on strings")
            if kinds[-1] != "string":
                ids.append(node.layer)
        if node.name in graph.states:
            refusals.add(node.layer, "it starts from a stored state, which only a fused file holds")
    if ids:
        remedies.append(f"Start at the ids, with --inputs {','.join(ids)}.")
    if graph.states:
        remedies.append(
            "Pass --reset-states to start from zeros, or call model.reset_states() first."
        )
    refusals.check(*remedies)
