"""The vector registers of the processor that Numba compiles for."""

from typing import Any

from llvmlite import binding
from numba.core.registry import cpu_target

PROCESSOR: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
IS_X86 = PROCESSOR[0].startswith("x86")

_PROBE = """
define <16 x float> @probe(<16 x float> %x) {
  %y = fadd <16 x float> %x, %x
  ret <16 x float> %y
}
"""


def _lanes() -> int:
    """Ask LLVM, since a processor's name implies features that the list need not spell out."""
    triple, name, features = PROCESSOR
    machine = binding.Target.from_triple(triple).create_target_machine(name, features)
    assembly = machine.emit_assembly(binding.parse_assembly(_PROBE))
    return 16 if "zmm" in assembly else 8 if "ymm" in assembly else 4


LANES = _lanes()  # float32 values in a register
REGISTERS = 16 if IS_X86 and LANES < 16 else 32


def vectors(count: Any) -> Any:
    """How many vectors hold `count` values; `count` is an integer or a `Word`."""
    return (count + LANES - 1) // LANES
