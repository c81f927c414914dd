"""What a graph remembers of the source's dropout, for targets that can go on training."""

from reference_engine.graph import Graph


def dropout_rate(graph: Graph, layer: str) -> float:
    """0 where none is recorded. A fused file's metadata may hold anything."""
    rates = graph.metadata.get("dropout")
    match rates.get(layer) if isinstance(rates, dict) else None:
        case {"rate": float(rate)} if 0 < rate < 1:
            return rate
    return 0.0
