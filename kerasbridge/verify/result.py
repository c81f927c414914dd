"""The outcome of a verification, as data."""

from dataclasses import dataclass, field
from typing import Literal

from kerasbridge.verify.deviation import Deviation

Verdict = Literal["verified", "approximate", "differs", "not verified"]
Status = Literal[
    "ok",
    "differs",
    "approximate",
    "inconclusive",
    "barely tested",
    "not compared",
    "supplied, not verified",
]
ROUNDING_LIMIT = 1e-2  # a larger relative error is never put down to rounding


class NotVerified(Exception):
    """Why nothing can be said about the conversion, and what would help."""


@dataclass(frozen=True)
class Row:
    """One call of a layer, or one output of the model."""

    name: str
    kind: str
    status: Status
    tolerance: float
    alone: Deviation | None = None  # on Keras' own input to the layer; a layer is judged by this
    end_to_end: Deviation | None = None
    by_step: tuple[float, ...] = ()  # the judged relative error, along a sequence
    note: str = ""
    weights: Deviation | None = None  # against a fresh conversion's, if they differ

    @property
    def judged(self) -> Deviation | None:
        on_inputs = self.alone or self.end_to_end
        if self.weights and not (on_inputs and on_inputs.relative > self.tolerance):
            return self.weights
        return on_inputs


@dataclass(frozen=True)
class Result:
    model: str
    converted: str | None
    writer: str
    verdict: Verdict
    message: str
    part: str | None = None  # the options that chose it, unless the model is whole
    oracle: str | None = None
    replayed: bool = False
    inputs: list[str] = field(default_factory=list)
    layers: list[Row] = field(default_factory=list)
    outputs: list[Row] = field(default_factory=list)
    diagnosis: str | None = None
    approximate: bool = False  # the converted file was made by refit

    @property
    def rows(self) -> list[Row]:
        return self.layers + self.outputs

    @property
    def first_difference(self) -> Row | None:
        return next((row for row in self.rows if row.status == "differs"), None)

    @property
    def passing_tolerance(self) -> float | None:
        """The smallest `--tolerance`, rounded up to two digits, under which nothing differs.
        None for a gross error, which is a fault whatever the tolerance."""
        rows = [row for row in self.rows if row.status != "approximate"]
        errors = [error for row in rows for error in (row.judged, row.weights) if error]
        if not self.first_difference:
            return None
        worst = max(errors, key=lambda error: error.relative)
        return worst.bound if worst.relative <= ROUNDING_LIMIT else None

    @property
    def exit_status(self) -> int:
        return {"differs": 1, "not verified": 2}.get(self.verdict, 0)
