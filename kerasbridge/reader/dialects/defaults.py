"""Settings whose default has changed between releases.

An architecture that is built again spells out the defaults of its own day, which need not be those
that the weights were trained with.
"""

import re
from contextlib import suppress
from typing import Any

from kerasbridge.errors import MALFORMED, ConversionError
from kerasbridge.reader.dialects.releases import Release
from kerasbridge.reader.dialects.topology import parse_model
from kerasbridge.reader.dialects.values import decode
from kerasbridge.reader.dialects.writers import Writers
from kerasbridge.reader.raw import RawModel
from kerasbridge.reader.spec import LayerSpec, ModelSpec


def defaults_of(kind: str, release: Release) -> dict[str, Any]:
    keras3 = release.since("keras3")
    tensorflow2 = release.is_eager
    sigmoid = tensorflow2 or release.since("keras2", 2, 3)
    match re.sub("[123]D|Cell", "", kind):
        case "LSTM":
            return {"recurrent_activation": "sigmoid" if sigmoid else "hard_sigmoid"}
        case "GRU":
            return defaults_of("LSTM", release) | {"reset_after": tensorflow2}
        case "ConvLSTM":
            return {"recurrent_activation": "sigmoid" if keras3 else "hard_sigmoid"}
        case "BatchNormalization" if release.before("keras1", 1, 2):
            return {"epsilon": 1e-6 if release.before("keras1", 1, 0, 8) else 1e-5}
        case "BatchNormalization":
            return {"epsilon": 1e-3}
    return {}


def restore_defaults(model: ModelSpec, weights_file: RawModel, writers: Writers) -> None:
    """Give each setting that is at its default the value that the weights were trained with."""
    if writers.meaning is not writers.weights:
        return
    layers = _with_defaults(model, writers)
    originals = _originals(weights_file, writers)
    if [layer.kind for layer in originals] != [layer.kind for layer in layers]:
        originals = []
    for index, layer in enumerate(layers):
        for key, default in defaults_of(layer.kind, writers.architecture.releases[-1]).items():
            theirs = {defaults_of(layer.kind, release)[key] for release in writers.weights.releases}
            if layer.config.get(key, False) != default or layer.cudnn:
                continue
            if originals:
                value = originals[index].config.get(key, False)
            elif writers.weights is writers.architecture or theirs == {default}:
                continue
            elif key == "reset_after" and "bias" in layer.weights:
                value = layer.weights["bias"].ndim == 2
            elif writers.stated and len(theirs) == 1:
                (value,) = theirs
            else:
                raise _doubt(layer, key, default, writers)
            layer.amend(key, value, "as the weights were trained")


def _with_defaults(model: ModelSpec, writers: Writers) -> list[LayerSpec]:
    return [layer for layer in model.walk() if defaults_of(layer.kind, writers.weights.releases[0])]


def _originals(weights_file: RawModel, writers: Writers) -> list[LayerSpec]:
    """The layers as they were trained, if the weights come from a whole model."""
    if weights_file.config is not None:
        with suppress(ConversionError, *MALFORMED):
            model = parse_model(decode(weights_file.config), writers.weights)
            return _with_defaults(model, writers)
    return []


def _doubt(layer: LayerSpec, key: str, default: Any, writers: Writers) -> ConversionError:
    releases = writers.weights.releases
    other = [release for release in releases if defaults_of(layer.kind, release)[key] != default][
        -1
    ]
    value = defaults_of(layer.kind, other)[key]
    return ConversionError(
        f"layer {layer.name!r} has {key}={default!r}, the default of {writers.architecture}, which "
        f"wrote the architecture. The weights are from {writers.weights}, and may have been "
        f"trained with its default, {value!r}.\n"
        f"Pass --keras-version {other} if the script leaves {key} out, or --keras-version "
        f"{writers.architecture.releases[-1]} to take the architecture as it is."
    )
