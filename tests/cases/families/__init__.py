"""The rows, one module per layer family."""

from tests.cases.families import (
    activations,
    attention,
    convolution,
    dense,
    dtypes,
    keras1,
    keras_ops,
    masks,
    merging,
    normalization,
    pooling,
    preprocessing,
    recurrent,
    reshaping,
    structure,
    tf_ops,
)

CASES = [
    *recurrent.ROWS,
    *masks.ROWS,
    *dense.ROWS,
    *activations.ROWS,
    *merging.ROWS,
    *normalization.ROWS,
    *convolution.ROWS,
    *pooling.ROWS,
    *reshaping.ROWS,
    *attention.ROWS,
    *preprocessing.ROWS,
    *structure.ROWS,
    *dtypes.ROWS,
    *tf_ops.ROWS,
    *keras_ops.ROWS,
    *keras1.ROWS,
]
