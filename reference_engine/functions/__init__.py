"""Activations and cells, written once for arrays, SIMD vectors and traced values."""
