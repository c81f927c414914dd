"""A SIMD register that passes for a NumPy array.

Arithmetic on a `Vector` writes the instructions for it. Calling `cells.lstm` or an activation
function on vectors therefore compiles that very function.
"""

import math
from functools import partialmethod
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from reference_engine.fast.target import LANES

FLOATS = ir.VectorType(ir.FloatType(), LANES)
BITS = ir.VectorType(ir.IntType(32), LANES)
VectorOperand: TypeAlias = "Vector | float"


class Vector(np.lib.mixins.NDArrayOperatorsMixin):
    """`LANES` floats in a register."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    @classmethod
    def filled(cls, builder: ir.IRBuilder, value: float) -> "Vector":
        return cls(builder, FLOATS([float(value)] * LANES))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: VectorOperand) -> Any:
        vectors = (x if isinstance(x, Vector) else self.filled(self.builder, x) for x in operands)
        return getattr(Vector, f"_{ufunc.__name__}")(*vectors)

    def across(self, combine: np.ufunc) -> Any:
        """All lanes combined, in every lane."""
        result = self
        for bit in range(LANES.bit_length() - 1):
            partners = BITS([lane ^ 1 << bit for lane in range(LANES)])
            swapped = self.builder.shuffle_vector(result.value, result.value, partners)
            result = combine(result, Vector(self.builder, swapped))
        return result

    def _arithmetic(self, instruction: str, other: "Vector") -> "Vector":
        # Fusing a product into a sum is the only liberty: NaN and infinity keep their meaning.
        emit = getattr(self.builder, instruction)
        return Vector(self.builder, emit(self.value, other.value, flags=["contract"]))

    _add = partialmethod(_arithmetic, "fadd")
    _subtract = partialmethod(_arithmetic, "fsub")
    _multiply = partialmethod(_arithmetic, "fmul")
    _divide = partialmethod(_arithmetic, "fdiv")

    def _extreme(self, loses: str, other: "Vector") -> "Vector":
        """Either operand's NaN passes on, as in NumPy."""
        builder = self.builder
        replaced = builder.fcmp_ordered(loses, self.value, other.value)
        replaced = builder.or_(replaced, builder.fcmp_unordered("uno", other.value, other.value))
        return Vector(builder, builder.select(replaced, other.value, self.value))

    _maximum = partialmethod(_extreme, "<")
    _minimum = partialmethod(_extreme, ">")

    def _negative(self) -> "Vector":
        return Vector(self.builder, self.builder.fneg(self.value))

    def _intrinsic(self, name: str, *operands: "Vector") -> "Vector":
        values = (operand.value for operand in operands)
        return Vector(self.builder, call_llvm(self.builder, f"{name}.v{LANES}f32", FLOATS, *values))

    def _absolute(self) -> "Vector":
        return self._intrinsic("fabs", self)

    def _sign(self) -> "Vector":
        unit = self._intrinsic("copysign", self.filled(self.builder, 1), self)
        signed = self.builder.fcmp_ordered("!=", self.value, FLOATS(None))  # neither zero nor NaN
        return Vector(self.builder, self.builder.select(signed, unit.value, self.value))

    def _exp(self) -> "Vector":
        half_power, rest = _split_exp(self)
        return half_power * (2 * rest + 2)

    def _expm1(self) -> "Vector":
        return 2 * _half_expm1(self)

    def _tanh(self) -> "Vector":
        # From expm1, which keeps the relative accuracy near 0. Beyond 10 the result is exactly 1.
        half = _half_expm1(self + self, highest=20.0)
        return half / (half + 1)


_ROUNDER = 1.5 * 2**23 + 126  # adding it leaves an integer, plus 126, in the lowest bits
_LN2_HIGH = 355 / 512  # short, so that its product with an exponent is exact
# (expm1(r) - r) / r**2 for |r| <= ln(2) / 2, fitted to a relative error of 1.4e-8 in expm1.
_SERIES = (0.499999982, 0.166665435, 0.0416672005, 0.00836654117, 0.00138825231)


def _split_exp(x: Any, highest: float = 89.0) -> tuple[Any, Any]:
    """`2**(n - 1)` and `q` such that `exp(x) = 2**n * (1 + q)`.

    Halving the power lets it span the whole range: it is zero for the lowest `x`, and finite for
    the highest, where the product overflows just as `exp` does.
    """
    x = np.minimum(np.maximum(x, -87.5), highest)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HIGH - n * (math.log(2) - _LN2_HIGH)
    square, (c0, c1, c2, c3, c4) = r * r, _SERIES
    series = (c4 * square + (c3 * r + c2)) * square + (c1 * r + c0)
    builder = x.builder
    exponent = builder.shl(builder.bitcast(rounded.value, BITS), BITS([23] * LANES))
    return Vector(builder, builder.bitcast(exponent, FLOATS)), series * square + r


def _half_expm1(x: Vector, highest: float = 89.0) -> Any:
    half_power, rest = _split_exp(x, highest)
    return half_power * rest + (half_power - 0.5)


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Write a call of the LLVM intrinsic of that name."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments)


# The activations that use no other NumPy functions than those above.
ACTIVATIONS = frozenset(
    "linear relu relu6 leaky_relu elu celu selu tanh sigmoid hard_sigmoid hard_tanh softsign "
    "exponential silu hard_silu gelu gelu_tanh".split()
)
