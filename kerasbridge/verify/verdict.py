"""From the rows of a result to its verdict, and the sentences that explain it."""

from dataclasses import replace

from kerasbridge.verify.result import Result, Row, Verdict


def concluded(result: Result, supplied: int) -> Result:
    """`supplied` counts the layer calls that ran a function of the user's, also in Keras."""
    verdict, lines = _conclusion(result)
    if supplied and verdict in ("verified", "approximate"):
        lines.append(f"{supplied} supplied, not verified: both sides ran your own function.")
    return replace(result, verdict=verdict, message="\n".join(lines))


def _conclusion(result: Result) -> tuple[Verdict, list[str]]:
    if first := result.first_difference:
        return "differs", _difference(result, first)
    if doubtful := next((row for row in result.rows if row.status == "inconclusive"), None):
        return "not verified", [
            f"These inputs cannot show a fault in {_called(doubtful)}: {doubtful.note}.",
            "Pass inputs like those that the model was trained on as --input.",
        ]
    worst = max(row.end_to_end.relative for row in result.outputs if row.end_to_end)
    if result.approximate:
        return "approximate", [f"The outputs of this refit are within {worst:.1e} of Keras'."]
    subject = "Every output matches"
    if result.layers:
        matching = sum(row.status in ("ok", "barely tested") for row in result.layers)
        subject = f"{matching} of {len(result.layers)} layers and every output match"
    lines = [f"{subject} Keras; outputs are within {worst:.1e}."]
    if weak := [row for row in result.rows if row.status == "barely tested"]:
        more = f", and {len(weak) - 1} more" if weak[1:] else ""
        lines.append(f"Barely tested on these inputs: {_called(weak[0])}{more}.")
    return "verified", lines


def _difference(result: Result, first: Row) -> list[str]:
    assert first.judged
    absolute, relative, cause = first.judged
    figures = f"{absolute:.2e} absolute, {relative:.2e} relative (tolerance {first.tolerance:.2g})"
    lines = [f"The first difference is in {_called(first)}: {cause or figures}."]
    if result.diagnosis:
        lines.append(f"Diagnosis: {result.diagnosis}.")
    if tolerance := result.passing_tolerance:
        lines.append(f"It would pass with --tolerance {tolerance:.1e}.")
    if result.approximate:
        lines.append(
            "The file was made by refit, so it is approximate by design. Judge it on data like "
            "its training inputs (--input), with the error that you accept (--tolerance)."
        )
    return lines


def _called(row: Row) -> str:
    return f"layer {row.name!r} ({row.kind})" if row.kind else row.name
