"""Keras' own functions, whose defaults follow its global settings and its backend."""

from collections.abc import Mapping
from inspect import BoundArguments

from kerasbridge.keras import config, release
from kerasbridge.keras.functions.calling import exposed
from kerasbridge.keras.tensors import Function
from kerasbridge.reader.lowering.operators import backend_settings


def functions_of(module: str, table: Mapping[str, Function]) -> dict[str, Function]:
    def complete(name: str, bound: BoundArguments) -> None:
        if bound.arguments.get("data_format", "") is None:
            bound.arguments["data_format"] = config.image_data_format()
        if module.startswith("keras.ops") and (layer := release.traced_layer.get()):
            operation = name.capitalize()
            bound.arguments.update(backend_settings(layer, operation, bound.args, bound.arguments))

    return {name: exposed(f"{module}.{name}", f, complete) for name, f in table.items()}
