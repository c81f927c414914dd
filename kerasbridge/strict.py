"""The fused layout's own form: sigmoid gates, and GRU with `reset_after=False`."""

from kerasbridge.errors import ConversionError
from reference_engine.functions.activations import SIGMOID
from reference_engine.ir.graph import Graph
from reference_engine.ops import Op

REMEDY = (
    "No exact strict form exists. `kerasbridge refit MODEL --input DATA` trains an approximate one."
)


def strict_violations(op: Op) -> list[str]:
    """Why an op is not in the strict form; empty if it is."""
    reasons = []
    if (gate := getattr(op, "gate_activation", SIGMOID)) != SIGMOID:
        reasons.append(f"its gates use {gate}, not sigmoid")
    if getattr(op, "reset_after", False):
        reasons.append("it is a GRU with reset_after=True")
    return reasons


def require_strict(graph: Graph) -> None:
    found = {node.layer: reasons for node in graph.nodes if (reasons := strict_violations(node.op))}
    if found:
        lines = [f"  layer {layer!r}: {' and '.join(why)}" for layer, why in found.items()]
        raise ConversionError("\n".join(["The model is not in the strict form:", *lines, REMEDY]))
