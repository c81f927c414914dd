"""Parity with Keras as one line of a test."""

import os
from collections.abc import Sequence
from pathlib import Path

from kerasbridge.api import PathLike
from kerasbridge.reader.dialects.pairing import WeightsBy
from kerasbridge.reader.lowering.custom import CustomLayers
from kerasbridge.reader.part import Part
from kerasbridge.sources import Source
from kerasbridge.verify import Result, verify
from kerasbridge.verify.expected import Expected
from kerasbridge.verify.reports import as_text
from reference_engine import Model
from reference_engine.passes.specialise import Sizes
from reference_engine.runtime.inputs import Inputs

__all__ = ["assert_parity"]
_PATHS = (str, os.PathLike)


def assert_parity(
    model: PathLike,
    converted: PathLike | Model | None = None,
    *,
    weights: PathLike | None = None,
    custom_layers: CustomLayers | None = None,
    keras_version: str | None = None,
    weights_by: WeightsBy | None = None,
    reset_states: bool = False,
    input_layers: Sequence[str] | None = None,
    output_layers: Sequence[str] | None = None,
    input_shapes: Sequence[Sizes] | None = None,
    inputs: Inputs | PathLike | None = None,
    window: int | None = None,
    expect: Expected | PathLike | None = None,
    python: PathLike | None = None,
    record: PathLike | None = None,
    replay: PathLike | None = None,
    tolerance: float | None = None,
) -> Result:
    """Fail, with the table of layers as the message, unless the conversion matches Keras.

    "Not verified" fails too. `inputs` is what `predict` takes and `expect` what it should return,
    or either names a file. `input_layers` and `output_layers` are `--inputs` and `--outputs`, which
    choose a part of the model. The other arguments are those of `kerasbridge verify`.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    result = verify(
        Source(
            Path(model),
            Path(weights) if weights else None,
            custom_layers,
            keras_version,
            weights_by=weights_by,
            reset_states=reset_states,
            part=Part.of(input_layers, output_layers, input_shapes),
        ),
        converted if isinstance(converted, Model) else _path(converted),
        input_files=[Path(inputs)] if isinstance(inputs, _PATHS) else [],
        inputs=None if isinstance(inputs, _PATHS) else inputs,
        window=window,
        expect=Path(expect) if isinstance(expect, _PATHS) else expect,
        python=_path(python),
        record=_path(record),
        replay=_path(replay),
        tolerance=tolerance,
    )
    if result.exit_status:
        raise AssertionError(f"{result.verdict}\n{as_text(result)}")
    return result


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)
