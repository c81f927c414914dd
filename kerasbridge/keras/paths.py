"""Where each generation of Keras and TensorFlow keeps the names that we have once.

Paths are the public ones, such as `keras.layers`. Our module for one has the same name here.
"""

PACKAGE = "kerasbridge.keras"
ROOTS = {"keras": "keras", "tf_keras": "keras", "tensorflow": "tensorflow"}

# For each module: the other modules that lend it names, and which. "*" is all that they have.
BORROWED = {
    "keras": {
        "keras.models": "Model Sequential",
        "keras.layers": "Input InputSpec Layer",
        "keras.tensors": "Variable",
        "keras.initializers": "Initializer",
        "keras.regularizers": "Regularizer",
        "keras.losses": "Loss",
        "keras.metrics": "Metric",
        "keras.optimizers": "Optimizer",
    },
    "keras.models": {"keras.layers": "Input InputLayer Layer"},
}

# For each module: its attributes that are another of our modules, as the very same object.
SAME = {
    "keras": {"keras": "src api _tf_keras _v1 _v2 _impl python keras"},
    "keras.backend": {
        "keras.backend": "tensorflow_backend theano_backend common",
        "tensorflow": "tf",
    },
    "keras.optimizers": {"keras.optimizers": "legacy experimental"},
    "keras.mixed_precision": {"keras.mixed_precision": "experimental"},
    "tensorflow": {
        "keras": "keras",
        "keras.initializers": "initializers",
        "keras.optimizers": "optimizers",
    },
    "tensorflow.compat": {"tensorflow": "v1 v2"},
    "tensorflow.contrib": {"keras": "keras"},
    "tensorflow.python": {"keras": "keras"},
}

# For each module: the inner modules that it had at some time, by the modules that have their
# names now. Whatever is imported from below one of them has the same names.
INNER = {
    "keras": {
        "keras.layers keras.models keras.saving": "engine",
        "keras": "legacy",
        "keras.optimizers": "optimizer_v1 optimizer_v2",
        "keras.losses": "objectives",
    },
    "keras.engine": {
        "keras.layers keras.models keras.saving": "base_layer base_layer_v1 functional "
        "input_layer input_spec network saving sequential topology training training_v1",
    },
    "keras.layers": {
        "keras.layers": "activation activations advanced_activations attention convolutional "
        "convolutional_recurrent core cudnn_recurrent dense_attention embeddings experimental "
        "input_spec layer local locally_connected merge merging multi_head_attention noise "
        "normalization normalization_v2 pooling preprocessing recurrent recurrent_v2 "
        "regularization reshaping rnn wrappers",
    },
    "keras.models": {"keras.models": "cloning functional model sequential"},
    "keras.saving": {
        "keras.saving keras.models keras.utils": "hdf5_format legacy model_config "
        "object_registration save saving_api saving_lib serialization_lib",
    },
    "keras.utils": {
        "keras.utils": "all_utils data_utils generic_utils image_utils io_utils layer_utils "
        "multi_gpu_utils np_utils numerical_utils sequence_utils tf_utils vis_utils visualize_util",
    },
    "tensorflow": {"": "compat contrib python"},
}


def public_name(module_name: str) -> str:
    path = module_name.removeprefix("kerasbridge.")
    return path.removeprefix("keras.") if path.startswith("keras.tensorflow") else path


def module_name(path: str) -> str:
    return f"kerasbridge.{path}" if path.startswith("keras") else f"{PACKAGE}.{path}"


def listed(table: dict[str, dict[str, str]], path: str, name: str) -> str | None:
    """The key under which `table` has `name` for the module at `path`."""
    return next((key for key, names in table.get(path, {}).items() if name in names.split()), None)
