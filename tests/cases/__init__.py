"""A table of small Keras models that covers every layer and option.

    k = live("keras3")                      # or "tf_keras"; imports TensorFlow
    for case in cases(k.generation):        # needs no Keras, so it can parametrize tests
        keras_model = k.build(case)         # seeded random values in every weight
        inputs = case.inputs()              # a list of arrays
        expected = k.run(case, keras_model, inputs)
        path, weights = k.save(keras_model, "h5", folder / "model")

        model = kerasbridge.load(path, weights)
        assert_matches(predictions(case, model, inputs), expected, case.precision)

`cases("keras3", "recurrent/", "masks/")` selects by the start of the id. A `stateful` row is called
twice on the same inputs, and both calls' outputs are listed. To add a row, write one `chain`, `fan`
or `graph` (see `case.py`) in the module of its family.
"""

from tests.cases.case import Case, flat
from tests.cases.compare import TOLERANCES, assert_matches, predictions
from tests.cases.families import CASES
from tests.cases.writer import CONTAINERS, Writer, arranged, live

__all__ = [
    "CASES",
    "CONTAINERS",
    "TOLERANCES",
    "Case",
    "Writer",
    "arranged",
    "assert_matches",
    "cases",
    "flat",
    "live",
    "predictions",
]


def cases(generation, *prefixes):
    """The rows for a `Writer.generation`: all, or those whose id starts with a prefix."""
    return [c for c in CASES if generation in c.only and c.id.startswith(prefixes or "")]
