"""The TensorFlow kernels that a TensorFlowOpLayer names, with their NodeDef attributes."""

from base64 import b64decode
from functools import reduce
from typing import Any

import numpy as np

from kerasbridge.reader.dialects.binding import snake_case
from kerasbridge.reader.lowering.images import resize
from kerasbridge.reader.lowering.layer import Blocker
from kerasbridge.reader.lowering.operators import common
from kerasbridge.reader.lowering.operators.common import ELEMENTWISE, REDUCTIONS, Function, axes
from kerasbridge.reader.lowering.operators.tf_functions import FUNCTIONS
from kerasbridge.reader.spec import ShapeOf
from reference_engine.tracing.movement import unstack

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


def _strided_slice(x: Any, begin: Any, end: Any, strides: Any, **masks: int) -> Any:
    key: list[Any] = []
    for place, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bits = {name.removesuffix("_mask") for name, mask in masks.items() if mask >> place & 1}
        if "ellipsis" in bits or "new_axis" in bits:
            key.append(... if "ellipsis" in bits else None)
        elif "shrink_axis" in bits:
            key.append(start)
        else:
            key.append(
                slice(None if "begin" in bits else start, None if "end" in bits else stop, step)
            )
    return common.getitem(x, tuple(key))


def _batch_matmul(a: Any, b: Any, adj_x: bool = False, adj_y: bool = False) -> Any:
    return common.matmul(a, b, adj_x, adj_y)


def _select(condition: Any, a: Any, b: Any) -> Any:
    """Unlike its successor, it lines the condition up with the first axes."""
    return np.where(np.expand_dims(condition, tuple(range(condition.ndim, np.ndim(a)))), a, b)


def _resize(method: str) -> Function:
    def call(
        x: Any, size: Any, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Any:
        if align_corners:
            raise Blocker("it resizes with align_corners, which is not supported")
        return resize(x, size, method, half_pixel=half_pixel_centers)

    return call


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
    "FloorDiv": "floor_divide",
    "FloorMod": "mod",
    "Neg": "negative",
    "Identity": "identity",
    "IsNan": "isnan",
    "SelectV2": "where",
    "ClipByValue": "clip_by_value",
    "LeakyRelu": "nn.leaky_relu",
    "MatMul": "linalg.matmul",
    "IsInf": "isinf",
    "IsFinite": "isfinite",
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
    **{name: ELEMENTWISE[snake_case(name)] for name in _SAME_NAME.split()},
    **{name: FUNCTIONS[function] for name, function in _OTHER_NAME.items()},
    **{name: REDUCTIONS[name.lower()] for name in "Sum Mean Max Min Prod Any All".split()},
    **{
        n: FUNCTIONS[f"nn.{snake_case(n)}"]
        for n in "Relu Relu6 Elu Selu Softmax LogSoftmax".split()
    },
    **{
        name: FUNCTIONS[snake_case(name)]
        for name in "Reshape ExpandDims Transpose Tile Slice Pad Cumsum Shape Range Fill".split()
    },
    **{name: FUNCTIONS[snake_case(name)] for name in "ZerosLike OnesLike BroadcastTo Roll".split()},
    "AddN": lambda *terms: reduce(np.add, terms),
    "BiasAdd": lambda x, bias, data_format="NHWC": FUNCTIONS["nn.bias_add"](x, bias, data_format),
    "Cast": lambda x, DstT: common.cast(x, DstT),
    "ResizeBilinear": _resize("bilinear"),
    "ResizeNearestNeighbor": _resize("nearest"),
    "Select": _select,
    "BatchMatMul": _batch_matmul,
    "BatchMatMulV2": _batch_matmul,
    "StridedSlice": _strided_slice,
    "Squeeze": lambda x, squeeze_dims=(): np.squeeze(x, axes(squeeze_dims) or None),
    "ConcatV2": lambda *operands: common.concatenate(operands[:-1], operands[-1]),
    "Pack": lambda *values, axis=0: common.stack(values, axis),
    "Unpack": lambda x, axis=0: list(x if isinstance(x, ShapeOf) else unstack(x, axis=axis)),
    "Split": lambda axis, x, num_split: common.split(x, num_split, axis),
    "SplitV": common.split,
    "PadV2": lambda x, paddings, fill: common.pad(x, paddings, "constant", fill),
    "GatherV2": FUNCTIONS["gather"],
    "OneHot": FUNCTIONS["one_hot"],
}
