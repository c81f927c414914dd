"""The TensorFlow kernels that a TensorFlowOpLayer names, with their NodeDef attributes."""

from base64 import b64decode
from functools import reduce
from typing import Any

import numpy as np

from kerasbridge.reader.dialects.binding import snake_case
from kerasbridge.reader.lowering.operators import common
from kerasbridge.reader.lowering.operators.common import Function, axes
from kerasbridge.reader.lowering.operators.tf_functions import FUNCTIONS

_TYPE_ATTRIBUTES = {"SrcT", "Index", "N", "Truncate", "out_type", "output_type", "num_split", "num"}
_TYPE_ATTRIBUTES |= {
    "incompatible_shape_error",
    "index_type",
    "grad_a",
    "grad_b",
    "grad_x",
    "grad_y",
}


def attributes(node: dict[str, Any]) -> dict[str, Any]:
    """The attributes that say more than the types and counts of the operands."""
    found = {}
    for name, entry in node.get("attr", {}).items():
        if name == "num_split" and node["op"] == "Split":
            found[name] = int(entry["i"])
        elif name not in _TYPE_ATTRIBUTES and not name.startswith(("T", "_")):
            ((kind, content),) = entry.items()
            if kind == "s":
                content = b64decode(content).decode()
            elif kind == "list":
                content = [int(n) for n in content.get("i", [])]
            found[name] = int(content) if kind == "i" else content
    return found


def _batch_matmul(a: Any, b: Any, adj_x: bool = False, adj_y: bool = False) -> Any:
    return common.matmul(a, b, adj_x, adj_y)


_SAME_NAME = """Abs Sign Square Sqrt Rsqrt Reciprocal Exp Expm1 Log Log1p Floor Ceil Round Sin
Cos Tan Sinh Cosh Tanh Asin Acos Atan Atan2 Erf Sigmoid Softplus Softsign Add Pow Maximum
Minimum Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot
SquaredDifference StopGradient"""
_OTHER_NAME = {
    "AddV2": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "RealDiv": "divide",
    "DivNoNan": "divide_no_nan",
    "FloorDiv": "floordiv",
    "FloorMod": "mod",
    "Neg": "negative",
    "Identity": "identity",
    "IsNan": "is_nan",
    "ClipByValue": "clip_by_value",
    "LeakyRelu": "nn.leaky_relu",
    "MatMul": "linalg.matmul",
    "IsInf": "is_inf",
    "IsFinite": "is_finite",
    "MirrorPad": "pad",
    "DepthToSpace": "nn.depth_to_space",
    "SpaceToDepth": "nn.space_to_depth",
    "ReverseV2": "reverse",
    "MatrixBandPart": "linalg.band_part",
    "EuclideanNorm": "reduce_euclidean_norm",
    "EnsureShape": "ensure_shape",
    "ArgMax": "argmax",
    "ArgMin": "argmin",
}

KERNELS: dict[str, Function] = {
    **{name: FUNCTIONS[snake_case(name)] for name in _SAME_NAME.split()},
    **{name: FUNCTIONS[function] for name, function in _OTHER_NAME.items()},
    **{
        name: FUNCTIONS[f"reduce_{name.lower()}"]
        for name in "Sum Mean Max Min Prod Any All".split()
    },
    **{
        n: FUNCTIONS[f"nn.{snake_case(n)}"]
        for n in "Relu Relu6 Elu Selu Softmax LogSoftmax BiasAdd".split()
    },
    **{
        name: FUNCTIONS[snake_case(name)]
        for name in "Reshape ExpandDims Transpose Tile Slice Pad Cumsum Shape Range Fill".split()
    },
    **{name: FUNCTIONS[snake_case(name)] for name in "ZerosLike OnesLike BroadcastTo Roll".split()},
    "AddN": lambda *terms: reduce(np.add, terms),
    "Cast": lambda operand, DstT: common.cast(operand, DstT),
    "ResizeBilinear": FUNCTIONS["image.resize_bilinear"],
    "ResizeNearestNeighbor": FUNCTIONS["image.resize_nearest_neighbor"],
    "SelectV2": common.where,
    "Select": common.select,
    "BatchMatMul": _batch_matmul,
    "BatchMatMulV2": _batch_matmul,
    "StridedSlice": FUNCTIONS["strided_slice"],
    "Squeeze": lambda x, squeeze_dims=(): np.squeeze(x, axes(squeeze_dims) or None),
    "ConcatV2": lambda *operands: common.concatenate(operands[:-1], operands[-1]),
    "Pack": lambda *values, axis=0: common.stack(values, axis),
    "Unpack": common.unstack,
    "Split": lambda axis, x, num_split: common.split(x, num_split, axis),
    "SplitV": common.split,
    "PadV2": lambda x, paddings, fill: common.pad(x, paddings, "constant", fill),
    "GatherV2": lambda params, indices, axis, batch_dims=0: FUNCTIONS["gather"](
        params, indices, None, axis, batch_dims
    ),
    "OneHot": FUNCTIONS["one_hot"],
}
