"""The user's own functions, run in plain NumPy when the worker's stubs ask for them."""

from collections import Counter
from typing import Any

import numpy as np

from kerasbridge.errors import ConversionError
from kerasbridge.reader.dialects.values import decode
from kerasbridge.reader.lowering.custom import (
    IndexableWeight,
    activation_names,
    call_supplied,
    first_of,
    spellings,
    supplied_for,
)
from kerasbridge.reader.reading import Reading
from kerasbridge.reader.spec import LayerSpec
from kerasbridge.verify.parts import layers_by_path
from reference_engine.ir.graph import Graph
from reference_engine.utils.arrays import Array
from reference_engine.utils.trees import leaves


def supplied_layers(graph: Graph) -> list[str]:
    """The layers in which a function of the user's runs, as a whole or as a part."""
    supplied = graph.metadata.get("supplied_layers", ())
    return list(dict.fromkeys(call.name for call in graph.layers if call.name in supplied))


def stubbed_layers(reading: Reading) -> list[str]:
    """Those of them in which Keras calls the same NumPy function, for want of the real code."""
    functions = reading.lowered.walk.custom_layers

    def is_stubbed(layer: LayerSpec) -> bool:
        names = [key for name in activation_names(layer.config) for key in spellings(name)]
        return bool(supplied_for(layer, functions) or first_of(names, functions))

    layers = dict(layers_by_path(reading.spec))
    return [p for p in supplied_layers(reading.graph) if any(map(is_stubbed, layers[p].walk()))]


class Supplier:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._bound: list[tuple[Any, dict[str, object]]] = []
        self._seen: Counter[str] = Counter()

    def describe(self, key: str, entry: dict[str, Any] | None) -> dict[str, object]:
        """Bind the function `key` to one layer of the file or, with no entry, to an activation."""
        function = self._reading.lowered.walk.custom_layers[key]
        config = decode(entry["config"]) if entry else {}
        name = str((entry or {}).get("name") or config.get("name"))
        namesakes = [layer for layer in self._reading.spec.walk() if layer.name == name]
        # Nested models may reuse a name. Keras then asks for those layers in the file's order.
        parts = namesakes[self._seen[name] % len(namesakes)].walk() if namesakes else []
        self._seen[name] += 1
        weights = [array.view(IndexableWeight) for part in parts for array in part.weights.values()]
        offered = {**(config.get("arguments") or {}), "weights": weights, "config": config}
        self._bound.append((function, offered if entry else {}))
        return {
            "function": len(self._bound) - 1,
            "weights": [(array.shape, True) for array in weights],
            "keeps_mask": bool(getattr(function, "supports_masking", False)),
            "starts_mask": bool(getattr(function, "compute_mask", None)),
        }

    def call(
        self, function: int, inputs: list[Array], options: dict[str, object], for_mask: bool
    ) -> dict[str, object]:
        """The outputs of a bound function, or the mask that it starts, if any."""
        supplied, offered = self._bound[function]
        supplied = supplied.compute_mask if for_mask else supplied
        if all(mask is None for mask in leaves(options.get("mask"))) and offered:
            options["mask"] = None
        try:
            with np.errstate(all="ignore"):
                outputs = leaves(call_supplied(supplied, inputs, offered | options))
        except Exception as error:
            raise ConversionError(f"A supplied function fails on arrays: {error!r}") from error
        if for_mask:
            return {"outputs": [np.asarray(y, bool) for y in outputs if y is not None]}
        floats = self._reading.graph.dtype
        arrays = map(np.asarray, outputs)
        return {"outputs": [y.astype(floats) if y.dtype.kind == "f" else y for y in arrays]}
