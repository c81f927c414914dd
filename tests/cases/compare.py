"""How close is close enough."""

import numpy as np

from tests.cases.case import flat
from tests.cases.writer import arranged

TOLERANCES = {"float64": 1e-10, "float32": 1e-5, "float16": 5e-3, "bfloat16": 4e-2}
"""Relative to `max(1, largest magnitude)` of each output. The 16-bit ones are about five
units in the last place, since Keras rounds after every operation."""


def predictions(case, model, inputs):
    """An engine model's outputs, laid out as `Writer.run` lays out those of Keras."""
    return flat([model.predict(arranged(case, inputs)) for _ in range(1 + case.stateful)])


def assert_matches(actual, expected, precision="float32"):
    actual = flat(actual)
    assert len(actual) == len(expected), f"{len(actual)} outputs, not {len(expected)}"
    faults = mismatches(actual, expected, precision)
    assert not faults, "\n".join(faults)


def mismatches(actual, expected, precision="float32"):
    """A line for each output whose shape or values differ."""
    faults = [difference(*pair, TOLERANCES[precision]) for pair in zip(actual, expected)]
    return [f"output {index}: {fault}" for index, fault in enumerate(faults) if fault]


def difference(actual, expected, tolerance):
    actual, expected = np.asarray(actual, "float64"), np.asarray(expected, "float64")
    if actual.shape != expected.shape:
        return f"shape {actual.shape}, not {expected.shape}"
    bound = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=1)
    wrong = ~np.isclose(actual, expected, rtol=0, atol=bound, equal_nan=True)
    if not wrong.any():
        return None
    worst = np.abs(actual - expected)[wrong].max()
    first = np.argwhere(wrong)[0].tolist()
    return f"off by {worst:.3g} (bound {bound:.3g}) in {wrong.sum()} of {wrong.size}, from {first}"
