"""Writes a model's outputs as they come, a piece of rows at a time."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from kerasbridge.errors import ConversionError

Pieces = Iterable[list[np.ndarray]]  # each holds the next rows of every output


def write_npy(pieces: Pieces, path: Path) -> None:
    with path.open("wb") as file:
        _write_arrays(pieces, [file])


def write_npz(pieces: Pieces, path: Path, count: int) -> None:
    """A zip takes one member at a time, so the outputs wait in temporary files."""
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for _ in range(count)]
        _write_arrays(pieces, files)
        archive = stack.enter_context(zipfile.ZipFile(path, "w"))
        for index, file in enumerate(files):
            file.seek(0)
            with archive.open(f"output_{index}.npy", "w", force_zip64=True) as member:
                shutil.copyfileobj(file, member)


def write_csv(pieces: Pieces, text: IO[str], header: bool) -> None:
    """A row for each sample. Columns are named by position, so no text of a model's gets in."""
    for outputs in pieces:
        outputs = [np.atleast_1d(y) for y in outputs]
        if len({len(y) for y in outputs}) > 1:
            raise ConversionError(
                "The model's outputs differ in their numbers of rows, so they make no table.\n"
                "Write them with -o outputs.npz."
            )
        if header:
            text.write(",".join(_column_names(outputs)) + "\n")
            header = False
        for row in zip(*map(_numbers, outputs), strict=True):
            text.write(",".join(map(str, chain(*row))) + "\n")


def _numbers(values: np.ndarray) -> np.ndarray:
    """As (rows, columns)."""
    values = values.astype(np.uint8) if values.dtype == bool else values
    return values.reshape(len(values), math.prod(values.shape[1:]))


def _column_names(outputs: list[np.ndarray]) -> list[str]:
    return [
        "_".join(map(str, ("output", index, *position)))
        for index, y in enumerate(outputs)
        for position in np.ndindex(y.shape[1:])
    ]


def _write_arrays(pieces: Pieces, files: Sequence[IO[bytes]]) -> None:
    """The format pads its header so that the row count can be rewritten in place."""
    rows = [0] * len(files)
    for outputs in pieces:
        for index, (file, y) in enumerate(zip(files, outputs, strict=True)):
            rows[index] += len(y) if y.ndim else 0
            shape = (rows[index], *y.shape[1:]) if y.ndim else ()
            file.seek(0)
            header = {"descr": y.dtype.str, "fortran_order": False, "shape": shape}
            npy.write_array_header_1_0(file, header)
            file.seek(0, 2)
            file.write(y.tobytes())
