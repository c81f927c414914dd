"""Masks for torch's recurrent modules, and the loop for the cells that torch lacks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def run_masked(
    rnn: nn.RNNBase, x: Tensor, state: Any = None, *, mask: Tensor, zero_masked: bool = False
) -> Any:
    """Like `rnn(x, state)`, but steps where `mask` is false keep the state, and output it or 0."""
    if state is None:
        state = x.new_zeros(1 + rnn.bidirectional, len(x), rnn.hidden_size)
        state = (state, state) if isinstance(rnn, nn.LSTM) else state

    # Packing knows only padding at the end, so the real steps move to the front.
    lengths, real_first = mask.sum(1), (~mask).byte().argsort(dim=1, stable=True)
    x = torch.where(mask[..., None], x, 0).take_along_dim(real_first[..., None], 1)
    packed = pack_padded_sequence(x, lengths.clamp(min=1).cpu(), True, enforce_sorted=False)
    packed, final = rnn(packed, state)
    y, _ = pad_packed_sequence(packed, True, total_length=x.shape[1])

    # It has no empty rows either. They ran for one step, which is undone here.
    empty = (lengths == 0)[:, None]
    if isinstance(rnn, nn.LSTM):
        final = tuple(torch.where(empty, *pair) for pair in zip(state, final, strict=True))
    else:
        final = torch.where(empty, state, final)

    # Each step shows the last real one in its direction or, before that, the initial state.
    passed, shown = mask.cumsum(1)[..., None], []
    for direction, start in enumerate(state[0] if isinstance(rnn, nn.LSTM) else state):
        index = passed - (mask[..., None].long() if direction else 1)
        half = y.chunk(1 + rnn.bidirectional, -1)[direction]
        half = half.take_along_dim(index.clamp(0, x.shape[1] - 1), 1)
        started = (index >= 0) & (index < lengths[:, None, None])
        shown.append(torch.where(started, half, start[:, None]))
    y = torch.cat(shown, -1)
    return torch.where(mask[..., None], y, 0) if zero_masked else y, final


def scan(
    step: Callable[..., list[Tensor]],
    x: Tensor,
    state: list[Tensor],
    mask: Tensor | None = None,
    reverse: bool = False,
) -> list[Tensor]:
    """The first state after every step, then the final states. A masked step keeps the state."""
    steps, outputs = x.unbind(1), []
    for t in reversed(range(len(steps))) if reverse else range(len(steps)):
        new = step(steps[t], *state)
        if mask is not None:
            reals = [mask[:, t].reshape(-1, *[1] * (part.ndim - 1)) for part in new]
            new = list(map(torch.where, reals, new, state))
        state = new
        outputs.append(state[0])
    return [torch.stack(outputs[::-1] if reverse else outputs, 1), *state]
