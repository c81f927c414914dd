"""Proof, layer by layer, that a conversion computes what Keras does."""

from kerasbridge.verify.result import Result
from kerasbridge.verify.verification import verify

__all__ = ["Result", "verify"]
