"""A model that is a chain of layers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kerasbridge.keras.modelling.layer import Layer
from kerasbridge.keras.modelling.model import Model
from kerasbridge.keras.modelling.symbols import Symbol
from kerasbridge.keras.modelling.topology import (
    Input,
    InputLayer,
    chain_spec,
)
from kerasbridge.reader.dialects.releases import Release
from kerasbridge.reader.spec import LayerSpec, ModelSpec
from reference_engine.utils.trees import leaves


class Sequential(Model):
    """It connects its layers once it knows its input: from the first layer, or from a call."""

    def __init__(
        self,
        layers: Sequence[Layer | Symbol] | None = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name=name, **settings)
        self._bridge.layers = []
        for layer in layers or ():
            self.add(layer)

    def _listed_layers(self) -> list[Layer]:
        return list(self._bridge.chain)

    def add(self, layer: Layer | Symbol, rebuild: bool = True) -> None:
        own, chain = self._bridge, self._bridge.chain
        own.source = None
        layer = layer.node.layer if isinstance(layer, Symbol) else layer
        if not isinstance(layer, Layer):
            raise TypeError(f"Only layers can be added to a Sequential, and not {layer!r}.")
        if isinstance(layer, InputLayer):
            return self._start_from(layer.output)
        if not chain and own.ends is None:
            if branches := getattr(layer, "_config", {}).get("layers"):
                return self._merge(layer, branches)
            if shape := _declared_shape(layer):
                dtype = getattr(layer, "_config", layer._bridge.settings).get("input_dtype")
                self._start_from(Input(batch_shape=shape, dtype=dtype, name=f"{layer.name}_input"))
        chain.append(layer)
        if own.edited_layers is not None:
            own.edited_layers.append(layer)
        layers = list(dict.fromkeys([*(own.layers or ()), layer]))
        if own.ends:
            self._connect(own.ends[0], layer(own.ends[1]), layers)
        own.layers = layers

    def _merge(self, merge: Layer, branches: Sequence[Model]) -> None:
        """Keras 1 can start with a Merge of whole models, whose layers count as its own."""
        self._bridge.chain.append(merge)
        inputs = list(dict.fromkeys(x for branch in branches for x in branch.inputs))
        layers = [*dict.fromkeys(x for branch in branches for x in branch.sublayers), merge]
        self._connect(inputs, merge([branch.output for branch in branches]), layers)

    def pop(self, rebuild: bool = True) -> Layer:
        own = self._bridge
        last, own.source = own.chain.pop(), None
        own.layers = [x for x in own.layers or () if x is not last or x in own.chain]
        if own.edited_layers:
            own.edited_layers.pop()
        if own.ends:
            self._connect(own.ends[0], leaves(own.ends[1])[0].node.args[0], own.layers)
        return last

    def _start_from(self, inputs: Any) -> None:
        outputs = inputs
        for layer in self._bridge.chain:
            outputs = layer(outputs)
        sources = [x.node.layer for x in leaves(inputs)]
        self._connect(inputs, outputs, list(dict.fromkeys([*sources, *self._bridge.chain])))
        self._load_pending()

    def build(self, input_shape: Any = None) -> None:
        if input_shape is not None and self._bridge.ends is None:
            self._start_from(Input(batch_shape=list(input_shape)))

    def _build_for(self, args: Any, kwargs: Mapping[str, Any]) -> None:
        if self._bridge.ends is None:
            self._start_like(args[0])

    def _model_spec(self, of: Release) -> ModelSpec:
        if self._bridge.ends is None:
            source = LayerSpec(f"{self.layers[0].name}_input", "InputLayer", "InputLayer", {})
            return chain_spec(source, self.layers, of)
        return replace(super()._model_spec(of), functional=False)


class Pipeline(Sequential):
    """Keras 3's chain of preprocessing layers."""


def _declared_shape(layer: Layer) -> list[int | None] | None:
    """The input shape that a first layer states, or takes from what it wraps."""
    if isinstance(layer, Model):
        ends = layer._bridge.ends
        return ends[0].shape.as_list() if ends and isinstance(ends[0], Symbol) else None
    has = getattr(layer, "_config", layer._bridge.settings).get
    if (sample := has("input_shape")) is not None:
        return [has("batch_size"), *sample]
    if shape := has("batch_input_shape") or has("batch_shape"):
        return list(shape)
    inner = next(map(_declared_shape, layer._bridge.parts.values()), None)
    return (
        [inner[0], None, *inner[1:]]
        if inner and type(layer).__name__ == "TimeDistributed"
        else inner
    )
