"""A better start for the copy of a `reset_after` GRU than its summed biases, in closed form."""

from dataclasses import replace

import numpy as np

from reference_engine.ir.graph import Graph, operands
from reference_engine.ops import GRU, Op
from reference_engine.ops.bptt import ResetAfterTape
from reference_engine.training.backprop import Backprop
from reference_engine.utils.arrays import Array

_RIDGE = 1e-3


def with_solved_candidates(original: Graph, strict: Graph, inputs: list[Array]) -> Graph:
    """`strict`, with each GRU's candidate weights fitted to the original's by least squares."""
    values = Backprop(original, [], original.outputs).forward(inputs)[0]
    solved = {}
    for node in original.nodes:
        if isinstance(op := node.op, GRU) and op.reset_after and node.outputs[0] in values:
            x, *rest = operands(node, values)
            mask, initial = rest[0] if rest else None, rest[1:]
            tape = ResetAfterTape(op, x, mask, initial or op.zero_state(x.shape))
            solved[node.name] = _solved(strict.ops[node.name], tape)
    return strict.with_ops(solved)


def _solved(op: Op, tape: ResetAfterTape) -> Op:
    """Least squares from `[x, 1, r * h]` to `r * (h @ U + recurrent_bias)`."""
    real = np.ones((tape.steps, tape.h.shape[-1]), bool) if tape.mask is None else tape.mask
    reads, r, product = (
        steps.swapaxes(1, 2)[real].astype(np.float64)
        for steps in (tape.reads[:-1], tape.after[:, 1], tape.scaled)
    )
    reads[:, -tape.units :] *= r
    reads[:, tape.width] = "bias" in op.parameter_names
    missing = r * product - reads[:, -tape.units :] @ tape.from_candidate
    gram = reads.T @ reads
    gram += np.diag(_RIDGE * np.diag(gram) + 1e-3)  # what the data leaves open stays as it is
    matrix = tape.matrix.copy()
    matrix[:, tape.both :] += np.linalg.solve(gram, reads.T @ missing)
    return replace(op, weights=tape.split(matrix))
