"""One verification from start to end: Keras' numbers, the conversion's, and the verdict."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from kerasbridge.data import open_inputs
from kerasbridge.errors import ConversionError
from kerasbridge.output import new_file
from kerasbridge.reading import Reading
from kerasbridge.sources import Source
from kerasbridge.verify import inputs as probing
from kerasbridge.verify.diagnosis import diagnose
from kerasbridge.verify.judging import Judge
from kerasbridge.verify.keras_side import Progress, require_suitable, run_keras
from kerasbridge.verify.record import Record
from kerasbridge.verify.result import NotVerified, Result, Row, Verdict
from kerasbridge.verify.runs import EngineRun
from kerasbridge.verify.runtimes import Runtime, open_converted
from reference_engine import EngineError, Model
from reference_engine.feeds import gather_inputs


def verify(
    source: Source,
    converted: Path | Model | None = None,
    *,
    input_files: Sequence[Path] = (),
    inputs: Any = None,
    python: Path | None = None,
    record: Path | None = None,
    replay: Path | None = None,
    tolerance: float | None = None,
    progress: Progress | None = None,
) -> Result:
    """Compare `converted`, or else a fresh conversion, with Keras on the original `source`."""
    if replay and (record or python or input_files or inputs is not None):
        raise ConversionError(
            "A replay takes the inputs and Keras' outputs from its record, so it cannot be "
            "combined with --record, --input or --python."
        )
    if not source.is_keras:
        raise ConversionError(
            f"{source.path} is no Keras file, so Keras cannot run it.\n"
            "Name the original first: kerasbridge verify MODEL CONVERTED"
        )
    reading = source.read()
    original = Model(reading.graph, "numpy")
    subject = open_converted(converted, reading) if isinstance(converted, Path) else converted
    label = "a model in memory" if isinstance(converted, Model) else str(converted or "") or None
    result = Result(str(source), label, str(reading.writer), "not verified", "")
    try:
        if replay:
            truth = Record.load(replay, source)
            require_suitable(reading, truth.oracle)
        else:
            probes = _probes(original, input_files, inputs)
            protected = [*source.files, *input_files, *[converted] * isinstance(converted, Path)]
            with ExitStack() as stack:
                # Opened first, so that a wrong path is reported before TensorFlow starts.
                target = record and stack.enter_context(new_file(record, protected))  # type: ignore[arg-type]
                truth = run_keras(source, reading, probes, python, progress)
                if target:
                    truth.save(target, source)
        labels = list(dict.fromkeys(batch.label for batch in truth.batches))
        result = replace(result, oracle=str(truth.oracle), replayed=bool(replay), inputs=labels)
        return _compare(result, reading, subject, Judge(reading.graph, truth, tolerance))
    except NotVerified as reason:
        return replace(result, message=str(reason))


def _probes(model: Model, files: Sequence[Path], arrays: Any) -> list[probing.Probe]:
    if files:
        return probing.from_data(model.graph, open_inputs(files, model))
    if arrays is not None:
        return probing.from_data(model.graph, gather_inputs(model.graph, arrays))
    return probing.generate(model.graph)


def _compare(
    result: Result, reading: Reading, subject: Model | Runtime | None, judge: Judge
) -> Result:
    if not judge.record.batches or not any(run.expected for run in judge.single.layers.values()):
        raise NotVerified("Keras reported none of this model's layers, so nothing was compared.")
    approximate = isinstance(subject, Model) and "approximate" in subject.graph.metadata
    try:
        if isinstance(subject, Model | None):
            run = judge.single if subject is None else EngineRun(subject, judge.record)
            layers, outputs = judge.layers(run, approximate), judge.outputs(run.outputs)
        else:
            layers, outputs = [], judge.outputs(subject(judge.record.batches))
    except EngineError as error:
        message = f"The conversion cannot run on the original's inputs: {error}"
        return replace(result, verdict="differs", message=message)
    result = replace(result, layers=layers, outputs=outputs)
    if (first := result.first_difference) in layers:
        key = list(run.layers)[layers.index(first)]
        found = diagnose(run.layers[key], judge.single.layers.get(key), first.tolerance)
        result = replace(result, diagnosis=found)
    verdict, lines = _conclusion(result, approximate)
    return replace(result, verdict=verdict, message="\n".join(lines))


def _conclusion(result: Result, approximate: bool) -> tuple[Verdict, list[str]]:
    remarks = ["The file was made by refit: it is approximate by design."] * approximate
    if first := result.first_difference:
        return "differs", _difference(result, first) + remarks
    doubtful = [row for row in result.layers if row.status == "inconclusive"] or [
        row for row in result.outputs if row.status == "inconclusive"
    ]
    if doubtful:
        return "not verified", [
            f"These inputs cannot show a fault in {_called(doubtful[0])}: {doubtful[0].note}.",
            "Pass inputs like those that the model was trained on as --input.",
        ]
    worst = max(row.end_to_end.relative for row in result.outputs if row.end_to_end)
    if approximate:
        return "approximate", [f"The outputs are within {worst:.1e} of Keras'.", *remarks]
    statuses = [row.status for row in result.layers]
    layers = f"{statuses.count('ok')} of {len(statuses)} layers and " * bool(statuses)
    lines = [f"{layers}every output match Keras; outputs are within {worst:.1e}."]
    if supplied := statuses.count("supplied, not verified"):
        lines.append(f"{supplied} supplied, not verified: both sides ran your own function.")
    return "verified", [line[0].upper() + line[1:] for line in lines]


def _difference(result: Result, first: Row) -> list[str]:
    assert first.judged
    absolute, relative, cause = first.judged
    figures = f"{absolute:.2e} absolute, {relative:.2e} relative (tolerance {first.tolerance:.2g})"
    lines = [f"The first difference is in {_called(first)}: {cause or figures}."]
    if result.diagnosis:
        lines.append(f"Diagnosis: {result.diagnosis}.")
    if tolerance := result.passing_tolerance:
        lines.append(f"It would pass with --tolerance {tolerance:.1e}.")
    return lines


def _called(row: Row) -> str:
    return f"layer {row.name!r} ({row.kind})" if row.kind else row.name
