"""The numbers in CSV cells. A file has one decimal mark, and its cells must show which."""

import math
import re
from contextlib import suppress
from typing import NamedTuple

_NUMBER = re.compile(r"[-+]?(?:\d+(?:([.,])\d*)?|([.,])\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_PLAIN, _DIGITS = re.compile(r"[-+.0-9eE]+"), re.compile("[0-9]+")
_EXACT = 2**53  # from here on, a float would round one id to another
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:[.,'\u2019\s]\d{3})+(?:[.,]\d+)?")
_DATE_OR_TIME = re.compile(r"\d+[-/:]\d+|\d+\.\d+\.\d")
_MISSING = re.compile(r"[-+]?(?:nan?|inf|infinity)|n/a|<na>|null|none|missing|[-?.]+|#\S+[!?a]")


class Cell(NamedTuple):
    row: int
    column: int
    text: str


class BadCell(Exception):
    def __init__(self, cell: Cell, problem: str, remedy: str) -> None:
        self.cell, self.problem, self.remedy = cell, problem, remedy


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(_plain_sign(text)) is not None


def resembles_data(cells: list[str]) -> bool:
    """Whether a row holds values, good or bad, rather than names. `Na` among names is sodium."""
    only_gaps = all(_MISSING.fullmatch(text.lower()) for text in cells if text)
    starts_with_digit = len(cells) == 1 and cells[0][:1].isdigit()
    return any(map(_resembles_number, cells)) or starts_with_digit or (only_gaps and any(cells))


def _resembles_number(text: str) -> bool:
    has_digits_only = re.search(r"\d", text) and not any(map(str.isalpha, text))
    starts_as_decimal = re.match(r"[-+]?\d*[.,]\d", text)
    return is_number(text) or bool(has_digits_only or starts_as_decimal)


class NumberReader:
    """Reads cells in turn; `finish` then says whether they could have meant something else."""

    def __init__(self, whole: bool) -> None:
        self.whole = whole
        self.mark: str | None = None
        self.first_marked = Cell(0, 0, "")
        self.mark_is_decimal = False  # as `0,5` shows, and `1,234` does not
        self.saw_integer = False

    def read_row(self, row: int, columns: list[int], texts: list[str]) -> list[float]:
        """Once the decimal mark is settled, plain rows skip the checks of each cell."""
        settled = self.mark == "." and self.mark_is_decimal and not self.whole
        joined = "".join(texts)
        if _PLAIN.fullmatch(joined) if settled else self.saw_integer and _DIGITS.fullmatch(joined):
            with suppress(ValueError):
                values = list(map(float, texts))
                if sum(map(abs, values)) < _EXACT:
                    return values
        return [self._read(row, c + 1, text) for c, text in zip(columns, texts, strict=True)]

    def _read(self, row: int, column: int, text: str) -> float:
        match = _NUMBER.fullmatch(text) or _NUMBER.fullmatch(_plain_sign(text))
        if match is None:
            raise _not_a_number(Cell(row, column, text))
        mark = match[1] or match[2]
        if mark is None:
            self.saw_integer = True
        elif mark != self.mark or not self.mark_is_decimal:
            self._note_mark(mark, Cell(row, column, text))
        value = float(match[0].replace(",", "."))
        if math.isinf(value):
            raise BadCell(Cell(row, column, text), "is too large a number", "Correct it.")
        if self.whole and not value.is_integer():
            remedy = "This input takes whole numbers, such as token ids."
            raise BadCell(Cell(row, column, text), "is not a whole number", remedy)
        if self.whole and abs(value) >= _EXACT:
            remedy = "Save this input as a .npy file of integers."
            raise BadCell(Cell(row, column, text), "is too large to be read exactly", remedy)
        return value

    def finish(self, delimiter: str) -> None:
        # Where semicolons separate columns, `1.234` beside `987` is likely to be in thousands.
        ambiguous = self.mark == "," or (self.mark == "." and delimiter == ";" and self.saw_integer)
        if ambiguous and not self.mark_is_decimal:
            text, mark = self.first_marked.text, self.mark or ""
            raise BadCell(
                self.first_marked,
                f"could mean {text.replace(mark, '')} or {text.replace(mark, '.')}, and no "
                "other cell shows which",
                f"Remove thousands separators; or, for a decimal, write {text}0 here.",
            )

    def _note_mark(self, mark: str, cell: Cell) -> None:
        if self.mark is None:
            self.mark, self.first_marked = mark, cell
        if mark != self.mark:
            row, column, text = self.first_marked
            raise BadCell(
                cell,
                f"has another decimal mark than {text!r} in row {row}, column {column}",
                "Use one decimal mark throughout, and no thousands separators.",
            )
        self.mark_is_decimal = not _GROUPED.fullmatch(_plain_sign(cell.text))


def _plain_sign(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")


def _not_a_number(cell: Cell) -> BadCell:
    if not cell.text:
        return BadCell(cell, "is empty", "Fill it in, or remove the row.")
    if _GROUPED.fullmatch(_plain_sign(cell.text)):
        return BadCell(cell, "has a thousands separator", "Save the numbers without them.")
    if _DATE_OR_TIME.match(cell.text):
        remedy = "If this column holds dates or times, remove it: every column goes to the model."
        return BadCell(cell, "is not a number", remedy)
    return BadCell(cell, "is not a number", "Correct it, or remove its row or column.")
