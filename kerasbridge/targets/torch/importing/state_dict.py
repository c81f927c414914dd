"""PyTorch's tensors in the fused layout."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, takewhile
from typing import Any

import numpy as np

from kerasbridge.errors import ConversionError
from kerasbridge.gates import fuse_gru_biases, reorder
from kerasbridge.targets.stored import Contents, Half, StoredOp, cell_kind
from reference_engine.functions.activations import LINEAR, SIGMOID, TANH, Activation

Tensors = Mapping[str, np.ndarray]
_NAME_LAYERS = 'Name each layer after its module, as in model.add(layer, name="encoder").'


def contents(tensors: Tensors, layer_names: Sequence[str]) -> Contents:
    """A state_dict holds no running order. Names give it, or else numbers: `fc1`, `fc2`."""
    modules: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for key, array in tensors.items():
        module, _, role = key.rpartition(".")
        modules[module][role] = array
    # DataParallel and torch.compile put these in front.
    plain = {name: re.sub(r"^((module|_orig_mod)\.)+", "", name) for name in modules}
    positions = {name: index for index, name in reversed(list(enumerate(layer_names)))}
    named = positions.keys() >= set(plain.values())

    def rank(name: str) -> Any:
        numbers = [(len(digits), digits) for digits in re.findall("[1-9][0-9]*|0", name)]
        return positions[plain[name]] if named else numbers

    series: dict[str, list[StoredOp]] = defaultdict(list)
    for name in sorted(modules, key=rank):
        series["" if named else re.sub("[0-9]+", "#", name)] += ops_of(name, modules[name])
    return Contents(list(series.values()), _NAME_LAYERS)


def ops_of(name: str, tensors: Tensors) -> list[StoredOp]:
    """The ops of one module, in running order."""
    left = dict(tensors)
    try:
        if any(role.startswith("weight_ih") for role in left):
            found = list(_recurrent(name, left))
        else:
            found = [StoredOp(name, _other(left))]
    except (KeyError, ValueError):
        found = []
    if left or not found:
        listed = ", ".join(f"{role!r:.40} {array.shape}" for role, array in [*tensors.items()][:8])
        raise ConversionError(
            f"the module {name!r:.80} holds {listed}.\nOnly the plain tensors of RNN, LSTM, GRU, "
            "their cells, Linear, Embedding, LayerNorm and BatchNorm are read."
        )
    return found


def _other(left: dict[str, np.ndarray]) -> dict[str, list[np.ndarray]]:
    weight = left.pop("weight")
    if "running_mean" in left:
        left.pop("num_batches_tracked", None)
        return {"BatchNorm": [weight, *map(left.pop, ("bias", "running_mean", "running_var"))]}
    if weight.ndim == 1:
        return {"LayerNorm": [weight, left.pop("bias", np.zeros_like(weight))]}
    if weight.ndim != 2:
        raise ValueError("not a matrix")
    if "bias" in left:
        return {"Dense": [weight.T, left.pop("bias")[None]]}
    return {"Dense": [weight.T], "Embedding": [weight]}


def _recurrent(name: str, left: dict[str, np.ndarray]) -> Iterator[StoredOp]:
    stacked = takewhile(lambda level: f"weight_ih{level}" in left, (f"_l{k}" for k in count()))
    for level in list(stacked) or [""]:  # a cell has no levels
        halves: dict[str, Half] = {level: None}
        if f"weight_ih{level}_reverse" in left:
            halves = {level: "forward", f"{level}_reverse": "backward"}
        projections = []
        for suffix, half in halves.items():
            projection = left.pop(f"weight_hr{suffix}", None)
            yield _cell(name + level, left, suffix, half, projection)
            projections += [] if projection is None else [projection.T]
        if len(projections) > 1:
            zeros = np.zeros_like(projections[0])
            projections = [np.block([[projections[0], zeros], [zeros, projections[1]]])]
        for kernel in projections:
            yield StoredOp(
                f"{name}{level} projection", {"Dense": [kernel]}, {"activation": [LINEAR]}
            )


def _cell(
    name: str, left: dict[str, np.ndarray], suffix: str, half: Half, projection: np.ndarray | None
) -> StoredOp:
    """With a projection, the state is the `h` before it, and the recurrent kernel includes it."""
    roles = ["weight_ih", "weight_hh"]
    if f"bias_ih{suffix}" in left:
        roles += ["bias_ih", "bias_hh"]
    arrays = [left.pop(role + suffix).T for role in roles]
    if {array.dtype.kind for array in arrays} != {"f"}:
        raise ValueError("not floats")
    if projection is not None:
        arrays[1] = projection.T.astype(np.float64) @ arrays[1]
    if (kind := cell_kind(arrays[1].shape)) is None or not all(array.ndim for array in arrays):
        raise ValueError("not a cell")
    kernel, recurrent, *biases = (reorder(array, kind, "torch", "fused") for array in arrays)
    if biases:
        for_input, for_state = np.stack(biases, dtype=np.float64)
        fused = fuse_gru_biases(for_input, for_state) if kind == "GRU" else {}
        biases = list(fused.values()) or [(for_input + for_state)[None]]
    settings: dict[str, list[Any]] = {
        "activation": [TANH, Activation("relu")] if kind == "SimpleRNN" else [TANH],
        "gate_activation": [SIGMOID],
        "reset_after": [True],
        "reverse": [half == "backward"],
    }
    return StoredOp(name, {kind: [kernel, recurrent, *biases]}, settings, half)
