"""Keras' own layers, as one class: tables give its settings, and lowerings the rest."""

import re
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from typing import Any, ClassVar, Self

import numpy as np

from kerasbridge.errors import MALFORMED, NotSupportedError
from kerasbridge.keras import release
from kerasbridge.keras.config import chosen_data_format
from kerasbridge.keras.modelling import names, running, stateful, tracing
from kerasbridge.keras.modelling.layer import Layer, listed_shapes, shapes_of
from kerasbridge.keras.modelling.symbols import Node, has_symbols
from kerasbridge.keras.modelling.weight_shapes import weight_shapes
from kerasbridge.keras.modelling.weights import NOT_LOADED, SlotWeight, shapes_only
from kerasbridge.keras.signatures import Settings, call_parameters, settings_of
from kerasbridge.keras.signatures.names import ALIASES
from kerasbridge.keras.tensors import Tensor
from kerasbridge.reader.dialects import backends, modernise_weights
from kerasbridge.reader.dialects.releases import Release, Writer
from kerasbridge.reader.dialects.slots import slots_of
from kerasbridge.reader.lowering.registry import REFUSED
from kerasbridge.reader.spec import OPERATION, LayerSpec, Slot
from reference_engine.utils.trees import leaves, map_leaves

ACTIVATIONS = ("activation", "recurrent_activation")
_PART_KEYS = ("layer", "backward_layer", "cell", "cells", "layers")
_INERT = ("name", "trainable", "_initializer", "_regularizer", "_constraint")


class Builtin(Layer):
    """It keeps its arguments as they were given, since their defaults depend on the weights."""

    _class_name: ClassVar[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if reason := REFUSED.get(self._class_name):
            raise NotSupportedError(f"{self._class_name} is not supported: {reason}.")
        own = self._bridge
        own.cache["given"] = args, kwargs, chosen_data_format()
        config = self._settings(self.writer.releases[-1]).config
        super().__init__(config.get("trainable", True), config.get("name"), config.get("dtype"))
        own.settings["functions"] = functions_for({key: config.get(key) for key in ACTIVATIONS})
        self._take_parts(self._parts_from(config))
        if config.get("weights") is not None:
            own.cache["used"] = True
            self.set_weights(config["weights"])

    @classmethod
    def _from_spec(cls, spec: LayerSpec, parts: Mapping[str, Layer], functions: Any) -> Self:
        layer = cls.__new__(cls)
        Layer.__init__(
            layer, spec.config.get("trainable", True), spec.name, spec.config.get("dtype")
        )
        layer._bridge.template = replace(spec, calls=[], inner={})
        layer._bridge.settings["functions"] = functions
        layer._take_parts(parts)
        return layer

    def _take_parts(self, parts: Mapping[str, Layer]) -> None:
        functions = self._bridge.settings["functions"]
        as_layers = {key: f for key, f in functions.items() if isinstance(f, Layer)}
        self._bridge.parts = {**parts, **as_layers}
        for part in self._bridge.parts.values():
            part._bridge.wrapper = self

    def _parts_from(self, config: Mapping[str, Any]) -> dict[str, Layer]:
        match self._kind:
            case "Bidirectional":
                forward, backward = config["layer"], config.get("backward_layer")
                backward = backward or blank_copy(forward, go_backwards=not forward.go_backwards)
                halves = {"forward_layer": blank_copy(forward), "backward_layer": backward}
                for place, half in halves.items():
                    half.name = f"{place.removesuffix('layer')}{forward.name}"
                return halves
            case "RNN" if isinstance(config["cell"], list):
                return {"cell": class_named("StackedRNNCells")(config["cell"])}
            case "StackedRNNCells":
                return {str(place): cell for place, cell in enumerate(config["cells"])}
        return {key: config[key] for key in ("layer", "cell") if key in config}

    # Settings

    def _settings(self, of: Release) -> Settings:
        own = self._bridge
        if own.template:
            return Settings(own.template.source_kind, own.template.kind, own.template.config)
        if of not in own.cache:
            args, kwargs, data_format = own.cache["given"]
            settings = settings_of(self._class_name, args, kwargs, of, data_format)
            settings.config.update(own.cache.get("overrides", {}))
            own.cache[of] = settings
        return own.cache[of]

    @property
    def _config(self) -> dict[str, Any]:
        return self._settings(self.writer.releases[-1]).config

    @property
    def _kind(self) -> str:
        return self._settings(self.writer.releases[-1]).kind

    def _name_stem(self) -> str:
        if self._is_subclass():
            return type(self).__name__
        return self._settings(self.writer.releases[-1]).source_kind

    def get_config(self) -> dict[str, Any]:
        if template := self._bridge.template:
            config = deepcopy(template.stored_config)
        else:
            config = {
                key: x for key, x in self._config.items() if key not in ("weights", "per_gate")
            }
            config = {key: _serialized(x) for key, x in config.items()}
        sized = {key: tuple(x) for key, x in config.items() if _is_sizes(x)}
        return config | sized | super().get_config()

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        parts = {
            key: names.deserialize_keras_object(config[key])
            for key in _PART_KEYS
            if config.get(key)
        }
        return cls(**{**config, **parts})

    def __getattr__(self, name: str) -> Any:
        own = self._bridge
        if name.startswith("_") or not (own.template or "given" in own.cache):
            raise AttributeError(name)
        if name in own.parts or (name == "layer" and "forward_layer" in own.parts):
            return own.parts.get(name) or own.parts["forward_layer"]
        if name == "cells":
            return list(own.parts.values())
        for weight in self._own_variables():
            if isinstance(weight, SlotWeight) and weight.slot == name:
                return weight
        config = self._config
        if name in ACTIVATIONS and name in config:
            from kerasbridge.keras import activations

            function = own.settings["functions"].get(name) or config[name]
            return activations.get(function["config"] if isinstance(function, dict) else function)
        if name in config or name in (config := own.template.stored_config if own.template else {}):
            return tuple(config[name]) if _is_sizes(config[name]) else config[name]
        return self._of_cell(name)

    def _of_cell(self, name: str) -> Any:
        family = self._kind.removeprefix("CuDNN").removesuffix("Cell")
        if family in stateful.PLAIN_CELLS and name in ("cell", "state_size", "output_size"):
            units = self._config["units"]
            sizes = [units, units] if family == "LSTM" else units
            return {"cell": self, "state_size": sizes, "output_size": units}[name]
        if name == "get_initial_state" and (family in stateful.PLAIN_CELLS or family == "RNN"):
            return partial(stateful.initial_state, self)
        if self._kind == "Bidirectional" and name in (
            "return_sequences",
            "return_state",
            "stateful",
        ):
            return getattr(self.forward_layer, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        own = self._bridge
        config = self._config if own.template or "given" in own.cache else {}
        is_setting = name in config and not name.endswith(_INERT)
        if is_setting and value not in (config[name], getattr(self, name)):
            raise NotSupportedError(
                f"Changing {name!r} of the existing layer {self.name!r} is not supported; "
                "make a new layer with that setting, and give it the weights."
            )
        super().__setattr__(name, value)

    # Weights

    @property
    def sublayers(self) -> list[Layer]:
        return list(self._bridge.parts.values())

    def _lists_by_hand(self) -> bool:
        return self._bridge.is_rewritten and super()._lists_by_hand()

    def _own_variables(self) -> list[Any]:
        own = self._bridge
        if own.is_rewritten:
            return super()._own_variables()
        if not self._was_used():
            return []
        slots = slots_of(self._bare_spec(self.writer.releases[-1]), "lora_a" not in own.arrays)
        if own.is_opaque:
            slots = list(map(Slot, own.arrays))
        slots = sorted(slots, key=lambda slot: not slot.trainable)
        return [own.cache.setdefault(s, SlotWeight(self, s.name, s.trainable)) for s in slots]

    def _gathered(self, own: Iterable[Any], of: Callable[[Layer], list[Any]]) -> list[Any]:
        if self._kind == "SpectralNormalization" and self.writer.family == "keras3":
            kernel = self.layer.weights[:1]  # which Keras 3 counts as the wrapper's own
            own = [*(x for x in of(self.layer) if any(x is it for it in kernel)), *own]
        return super()._gathered(own, of)

    @property
    def activity_regularizer(self) -> Any:
        return self._config.get("activity_regularizer")

    def _was_used(self) -> bool:
        own = self._bridge
        used = self.built or own.nodes or own.arrays or own.cache.get("used")
        return bool(used or (own.wrapper and own.wrapper._was_used()))

    def build(self, input_shape: Any = None, *others: Any, **named: Any) -> None:
        shapes = listed_shapes([input_shape, *others, *named.values()])
        self._bridge.built_for = shapes
        x = shapes[0] if shapes else ()
        if self._kind in ("TimeDistributed", "RNN"):
            x = (x[0] if self._kind == "RNN" else None, *x[2:])
        parts: Mapping[str, Any] = self._bridge.parts
        for place, part in parts.items():
            if place not in ACTIVATIONS:
                part._build_for([self._stand_ins(x)], {})
            if self._kind == "StackedRNNCells":
                x = (
                    x[0],
                    *np.ravel(getattr(part, "output_size", None) or leaves(part.state_size)[0]),
                )

    def _build_for(self, args: Any, kwargs: Mapping[str, Any]) -> None:
        if self._bridge.built_for is None:
            others = [
                shapes_of(kwargs[key]) for key in ("value", "key") if kwargs.get(key) is not None
            ]
            shapes = shapes_of(args[0])
            if type(self).build is not Builtin.build and not self.built:
                self.build(shapes)
                own = self._bridge
                has_weights = own.built_for is None and any(own.listed.values())
                own.is_rewritten = has_weights and self._is_overridden() and not own.parts
            if self._bridge.built_for is None:
                Builtin.build(self, shapes, *shapes_of(list(args[1:])), *others)

    def _weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return weight_shapes(self._bare_spec(self.writer.releases[-1]), self._input_shapes())

    def _input_shapes(self) -> list[tuple[Any, ...]]:
        """What it was built for. A layer of a functional model is built only when that is asked."""
        own = self._bridge
        if own.built_for is None and own.nodes:
            self._build_for(own.nodes[0].args, own.nodes[0].kwargs)
        elif own.built_for is None and own.wrapper:
            own.wrapper._input_shapes()
        return own.built_for or [(None,)]

    def _is_loaded(self) -> bool:
        parts = self._bridge.parts.values()
        loaded = all(x.array is not None for x in self._own_variables())
        return self._was_used() and loaded and all(part._is_loaded() for part in parts)

    # Describing it to the reader

    def _bare_spec(self, of: Release) -> LayerSpec:
        """With neither weights nor parts."""
        own, (source_kind, kind, config) = self._bridge, self._settings(of)
        if template := own.template:
            spec = replace(template, config=dict(config), notes=list(template.notes), weights={})
        else:
            config = {key: x for key, x in config.items() if key not in (*_PART_KEYS, "weights")}
            spec = LayerSpec(
                "", self._name_stem() if self._is_subclass() else source_kind, kind, config
            )
        spec.name, spec.owner = self.name, self
        if "trainable" in config or not self.trainable:
            spec.config["trainable"] = self.trainable
        if "kernel:0" in own.arrays:
            spec.config["per_gate"] = True
        elif own.arrays:
            spec.config.pop("per_gate", None)
        return spec

    def _is_subclass(self) -> bool:
        return "_class_name" not in vars(type(self))

    def _plain_spec(self, of: Release) -> LayerSpec:
        own = self._bridge
        if own.writer and of not in own.writer.releases:
            of = own.writer.releases[-1]
        spec = self._bare_spec(of)
        for key, function in own.settings["functions"].items():
            if isinstance(function, Layer):
                spec.config[key] = {"class_name": type(function).__name__}
            else:
                spec.config[key] = (
                    tracing.as_activation(function) if callable(function) else function
                )
        if shapes_only.get() and not self._is_loaded():
            self._input_shapes()
        spec.inner = {place: part._to_spec(of) for place, part in own.parts.items()}
        spec.stored_weights, spec.weights = own.arrays, dict(own.arrays)
        missing = [slot for slot in slots_of(spec, True) if slot.name not in own.arrays]
        if own.arrays and (own.is_opaque or spec.problem):
            return spec
        if missing and shapes_only.get() and self._was_used():
            spec.config.pop("per_gate", None)
            shapes = weight_shapes(spec, self._input_shapes())
            spec.weights = {slot: np.zeros(shape, "float32") for slot, shape in shapes.items()}
            if spec.kind.startswith("CuDNN"):
                backends.convert_cudnn(spec)
        elif missing:
            spec.problem = spec.problem or NOT_LOADED
        elif own.arrays:
            try:
                modernise_weights(spec, own.layout or self.writer)
            except MALFORMED:
                spec.problem = "the shapes of its weights do not fit its settings"
        return spec

    def _to_spec(self, of: Release) -> LayerSpec:
        if self._bridge.is_rewritten:
            return super()._to_spec(of)
        spec = self._plain_spec(of)
        if self._is_overridden():
            if any(self._bridge.listed.values()) or Layer.sublayers.fget(self):  # type: ignore[attr-defined]
                raise NotSupportedError(
                    f"{type(self).__name__} adds weights or layers to Keras' {spec.kind}, which is "
                    "not supported; derive it from Layer instead."
                )
            spec.lowering = partial(tracing.lower_users_layer, self)
            if spec.kind.endswith("Cell"):
                spec.config["state_shapes"] = self._state_shapes()
        return spec

    def _is_overridden(self) -> bool:
        ours = (
            getattr(type(self), name) is getattr(Builtin, name) for name in ("call", "compute_mask")
        )
        return not all(ours)

    def _has_code(self) -> bool:
        return self._is_overridden() or any(part._has_code() for part in self.sublayers)

    def _adopt(self, spec: LayerSpec, writer: Writer) -> None:
        own = self._bridge
        if own.is_rewritten:
            return super()._adopt(spec, writer)
        own.arrays, own.writer = spec.stored_weights, writer
        if template := own.template:  # keep what the weights have shown of its settings
            changed = {k: x for k, x in spec.config.items() if k not in own.settings["functions"]}
            own.template = replace(
                template,
                config=template.config | changed,
                **{
                    key: getattr(spec, key)
                    for key in ("notes", "lost", "states", "departs", "problem")
                },
            )
        own.touch()

    # Calling

    def _arguments(self, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if self._is_overridden():
            return super()._arguments(args, kwargs)
        return self._plain_arguments(args, kwargs)

    def _plain_arguments(self, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        first, *others = call_parameters(self._kind, self.writer.releases[-1])
        if len(args) > len(others) + 1:
            raise TypeError(f"{self.name!r} is called with too many arguments")
        named = dict(zip(others, args[1:], strict=False)) | kwargs
        return super()._arguments(args[:1] or [named.pop(first)], named)

    def call(self, inputs: Any = None, *args: Any, training: Any = None, **kwargs: Any) -> Any:
        """Unlike a call of the layer itself, this neither takes nor gives travelling masks."""
        given = [] if inputs is None else [inputs, *args]
        kwargs = kwargs if training is None else kwargs | {"training": training}
        if "HeadAttention" not in self._kind:
            given = map_leaves(_unmasked, given)
        return map_leaves(_unmasked, self._call_plainly(*self._plain_arguments(given, kwargs)))

    def _call_plainly(self, args: Any, kwargs: dict[str, Any]) -> Any:
        if has_symbols(args, kwargs):
            return self._call_symbolically(args, kwargs)
        if view := release.traced_layer.get():
            self._build_for(args, kwargs)
            return tracing.call_in_trace(
                view, self, args, kwargs, self._plain_spec(view.context.release)
            )
        return running.call_on_arrays(self, args, kwargs)

    def _call_eagerly(self, args: Any, kwargs: dict[str, Any]) -> Any:
        return running.call_on_arrays(self, args, kwargs)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        starts_one = self._kind.endswith(("Embedding", "Masking", "TimeDistributed"))
        if "HeadAttention" in self._kind or not (starts_one or tracing.has_mask(mask)):
            return leaves(mask)[0]
        (inputs,), _ = self._plain_arguments([inputs], {})
        if not has_symbols(inputs):
            masks = iter(leaves(mask))
            inputs = map_leaves(lambda x: Tensor(x.value, next(masks, None)), inputs)
        return map_leaves(lambda y: y._keras_mask, self._call_plainly([inputs], {}))

    def _computes_masks(self) -> bool:
        return True

    def _output_structure(self, node: Node) -> Any:
        configs = [part._config for part in self._flatten_layers() if isinstance(part, Builtin)]
        several = (
            self._has_code()
            or self._kind.endswith(("Cell", "OpLambda", "OpLayer", OPERATION, "custom", "Lambda"))
            or node.kwargs.get("return_attention_scores")
            or any(c.get("return_state") or c.get("merge_mode", "") is None for c in configs)
            or any(len(getattr(part, "outputs", None) or ()) > 1 for part in self.sublayers)
        )
        return node.structure() if several else None

    states = property(stateful.states_of, stateful.reset_states)
    reset_state = reset_states = stateful.reset_states


def functions_for(activations: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are more than the name of one of Keras' own."""
    found = {key: _function_for(given) for key, given in activations.items()}
    return {
        key: function for key, function in found.items() if not isinstance(function, str | None)
    }


def _function_for(given: Any) -> Any:
    """An activation as a lowering takes it, or else the user's function or layer."""
    if (
        isinstance(given, str)
        and callable(found := names.find(given))
        and not isinstance(found, type)
    ):
        given = found
    if isinstance(given, Layer) or not callable(given):
        return given
    from kerasbridge.keras import activations

    name = activations.name_of(given)
    return {"class_name": "function", "module": "keras", "config": name} if name else given


def _unmasked(x: Any) -> Any:
    return Tensor(x.value) if type(x) is Tensor else x


def _is_sizes(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(n, int | None) for n in value)


def _serialized(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_serialized, value))
    return names.serialize_keras_object(value) if isinstance(value, Layer) else value


def blank_copy(layer: Layer, **changes: Any) -> Layer:
    """A new layer with the same settings and no weights."""
    if cloned := getattr(layer, "_cloned", None):  # a model
        return cloned()
    if not isinstance(layer, Builtin) or layer._is_subclass():
        return type(layer).from_config(layer.get_config() | changes)
    copy, own = type(layer).__new__(type(layer)), layer._bridge
    vars(copy)["_bridge"] = type(own)(
        own.name, own.number, own.trainable, settings=dict(own.settings)
    )
    if own.template:
        config = own.template.config | changes
        copy._bridge.template = replace(own.template, config=config, states=[])
    else:
        overrides = own.cache.get("overrides", {}) | changes
        copy._bridge.cache = {"given": own.cache["given"], "overrides": overrides}
    copy._take_parts({place: blank_copy(part) for place, part in own.parts.items()})
    return copy


@cache
def class_named(name: str) -> type[Builtin]:
    """Another spelling is the same class, unless it takes other arguments."""
    kind = ALIASES.get(name, name)
    if kind != name and not name.startswith(("Atrous", "Deconv", "Sync", "TimeDistributed")):
        return class_named(kind)
    recurrent = re.fullmatch("SimpleRNN|(CuDNN)?(LSTM|GRU)", name)
    base = class_named("RNN") if recurrent else Builtin
    return type(name, (base,), {"_class_name": name, "__module__": "kerasbridge.keras.layers"})
