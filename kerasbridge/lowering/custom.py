"""Layers whose code is not Keras' own. The user supplies it as NumPy, which is traced."""

import inspect
import keyword
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kerasbridge.lowering.layer import Blocker, Layer
from kerasbridge.spec import LayerSpec, leaves, map_leaves
from kerasbridge.tracing import Tensor, Traced, TraceError, lift
from kerasbridge.tracing.movement import take
from kerasbridge.tracing.tensor import builder_of
from reference_engine.errors import ShapeError

CustomLayers = Mapping[str, Callable[..., Any]]


class Weight(np.ndarray):
    """A stored array that traced ids can index, as in `weights[0][ids]`."""

    def __getitem__(self, key: Any) -> Any:
        if any(isinstance(part, Traced) for part in leaves(key)):
            return lift(builder_of(leaves(key)), np.asarray(self))[_as_ids(key)]
        return super().__getitem__(key)

    def take(self, indices: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(indices, Tensor):
            return take(np.asarray(self), indices, axis)
        return super().take(indices, axis, *args, **kwargs)


def _as_ids(key: Any) -> Any:
    """Keras feeds token ids as floats."""
    return key.astype(int) if isinstance(key, Tensor) and key.kind == "float" else key


def supplied_for(spec: LayerSpec, custom: CustomLayers) -> Callable[..., Any] | None:
    """The user's function for a layer: by its name, or else by its class."""
    names = (spec.name, spec.source_kind, spec.source_kind.rpartition(">")[2])
    return next((custom[name] for name in names if name in custom), None)


def call_supplied(
    function: Callable[..., Any], inputs: list[Any], offered: Mapping[str, Any]
) -> Any:
    """Call a user's function with a layer's inputs, and those of `offered` that it declares."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a built-in, such as np.tanh
        return function(*inputs)
    named = {name: value for name, value in offered.items() if name in parameters}
    positional = [p for p in parameters.values() if p.name not in named]
    required = [p for p in positional if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    as_list = (
        len(inputs) > 1
        and len(required) == 1
        and required[0].kind is not required[0].VAR_POSITIONAL
    )
    return function(*([inputs] if as_list else inputs), **named)


def lower_supplied(layer: Layer, function: Callable[..., Any]) -> Any:
    inputs = [layer.tensor(x) for x in leaves(layer.args)]
    explicit = layer.kwargs.get("mask")
    masks = [x.mask for x in inputs] if explicit is None else leaves(explicit)
    offered = {
        **(layer.spec.config.get("arguments") or {}),  # a Lambda's
        **layer.kwargs,
        "weights": [a.view(Weight) for part in layer.spec.walk() for a in part.weights.values()],
        "config": layer.spec.config,
        "mask": masks[0] if len(masks) == 1 or all(mask is None for mask in masks) else masks,
    }
    result = traced_call(lambda: call_supplied(function, inputs, offered))
    if not all(isinstance(y, Tensor | np.ndarray | np.generic) for y in leaves(result)):
        raise Blocker(f"the supplied function returned {result!r:.60}, not an array")
    layer.note("supplied by the user")
    return map_leaves(lambda y: _with_mask(layer, function, layer.tensor(y), masks[0]), result)


def traced_call(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:
        cause = error if isinstance(error, TraceError | ShapeError) else repr(error)
        raise Blocker(f"the supplied function failed: {cause}") from error


def _with_mask(layer: Layer, function: Any, y: Tensor, mask: Tensor | None) -> Tensor:
    """Whether a custom layer passes its mask on is in its code, so the user has to say."""
    plain_lambda = layer.kind == "Lambda" and not layer.spec.config.get("mask")
    keeps = getattr(function, "supports_masking", False if plain_lambda else None)
    if mask is None or keeps is False or y.dims[: mask.ndim] != mask.dims:
        return y.with_mask(None)
    question = (
        "a later layer would use its mask, and the file does not say whether it passes the mask "
        "on; set `your_function.supports_masking` to True or False, as in the Keras class"
    )
    return y.with_mask(mask if keeps else layer.context.doubt(mask, question))


def template(needs: Mapping[str, Layer]) -> str:
    """A `--custom` file to fill in. Text from the model appears only through `ascii`."""
    lines, entries = ["import numpy as np"], list[tuple[str, str]]()
    for key, layer in needs.items():
        name = re.sub(r"\W|^(?=\d)", "_", key.encode("ascii", "replace").decode()).lower()
        taken = keyword.iskeyword(name) or name in ("np", "", *dict(entries).values())
        name = f"{name}_{len(entries)}" if taken else name
        entries.append((key, name))
        own = key in (layer.spec.name, layer.spec.source_kind)
        inputs = [x for x in leaves(layer.args) if isinstance(x, Tensor)] if own else []
        names = [f"x{n}" for n in range(len(inputs))] if inputs[1:] else ["x"]
        weights = layer.spec.weights if own else {}
        extras = ["weights"] * bool(weights) + ["config"] * (own and layer.kind != "Lambda")
        extras += ["mask"] * any(x.mask is not None for x in inputs)
        lines += ["", "", f"def {name}({', '.join(names + extras)}):"]
        lines += [
            f"    # {n}: {x.dims}" for n, x in zip(names, inputs, strict=False) if not x.guessed
        ]
        lines += [
            f"    # weights[{n}]: {label!a} {array.shape}"
            for n, (label, array) in enumerate(weights.items())
        ]
        lines.append("    raise NotImplementedError")
    pairs = ", ".join(f"{key!a}: {name}" for key, name in entries)
    return "\n".join([*lines, "", "", f"custom_layers = {{{pairs}}}"])
