"""A CSV file as a table of numbers: its dialect, where its data starts, and which cells count."""

import csv
import itertools
import re
import tempfile
from array import array
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from kerasbridge.data.csv_numbers import BadCell, Cell, NumberReader, is_number, resembles_data
from kerasbridge.data.layouts import Layout
from kerasbridge.data.lazy import FileRows
from kerasbridge.errors import ConversionError

_HEAD_ROWS = 100  # titles and the header lie within these


class _Row(NamedTuple):
    number: int  # as an editor counts lines
    cells: list[str]
    gap: "_Row | None" = None  # the widest of the empty rows directly above


def read_table(path: Path, layout: Layout, window: int | None) -> FileRows:
    """Parse the file once, into a temporary one."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        delimiter = _delimiter(text, path)
        text.seek(0)
        rows = _rows(text, delimiter, path)
        head = list(itertools.islice(rows, _HEAD_ROWS))
        start = _first_data_row(head, path)
        header, head = head[start - 1].cells if start else [], head[start:]
        data: Iterable[_Row] = itertools.chain(head, rows)
        try:
            if delimiter == "," and _is_one_column(header, head, layout.widths(window)):
                head, data = list(map(_rejoined, head)), map(_rejoined, data)
            columns = _columns(header, head)
            if layout.rows_are_steps(len(columns), window):
                data = _unbroken(data, columns)
            return _parse(data, columns, NumberReader(layout.spec.kind == "int"), delimiter)
        except BadCell as bad:
            raise _located(bad, header, path) from None


def _delimiter(text: IO[str], path: Path) -> str:
    """Judge by a line of numbers, as titles mislead. A comma may be a decimal mark, so `;` wins."""
    lines = list(itertools.islice(filter(str.strip, text), _HEAD_ROWS))
    if any("\0" in line for line in lines):
        raise ConversionError(
            f"{path} is not a .npy file, a .npz file or UTF-8 text.\n"
            "If it comes from a spreadsheet, save it as 'CSV UTF-8'."
        )
    if lines and (declared := re.fullmatch(r"sep=([,;|\t])\s*", lines[0])):  # as Excel reads it
        return declared[1]
    with_digits = [line for line in lines if re.search(r"\d", line)]
    numeric = [line for line in with_digits if not re.search("[a-df-zA-DF-Z]", line)]
    sample = (numeric or with_digits or [""])[-1].strip(" \r\n")[:1000]
    for candidates in (";|", "\t", ",", " "):
        with suppress(csv.Error):
            return csv.Sniffer().sniff(sample, candidates).delimiter
    return ","


def _lines(text: IO[str]) -> Iterator[str]:
    """Take CR CR LF, which Python's `csv` often writes on Windows, as one line ending."""
    previous = ""
    for line in text:
        if line != "\r\n" or not previous.endswith("\r"):
            yield line
        previous = line


def _rows(text: IO[str], delimiter: str, path: Path) -> Iterator[_Row]:
    """The rows that hold something. A lone `""` is how writers mark a missing value."""
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=delimiter == " ")
    gap = None
    try:
        for cells in reader:
            stripped = list(map(str.strip, cells))
            if any(stripped) or (cells == [""] and delimiter != " "):
                yield _Row(reader.line_num, stripped, gap)
                gap = None
            elif gap is None or len(cells) > len(gap.cells):
                gap = _Row(reader.line_num, stripped or [""])
    except csv.Error as error:
        raise ConversionError(
            f"{path}, row {reader.line_num}: {error}.\nLook for a quotation mark left open."
        ) from None


def _first_data_row(head: list[_Row], path: Path) -> int:
    """Data starts after the last row of names, so a faulty first row is reported, not skipped."""
    data_like = [index for index, row in enumerate(head) if resembles_data(row.cells)]
    if not data_like:
        raise ConversionError(
            f"{path} has no rows of numbers.\nInputs are .npy, .npz or CSV files."
        )
    clean = [index for index in data_like if all(map(is_number, filter(None, head[index].cells)))]
    start = clean[0] if clean else data_like[-1]
    while start and (start - 1 in data_like or head[start - 1].cells == [""]):
        start -= 1
    if start > 1 and _could_be_a_value(head[start - 1], head[start - 2]):
        remedy = "If it is a value, correct it. If it is the header, remove the rows above it."
        cell = Cell(head[start - 1].number, 1, head[start - 1].cells[0])
        raise _located(BadCell(cell, "is not a number", remedy), [], path)
    return start


def _could_be_a_value(header: _Row, above: _Row) -> bool:
    """In one column, a header under a title looks like a bad first value under a header."""
    if len(header.cells) > 1 or len(above.cells) > 1 or above.number + 1 < header.number:
        return False
    name_above = re.fullmatch(r"\w+", above.cells[0]) is not None
    return name_above or (bool(above.cells[0]) and any(map(is_number, header.cells[0].split())))


def _is_one_column(header: list[str], head: list[_Row], widths: Collection[int]) -> bool:
    """Whether the commas are decimal marks. Only the cells can show that: `1949,112` does not."""
    split = [row for row in head if len(row.cells) == 2]
    if 1 not in widths or len(header) > 1 or not split:
        return False
    if not all(len(r.cells) <= 2 and all(r.cells) and "." not in "".join(r.cells) for r in head):
        return False
    # Two columns would have no `3,05`, no `-0,5`, and no lone number but as a title or a total.
    if any(re.match(r"-0,|.*,0\d", ",".join(row.cells)) for row in split) or any(
        len(row.cells) == 1 for row in head if split[0].number < row.number < split[-1].number
    ):
        return True
    if 2 in widths and not header:
        return False
    raise BadCell(
        Cell(split[0].number, 1, ",".join(split[0].cells)),
        "could be one number or two",
        "If the comma is a decimal mark, add the first line sep=; to the file. If not, name both "
        "columns in a header, and remove any index or year.",
    )


def _rejoined(row: _Row) -> _Row:
    return row._replace(cells=[",".join(row.cells)])


def _columns(header: list[str], head: list[_Row]) -> list[int]:
    """The columns in use, without the wholly empty ones that spreadsheets leave."""
    first = head[0]
    rows = [row.cells for row in head]
    if len(header) == len(first.cells):
        rows.append(header)
    used = {index for cells in rows for index, cell in enumerate(cells) if cell}
    columns = sorted(index for index in used if index < len(first.cells)) or [0]
    unnamed = len(header) == len(first.cells) > 1 and header[0] in ("", "Unnamed: 0")
    if unnamed and first.cells[0] and all(header[1:]):
        raise _index_column(Cell(first.number, 1, first.cells[0]))
    if not header and len(head) > 1:
        _check_numbered_header(head, columns)
    return columns


def _check_numbered_header(head: list[_Row], columns: list[int]) -> None:
    """pandas names columns 0, 1, 2, ..."""
    number, cells, _ = head[0]
    names = list(filter(None, cells))
    if not names or names != [str(index) for index in range(len(names))]:
        return
    if not cells[0] and head[1].cells[0]:
        raise _index_column(Cell(head[1].number, 1, head[1].cells[0]))
    raise BadCell(
        Cell(number, columns[0] + 1, "0"),
        "starts a row that counts from 0, which could be data or a header of column numbers",
        "If it is a header, remove it. If it is data, put a row of names above it.",
    )


def _index_column(cell: Cell) -> BadCell:
    remedy = "Remove the column (in pandas, save with index=False), or name it if it is data."
    return BadCell(cell, "is in a column without a name, as a row index is", remedy)


def _unbroken(rows: Iterable[_Row], columns: list[int]) -> Iterator[_Row]:
    """The steps of a series. Skipping a row of empty cells would move all later ones."""
    for index, row in enumerate(rows):
        if index and row.gap and len(row.gap.cells) >= len(columns):
            remedy = (
                "Each row is a step of the series: fill it in, or remove the row if it is none."
            )
            raise BadCell(Cell(row.gap.number, columns[0] + 1, ""), "is empty", remedy)
        yield row


def _parse(
    rows: Iterable[_Row], columns: list[int], numbers: NumberReader, delimiter: str
) -> FileRows:
    with ExitStack() as on_failure:
        file, count = on_failure.enter_context(tempfile.TemporaryFile()), 0
        for number, cells, _ in rows:
            if not len(cells) == len(columns) == columns[-1] + 1:
                cells = _fitted(number, cells, columns)
            file.write(array("d", numbers.read_row(number, columns, cells)))
            count += 1
        numbers.finish(delimiter)
        file.seek(0)
        on_failure.pop_all()
        return FileRows(file, np.dtype(np.float64), (count, len(columns)))


def _fitted(number: int, cells: list[str], columns: list[int]) -> list[str]:
    used = set(columns)
    for index, text in enumerate(cells):
        if text and index not in used:
            raise BadCell(
                Cell(number, index + 1, text),
                f"lies outside the {len(columns)} column(s) of the first row of numbers",
                "Give every row the same columns; pad sequences as they were padded in training.",
            )
    return [cells[column] if column < len(cells) else "" for column in columns]


def _located(bad: BadCell, header: list[str], path: Path) -> ConversionError:
    row, column, text = bad.cell
    name = header[column - 1][:40] if column <= len(header) else ""
    place = f"{path}, row {row}, column {column}" + (f" ({name!r})" if name else "")
    subject = repr(text[:40]) if text else "the cell"
    return ConversionError(f"{place}: {subject} {bad.problem}.\n{bad.remedy}")
