"""From the files that a user names to one array per model input."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from kerasbridge.data import csv_table, numpy_files
from kerasbridge.data.layouts import Layout
from kerasbridge.data.lazy import Rows
from kerasbridge.errors import ConversionError
from reference_engine.ir.shapes import BATCH
from reference_engine.models.model import Model


def open_inputs(paths: Sequence[Path], model: Model, window: int | None = None) -> list[Rows]:
    """Lazy arrays from one `.npy` or CSV file per input, or one `.npz` for all, by content."""
    if window is not None and window < 1:
        raise ConversionError(f"--window must be at least 1, not {window}.")
    paths, specs = list(map(Path, paths)), model.graph.inputs
    names = [spec.name for spec in specs]
    if len(paths) == 1 and _format(paths[0]) == "npz":
        paths *= len(specs)
        with _reading(paths[0]):
            arrays: list[Rows | None] = list(numpy_files.open_npz(paths[0], names))
    elif len(paths) == len(specs):
        arrays = [_open_array(path, name) for path, name in zip(paths, names, strict=True)]
    else:
        raise ConversionError(
            f"The model has {len(specs)} input(s), {names}, but {len(paths)} file(s) were given.\n"
            "Name one .npy or CSV file for each, in that order, or one .npz for all."
        )
    layouts = [Layout(spec, str(path)) for spec, path in zip(specs, paths, strict=True)]
    has_sequences = any(layout.is_sequence for layout in layouts)
    inputs = [
        _samples(path, array, layout, window if layout.is_sequence or not has_sequences else None)
        for path, array, layout in zip(paths, arrays, layouts, strict=True)
    ]
    _check_sample_counts(layouts, inputs)
    return inputs


def read_inputs(paths: Sequence[Path], model: Model, window: int | None = None) -> list[np.ndarray]:
    """As `open_inputs`, but read into memory."""
    return [rows[:] for rows in open_inputs(paths, model, window)]


def _open_array(path: Path, name: str) -> Rows | None:
    """None for a CSV file, whose reading depends on the input."""
    kind = _format(path)
    with _reading(path):
        if kind == "npz":
            return numpy_files.open_npz(path, [name])[0]
        return numpy_files.open_npy(path) if kind == "npy" else None


def _samples(path: Path, array: Rows | None, layout: Layout, window: int | None) -> Rows:
    if array is not None:
        return layout.windows(array, window) if window else layout.array(array)
    with _reading(path):
        table = csv_table.read_table(path, layout, window)
    return layout.windows(table, window) if window else layout.table(table)


def _check_sample_counts(layouts: list[Layout], inputs: list[Rows]) -> None:
    counts = [
        (layout, rows.shape[layout.spec.shape.index(BATCH)])
        for layout, rows in zip(layouts, inputs, strict=True)
        if BATCH in layout.spec.shape
    ]
    if len({count for _, count in counts}) > 1:
        listed = ", ".join(
            f"{n} for {layout.spec.name!r} in {layout.label}" for layout, n in counts
        )
        raise ConversionError(f"The numbers of samples differ: {listed}.\nGive each input as many.")


def _format(path: Path) -> str:
    with _reading(path):
        if path.is_dir():
            raise ConversionError(f"{path} is a folder.\nName a .npy, .npz or CSV file.")
        if not path.is_file() and (path.exists() or path == Path("-")):
            raise ConversionError(
                f"{path} is a pipe or a device.\nSave the data to a file and name that file."
            )
        with path.open("rb") as file:
            start = file.read(6)
    if start.startswith(b"\x80"):
        raise ConversionError(
            f"{path} is a Python pickle, and loading one can run code.\nSave it with np.save."
        )
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "npz"
    return "npy" if start == b"\x93NUMPY" else "csv"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = (
            "\nIt passes through a temporary file: set TMPDIR to a larger disk." if full else ""
        )
        raise ConversionError(f"Cannot read {path}: {error.strerror or error}.{remedy}") from None
