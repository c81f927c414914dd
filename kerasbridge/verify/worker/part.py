"""Part of a loaded model, as people build one in Keras: its layers, called on new inputs.

The wiring and the meaning of each name come from Keras' own nodes. The parent says only which
inputs the conversion has, so that its arrays can be told apart.
"""

from types import ModuleType
from typing import Any, Iterator, NamedTuple, Optional

import numpy as np

from .tensors import (
    Layer,
    Model,
    Tensor,
    dtype_name,
    flatten,
    is_tensor,
    lone,
    map_tensors,
    static_shape,
)

KerasCall = NamedTuple(
    "KerasCall",
    [("layer", Any), ("args", list), ("kwargs", dict), ("outputs", list), ("source", Any)],
)


class Unavailable(Exception):
    """Stands for a tensor that Keras cannot compute. That matters only if an output needs it."""


class PartBuilder:
    """`wanted` has the names in `inputs` and `outputs`, the paths of the `absent` layers, the
    `names` of each model's layers in the file's order, and as `ports` the name, shape and dtype of
    each input of the conversion."""

    def __init__(self, keras: ModuleType, wanted: dict) -> None:
        self.keras, self.wanted = keras, wanted
        self.ports = {port["name"]: port for port in wanted["ports"]}
        self.inputs = {}  # type: dict  # by name
        self.needs = {}  # type: dict  # by a tensor's id: the tensor, and its inputs' names
        self.named = {}  # type: dict  # the tensors that each name means

    def build(self, models: list) -> Any:
        """From the whole model or, side by side, from the members of a subclassed one."""
        names, outputs = iter(self.wanted["model_inputs"]), []
        for model in models:
            inputs = [self._model_input(next(names), x) for x in model.inputs]
            if self.wanted["members"]:
                self._call(model, [lone(inputs)], {}, model.name, 0)
            else:
                outputs += self._run(model, inputs, "", 0)
        missing = [name for name in self.wanted["inputs"] + self.wanted["outputs"]
                   if name not in self.named]  # fmt: skip
        if missing:
            raise Unavailable("it finds no layer {!r}".format(missing[0]))
        outputs = flatten([self.named[name] for name in self.wanted["outputs"]]) or outputs
        _require_available(outputs)
        needed = self._inputs_behind(outputs)
        self.order = [name for name in self._input_names() if name in needed]
        inputs = [self.inputs[name] for name in self.order]
        return self.keras.models.Model(lone(inputs), lone(outputs))

    def arrays(self, given: list) -> list:
        """The built model's inputs, from the conversion's. One that only Keras reads is all zeros,
        which as a mask hides every step. So the outputs differ if a cut has lost that mask."""
        known = dict(zip([name for name in self._input_names() if name in self.ports], given))
        open_sizes = max((x.shape for x in given), key=len) + (1,) * 8
        for name in set(self.order) - set(known):
            shape = zip(static_shape(self.inputs[name]), open_sizes)
            known[name] = np.zeros([size or other for size, other in shape], "float32")
        return [known[name] for name in self.order]

    def _input_names(self) -> list:
        """The model's own first, and then the new ones in the order in which they were named."""
        new = [self.needs[id(x)][1] for name in self.wanted["inputs"] for x in self.named[name]]
        new = [names[0] for names in new]
        return [name for name in self.wanted["model_inputs"] if name not in new] + new

    def _model_input(self, name: str, like: Tensor) -> Any:
        self.named[name] = [self._input(name, like)]
        return self.named[name][0]

    def _input(self, name: str, like: Tensor) -> Any:
        port = self.ports.get(name)
        if not port and not is_tensor(like):
            return self._noted(like, [name])
        shape = port["shape"] if port else static_shape(like)
        dtype = dtype_name(like) if is_tensor(like) else None
        if port and (dtype is None or "float16" in dtype):
            dtype = port["dtype"]
        self.inputs[name] = self.keras.layers.Input(batch_shape=tuple(shape), dtype=dtype)
        return self._noted(self.inputs[name], [name])

    def _fed(self, name: str, computed: Tensor) -> Any:
        """A new input in place of a layer's output. That output's mask stays with it."""
        x = self._input(name, computed)
        if is_tensor(computed) and _has_mask(computed):
            x = _with_mask_of(self.keras)([x, computed])
            self._noted(x, [name, *self._inputs_behind([computed])])
        return x

    def _noted(self, tensor: Tensor, inputs: list) -> Any:
        self.needs.setdefault(id(tensor), (tensor, inputs))
        return tensor

    def _inputs_behind(self, values: object) -> list:
        tensors = [x for x in flatten(values) if id(x) in self.needs]
        return sorted({name for x in tensors for name in self.needs[id(x)][1]})

    def _run(self, model: Model, inputs: list, prefix: str, outer_number: int) -> list:
        """Call each layer of `model` again. Its calls are numbered as for `get_output_at`."""
        model = _functional(model)
        values = dict(zip(map(id, model.inputs), inputs))
        nodes = list(_nodes(model))
        in_model = {id(node.source) for node in nodes}
        names = _names_in_file(model, self.wanted["names"].get(prefix, []))
        for node in nodes:
            path = prefix + names.get(id(node.layer), node.layer.name)
            own = [id(n) for n in _attribute(node.layer, "inbound_nodes") if id(n) in in_model]
            number = outer_number * len(own) + own.index(id(node.source))
            args, kwargs = map_tensors(lambda x: values.get(id(x), x), [node.args, node.kwargs])
            outputs = self._call(node.layer, args, kwargs, path, number, node)
            values.update(zip(map(id, node.outputs), outputs))
        return [values[id(y)] for y in flatten(model.outputs)]

    def _call(
        self,
        layer: Layer,
        args: list,
        kwargs: dict,
        path: str,
        number: int,
        node: Optional[KerasCall] = None,
    ) -> list:
        """The layer's flat outputs, with new inputs in place of those that were named."""
        if self._must_enter(layer, path):
            outputs = self._run(layer, flatten(args), path + "/", number)
        else:
            count = len(node.outputs if node else flatten(layer.outputs))
            outputs = self._apply(layer, args, kwargs, path, count)
        names = [path, "{}@{}".format(path, number)]
        for name in names:
            for index, y in enumerate(outputs):
                single = "{}:{}".format(name, index)
                if single in self.wanted["inputs"]:
                    outputs[index] = self._fed(single, y)
                elif name in self.wanted["inputs"]:
                    outputs[index] = self._fed(single if len(outputs) > 1 else name, y)
        for name in names:
            # A shared layer may have further calls, which only an added loss reads.
            self.named.setdefault(name, outputs)
            for index, y in enumerate(outputs):
                self.named.setdefault("{}:{}".format(name, index), [y])
        return outputs

    def _must_enter(self, layer: Layer, path: str) -> bool:
        """A nested model is called as a whole, unless only some of it may be wanted."""
        if not _attribute(_functional(layer), "nodes_by_depth"):
            return False
        names = self.wanted["inputs"] + self.wanted["outputs"] + self.wanted["absent"]
        return (
            any(name.startswith(path + "/") for name in names)
            or len(flatten(_functional(layer).outputs)) > 1
            or self.wanted["resized"]
        )

    def _apply(self, layer: Layer, args: list, kwargs: dict, path: str, count: int) -> list:
        try:
            _require_available([args, kwargs])
            if path in self.wanted["absent"]:
                raise Unavailable("it needs layer {!r}, which does not convert".format(path))
            outputs = flatten(layer(*args, **kwargs))
        except Exception as error:  # such as a Dense, past the part, that took another length
            return [Unavailable(str(error)) for _ in range(count)]
        inputs = self._inputs_behind([args, kwargs])
        return [self._noted(y, inputs) for y in outputs]


def _require_available(values: object) -> None:
    for value in flatten(values):
        if isinstance(value, Unavailable):
            raise value


def _attribute(owner: object, name: str) -> Any:
    """These became private in Keras 2.1.3."""
    return getattr(owner, "_" + name, None) or getattr(owner, name, None)


def _functional(model: Model) -> Any:
    """Some generations' Sequential keeps its graph in a model of its own."""
    model = getattr(model, "_pipeline", model)
    if type(model).__name__ != "Sequential":
        return model
    return getattr(model, "_functional", None) or vars(model).get("model") or model


def _names_in_file(model: Model, names: list) -> dict:
    """By an operation's id. Keras 3 renames those of older files, but keeps them in order."""
    pairs = list(zip(getattr(model, "operations", []), names))
    in_order = all(layer.name == name for layer, name in pairs if hasattr(layer, "get_weights"))
    return {id(layer): name for layer, name in pairs} if in_order else {}


def _nodes(model: Model) -> Iterator[KerasCall]:
    """The calls of a model's layers, in running order."""
    by_depth = _attribute(model, "nodes_by_depth")
    for node in [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth]]:
        layer = getattr(node, "operation", None) or node.outbound_layer
        if type(layer).__name__ == "InputLayer":
            continue
        if hasattr(node, "operation"):  # Keras 3
            args, kwargs = node.arguments.args, node.arguments.kwargs
        elif hasattr(node, "call_args"):  # TensorFlow 2.3 and later
            args, kwargs = node.call_args, node.call_kwargs
        else:
            args, kwargs = [node.input_tensors], getattr(node, "arguments", None) or {}
            args = [lone(args[0])] if isinstance(args[0], list) else args
            # A nested model leaves the masks of its last run here.
            kwargs = {key: item for key, item in kwargs.items() if key != "mask" or _is_keras(item)}
        if not hasattr(node, "operation") and args and isinstance(args[0], list):
            # A recurrent layer records its states both among its inputs and by keyword.
            kwargs = {k: v for k, v in kwargs.items() if k not in ("initial_state", "constants")}
        yield KerasCall(layer, list(args), kwargs, flatten(node.output_tensors), node)


def _is_keras(tensors: object) -> bool:
    return all(hasattr(x, "_keras_history") for x in flatten(tensors))


def _has_mask(tensor: Tensor) -> bool:
    layer, number, index = tensor._keras_history
    masks = getattr(_attribute(layer, "inbound_nodes")[number], "output_masks", None)
    return (masks[index] if masks else getattr(tensor, "_keras_mask", None)) is not None


def _with_mask_of(keras: ModuleType) -> Any:
    """A layer that gives its first input the mask of its second."""

    class WithMaskOf(keras.layers.Layer):  # type: ignore[name-defined]
        def call(self, inputs: list, mask: object = None) -> Any:
            return inputs[0] * 1

        def compute_mask(self, inputs: list, mask: Optional[list] = None) -> Any:
            return mask and mask[1]

        def compute_output_shape(self, input_shape: list) -> Any:
            return input_shape[0]

        get_output_shape_for = compute_output_shape  # Keras 1's name

    return WithMaskOf()
