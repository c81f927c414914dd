"""The operator nodes' functions, as a program calls them."""

from functools import cache
from typing import Any

from kerasbridge.keras.tensors import Function, symbolic_among, unwrap, wrap
from kerasbridge.reader.lowering.layer import unmasked
from kerasbridge.reader.lowering.operators.tf_functions import FUNCTIONS
from reference_engine.utils.trees import map_leaves


@cache
def operator_function(name: str) -> Function:
    def call(*args: Any) -> Any:
        if (symbolic := symbolic_among(args)) is not None:
            return symbolic.record(call, args, {})
        return wrap(map_leaves(unmasked, FUNCTIONS[name](*unwrap(args))))

    return call
