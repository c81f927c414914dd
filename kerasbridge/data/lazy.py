"""Arrays that stay on disk until their rows are asked for."""

import math
import weakref
from abc import ABC, abstractmethod
from typing import IO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class Rows(ABC):
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        wanted = range(len(self))[rows]
        if not wanted:
            return self.read(0, 1)[:0] if len(self) else np.empty(self.shape)
        first, last = sorted((wanted[0], wanted[-1]))
        return self.read(first, last + 1)[:: wanted.step]

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """These rows, of which there is at least one."""


class FileRows(Rows):
    """The array that starts at an open file's position. It takes the file over.

    It reads rather than maps, because mapped pages would add up in the process's memory.
    """

    def __init__(
        self, file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...], fortran: bool = False
    ) -> None:
        self.file, self.dtype, self.shape, self.fortran = file, dtype, shape, fortran
        self.origin = file.tell()
        weakref.finalize(self, file.close)

    def read(self, start: int, stop: int) -> np.ndarray:
        count, width = stop - start, math.prod(self.shape[1:])
        if self.fortran:
            values = np.empty((width, count), self.dtype)
            for column, run in enumerate(values):
                self._fill(run, column * len(self) + start)
        else:
            values = np.empty(count * width, self.dtype)
            self._fill(values, start * width)
        rows = values.ravel().reshape(count, *self.shape[1:], order="F" if self.fortran else "C")
        return np.ascontiguousarray(rows, self.dtype.newbyteorder("="))

    def _fill(self, values: np.ndarray, index: int) -> None:
        self.file.seek(self.origin + index * self.dtype.itemsize)
        if self.file.readinto(values.view(np.uint8)) != values.nbytes:  # type: ignore[attr-defined]
            raise OSError("an input shrank while it was being read")


class Samples(Rows):
    """Every run of `length` consecutive rows of a table, each in the shape `sample`."""

    def __init__(self, table: Rows, length: int, sample: tuple[int, ...]) -> None:
        self.table, self.length = table, length
        self.shape = (len(table) - length + 1, *sample)

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = self.table.read(start, stop - 1 + self.length)
        runs = sliding_window_view(rows, self.length, axis=0)
        return np.moveaxis(runs, -1, 1).copy().reshape(-1, *self.shape[1:])
