"""What users name as MODEL: a Keras file, a fused file, or their own `.py` architecture."""

import runpy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kerasbridge.errors import ConversionError
from kerasbridge.reader import containers
from kerasbridge.reader.dialects.pairing import WeightsBy
from kerasbridge.reader.lowering.custom import CustomLayers
from kerasbridge.reader.part import WHOLE, Part
from kerasbridge.reader.raw import RawModel
from kerasbridge.reader.reading import Reading, read_keras
from reference_engine import EngineError, Sequential
from reference_engine.ir.graph import Graph
from reference_engine.ir.op import Precision
from reference_engine.storage.file import read_graph

_EXAMPLES = {
    "model": "Name a Keras file, or a .py file with: model = reference_engine.Sequential([...])",
    "custom_layers": 'Add a line such as: custom_layers = {"lambda_1": lambda x: x / 255}',
}


@dataclass(frozen=True)
class Source:
    path: Path
    weights: Path | None = None
    custom: CustomLayers | Path | None = None  # the functions, or the user's file of them
    keras_version: str | None = None
    fork: bool = False  # see `containers.read`
    reset_states: bool = False  # start from zeros, and not from a stored state
    weights_by: WeightsBy | None = None  # where the layers' order and names disagree
    part: Part = WHOLE

    def __str__(self) -> str:
        return f"{self.path} with the weights {self.weights}" if self.weights else str(self.path)

    @property
    def files(self) -> list[Path]:
        """What an output must never replace."""
        named = [path for path in (self.path, self.weights, self.custom) if isinstance(path, Path)]
        return [file for path in named for file in containers.files_of(path)]

    @property
    def is_python(self) -> bool:
        """A model file under a `.py` name is still a model file, and is not run."""
        return self.path.suffix == ".py" and containers.could_be_code(self.path)

    @property
    def is_keras(self) -> bool:
        return not self.is_python and not containers.is_fused(self.path)

    def custom_layers(self) -> CustomLayers:
        given = self.custom or {}
        functions = _run_user_file(given, "custom_layers") if isinstance(given, Path) else given
        if not hasattr(functions, "items") or not all(map(callable, functions.values())):
            raise ConversionError("custom_layers must be a dictionary from names to functions")
        return functions

    def raw(self) -> RawModel:
        raw = containers.read(self.path, self.weights, fork=self.fork)
        if raw.weights and self.reset_states:
            raw.weights.states = {}
        return raw

    def read(self, dtype: Precision | None = None, raw: RawModel | None = None) -> Reading:
        """The Keras model, whether or not it can be converted."""
        raw = raw or self.raw()
        custom = self.custom_layers()
        return read_keras(
            raw, str(self), custom, self.keras_version, dtype, self.weights_by, self.part
        )

    def graph(self, dtype: Precision | None = None) -> Graph:
        if self.is_keras:
            return self.read(dtype).graph
        graph = self._architecture().graph if self.is_python else self._fused()
        try:
            return adapted(graph, self.part, self.reset_states)
        except ConversionError as error:
            raise ConversionError(f"Cannot convert {self}: {error}") from None

    def _fused(self) -> Graph:
        if self.weights:
            raise ConversionError(f"{self.path} is a fused file, which takes no other weights.")
        try:
            return read_graph(self.path)
        except (EngineError, OSError) as error:
            raise ConversionError(str(error)) from error

    def _architecture(self) -> Sequential:
        from kerasbridge.weights.loading import load_weights

        model = _run_user_file(self.path, "model")
        if not isinstance(model, Sequential):
            raise ConversionError(f"In {self.path}, `model` must be a reference_engine.Sequential.")
        if self.weights:
            load_weights(model, self.weights, keras_version=self.keras_version)
        return model


def adapted(graph: Graph, part: Part, reset_states: bool) -> Graph:
    """Apply the options that need no Keras file."""
    return part.sized(part.cut_from(replace(graph, states={}) if reset_states else graph))


def _run_user_file(path: Path, name: str) -> Any:
    """A variable of a Python file that the user named. No other code is ever run."""
    if path.suffix != ".py" or not path.is_file():
        raise ConversionError(f"{path} is not a Python file: it must exist and end in .py.")
    try:
        variables = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:  # a script's exit(0) would pass for success
        raise ConversionError(f"{path} failed: {type(error).__name__}: {error}") from error
    if name not in variables:
        raise ConversionError(f"{path} does not define `{name}`.\n{_EXAMPLES[name]}")
    return variables[name]
