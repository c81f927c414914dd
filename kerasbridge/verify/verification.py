"""One verification from start to end: Keras' numbers, the conversion's, and the verdict."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kerasbridge.data import open_inputs
from kerasbridge.errors import ConversionError
from kerasbridge.output import checked_target, new_file
from kerasbridge.sources import Source
from kerasbridge.verify import inputs as probing
from kerasbridge.verify.diagnosis import diagnose
from kerasbridge.verify.judging import Judge
from kerasbridge.verify.keras_side import Progress, run_keras
from kerasbridge.verify.record import Record
from kerasbridge.verify.result import NotVerified, Result
from kerasbridge.verify.runs import EngineRun
from kerasbridge.verify.runtimes import Runtime, open_converted
from kerasbridge.verify.suitability import require_suitable
from kerasbridge.verify.verdict import concluded
from reference_engine import EngineError, Model
from reference_engine.feeds import gather_inputs
from reference_engine.graph import Graph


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
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise ConversionError(f"--tolerance must be a finite number, 0 or more, not {tolerance}.")
    if not source.is_keras:
        raise ConversionError(
            f"{source.path} is no Keras file, so Keras cannot run it.\n"
            "Name the original first: kerasbridge verify MODEL CONVERTED"
        )
    if record:
        others = [converted] if isinstance(converted, Path) else []
        checked_target(record, [*source.files, *input_files, *others])
    reading = source.read()
    original = Model(reading.graph, "numpy")
    subject = open_converted(converted, reading) if isinstance(converted, Path) else converted
    result = Result(str(source), _label(converted), str(reading.writer), "not verified", "")
    try:
        if replay:
            truth = Record.load(replay, source)
        else:
            probes = _probes(original, input_files, inputs)
            truth = run_keras(source, reading, probes, python, progress)
        if record:
            with new_file(record) as temporary:
                truth.save(temporary, source)
        labels = list(dict.fromkeys(batch.label for batch in truth.batches))
        result = replace(result, oracle=str(truth.oracle), replayed=bool(replay), inputs=labels)
        as_read = require_suitable(reading, truth.oracle, [batch.inputs for batch in truth.batches])
        try:
            judge = Judge(reading.graph, as_read, truth, tolerance)
        except EngineError as error:
            raise NotVerified(f"The inputs that Keras ran do not fit: {error}.") from error
        return _compare(result, subject, judge)
    except NotVerified as reason:
        return replace(result, message=str(reason))


def _label(converted: Path | Model | None) -> str | None:
    if isinstance(converted, Model):
        return "a model in memory"
    return str(converted) if converted else None


def _probes(model: Model, files: Sequence[Path], arrays: Any) -> list[probing.Probe]:
    if not files and arrays is None:
        return probing.generate(model.graph)
    try:
        given = open_inputs(files, model) if files else gather_inputs(model.graph, arrays)
        probes = probing.from_data(model.graph, given)
        for probe in probes:
            model.predict(probe.inputs)  # so that a bad token is not taken for a fault of Keras
    except EngineError as error:
        raise ConversionError(f"The model cannot run on the given inputs: {error}.") from error
    return probes


def _compare(result: Result, subject: Model | Runtime | None, judge: Judge) -> Result:
    if not any(layer.expected for layer in judge.single.layers.values()):
        raise NotVerified("Keras reported none of this model's layers, so none was compared.")
    refitted = _refitted(subject.graph) if isinstance(subject, Model) else set()
    marked = isinstance(subject, Runtime) and subject.approximate
    result = replace(result, approximate=marked or bool(refitted))
    try:
        if isinstance(subject, Model | None):
            run = judge.single if subject is None else EngineRun(subject, judge.record)
            layers, outputs = judge.layers(run, refitted), judge.outputs(run.outputs)
        else:
            layers, outputs = [], judge.outputs(subject.run(judge.record.batches))
    except EngineError as error:
        message = f"The conversion cannot run on the original's inputs: {error}"
        return replace(result, verdict="differs", message=message)
    result = replace(result, layers=layers, outputs=outputs)
    if (first := result.first_difference) in layers:
        key = list(run.layers)[layers.index(first)]
        found = diagnose(run.layers[key], judge.single.layers.get(key), first.tolerance)
        result = replace(result, diagnosis=found)
    return concluded(result, sum(layer.supplied for layer in judge.single.layers.values()))


def _refitted(graph: Graph) -> set[str]:
    """The layers that `refit` says it changed. All others must still be exact."""
    layers = graph.metadata.get("approximate", {}).get("layers")
    return set(map(str, layers)) if isinstance(layers, list) else set()
