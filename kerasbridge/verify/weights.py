"""A converted graph's weights against those of a fresh conversion.

No inputs reach every row of a large embedding, or the recurrent kernel of a model of one step.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kerasbridge.verify.errors import Error, along, distance, measure
from reference_engine.functions.activations import Activation
from reference_engine.ir.graph import Graph, Node
from reference_engine.utils.arrays import Array


class Edit(NamedTuple):
    error: Error
    note: str


def edits(converted: Graph, fresh: Graph) -> dict[str, Edit]:
    """The worst one in each layer that has any."""
    found: dict[str, list[Edit]] = defaultdict(list)
    for node, original in _partners(converted, fresh):
        found[node.layer] += _edits(node, original)
    return {
        layer: max(all_edits, key=lambda edit: edit.error.relative)
        for layer, all_edits in found.items()
        if all_edits
    }


def _edits(node: Node, original: Node) -> Iterator[Edit]:
    # The inputs may never raise a mask that starts behind weights.
    if hasattr(node.op, "masked_output") and any(original.inputs[1:2]) > any(node.inputs[1:2]):
        cause = f"{node.name} has lost its mask"
        yield Edit(Error(math.inf, math.inf, cause), cause)
    for role, ours in node.op.weights.items():
        if not np.array_equal(ours, theirs := original.op.weights[role], equal_nan=True):
            scales = {axis: along(np.abs(theirs), axis) for axis in range(theirs.ndim)}
            error = measure([[ours]], [[theirs]], [scales])._replace(place="")
            yield Edit(error, f"{node.name}/{role} is not the original's{_rows(ours, theirs)}")


def _rows(ours: Array, theirs: Array) -> str:
    if ours.ndim < 2:
        return ""
    rows = np.flatnonzero(along(distance(ours, theirs), 0))
    if len(rows) in (0, len(ours)):
        return ""
    return f" in {len(rows):,} of its {len(ours):,} rows, first in row {rows[0]}"


def _partners(converted: Graph, fresh: Graph) -> Iterator[tuple[Node, Node]]:
    """Among ops of one form, partners go by name or, in a model with other names, by order."""
    theirs = _by_form(fresh)
    for form, nodes in _by_form(converted).items():
        originals = theirs.get(form, {})
        yield from ((nodes[name], originals[name]) for name in nodes if name in originals)
        renamed = [node for name, node in nodes.items() if name not in originals]
        left = [node for name, node in originals.items() if name not in nodes]
        if len(renamed) == len(left):
            yield from zip(renamed, left, strict=True)


def _by_form(graph: Graph) -> dict[str, dict[str, Node]]:
    """Weights mean the same only in the same formula: x / 2 is also x * 0.5, and larger weights
    make up for a hard sigmoid of a lower slope."""
    formulas = defaultdict(list)
    for node in graph.nodes:
        formulas[node.layer].append(getattr(node.op, "function", node.op.kind))
    forms: dict[str, dict[str, Node]] = defaultdict(dict)
    for node in graph.nodes:
        if node.op.weights:
            op = node.op
            functions = [value for value in op.settings().values() if isinstance(value, Activation)]
            formula = formulas[node.layer] if op.kind == "Constant" else [op.kind, *functions]
            forms[f"{formula} {op.weight_shapes()}"].setdefault(node.name, node)
    return forms
