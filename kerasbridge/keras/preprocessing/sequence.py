"""Sequences to batches."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kerasbridge.keras.unsupported import fallback
from kerasbridge.keras.versions import is_before


def pad_sequences(
    sequences: Any,
    maxlen: int | None = None,
    dtype: DTypeLike = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> np.ndarray:
    for name, side in ("padding", padding), ("truncating", truncating):
        if side not in ("pre", "post"):
            raise ValueError(f"{name} is 'pre' or 'post', and not {side!r}")
    if isinstance(value, str) and np.dtype(dtype).kind not in "OSU":
        raise ValueError(f"a string cannot pad values of type {dtype}; pass dtype=object")
    try:
        longest = max(map(len, sequences)) if len(sequences) or maxlen is None else 0
    except TypeError as error:
        raise ValueError("pad_sequences takes a list of sequences") from error
    length = longest if maxlen is None else maxlen
    step_shape = next((np.shape(steps)[1:] for steps in sequences if len(steps)), ())
    padded = np.full((len(sequences), length, *step_shape), value, dtype)
    for row, steps in zip(padded, sequences, strict=True):
        if not len(steps):
            continue
        kept = np.asarray(steps[-length:] if truncating == "pre" else steps[:length], dtype)
        if kept.shape[1:] != step_shape:
            raise ValueError(f"the sequences have steps of shape {step_shape} and {kept.shape[1:]}")
        row[slice(-len(kept), None) if padding == "pre" else slice(len(kept))] = kept
    return padded


class Sequence:
    """The base class of data that come in batches. They are read in order, by one thread."""

    def __init__(
        self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10
    ) -> None:
        self.workers, self.use_multiprocessing = workers, use_multiprocessing
        self.max_queue_size = max_queue_size

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no __getitem__")

    @property
    def num_batches(self) -> int | None:
        """None if there is no end."""
        return len(self) if hasattr(self, "__len__") else None

    def __iter__(self) -> Iterator[Any]:
        total = self.num_batches
        return (self[index] for index in (count() if total is None else range(total)))

    def on_epoch_begin(self) -> None:
        pass

    def on_epoch_end(self) -> None:
        pass


PyDataset = Sequence


class TimeseriesGenerator(Sequence):
    """Batches of windows of `data`, each with the target that follows it."""

    def __init__(
        self,
        data: Any,
        targets: Any,
        length: int,
        sampling_rate: int = 1,
        stride: int = 1,
        start_index: int = 0,
        end_index: int | None = None,
        shuffle: bool = False,
        reverse: bool = False,
        batch_size: int = 128,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if len(data) != len(targets) and not is_before("TimeseriesGenerator", (2, 2, 3)):
            raise ValueError(f"there are {len(data)} rows of data, but {len(targets)} targets")
        self.data, self.targets, self.length = data, targets, length
        self.sampling_rate, self.stride, self.batch_size = sampling_rate, stride, batch_size
        self.shuffle, self.reverse = shuffle, reverse
        self.start_index = start_index + length
        self.end_index = len(data) - 1 if end_index is None else end_index
        if self.start_index > self.end_index:
            raise ValueError(f"no window of {length} steps ends before row {self.end_index}")

    def _rows(self) -> range:
        """Those of the targets. Keras 2.1.5 left out the last."""
        is_short = is_before("TimeseriesGenerator's last window", (2, 1, 6), since=(2, 1, 5))
        return range(self.start_index, self.end_index + (0 if is_short else 1), self.stride)

    def __len__(self) -> int:
        return -(-len(self._rows()) // self.batch_size)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        every = self._rows()
        if self.shuffle:
            rows = np.random.randint(every.start, every.stop, size=self.batch_size)
        else:
            span = self.batch_size * self.stride
            first = every.start + index * span
            rows = np.arange(first, min(first + span, every.stop), self.stride)
        windows = np.array(
            [self.data[row - self.length : row : self.sampling_rate] for row in rows]
        )
        targets = np.array([self.targets[row] for row in rows])
        return windows[:, ::-1] if self.reverse else windows, targets


__getattr__ = fallback(__name__)
