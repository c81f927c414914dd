"""The table and the verdict, for a terminal or a test's failure message."""

from kerasbridge.verify.deviation import Deviation
from kerasbridge.verify.result import Result, Row
from reference_engine.utils.text import printable, table

HEADING = ("Layer", "Class", "Absolute", "Relative", "End to end", "Tolerance", "Status")


def facts(result: Result) -> dict[str, str]:
    """What was compared with what."""
    approximate = " (approximate)" if result.approximate else ""
    replayed = ", replayed" if result.replayed else ""
    known = {
        "Model": f"{result.model} ({result.writer})" if result.writer else result.model,
        "Part": result.part,
        "Converted": result.converted and result.converted + approximate,
        "Against": result.oracle and result.oracle + replayed,
        "Inputs": "; ".join(result.inputs),
    }
    return {key: printable(value) for key, value in known.items() if value}


def cells(row: Row) -> list[str]:
    def figure(error: Deviation | None, field: str) -> str:
        return "" if error is None else f"{getattr(error, field):.1e}".replace("0.0e+00", "0")

    return [
        printable(row.name),
        printable(row.kind),
        figure(row.judged, "absolute"),
        figure(row.judged, "relative"),
        figure(row.end_to_end, "relative"),
        f"{row.tolerance:.1e}",
        f"{row.status} ({printable(row.note)})" if row.note else row.status,
    ]


def message(result: Result) -> list[str]:
    return list(map(printable, result.message.split("\n")))


def as_text(result: Result) -> str:
    head = "\n".join(f"{key + ':':<11}{value}" for key, value in facts(result).items())
    rows = [table([HEADING, *map(cells, result.rows)])] if result.rows else []
    return "\n\n".join([head, *rows, f"{result.verdict.upper()}: " + "\n".join(message(result))])
