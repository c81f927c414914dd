"""From a ModelSpec to a Graph, or to the list of everything that stands in the way."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kerasbridge.dialects.first_releases import narrowed
from kerasbridge.dialects.lost_settings import having_lost, output_padding_advice
from kerasbridge.dialects.releases import Release, Writer
from kerasbridge.dialects.rules import Watched, rules_of
from kerasbridge.errors import MALFORMED, ConversionError
from kerasbridge.lowering import custom
from kerasbridge.lowering.inputs import candidate_inputs, input_dtypes
from kerasbridge.lowering.walk import Walk
from kerasbridge.spec import CUSTOM, OPERATION, ModelSpec, leaves
from kerasbridge.tracing import Tensor, TraceError, lift
from reference_engine.errors import EngineError
from reference_engine.graph import Graph, Input, LayerCall, Node, upstream
from reference_engine.ops.base import Precision
from reference_engine.shapes import TensorType
from reference_engine.text import printable

_LISTED = 40  # blockers in one message


@dataclass
class Lowered:
    """A graph if there are no failures; otherwise what could be learnt on the way."""

    walk: Walk
    inputs: tuple[Input, ...]
    graph: Graph | None

    def explain(self) -> str:
        failures = list({failure.path: failure for failure in self.walk.failures}.values())
        lines = [
            printable(f"  layer {f.path!r} ({f.layer.spec.source_kind}): {f.reason}")
            for f in failures[:_LISTED]
        ]
        lines += [f"  and {len(failures) - _LISTED} more"] * (len(failures) > _LISTED)
        if needs := {f.custom_name: f.layer for f in reversed(failures) if f.custom_name}:
            lines.append("Write that code in NumPy, in a file like this, and pass it as --custom:")
            lines += ["", custom.template(dict(reversed(needs.items())))]
        elif any("weight" in failure.reason for failure in failures):
            lines.append("Check that the weights belong to this architecture.")
        elif others := _reading_otherwise(self.walk):
            lines.append(
                f"That may depend on the version that saved it, {self.walk.writer.doubt}. "
                f"Say whose rules apply, such as --keras-version {others[0]}."
            )
        if self.walk.unpadded and not needs:
            lines.append(output_padding_advice(self.walk.unpadded))
        return "\n".join(lines)


def lower(
    model: ModelSpec, writer: Writer, custom_layers: custom.CustomLayers, dtype: Precision | None
) -> Lowered:
    """Lower the model as its writer meant it. If the file does not tell which release that was,
    every possible one has to give the same graph."""
    stored = {array.dtype for layer in model.walk() for array in layer.weights.values()}
    dtype = dtype or ("float64" if np.dtype("float64") in stored else "float32")
    try:
        custom.require_matches(model, custom_layers)
        writer = narrowed(writer, _keras_names(model).difference(custom_layers))
        with np.errstate(all="ignore"):
            newest = _lower_as(writer.releases[-1], model, writer, custom_layers, dtype)
            for release in _reading_otherwise(newest.walk) if newest.graph else ():
                other = _lower_as(release, model, writer, custom_layers, dtype)
                _require_same(newest, other, release)
    except (TraceError, *MALFORMED) as error:
        cause = error if isinstance(error, EngineError) else repr(error)
        raise ConversionError(f"its architecture is malformed: {cause!s:.300}") from error
    return newest


def _keras_names(model: ModelSpec) -> set[str]:
    own = [layer for layer in model.walk() if layer.kind not in (CUSTOM, OPERATION)]
    return {n for layer in own for n in (layer.source_kind, *custom.activation_names(layer.config))}


def _reading_otherwise(walk: Walk) -> list[Release]:
    """The other possible writers that differ in a rule which the walk has read, newest first."""
    earlier = reversed(walk.writer.releases[:-1])
    return [other for other in earlier if walk.rules.differs(rules_of(other, walk.writer.backend))]


def _lower_as(
    release: Release,
    model: ModelSpec,
    writer: Writer,
    custom_layers: custom.CustomLayers,
    dtype: Precision,
) -> Lowered:
    def attempt(inputs: tuple[Input, ...]) -> Lowered:
        rules = Watched(rules_of(release, writer.backend))
        walk = Walk(model, writer, rules, dtype, custom_layers)
        builder = walk.builder
        names = [builder.define(spec.name, TensorType(spec.shape, spec.kind)) for spec in inputs]
        results = leaves(walk.run_model(model, [Tensor(builder, name) for name in names]))
        outputs = [y if isinstance(y, Tensor) else lift(builder, y) for y in results]
        return Lowered(walk, inputs, None if walk.failures else _assemble(walk, inputs, outputs))

    candidates, attempts = list(dict.fromkeys(candidate_inputs(model))), []
    if having_lost("output_padding", model):
        attempt(candidates[-1])  # only in the declared sizes can recorded lengths be checked
    for lowered in map(attempt, candidates):
        if lowered.graph:
            return lowered
        attempts.append(lowered)
    # Report in the declared sizes, and only what no choice of inputs avoids.
    return min(attempts[-2:], key=lambda lowered: len(lowered.walk.failures))


def _assemble(walk: Walk, inputs: tuple[Input, ...], outputs: list[Tensor]) -> Graph | None:
    """The graph of the nodes that the outputs need."""
    nodes, names = walk.builder.nodes, [y.name for y in outputs]
    needed = upstream(nodes, names)
    walk.failures += walk.doubts_of(names)
    if walk.failures:
        return None
    # Training leaves padded steps out of the loss.
    masks = [None if y.mask is None else y.mask.name for y in outputs]
    doubtful = set(walk.doubts)
    for node in nodes:
        if doubtful.intersection(node.inputs):
            doubtful.update(node.outputs)
    masks = [None if mask in doubtful else mask for mask in masks]
    needed |= upstream(nodes, masks)
    kept = tuple(node for node in nodes if needed.intersection(node.outputs))
    values = {spec.name for spec in inputs}.union(*(node.outputs for node in kept))
    calls = tuple(_surviving(call, values) for call in walk.calls)
    metadata: dict[str, Any] = {
        "writer": str(walk.writer),
        "input_dtypes": input_dtypes(walk.model),
        "output_masks": masks,
        "frozen_layers": sorted(walk.frozen),
        # What an export needs to hand the model back as it was.
        "functional": walk.model.functional,
        "keyed_inputs": walk.model.input_keys is not None,
        "output_keys": walk.model.output_keys,
        "dropout": walk.dropout,
    }
    ops = {node.name: node.op.astype(walk.dtype) for node in kept}
    kept = tuple(node._replace(op=ops[node.name]) for node in kept)
    states = {name: state for name, state in walk.states.items() if name in ops}
    return Graph(inputs, kept, tuple(names), calls, metadata, walk.dtype, states)


def _surviving(call: LayerCall, values: set[str]) -> LayerCall:
    return call._replace(
        inputs=tuple(name for name in call.inputs if name in values),
        outputs=tuple(name if name in values else None for name in call.outputs),
    )


def _require_same(ours: Lowered, theirs: Lowered, release: Release) -> None:
    mine, other = computation(ours.graph), computation(theirs.graph)
    if mine != other:
        differing = (a for a, b in zip(mine, other, strict=False) if a != b)
        layer = next(differing, mine[-1] if mine else [""])[0]
        writer = ours.walk.writer
        raise ConversionError(
            f"what layer {layer!r} computes depends on the version that saved it, {writer.doubt}."
            f"\nSay whose rules apply, such as --keras-version {release} or {writer.releases[-1]}."
        )


def computation(graph: Graph | None) -> list[tuple[Any, ...]]:
    """What the outputs are computed by, with numbers in place of the values' names."""
    if graph is None:
        return []
    needed, numbers = graph.upstream(graph.outputs), {i.name: n for n, i in enumerate(graph.inputs)}

    def describe(node: Node) -> tuple[Any, ...]:
        numbers.update((name, len(numbers)) for name in node.outputs)
        wiring = [numbers[name] if name else None for name in node.inputs]
        scalars = [array.item() for array in node.op.weights.values() if not array.ndim]
        return node.layer, node.op.kind, node.op.settings(), wiring, repr(scalars)

    return [describe(node) for node in graph.nodes if needed.intersection(node.outputs)]
