"""Inputs and state, handled as Keras handles them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


def accept(model: nn.Module, inputs: Any, expected: dict[str, tuple]) -> list[Tensor]:
    """Checked tensors from inputs that come one by one, in a list or in a dictionary."""
    if len(inputs) == 1 and isinstance(inputs[0], dict):
        inputs = [inputs[0][name] for name in expected]
    elif len(inputs) == 1 and isinstance(inputs[0], (list, tuple)):
        inputs = inputs[0] if len(expected) > 1 or hasattr(inputs[0][0], "shape") else inputs
    if len(inputs) != len(expected):
        raise ValueError(f"the model takes the inputs {list(expected)}, but got {len(inputs)}")
    tensors = []
    for x, (name, (shape, dtype)) in zip(inputs, expected.items(), strict=True):
        x = torch.as_tensor(x, dtype=next(model.parameters()).dtype if dtype is float else dtype)
        sizes = zip(shape, x.shape, strict=False)
        if x.ndim != len(shape) or any(want not in (None, have) for want, have in sizes):
            raise ValueError(f"input {name!r} needs shape {shape}, but got {tuple(x.shape)}")
        tensors.append(x)
    return tensors


class Stateful(nn.Module):
    """Row `i` of each batch continues row `i` of the batch before, until `reset_states`."""

    def __init__(self) -> None:
        super().__init__()
        self.reset_states()

    def reset_states(self) -> None:
        self.states: dict[str, Tensor] = {}

    def recall(self, name: str, zeros: Tensor) -> Tensor:
        state = self.states.get(name, zeros)
        if len(state) != len(zeros):
            raise ValueError(f"the state has {len(state)} rows; call reset_states() first")
        return state.to(zeros)

    def remember(self, name: str, state: Tensor) -> None:
        """Gradients stop at the start of each batch, as they do in Keras."""
        self.states[name] = state.detach().clone()


def in_batches(forward: Callable[..., Any], rows: int, inputs: list[Tensor]) -> Any:
    """Run consecutive batches of `rows` rows, so that each continues the one before."""
    if len(inputs[0]) > rows and len(inputs[0]) % rows:
        raise ValueError(f"the model takes batches of {rows} rows, but got {len(inputs[0])} rows")
    results = [forward(*batch) for batch in zip(*(x.split(rows) for x in inputs), strict=True)]
    if isinstance(results[0], list):
        return [torch.cat(parts) for parts in zip(*results, strict=True)]
    return torch.cat(results)
