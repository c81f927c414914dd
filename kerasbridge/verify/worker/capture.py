"""Running a Keras model so that the output of every call of every layer is kept."""

import functools
from types import ModuleType
from typing import Any, Callable

import numpy as np

from .tensors import (
    Layer,
    Model,
    dtype_name,
    flatten,
    is_tensor,
    lone,
    map_tensors,
    static_shape,
)

_CHARTED_ROWS = 5


def is_subclassed(layer: Layer) -> bool:
    """Whether it is a model with a `call` of the user's. The conversion has it as one layer."""
    owner = next((kind for kind in type(layer).__mro__ if "call" in vars(kind)), object)
    package = owner.__module__.partition(".")[0]
    return hasattr(layer, "predict") and package not in ("keras", "tf_keras", "tensorflow")


def _sublayers(layer: Layer) -> list:
    """What a model runs: its layers, and in Keras 3 its operations. Empty for a plain layer."""
    is_model = hasattr(layer, "predict") or type(layer).__name__ == "Pipeline"
    if not is_model or is_subclassed(layer):
        return []
    merged = getattr(layer, "flattened_layers", None)  # the branches under an old Merge
    return list(getattr(layer, "operations", None) or merged or layer.layers)


def _last_step_cells(layer: Layer) -> list:
    """The recurrent parts of a layer that return one step, and that can be run twice."""
    both = type(layer).__name__ == "Bidirectional"
    return [
        part
        for part in ([layer.forward_layer, layer.backward_layer] if both else [layer])
        if type(part).__name__ in ("SimpleRNN", "LSTM", "GRU")
        and not (part.return_sequences or part.stateful or getattr(part, "time_major", False))
    ]


class Watcher:
    """Notes what each layer returns while the model is called."""

    def __init__(self, model: Model) -> None:
        self.calls = []  # type: list
        self.sequences = []  # type: list
        self.depth = 0
        pending, seen = _sublayers(model) or [model], set()
        while pending:
            layer = pending.pop()
            if id(layer) not in seen:
                seen.add(id(layer))
                pending += _sublayers(layer)
                if not _sublayers(layer):
                    for cell in _last_step_cells(layer):
                        cell.call = self._with_every_step(cell, cell.call)
                    layer.call = self._watched(layer, layer.call)

    def _watched(self, layer: Layer, call: Callable) -> Callable:
        @functools.wraps(call)
        def watched(*args: object, **kwargs: object) -> Any:
            self.depth += 1
            result = call(*args, **kwargs)
            self.depth -= 1
            # Inside a wrapper, a layer sees other shapes than the model shows.
            if not self.depth:
                self.calls.append((layer, flatten(result), self.sequences))
                self.sequences = []
            return result

        return watched

    def _with_every_step(self, layer: Layer, call: Callable) -> Callable:
        """Call the layer a second time, returning every step, for the chart of error by step."""

        @functools.wraps(call)
        def twice(*args: object, **kwargs: object) -> Any:
            result = call(*args, **kwargs)
            layer.return_sequences = True
            self.sequences.append(flatten(call(*args, **kwargs))[0][:_CHARTED_ROWS])
            layer.return_sequences = False
            return result

        return twice

    def watch(self, run: Callable[[], Any]) -> tuple:
        """The flat outputs of `run`, and each layer with its flat outputs and its sequences."""
        self.calls = []
        return flatten(run()), self.calls


def runner(keras: ModuleType, model: Model) -> Callable[[list], dict]:
    """A function from the model's inputs to its outputs and its layers' calls."""
    run = (_eager if _is_eager(keras) else _compiled)(keras, model, Watcher(model))

    def results(arrays: list) -> dict:
        outputs, calls = run(arrays)
        # An output is also some layer's, and is sent once.
        known = {id(y): _array(y) for _, values, _ in calls for y in values}
        return {
            "outputs": [known[id(y)] if id(y) in known else _array(y) for y in outputs],
            "calls": [
                dict(
                    _describe(layer, values),
                    outputs=[known[id(y)] for y in values],
                    sequences=[_array(y) for y in sequences],
                )
                for layer, values, sequences in calls
            ],
        }

    return results


def is_multi_backend(keras: ModuleType) -> bool:
    versions = ("1.", "2.0.", "2.1.", "2.2.", "2.3.")
    return keras.__name__ == "keras" and keras.__version__.startswith(versions)


def _is_eager(keras: ModuleType) -> bool:
    if is_multi_backend(keras):
        return False
    import tensorflow as tf

    return tf.executing_eagerly()


def _eager(keras: ModuleType, model: Model, watcher: Watcher) -> Callable:
    import tensorflow as tf

    structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
    dtypes = [dtype_name(x) for x in getattr(model, "inputs", None) or []]

    def run(arrays: list) -> tuple:
        _forget_dropout_masks(model)
        if is_subclassed(model):
            tensors = [tf.constant(x) for x in arrays]
            return watcher.watch(lambda: model(lone(tensors), training=False))
        tensors = [tf.cast(x, dtype) for x, dtype in zip(arrays, dtypes or ["float32"])]
        if structure is None or len(tensors) != len(flatten(structure)):
            return watcher.watch(lambda: model(tensors[0], training=False))
        rest = iter(tensors)
        packed = map_tensors(lambda _: next(rest), structure)
        return watcher.watch(lambda: model(packed, training=False))

    return run


def _forget_dropout_masks(model: Model) -> None:
    """tf.keras' ConvLSTM keeps its masks of ones, which fit no batch of another size."""
    for layer in getattr(model, "_flatten_layers", list)():
        if hasattr(layer, "reset_dropout_mask"):
            layer.reset_dropout_mask()
            layer.reset_recurrent_dropout_mask()


def _compiled(keras: ModuleType, model: Model, watcher: Watcher) -> Callable:
    """Before eager execution: call the model once on new placeholders, and fetch everything."""
    inputs = [keras.layers.Input(batch_shape=tuple(static_shape(x)), dtype=dtype_name(x))
              for x in model.inputs]  # fmt: skip
    earlier = list(model.state_updates)
    outputs, calls = watcher.watch(lambda: model(lone(inputs)))
    known = {id(update) for update in earlier}
    updates = [update for update in model.state_updates if id(update) not in known]
    # A tensor cannot be both fed and fetched.
    wanted = {id(y): y for y in outputs + flatten([call[1:] for call in calls])}
    fetched = [y for key, y in wanted.items() if key not in map(id, inputs)]
    function = keras.backend.function(inputs, fetched, updates=updates)

    def run(arrays: list) -> tuple:
        arrays = [x.astype(dtype_name(tensor)) for x, tensor in zip(arrays, inputs)]
        values = dict(zip(map(id, inputs + fetched), arrays + list(function(list(arrays)))))
        layers = [[c[0]] + [[values[id(y)] for y in ys] for ys in c[1:]] for c in calls]
        return [values[id(y)] for y in outputs], layers

    return run


def _array(value: object) -> Any:
    if value is None:
        return None
    array = np.array(value)
    return array.astype("float32") if "float16" in array.dtype.name else array


def _describe(layer: Layer, values: list) -> dict:
    precision = getattr(layer, "compute_dtype", None) or getattr(layer, "_compute_dtype", None)
    halves = [dtype_name(y) for y in values if is_tensor(y) and "float16" in dtype_name(y)]
    return {
        # Keras 3 renames operations as it loads them.
        "name": layer.name if hasattr(layer, "get_weights") else None,
        "class": type(layer).__name__,
        "precision": str((*halves, precision or "float32")[0]),
    }
