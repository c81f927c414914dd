"""Choosing a Keras, and having its own loader open the original files."""

import importlib
import importlib.util
import json
import os
import shutil
import sys
import zipfile
from contextlib import contextmanager
from typing import Any, Iterator, Optional

from .guard import Guard, Unsafe
from .states import restore_states
from .windows_names import write_renamed


def import_keras(modules: list, major: int, backends: list) -> Any:
    """The first of `modules` that is installed and is of that major version, or None."""
    installed = [name for name in backends if importlib.util.find_spec(name)]
    if not installed:
        return None
    os.environ["KERAS_BACKEND"] = installed[0]
    for name in modules:
        try:
            module = importlib.import_module(name)
        except ImportError:
            continue
        if getattr(module, "__version__", "").startswith("{}.".format(major)):
            return module
    return None


def load(keras: Any, job: dict, guard: Guard, custom: dict) -> Any:
    path, weights = job["model"], job["weights"]
    container = _container(path)
    keras1 = keras.__version__.startswith("1.")
    with _guarded(guard):
        if container in (".keras", ".h5") and not keras1:
            model = keras.models.load_model(_alias(path), custom_objects=custom, compile=False)
        else:
            # Keras 1 cannot load without compiling. A SavedModel's loader would run its graph.
            model = keras.models.model_from_json(_architecture(path), custom_objects=custom)
            weights = weights or path
    if not getattr(model, "built", True):
        model.build(tuple(job["input_shape"]))
    if weights:
        status = model.load_weights(_alias(weights))
        if hasattr(status, "assert_existing_objects_matched") and not custom:
            status.assert_existing_objects_matched()
    if container == ".savedmodel" and not job["weights"] and not job["reset_states"]:
        restore_states(model, _alias(path))
    return model


@contextmanager
def _guarded(guard: Guard) -> Iterator[None]:
    """Every loader parses its JSON with `json.loads`. Guarding that, and not a copy of the text,
    leaves no room for a file that two parsers read differently."""
    loads = json.loads

    def guarded_loads(text: Any, **options: Any) -> Any:
        return loads(json.dumps(guard.clean(loads(text))), **options)

    def refuse_bytecode(*args: Any, **kwargs: Any) -> None:
        raise Unsafe("Python bytecode")

    for name, module in list(sys.modules.items()):
        if "keras" in name and "func_load" in getattr(module, "__dict__", ()):
            module.func_load = refuse_bytecode  # type: ignore[attr-defined]
    json.loads = guarded_loads  # type: ignore[assignment]
    try:
        yield
    finally:
        json.loads = loads


def _container(path: str) -> str:
    """The ending by which Keras knows this kind of file."""
    import h5py

    if _saved_model(path):
        return ".savedmodel"
    if not os.path.isdir(path) and h5py.is_hdf5(path) and not _starts_with(path, b"PK"):
        with h5py.File(path, "r") as file:
            listed = "model_weights" in file or any("layer_names" in key for key in file.attrs)
        return ".h5" if listed else ".weights.h5"
    if not os.path.isdir(path) and not _starts_with(path, b"PK"):
        return ".json"
    if any(name.endswith(".npz") for name in _members(path)):
        raise Unsafe("weights in an .npz file, which Keras would unpickle")
    return ".keras"


def _starts_with(path: str, start: bytes) -> bool:
    with open(path, "rb") as file:
        return file.read(len(start)) == start


def _members(path: str) -> list:
    if os.path.isdir(path):
        return os.listdir(path)
    with zipfile.ZipFile(path) as archive:
        return archive.namelist()


def _saved_model(path: str) -> Optional[str]:
    folder = os.path.dirname(path) if os.path.basename(path) == "saved_model.pb" else path
    return folder if os.path.isfile(os.path.join(folder, "saved_model.pb")) else None


def _alias(path: str) -> str:
    """The file under a name that Keras, which goes by endings, takes for what it is."""
    ending = _container(path)
    if ending == ".savedmodel":
        return os.path.join(_saved_model(path) or path, "variables", "variables")
    alias = os.path.abspath("file{}{}".format(len(os.listdir(".")), ending))
    if ending in (".keras", ".weights.h5") and write_renamed(path, alias):
        return alias
    misleading = ending == ".h5" and path.endswith(".weights.h5")
    if ending == ".json" or os.path.isdir(path) or (path.endswith(ending) and not misleading):
        return path
    return shutil.copyfile(path, alias)


def _architecture(path: str) -> str:
    import h5py

    container = _container(path)
    if container == ".savedmodel":
        return _saved_architecture(_saved_model(path) or path)
    if container == ".json":
        with open(path, encoding="utf-8-sig") as file:
            text = file.read().strip()
        # People pass the result of to_json() to json.dump, which makes one string of it.
        return json.JSONDecoder().decode(text) if text.startswith('"') else text
    with h5py.File(path, "r") as file:
        config = file.attrs["model_config"]
    return config.decode() if isinstance(config, bytes) else config


def _saved_architecture(folder: str) -> str:
    """The root object's config: in a file of its own or, before TensorFlow 2.5, in the graph's."""
    if os.path.exists(os.path.join(folder, "keras_metadata.pb")):
        home = "tensorflow.python.keras.protobuf.saved_metadata_pb2"
        home = "tf_keras.protobuf.saved_metadata_pb2" if "tf_keras" in sys.modules else home
        saved = _parse(importlib.import_module(home).SavedMetadata(), folder, "keras_metadata.pb")
        text = next(node.metadata for node in saved.nodes if node.node_path == "root")
    else:
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        saved = _parse(SavedModel(), folder, "saved_model.pb")
        text = saved.meta_graphs[0].object_graph_def.nodes[0].user_object.metadata
    root = json.JSONDecoder().decode(text)  # `json.loads` is guarded, and sees the config next
    return json.dumps({"class_name": root["class_name"], "config": root["config"]})


def _parse(message: Any, folder: str, name: str) -> Any:
    with open(os.path.join(folder, name), "rb") as file:
        message.ParseFromString(file.read())
    return message
