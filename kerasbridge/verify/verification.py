"""One verification from start to end: Keras' numbers, the conversion's, and the verdict."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kerasbridge.data import open_inputs
from kerasbridge.data.lazy import Rows
from kerasbridge.errors import ConversionError
from kerasbridge.output import check_name, checked_target, new_file
from kerasbridge.reader.containers import is_fused
from kerasbridge.reader.part import WHOLE, Part
from kerasbridge.reader.reading import Reading
from kerasbridge.sources import Source
from kerasbridge.verify import inputs as probing
from kerasbridge.verify.comparison import compare
from kerasbridge.verify.expected import Expected, known_batches
from kerasbridge.verify.judging import Judge
from kerasbridge.verify.keras_side import Progress, run_keras
from kerasbridge.verify.parts import layers_run
from kerasbridge.verify.record import Record
from kerasbridge.verify.result import NotVerified, Result
from kerasbridge.verify.runtimes import open_export
from kerasbridge.verify.suitability import require_suitable
from kerasbridge.verify.supplied import supplied_layers
from kerasbridge.verify.verdict import with_assumptions
from reference_engine import EngineError, Model
from reference_engine.runtime.inputs import Inputs, gather_inputs
from reference_engine.utils.arrays import Array
from reference_engine.utils.trees import leaves


def verify(
    source: Source,
    converted: Path | Model | None = None,
    *,
    input_files: Sequence[Path] = (),
    inputs: Inputs | None = None,
    window: int | None = None,
    expect: Expected | None = None,
    python: Path | None = None,
    record: Path | None = None,
    replay: Path | None = None,
    tolerance: float | None = None,
    progress: Progress | None = None,
) -> Result:
    """Compare `converted`, or else a fresh conversion, with Keras on the original `source`, or
    with the outputs that the user knows to `expect`."""
    has_data = bool(input_files) or inputs is not None
    if replay and (record or python or has_data or expect is not None):
        raise ConversionError(
            "A replay takes the inputs and Keras' outputs from its record, so it cannot be "
            "combined with --record, --input, --expect or --python."
        )
    if expect is not None and (record or python):
        raise ConversionError(
            "--expect stands in for Keras, so it cannot be combined with --record or --python."
        )
    if not has_data and (expect is not None or window is not None):
        raise ConversionError("--expect and --window go with your own data. Name it as --input.")
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise ConversionError(f"--tolerance must be a finite number, 0 or more, not {tolerance}.")
    if record:
        others = [converted] if isinstance(converted, Path) else []
        checked_target(record, [*source.files, *input_files, *others])
        check_name(record, ".npz")
    label = _label(converted)
    if isinstance(converted, Path) and is_fused(converted):
        converted = Model(Source(converted).graph(), "numpy")
    if isinstance(converted, Model) and source.part == WHOLE and not is_fused(source.path):
        source = replace(source, part=Part.of_graph(converted.graph))
    reading = source.read() if source.is_keras else source.read_code()
    if expect is None and reading is None:
        raise ConversionError(
            f"{source.path} is no Keras file, so Keras cannot run it.\n"
            "Name the original first, as in kerasbridge verify MODEL CONVERTED, or pass known "
            "outputs with --input and --expect."
        )
    original = Model(reading.graph if reading else source.graph(), "numpy")
    graph = original.graph
    subject = open_export(converted, graph) if isinstance(converted, Path) else converted
    writer = str(reading.writer) if reading else ""
    result = Result(str(source), label, writer, "not verified", "", str(source.part) or None)
    data = _data(original, input_files, inputs, window) if has_data else None
    try:
        if data and expect is not None:
            name = str(expect) if isinstance(expect, Path) else "the expected outputs"
            with _reporting_bad_inputs():
                batches = known_batches(original, [rows[:] for rows in data], expect)
                judge = Judge(graph, graph, batches, tolerance, _precisions(reading))
            result = replace(result, oracle=name, inputs=[batches[0].label])
            return compare(result, subject, judge, name, unconfirmed=[])
        assert reading
        if replay:
            truth = Record.load(replay, source)
        else:
            truth = run_keras(source, reading, _probes(original, data), python, progress)
        if record:
            with new_file(record) as temporary:
                truth.save(temporary, source)
        labels = list(dict.fromkeys(batch.label for batch in truth.batches))
        result = replace(result, oracle=str(truth.oracle), replayed=bool(replay), inputs=labels)
        judge = _judge_by_keras(reading, truth, tolerance)
        result = compare(result, subject, judge, "Keras", unconfirmed=list(judge.stubbed))
        return with_assumptions(result, graph)
    except NotVerified as reason:
        return replace(result, message=str(reason))


def _judge_by_keras(reading: Reading, truth: Record, tolerance: float | None) -> Judge:
    if truth.stored_states != bool(reading.graph.states):
        how = "without" if truth.stored_states else "with"
        raise NotVerified(
            "Keras started from another state when this record was made.\n"
            f"Record again, or replay it {how} --reset-states."
        )
    as_read = require_suitable(reading, truth.oracle, [batch.inputs for batch in truth.batches])
    stubbed = supplied_layers(reading.graph) if truth.stubbed is None else truth.stubbed
    try:
        judge = Judge(reading.graph, as_read, truth.batches, tolerance, stubbed=stubbed)
    except EngineError as error:
        raise NotVerified(f"The inputs that Keras ran do not fit: {error}.") from error
    if not any(layer.expected for layer in judge.single.layers.values()):
        raise NotVerified("Keras reported none of this model's layers, so none was compared.")
    return judge


def _precisions(reading: Reading | None) -> set[str]:
    """The dtypes in which Keras computes the layers, by their policies."""
    policies = [layer.config.get("dtype") for layer in layers_run(reading)] if reading else []
    return {name.removeprefix("mixed_") for name in leaves(policies) if isinstance(name, str)}


def _label(converted: Path | Model | None) -> str | None:
    if isinstance(converted, Model):
        return "a model in memory"
    return str(converted) if converted else None


@contextmanager
def _reporting_bad_inputs() -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        raise ConversionError(f"The model cannot run on the given inputs: {error}.") from error


def _data(
    model: Model, files: Sequence[Path], arrays: Any, window: int | None
) -> Sequence[Array | Rows]:
    if files:
        return open_inputs(files, model, window)
    if window is None:
        with _reporting_bad_inputs():
            return gather_inputs(model.graph, arrays)
    with tempfile.TemporaryDirectory() as folder:  # windows are cut from files
        path = Path(folder, "inputs.npz")
        if isinstance(arrays, Mapping):
            np.savez(path, **arrays)
        else:
            np.savez(path, *(arrays if len(model.graph.inputs) > 1 else [arrays]))
        return open_inputs([path], model, window)


def _probes(model: Model, data: Sequence[Array | Rows] | None) -> list[probing.Probe]:
    if data is None:
        return probing.generate(model.graph)
    with _reporting_bad_inputs():
        probes = probing.from_data(model.graph, data)
        for probe in probes:
            model.predict(probe.inputs)  # so that a bad token is not taken for a fault of Keras
    return probes
