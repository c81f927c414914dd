"""The functions that `import kerasbridge` offers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from kerasbridge.containers import is_fused
from kerasbridge.dialects.pairing import WeightsBy
from kerasbridge.errors import ConversionError
from kerasbridge.exporters import FORMATS, choose_format, export
from kerasbridge.lowering.custom import CustomLayers
from kerasbridge.sources import Source
from kerasbridge.strict import require_strict
from reference_engine import Model
from reference_engine.given import File, on_disk, path_of
from reference_engine.model import Backend
from reference_engine.ops.base import Precision

PathLike = str | os.PathLike[str]


def source_of(
    path: PathLike,
    weights: PathLike | None = None,
    custom_layers: CustomLayers | None = None,
    keras_version: str | None = None,
    weights_by: WeightsBy | None = None,
    reset_states: bool = False,
) -> Source:
    weights = Path(weights) if weights else None
    return Source(
        Path(path),
        weights,
        custom_layers,
        keras_version,
        weights_by=weights_by,
        reset_states=reset_states,
    )


@contextmanager
def _opened(
    model: File,
    weights: File | None,
    custom_layers: CustomLayers | None,
    keras_version: str | None,
    weights_by: WeightsBy | None,
    reset_states: bool,
) -> Iterator[tuple[Source, list[Path]]]:
    """The source, and the files that an output must spare."""
    # Empty bytes are a download that failed, and must not pass for no weights.
    separate = nullcontext() if weights is None or weights == "" else on_disk(weights, "<weights>")
    with on_disk(model, "<model>") as path, separate as weights_path:
        source = source_of(
            path, weights_path, custom_layers, keras_version, weights_by, reset_states
        )
        named = [found for file in (model, weights) if file and (found := path_of(file))]
        yield source, [*named, *source.files]


def load(
    path: File,
    weights: File | None = None,
    custom_layers: CustomLayers | None = None,
    *,
    keras_version: str | None = None,
    weights_by: WeightsBy | None = None,
    reset_states: bool = False,
    backend: Backend = "auto",
    dtype: Precision | None = None,
) -> Model:
    """Open a Keras model of any generation, or a fused file.

    The model and `weights` are paths, bytes or file objects.
    `custom_layers` maps the name or class of a Lambda or custom layer to a NumPy function.
    `keras_version` is for a file that records none. `dtype` defaults to the model's own.
    `weights_by` says whether `weights` go by "order" or by "name", where the two disagree.
    `reset_states` starts a stateful model from zeros, and not from the state in its file.
    """
    if dtype not in (None, "float32", "float64"):
        raise ValueError(f'dtype must be "float32" or "float64", not {dtype!r}')
    options = custom_layers, keras_version, weights_by, reset_states
    with _opened(path, weights, *options) as (source, files):
        model = Model(source.graph(dtype), backend, dtype)
        if not is_fused(source.path):
            model.origins = tuple(file.resolve() for file in files)
    return model


def convert(
    source: File | Model,
    destination: PathLike | None = None,
    to: str | None = None,
    *,
    weights: File | None = None,
    custom_layers: CustomLayers | None = None,
    keras_version: str | None = None,
    weights_by: WeightsBy | None = None,
    reset_states: bool = False,
    strict: bool = False,
    expose_state: bool = False,
) -> Path:
    """Write a model as `fused`, `rustyml`, `torch`, `onnx` or `keras`, and return the path.

    Without `to`, the destination's extension decides. Without a destination, the output goes
    beside the source. `expose_state` gives a causal ONNX model state inputs and outputs.
    """
    path = None if destination is None else Path(destination)
    to = choose_format(to, path)
    if path is None:
        if not isinstance(source, str | os.PathLike):
            raise ConversionError("A model in memory needs a destination.")
        path = beside(Path(source), FORMATS[to].ending)
    if isinstance(source, Model):
        if weights is not None or custom_layers or keras_version or weights_by:
            raise ConversionError(
                "A model in memory is already read.\n"
                "Pass weights, weights_by, custom_layers and keras_version to kerasbridge.load."
            )
        graph, inputs = source.graph, list(source.origins)
        graph = replace(graph, states={}) if reset_states else graph
    else:
        options = custom_layers, keras_version, weights_by, reset_states
        with _opened(source, weights, *options) as (opened, inputs):
            graph = opened.graph()
    if strict:
        require_strict(graph)
    export(graph, path, to, inputs, expose_state)
    return path


def beside(source: Path, ending: str) -> Path:
    """The default name of an output: `model.h5` gives `model` and `ending`."""
    source = source if source.name not in ("", "..") else source.resolve()
    stem = source.name if source.is_dir() else source.stem.removesuffix(".fused")
    return source.with_name(stem + ending)
