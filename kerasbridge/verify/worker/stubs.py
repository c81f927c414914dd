"""Stand-ins for Lambda and custom layers. They ask the parent to call the user's function."""

import importlib
from typing import Any

import numpy as np

from .capture import dtype_name, is_tensor, static_shape
from .channel import Channel, flatten

# A size of the output is fixed if it is the same for both of these in place of the unknown ones.
_TRIAL_SIZES = ((2, 24), (3, 48))


class Stubs:
    def __init__(self, keras: Any, channel: Channel, supplied: list) -> None:
        self.keras, self.channel, self.supplied = keras, channel, supplied
        self.custom_objects = {}  # type: dict

    def add(self, key: str, entry: Any) -> str:
        """Register the stand-in for a layer's entry or, with None, for an activation."""
        name = "supplied_{}".format(len(self.custom_objects))
        if key not in self.supplied:
            # One of TensorFlow's activations, such as tf.nn.relu, which Keras 3 cannot look up.
            module, _, attribute = key.rpartition(".")
            self.custom_objects[name] = getattr(importlib.import_module(module), attribute)
        elif entry is None:
            function = self._bind(key, entry)
            self.custom_objects[name] = lambda x: function.apply([x], {})[0]
        else:
            # Keras files its weights under the name of a layer's class.
            kind = str(entry["class_name"]).rpartition(">")[2]
            base = _layer_class(self.keras, self._bind(key, entry))
            self.custom_objects[name] = type(kind, (base,), {})
        # Some loaders have copied `custom_objects` by the time that they parse the file.
        getattr(self.keras.utils, "get_custom_objects", dict)().update(self.custom_objects)
        return name

    def _bind(self, key: str, entry: Any) -> "_Remote":
        return _Remote(self.channel, self.channel.ask(kind="describe", key=key, entry=entry))


class _Remote:
    """One of the user's functions or its `compute_mask`, as an operation on tensors."""

    def __init__(self, channel: Channel, facts: dict, for_mask: bool = False) -> None:
        self.channel, self.facts, self.for_mask = channel, facts, for_mask

    def __call__(self, inputs: list, options: dict) -> list:
        question = {"function": self.facts["function"], "inputs": inputs, "options": options}
        return self.channel.ask(kind="call", for_mask=self.for_mask, **question)["outputs"]

    def signature(self, inputs: list, options: dict) -> list:
        """The shape and dtype of each output, for the shape and dtype of each input."""
        trials = [
            self([_ones(x, sizes) for x in inputs], _fill(options, lambda x, s=sizes: _ones(x, s)))
            for sizes in _TRIAL_SIZES
        ]
        return [
            (tuple(n if n == m else None for n, m in zip(a.shape, b.shape)), a.dtype.name)
            for a, b in zip(*trials)
        ]

    def apply(self, inputs: list, options: dict) -> list:
        import tensorflow as tf

        def call(*arrays: Any) -> list:
            rest = iter(arrays[len(inputs) :])
            return self(list(arrays[: len(inputs)]), _fill(options, lambda _: next(rest)))

        signature = self.signature(inputs, options)
        if not signature:
            return []
        tensors = inputs + [x for x in flatten(options) if is_tensor(x)]
        numpy_function = getattr(tf, "numpy_function", None) or tf.py_func
        outputs = flatten(numpy_function(call, tensors, [dtype for _, dtype in signature]))
        for y, (shape, _) in zip(outputs, signature):
            y.set_shape(shape)
        return outputs


class _Like:
    """A tensor of which Keras tells only the shape."""

    def __init__(self, shape: Any) -> None:
        self.shape, self.dtype = tuple(shape), "float32"


def _ones(like: Any, sizes: tuple) -> Any:
    shape = [sizes[axis > 0] if n is None else n for axis, n in enumerate(static_shape(like))]
    return np.ones(shape, dtype_name(like))


def _fill(nest: Any, replace: Any) -> Any:
    """`nest` with each tensor replaced, in the order of `flatten`."""
    if isinstance(nest, dict):
        return {key: _fill(nest[key], replace) for key in sorted(nest)}
    if isinstance(nest, (list, tuple)):
        return [_fill(item, replace) for item in nest]
    return replace(nest) if is_tensor(nest) else nest


def _lone(items: list) -> Any:
    return items[0] if len(items) == 1 else items


def _layer_class(keras: Any, function: _Remote) -> type:
    keras1 = keras.__version__.startswith("1.")

    class Supplied(keras.layers.Layer):
        def __init__(self, **config: Any) -> None:
            super().__init__(**config)
            self.supports_masking = True

        def build(self, input_shape: Any) -> None:
            # The loader counts a layer's arrays. The function gets its values from the parent.
            initializer = "zero" if keras1 else "zeros"
            for index, shape in enumerate(function.facts["weight_shapes"]):
                name = "weight_{}".format(index)
                self.add_weight(shape=tuple(shape), initializer=initializer, name=name)
            self.built = True

        def load_own_variables(self, store: Any) -> None:
            pass

        def call(self, inputs: Any, mask: Any = None, **options: Any) -> Any:
            options.pop("training", None)
            return _lone(function.apply(flatten(inputs), dict(options, mask=mask)))

        def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
            if not function.facts["starts_mask"]:
                return flatten(mask)[0] if function.facts["keeps_mask"] else None
            if type(flatten(inputs)[0]).__name__ == "KerasTensor":
                return None  # while the model is built; Keras asks again when it runs
            starter = _Remote(function.channel, function.facts, for_mask=True)
            return next(iter(starter.apply(flatten(inputs), {"mask": mask})), None)

        def compute_output_shape(self, input_shape: Any) -> Any:
            several = isinstance(input_shape[0], (list, tuple)) or hasattr(input_shape[0], "ndims")
            inputs = [_Like(shape) for shape in (input_shape if several else [input_shape])]
            return _lone([shape for shape, _ in function.signature(inputs, {})])

        get_output_shape_for = compute_output_shape  # Keras 1's name

        def compute_output_spec(self, inputs: Any, mask: Any = None, **options: Any) -> Any:
            options.pop("training", None)
            signature = function.signature(flatten(inputs), dict(options, mask=mask))
            return _lone([keras.KerasTensor(shape, dtype) for shape, dtype in signature])

    return Supplied
