"""Ordinary NumPy code, recorded as engine ops.

Lowerings, operator nodes and users' custom layers are all written against `Tensor`.
"""

from reference_engine.ir.builder import Builder
from reference_engine.ir.tensor import Size, Tensor, Traced, TraceError, apply, apply_all, lift
from reference_engine.tracing import arithmetic, movement, products

__all__ = [
    "Builder",
    "Size",
    "Tensor",
    "TraceError",
    "Traced",
    "apply",
    "apply_all",
    "arithmetic",
    "lift",
    "movement",
    "products",
]
