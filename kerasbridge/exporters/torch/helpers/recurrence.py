"""Masks for torch's recurrent modules, and the cells that torch lacks."""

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


class Recurrent(nn.Module):
    """A time loop that is called like `nn.LSTM(batch_first=True)`, and takes a mask as well."""

    blocks = 1  # of `units` columns in each kernel
    state_count = 1

    def __init__(
        self,
        features: int,
        units: int,
        activation: Callable[[Tensor], Tensor] = torch.tanh,
        gate: Callable[[Tensor], Tensor] = torch.sigmoid,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.units, self.activation, self.gate = units, activation, gate
        self.from_input = nn.Linear(features, self.blocks * units, bias)
        self.from_state = nn.Linear(units, self.blocks * units, bias=False)

    def forward(self, x: Tensor, state: Any = None, *, mask: Tensor | None = None) -> Any:
        projected, outputs = self.from_input(x), []
        if state is None:
            parts = [torch.zeros_like(projected[:, 0, ..., : self.units])] * self.state_count
        else:
            parts = [part[0] for part in (state if self.state_count > 1 else [state])]
        for t, step_input in enumerate(projected.unbind(1)):
            new = self.step(step_input, *parts)
            if mask is not None:
                real = mask[:, t].reshape(-1, *[1] * (step_input.ndim - 1))
                new = [torch.where(real, *pair) for pair in zip(new, parts, strict=True)]
            parts = new
            outputs.append(parts[0])
        final = tuple(part[None] for part in parts)
        return torch.stack(outputs, 1), final if self.state_count > 1 else final[0]


class KerasRNN(Recurrent):
    def step(self, x: Tensor, h: Tensor) -> list[Tensor]:
        return [self.activation(x + self.from_state(h))]


class KerasLSTM(Recurrent):
    blocks, state_count = 4, 2

    def step(self, x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        i, f, g, o = (x + self.from_state(h)).chunk(4, -1)
        c = self.gate(f) * c + self.gate(i) * self.activation(g)
        return [self.gate(o) * self.activation(c), c]


class KerasGRU(Recurrent):
    """The reset gate acts before the recurrent product, where `nn.GRU`'s acts after it."""

    blocks = 3

    def step(self, x: Tensor, h: Tensor) -> list[Tensor]:
        x_z, x_r, x_n = x.chunk(3, -1)
        u_z, u_r, u_n = self.from_state.weight.T.chunk(3, -1)
        z, r = self.gate(x_z + h @ u_z), self.gate(x_r + h @ u_r)
        return [z * h + (1 - z) * self.activation(x_n + (r * h) @ u_n)]


class KerasResetAfterGRU(Recurrent):
    """`nn.GRU` with other activations."""

    blocks = 3

    def __init__(self, features: int, units: int, bias: bool = True, **activations: Any) -> None:
        super().__init__(features, units, bias=bias, **activations)
        self.from_state = nn.Linear(units, 3 * units, bias)

    def step(self, x: Tensor, h: Tensor) -> list[Tensor]:
        x_z, x_r, x_n = x.chunk(3, -1)
        h_z, h_r, h_n = self.from_state(h).chunk(3, -1)
        z, r = self.gate(x_z + h_z), self.gate(x_r + h_r)
        return [z * h + (1 - z) * self.activation(x_n + r * h_n)]


class Framewise(nn.Module):
    """A convolution of channels-last frames, behind any number of leading axes."""

    def __init__(self, conv: nn.Module, pad: Callable[[Tensor], Tensor] | None = None) -> None:
        super().__init__()
        self.conv, self.pad = conv, pad or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        leading = x.shape[: -len(self.conv.kernel_size) - 1]
        frames = x.flatten(0, len(leading) - 1).movedim(-1, 1)
        return self.conv(self.pad(frames)).movedim(1, -1).unflatten(0, leading)


class KerasConvLSTM(KerasLSTM):
    def __init__(self, from_input: Framewise, from_state: Framewise, **activations: Any) -> None:
        super().__init__(1, from_state.conv.in_channels, **activations)
        self.from_input, self.from_state = from_input, from_state
