"""Ordinary NumPy code, recorded as engine ops.

Lowerings, operator nodes and users' custom layers are all written against `Tensor`.
"""

from kerasbridge.tracing import arithmetic, movement, products
from kerasbridge.tracing.builder import Builder
from kerasbridge.tracing.tensor import Size, Tensor, Traced, TraceError, apply, apply_all, lift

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
