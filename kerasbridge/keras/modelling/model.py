"""Models: functional, sequential, and the user's own subclasses."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
from numpy import ndarray

from kerasbridge.errors import ConversionError
from kerasbridge.keras import release
from kerasbridge.keras.modelling import feeding, names, running, state, tracing
from kerasbridge.keras.modelling.layer import Layer, computed, map_shapes
from kerasbridge.keras.modelling.layer_list import LayerList
from kerasbridge.keras.modelling.network import (
    Input,
    graph_spec,
    ordered_layers,
)
from kerasbridge.keras.modelling.runners import Runners
from kerasbridge.keras.modelling.symbols import Node, Symbol, has_symbols, kind_of
from kerasbridge.keras.modelling.tracking import parts_of
from kerasbridge.keras.tensors import Tensor, unwrap
from kerasbridge.keras.unsupported import module_at, refuse
from kerasbridge.reader.dialects.releases import Release, Writer
from kerasbridge.reader.raw import RawModel
from kerasbridge.reader.spec import CUSTOM_MODEL, OPERATION, LayerSpec, ModelSpec
from reference_engine.models.model import Model as Engine
from reference_engine.utils.arrays import Array
from reference_engine.utils.trees import leaves, map_leaves, nested_like


@dataclass(eq=False)
class ModelState(state.LayerState):
    # Its inputs and outputs, nested as they were given. A subclass gets them from its first call.
    ends: tuple[Any, Any] | None = None
    layers: list[Layer] | None = None  # None for a subclass
    declares_types: bool = True  # or else it took them from its first input
    chain: list[Layer] = field(default_factory=list)  # of a Sequential, as they were added
    edited_layers: list[Layer] | None = None  # what a program has made of `layers`
    source: RawModel | None = None  # the file that its architecture came from
    pending: Any = None  # loads the weights that came before it was built
    compiled: Any = None
    recompiled: bool = False  # by the program, so no longer as its file says
    runners: Runners = field(default_factory=Runners)


class Model(Layer):
    """`Model(inputs, outputs)` is functional. A subclass defines `call` instead."""

    _bridge: ModelState

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        vars(model)["_bridge"] = ModelState()
        return model

    def __init__(
        self, inputs: Any = None, outputs: Any = None, name: str | None = None, **settings: Any
    ) -> None:
        inputs, outputs = settings.pop("input", inputs), settings.pop("output", outputs)  # Keras 1
        self._bridge.layers = None if inputs is None else []
        super().__init__(name=name, **settings)
        if inputs is not None:
            if not all(isinstance(x, Symbol) for x in leaves([inputs, outputs])):
                raise TypeError(
                    "The inputs and outputs of a Model must come from Input and layers."
                )
            self._connect(inputs, outputs, ordered_layers(leaves(inputs), leaves(outputs)))

    def _connect(self, inputs: Any, outputs: Any, layers: list[Layer] | None) -> None:
        def plain(ends: Any) -> Any:
            ends = map_leaves(lambda x: x, ends)
            return ends[0] if isinstance(ends, list | tuple) and len(ends) == 1 else ends

        own = self._bridge
        own.ends, own.layers, self.built = (plain(inputs), plain(outputs)), layers, True
        own.touch()

    def _note_change(self, name: str, value: Any) -> None:
        """A subclass that is called runs its code anew, and often counts its steps there."""

    def __setattr__(self, name: str, value: Any) -> None:
        """Old programs cut a model by assigning to its `outputs`."""
        own = self._bridge
        if name not in ("inputs", "outputs") or own.layers is None or own.ends is None:
            return super().__setattr__(name, value)
        inputs, outputs = (value, own.ends[1]) if name == "inputs" else (own.ends[0], value)
        needed = ordered_layers(leaves(inputs), leaves(outputs))
        kept = {*self.layers, *needed}
        own.source, own.chain = None, [layer for layer in own.chain if layer in kept]
        layers = dict.fromkeys([*own.layers, *needed])
        self._connect(inputs, outputs, [layer for layer in layers if layer in kept])

    def _cloned(self) -> "Model":
        from kerasbridge.keras.modelling.cloning import clone_model

        return clone_model(self)

    def _name_stem(self) -> str:
        keras3 = self.writer.family == "keras3"
        return "Functional" if keras3 and type(self) is Model else type(self).__name__

    # Its layers and tensors

    @property
    def sublayers(self) -> list[Layer]:
        own = self._bridge
        if own.layers is None:
            return list(parts_of(self, Layer, (own.writer or release.current()).family == "keras3"))
        return own.layers

    @property
    def layers(self) -> list[Layer]:
        own = self._bridge
        return own.edited_layers if own.edited_layers is not None else LayerList(self)

    @layers.setter
    def layers(self, layers: Iterable[Layer]) -> None:
        if self._bridge.layers is None:
            raise AttributeError("`layers` is reserved; give the attribute another name.")
        self._bridge.edited_layers = list(layers)

    _layers = computed(lambda self: LayerList(self, is_private=True))

    def _listed_layers(self) -> list[Layer]:
        """Keras 3 does not count operations among them."""
        if self.writer.family != "keras3":
            return list(self.sublayers)
        return [
            x
            for x in self.sublayers
            if not x._is_operation and getattr(x, "_kind", "") != OPERATION
        ]

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        if index is not None:
            return self.layers[index]
        for layer in self.layers:
            if layer.name == name:
                return layer
        raise ValueError(
            f"No such layer: {name}. Existing layers are: {[x.name for x in self.layers]}"
        )

    def _end(self, side: int) -> Any:
        if self._bridge.ends is None or self._bridge.layers is None:
            raise AttributeError(
                f"{self.name!r} has no tensors: it is a subclass, or not built yet"
            )
        return self._bridge.ends[side]

    def _sources(self) -> list[Symbol]:
        """Its inputs. Unlike `inputs`, a subclass has them too."""
        return leaves(self._bridge.ends[0]) if self._bridge.ends else []

    input = computed(lambda self: self._end(0))
    output = computed(lambda self: self._end(1))
    inputs = computed(lambda self: leaves(self._end(0)))
    outputs = computed(lambda self: leaves(self._end(1)))
    input_shape = computed(lambda self: map_leaves(lambda x: x._keras_shape, self._end(0)))
    output_shape = computed(lambda self: map_leaves(lambda x: x._keras_shape, self._end(1)))

    def get_input_at(self, node_index: int) -> Any:
        """Call 0 is the one that made the model."""
        return super().get_input_at(node_index - (node_index > 0)) if node_index else self.input

    def get_output_at(self, node_index: int) -> Any:
        return super().get_output_at(node_index - (node_index > 0)) if node_index else self.output

    @computed
    def input_names(self) -> list[str]:
        given = self._bridge.ends[0] if self._bridge.ends else []
        return (
            sorted(given) if isinstance(given, dict) else [x.node.layer.name for x in leaves(given)]
        )

    @computed
    def output_names(self) -> list[str]:
        own = self._bridge
        names = [x.node.layer.name for x in leaves(own.ends[1] if own.ends else [])]
        if own.layers is None:
            return [f"output_{place + 1}" for place in range(len(names))]
        return [f"{n}_{names[:i].count(n)}" if n in names[:i] else n for i, n in enumerate(names)]

    @computed
    def writer(self) -> Writer:
        return self._bridge.writer or running.writer_of(self._flatten_layers())

    @computed
    def added_losses(self) -> bool:
        kinds = ("AddLoss", "AddMetric")
        return any(x._added_losses or type(x).__name__ in kinds for x in self._flatten_layers())

    @computed
    def stateful(self) -> bool:
        return any(getattr(x, "stateful", False) for x in self.sublayers)

    def reset_states(self) -> None:
        for layer in self._flatten_layers()[1:]:
            if not isinstance(layer, Model) and hasattr(layer, "reset_states"):
                layer.reset_states()

    reset_state = reset_states

    def _lists_by_hand(self) -> bool:
        return False

    def _hand_down(self, trainable: bool) -> None:
        for layer in self._flatten_layers()[1:]:
            layer._bridge.model_trainable = trainable

    def _gathered(self, own: Iterable[Any], of: Any) -> list[Any]:
        if self.writer.family == "keras3":
            return super()._gathered(own, of)
        return list(dict.fromkeys([*super()._gathered([], of), *own]))

    @property
    def weights(self) -> list[Any]:
        """Layer by layer, except in the releases that put the trainable ones first."""
        if self.writer.family in ("keras1", "keras2"):
            return super().weights
        return self._weights_by_layer()

    variables = weights

    def _weights_by_layer(self) -> list[Any]:
        """In a subclass of tf.keras', a list or dictionary of layers counts as one layer."""
        if self.writer.family == "keras3" or self._bridge.layers is not None:
            return self._gathered(self._own_variables(), lambda layer: layer.weights)
        attributes: dict[str, list[Layer]] = {}
        for layer, (path, *_) in parts_of(self, Layer, False).items():
            attributes.setdefault(re.sub("/.*", "/", path), []).append(layer)
        found = []
        for name, layers in attributes.items():
            kinds = ["trainable_weights", "non_trainable_weights"] if "/" in name else ["weights"]
            found += [x for kind in kinds for layer in layers for x in getattr(layer, kind)]
        return list(dict.fromkeys([*found, *self._own_variables()]))

    # Building and describing

    def build(self, input_shape: Any = None) -> None:
        if (
            input_shape is not None
            and self._bridge.ends is None
            and type(self).build is Model.build
        ):
            self._start_from(map_shapes(lambda shape: Input(batch_shape=list(shape)), input_shape))

    def _start_from(self, inputs: Any) -> None:
        """Build a subclass by a call on these symbols."""
        node = Node(self, [inputs], {})
        node.result(0)
        self._bridge.nodes.insert(0, node)
        self._bridge.ends = inputs, node.output_tensors
        self._load_pending()

    def _load_pending(self) -> None:
        pending, self._bridge.pending = self._bridge.pending, None
        if pending:
            pending()

    def _build_for(self, args: Any, kwargs: Mapping[str, Any]) -> None:
        if self._bridge.layers is None and type(self).build is not Model.build:
            super()._build_for(args, kwargs)
        self.built = True

    def _has_code(self) -> bool:
        return self._is_overridden() or any(layer._has_code() for layer in self.sublayers)

    def _is_overridden(self) -> bool:
        return self._bridge.layers is None or type(self).call is not Model.call

    def _is_loaded(self) -> bool:
        return self._bridge.runners.seen == state.changes or super()._is_loaded()

    def _output_structure(self, node: Node) -> Any:
        ends = self._bridge.ends
        if self._has_code() or not ends:
            return node.structure()
        return ends[1]

    def _nest_results(self, results: Any) -> Any:
        ends = self._bridge.ends
        if self._is_overridden() or not ends or len(leaves(ends[1])) != len(leaves(results)):
            return results
        return nested_like(ends[1], leaves(results))

    def _model_spec(self, of: Release) -> ModelSpec:
        own = self._bridge
        if own.ends is None:
            raise ConversionError(
                f"{self.name!r} is not built yet: call it once, or give its input shape."
            )
        inputs, outputs = map(leaves, own.ends)
        if own.layers is None:
            model = graph_spec([*(x.node.layer for x in inputs), self], inputs, outputs, of)
            model.subclassed = model.layers[-1]
        elif self._is_overridden():
            refuse(f"A model with both inputs and its own `call`, as {type(self).__name__} is,")
        else:
            model = graph_spec(own.layers, inputs, outputs, of)
        keys = [sorted(end) if isinstance(end, dict) else None for end in own.ends]
        pairs = zip(keys, (inputs, outputs), strict=True)
        model.input_keys, model.output_keys = (
            k if k and len(k) == len(e) else None for k, e in pairs
        )
        return model

    def _to_spec(self, of: Release) -> LayerSpec:
        own = self._bridge
        if own.layers is None:
            return replace(super()._to_spec(of), kind=CUSTOM_MODEL)
        template = own.template or LayerSpec(
            "", self._name_stem().replace("Model", "Functional"), "Model", {}
        )
        config = template.config | {"trainable": self.trainable}
        return replace(
            template, name=self.name, config=config, model=self._model_spec(of), owner=self
        )

    def _adopt(self, spec: LayerSpec, writer: Writer) -> None:
        if self._bridge.layers is None:
            super()._adopt(spec, writer)

    # Running

    def call(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self._bridge.layers is None:
            raise NotImplementedError(f"{type(self).__name__} must define `call`")
        return self(inputs, *args, **kwargs)

    def _arguments(self, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if args and self._bridge.ends and self._bridge.layers is not None:
            x, kwargs = args[0], dict(zip(("training", "mask"), args[1:], strict=False)) | kwargs
            x = [x[name] for name in self.input_names] if isinstance(x, Mapping) else x
            args = [self._input_arrays(x) if all(map(_is_bare, leaves(x))) else x]
        return super()._arguments(args, kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        own = self._bridge
        if own.ends is None and args and (own.layers is not None or not release.traced_layer.get()):
            (x, *others), named = self._arguments(args, dict(kwargs))
            # It keeps its first inputs, to be converted for them, if they are all that it takes.
            is_simple = not others and named.keys() <= {"training"}
            if own.layers is not None or (
                is_simple and not has_symbols(x) and not self._is_loaded()
            ):
                self._start_like(x)
        result = super().__call__(*args, **kwargs)
        if own.pending and has_symbols(result):
            self._load_pending()
            return super().__call__(*args, **kwargs)
        return result

    def _start_like(self, x: Any) -> None:
        # Code may need integers to stay so. Then it is traced again if floats come later.
        self._bridge.declares_types = False
        floating = ("float",) if self._has_code() else ("float", "int")

        def source(like: Any) -> Symbol:
            dtype = "float32" if kind_of(like.dtype) in floating else like.dtype
            return Input(shape=list(like.shape)[1:], dtype=dtype)

        with release.tracing(None):
            self._start_from(map_leaves(source, x))

    def _call_eagerly(self, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._is_overridden():
            return super()._call_eagerly(args, kwargs)
        if kwargs.get("training") is None and self._has_code() and self._trains_by_default():
            with release.setting(tracing.mode_is_open, True):
                return running.call_on_arrays(self, args, kwargs)
        has_options = any(value is not None and value is not False for value in kwargs.values())
        if has_options or not all(map(_is_bare, leaves(args))):
            return running.call_on_arrays(self, args, kwargs)
        arrays = [np.asarray(x.value) for x in leaves(args)]
        return self._nested(self._tensors(arrays, len(arrays[0]) or None))

    def _trains_by_default(self) -> bool:
        coded = (layer for layer in self._flatten_layers() if layer._has_code())
        return any(tracing.default_training(layer) is True for layer in coded)

    def _input_arrays(self, x: Any) -> list[Array]:
        if self._bridge.ends is None:
            self._start_like(feeding.as_arrays(x[0] if _is_one_input(x) else x))
        is_declared = self._bridge.layers is not None
        ranks = [x.ndim if is_declared and x.node.resolve() else None for x in self._sources()]
        return feeding.arrays_for(x, self.input_names, ranks)

    def _nested(self, outputs: list[Any]) -> Any:
        structure = self._bridge.ends[1] if self._bridge.ends else None
        return (
            outputs if len(leaves(structure)) != len(outputs) else nested_like(structure, outputs)
        )

    def _tensors(
        self, arrays: list[Array], rows: int | None, more: tuple[str, ...] = ()
    ) -> list[Tensor]:
        return self._bridge.runners.get(self, arrays).showing(more).tensors(arrays, rows)

    def run_with_masks(
        self, x: Any, names: Sequence[str] = ()
    ) -> tuple[list[Array], list[Array | None], dict[str, Array]]:
        """On one batch: the outputs, their masks, and these other values of its graph."""
        arrays = self._input_arrays(x)
        results = self._tensors(arrays, len(arrays[0]), tuple(names))
        outputs, others = results[: len(results) - len(names)], results[len(results) - len(names) :]
        masks = [getattr(y._keras_mask, "value", None) for y in outputs]
        return [y.value for y in outputs], masks, dict(zip(names, unwrap(others), strict=True))

    @property
    def engine(self) -> Engine:
        """The model as a graph of its own, to convert, save or stream."""
        return Engine(self._bridge.runners.get(self, []).graph)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = 0,
        steps: int | None = None,
        *args: Any,
        **training_options: Any,
    ) -> Any:
        """The outputs as arrays. Nothing is printed, and no callback is called."""
        own = self._bridge
        shape, seen, runner = own.runners.last
        if type(x) is ndarray and x.shape == shape and seen == state.changes and not steps:
            runner.calls += 1
            if runner.calls < runner.patience:
                return runner.engine.predict(x)
        if feeding.yields_batches(x):
            return feeding.joined(list(map(self.predict_on_batch, feeding.batches_of(x, steps))))
        is_new, arrays = own.ends is None, self._input_arrays(x)
        if is_new and not self._is_loaded():  # it is only to be built, as by a first call
            return self(nested_like(own.ends[0] if own.ends else None, arrays))
        if steps and batch_size:
            arrays = [array[: steps * batch_size] for array in arrays]
        runner = own.runners.get(self, arrays)
        outputs = self._nested(runner.run(arrays, batch_size))
        is_settled = own.declares_types or arrays[0].dtype.kind == "f" or not self._has_code()
        if (
            runner.is_plain
            and is_settled
            and arrays[0] is x
            and isinstance(outputs, ndarray | list)
        ):
            own.runners.last = x.shape, own.runners.seen, runner
        return outputs

    def predict_on_batch(self, x: Any) -> Any:
        return self.predict(x, len(x) if type(x) is ndarray else len(self._input_arrays(x)[0]))

    def predict_generator(
        self, generator: Any, steps: int | None = None, *args: Any, **options: Any
    ) -> Any:
        if "val_samples" in options or self.writer.family == "keras1":
            refuse("Keras 1's predict_generator, which counts samples,")
        return self.predict(generator, steps=steps)

    predict_proba = predict

    def predict_classes(self, x: Any, batch_size: int | None = None, verbose: Any = 0) -> Any:
        y = self.predict(x, batch_size)
        return y.argmax(-1) if y.shape[-1] > 1 else (y > 0.5).astype("int32")

    def make_predict_function(self, force: bool = False) -> None:
        """There is nothing to prepare for other threads."""

    _make_predict_function = make_predict_function

    # Weights, files and scores

    def load_weights(
        self, filepath: Any, by_name: bool = False, skip_mismatch: bool = False, options: Any = None
    ) -> Any:
        from kerasbridge.keras.modelling.filling import load_weights

        return load_weights(self, filepath, by_name, skip_mismatch)

    def summary(self, *args: Any, **options: Any) -> None:
        from kerasbridge.keras.modelling.summary import summary

        summary(self, *args, **options)

    def save(self, filepath: Any, *args: Any, **options: Any) -> None:
        from kerasbridge.keras.modelling.save import save

        save(self, filepath, *args, **options)

    def save_weights(self, filepath: Any, *args: Any, **options: Any) -> None:
        from kerasbridge.keras.modelling.save import save_weights

        save_weights(self, filepath, *args, **options)

    def compile(self, *args: Any, **options: Any) -> None:
        self._bridge.compiled = names.for_later(_compiled, *args, **options)
        self._bridge.recompiled = True

    @property
    def _compiled(self) -> Any:
        """Made at its first use, since most programs only predict."""
        own = self._bridge
        if isinstance(own.compiled, partial):
            own.compiled = own.compiled()
        if own.compiled is None:
            raise RuntimeError("You must compile your model before evaluating it.")
        return own.compiled

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **options: Any) -> Any:
        named = dict(zip(("batch_size", "verbose", "sample_weight", "steps"), args, strict=False))
        return self._compiled.evaluate(self, x, y, **named, **options)

    def evaluate_generator(self, generator: Any, steps: int | None = None, **options: Any) -> Any:
        return self.evaluate(generator, steps=steps, **options)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, **options: Any
    ) -> Any:
        rows = len(self._input_arrays(x)[0])
        return self.evaluate(
            x, y, batch_size=rows, verbose=0, sample_weight=sample_weight, **options
        )

    metrics_names = computed(lambda self: self._compiled.metrics_names(self))
    optimizer = computed(lambda self: self._bridge.compiled and self._compiled.optimizer)
    loss = computed(lambda self: self._compiled.loss)

    def fit(self, *args: Any, **options: Any) -> NoReturn:
        refuse("Model.fit")

    fit_generator = train_on_batch = fit

    def get_config(self) -> dict[str, Any]:
        own = self._bridge
        if own.layers is None:
            return super().get_config()
        if own.template is None or own.source is None:
            refuse("The config of a model that is built in code")
        return deepcopy(own.source.config["config"]) if own.source.config else {}

    def to_json(self, **options: Any) -> str:
        if (source := self._bridge.source) is None:
            refuse("The JSON of a model that is built in code")
        writer = {"keras_version": source.keras_version, "backend": source.backend}
        recorded = {key: value for key, value in writer.items() if value}
        return json.dumps((source.config or {}) | recorded, **options)

    @classmethod
    def from_config(cls, config: Any, custom_objects: Any = None) -> Any:
        from kerasbridge.keras.modelling.loading import model_from_config

        if isinstance(config, dict) and "layers" not in config:
            return cls(**config)
        kind = "Functional" if "input_layers" in config else "Sequential"
        return model_from_config({"class_name": kind, "config": config}, custom_objects)


def _is_one_input(x: Any) -> bool:
    return isinstance(x, list | tuple) and len(x) == 1 and hasattr(x[0], "__array__")


def _is_bare(x: Any) -> bool:
    """Whether it is only values: nothing symbolic or traced, and no mask."""
    return not isinstance(x, Tensor) or (not x.is_traced and x._keras_mask is None)


def _compiled(*args: Any, **options: Any) -> Any:
    return module_at("keras.evaluation").Compiled(*args, **options)
