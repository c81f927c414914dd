"""From a ModelSpec to a Graph, or to the list of everything that stands in the way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kerasbridge.errors import MALFORMED, ConversionError
from kerasbridge.reader.dialects.first_releases import narrowed
from kerasbridge.reader.dialects.lost_settings import having_lost
from kerasbridge.reader.dialects.releases import Release, Writer
from kerasbridge.reader.lowering import custom
from kerasbridge.reader.lowering.failures import Failure, explain
from kerasbridge.reader.lowering.inputs import (
    candidate_inputs,
    declare_shape,
    input_dtypes,
    input_layers,
)
from kerasbridge.reader.lowering.walk import Walk
from kerasbridge.reader.part import WHOLE, Part
from kerasbridge.reader.spec import CUSTOM, OPERATION, ModelSpec
from reference_engine.errors import EngineError
from reference_engine.ir.graph import Graph, Input, Node, needed_nodes
from reference_engine.ir.op import Precision
from reference_engine.passes.prune import surviving_calls
from reference_engine.tracing import Tensor, TraceError


@dataclass
class Lowered:
    """A graph if there are no failures; otherwise what could be learnt on the way."""

    walk: Walk
    inputs: tuple[Input, ...]
    graph: Graph | None
    failures: list[Failure]

    def explain(self) -> str:
        return explain(
            self.failures, self.walk.writer, self.walk.other_readings(), self.walk.unpadded
        )


def lower(
    model: ModelSpec,
    writer: Writer,
    custom_layers: custom.CustomLayers,
    dtype: Precision | None,
    part: Part = WHOLE,
    inputs: tuple[Input, ...] = (),
) -> Lowered:
    """Lower the model as its writer meant it. If the file does not tell which release that was,
    every possible one has to give the same graph. `inputs` take the place of the declared ones."""
    stored = {array.dtype for layer in model.walk() for array in layer.weights.values()}
    dtype = dtype or ("float64" if np.dtype("float64") in stored else "float32")
    try:
        custom.require_matches(model, custom_layers)
        writer = narrowed(writer, _keras_names(model).difference(custom_layers))
        with np.errstate(all="ignore"):
            lower_as = partial(_lower_as, model, writer, custom_layers, dtype, part, inputs)
            _declare_shapes(model, part, lambda: lower_as(writer.releases[-1]).inputs)
            newest = lower_as(writer.releases[-1])
            for release in newest.walk.other_readings() if newest.graph else ():
                require_same(newest, lower_as(release), release)
    except (TraceError, *MALFORMED) as error:
        cause = error if isinstance(error, EngineError) else repr(error)
        raise ConversionError(f"its architecture is malformed: {cause!s:.300}") from error
    return replace(newest, graph=newest.graph and part.sized(newest.graph))


def _keras_names(model: ModelSpec) -> set[str]:
    own = [layer for layer in model.walk() if layer.kind not in (CUSTOM, OPERATION)]
    return {n for layer in own for n in (layer.source_kind, *custom.activation_names(layer.config))}


def _declare_shapes(model: ModelSpec, part: Part, remaining: Callable[[], Sequence[Input]]) -> None:
    """Give the model's own inputs the user's shapes. After a cut, those are for the `remaining`."""
    shapes, layers = part.input_shapes, input_layers(model)
    if not shapes or any(layer.config.get("time_major") for layer in model.walk()):
        return
    names = model.input_keys or [layer.name for layer in layers]
    sources = dict(zip(names, layers, strict=True))
    if part.inputs or (part.outputs and len(shapes) < len(names)):
        names = [spec.name for spec in remaining()]
    if len(shapes) != len(names):
        raise ConversionError(
            f"it needs one input shape for each of {names}, but got {len(shapes)}."
        )
    for name, shape in zip(names, shapes, strict=True):
        if name in sources:
            declare_shape(sources[name], shape)


def _lower_as(
    model: ModelSpec,
    writer: Writer,
    custom_layers: custom.CustomLayers,
    dtype: Precision,
    part: Part,
    given: tuple[Input, ...],
    release: Release,
) -> Lowered:
    def attempt(inputs: tuple[Input, ...]) -> Lowered:
        walk = Walk(model, writer, release, dtype, custom_layers, part)
        outputs = walk.run(inputs)
        if walk.failures and not part.is_cut:
            return Lowered(walk, inputs, None, list(walk.failures.values()))
        graph = part.cut_from(_assemble(walk, inputs, outputs))
        failures = walk.failures_of(graph.nodes, graph.outputs)
        return Lowered(walk, graph.inputs, None if failures else graph, failures)

    candidates, attempts = [given] if given else list(dict.fromkeys(candidate_inputs(model))), []
    if having_lost("output_padding", model):
        attempt(candidates[-1])  # only in the declared sizes can recorded lengths be checked
    for lowered in map(attempt, candidates):
        if lowered.graph:
            return lowered
        attempts.append(lowered)
    # Report in the declared sizes, and only what no choice of inputs avoids.
    return min(attempts[-2:], key=lambda lowered: len(lowered.failures))


def _assemble(walk: Walk, inputs: tuple[Input, ...], outputs: list[Tensor]) -> Graph:
    """The graph of the nodes that the outputs need, or that a cut may."""
    # Training leaves padded steps out of the loss, so known masks are kept too.
    unknown = {*walk.unknown_masks, *walk.failures}
    for node in walk.builder.nodes if unknown else ():
        if unknown.intersection(node.inputs):
            unknown.update(node.outputs)
    masks = [None if y.mask is None or y.mask.name in unknown else y.mask.name for y in outputs]
    calls = [call._replace(mask=None) if call.mask in unknown else call for call in walk.calls]
    names = tuple(y.name for y in outputs)
    wanted = [*names, *masks]
    if walk.part.is_cut:
        wanted += [name for call in calls for name in (*call.outputs, call.mask)]
    nodes = needed_nodes(walk.builder.nodes_in(walk.dtype), wanted)
    values = {spec.name for spec in inputs}.union(*(node.outputs for node in nodes))
    metadata: dict[str, Any] = {
        "writer": str(walk.writer),
        "input_dtypes": input_dtypes(walk.model),
        "output_masks": masks,
        "frozen_layers": sorted(walk.frozen),
        # What an export needs to hand the model back as it was.
        "functional": walk.model.functional,
        "keyed_inputs": walk.model.input_keys is not None,
        "output_keys": walk.model.output_keys,
    }
    if walk.supplied_layers:
        metadata["supplied_layers"] = sorted(walk.supplied_layers)
    states = {node.name: walk.states[node.name] for node in nodes if node.name in walk.states}
    return Graph(inputs, nodes, names, surviving_calls(calls, values), metadata, walk.dtype, states)


def require_same(ours: Lowered, theirs: Lowered, release: Release) -> None:
    mine, other = computation(ours.graph), computation(theirs.graph)
    if mine != other:
        differing = (a for a, b in zip(mine, other, strict=False) if a != b)
        layer = next(differing, mine[-1] if mine else [""])[0]
        writer = ours.walk.writer
        raise ConversionError(
            f"what layer {layer!r} computes depends on the version that saved it, "
            f"{writer.why_unknown}."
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
        settings = [
            computation(x) if isinstance(x, Graph) else x for x in node.op.settings().values()
        ]
        return node.layer, node.op.kind, settings, wiring, repr(scalars)

    return [describe(node) for node in graph.nodes if needed.intersection(node.outputs)]
