"""A Keras SavedModel, presented like the HDF5 file of the same model. Its graph is never read."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from kerasbridge import limits
from kerasbridge.errors import ConversionError
from kerasbridge.reader.containers import json_text, object_graph, unsupported_files
from kerasbridge.reader.containers.blob import Blob, damaged
from kerasbridge.reader.containers.checkpoint import Checkpoint
from kerasbridge.reader.containers.members import Folder
from kerasbridge.reader.containers.object_graph import Ownership, SavedObject
from kerasbridge.reader.containers.protobuf import Budget, Message
from kerasbridge.reader.raw import DIRECTIONS, RawModel, StoredArray, StoredWeights

_METADATA = "keras_metadata.pb"
_META_GRAPH, _OBJECT_GRAPH = 2, 7  # field numbers in saved_model.proto and meta_graph.proto


def read(graph: Blob, folder: Folder, mapped: bool) -> RawModel:
    try:
        return _Reader(graph, folder).read(mapped)
    except ValueError as error:
        raise damaged(folder.label, error) from None
    except (LookupError, OverflowError, RecursionError):
        raise damaged(folder.label, "its objects do not fit together") from None


class _Reader:
    def __init__(self, graph: Blob, folder: Folder) -> None:
        self.folder, self.budget = folder, Budget(folder.label)
        saved = self._message(graph)
        if _META_GRAPH not in saved:
            raise ValueError("saved_model.pb holds no graph")
        self.nodes = object_graph.parse(saved.message(_META_GRAPH).message(_OBJECT_GRAPH))
        if self.nodes and _METADATA in folder:
            for record in self._message(folder[_METADATA]).messages(1):
                self.nodes[record.number(2)].metadata = bytes(record.raw(5))
        self.metadata = cache(self._parse_metadata)
        self.ownership = Ownership(self.nodes, self.metadata, self.budget)

    def read(self, mapped: bool) -> RawModel:
        if not (self.nodes and self.nodes[0].is_model and self.nodes[0].metadata):
            raise ConversionError(
                f"{self.folder.label} is a bare TensorFlow graph: a SavedModel without Keras "
                f"metadata ({_METADATA}), as model.export() and tf.saved_model.save() write.\n"
                "It records no Keras layers. Save the Keras model with model.save('model.keras')."
            )
        root = self.nodes[0]
        config = self._config(root)
        if "layers" not in config["config"]:  # a subclassed model
            members = [node for node in self.ownership.sublayers(root) if node.is_model]
            config["members"] = list(map(self._config, members))
        json_text.check_extent(config, self.folder.label)
        return RawModel(
            "SavedModel",
            config,
            self._weights(
                root, Checkpoint(self.folder, "variables/variables", self.budget, mapped)
            ),
            json_text.text_field(self.metadata(root), "keras_version"),
            json_text.text_field(self.metadata(root), "backend"),
            training_config=json_text.as_object(self.metadata(root).get("training_config")),
        )

    def _config(self, layer: SavedObject) -> dict[str, Any]:
        """Where get_config() failed, a Sequential's layers still have configs of their own."""
        self.budget.spend(len(layer.metadata) // 64)
        metadata = self.metadata(layer)
        config = metadata.get("config")
        if not isinstance(config, dict):
            kept = ("name", "trainable", "batch_input_shape")
            config = {key: metadata[key] for key in kept if metadata.get(key) is not None}
        if layer.kind == "_tf_keras_sequential" and "layers" not in config:
            config = {**config, "layers": list(map(self._config, self.ownership.sublayers(layer)))}
        return {"class_name": self._text(layer, "class_name"), "config": config}

    def _weights(self, root: SavedObject, checkpoint: Checkpoint) -> StoredWeights:
        object_graph.attach_checkpoint_keys(root, checkpoint.object_graph())
        owned = {
            self._text(layer, "name"): self.ownership.variables(layer)
            for layer in self.ownership.sublayers(root)
        }
        if own := self.ownership.own_variables(root):
            owned["top_level_model_weights"] = own

        @cache
        def stored(variable: SavedObject) -> StoredArray:
            if not variable.checkpoint_key:
                raise ValueError(f"{variable.variable_name!r} has no saved value")
            return StoredArray(variable.variable_name, checkpoint.array(variable.checkpoint_key))

        groups = {name: list(map(stored, owned[name])) for name in owned}
        states = {path: [stored(v).value for v in held] for path, held in self._states(root, ())}
        return StoredWeights("listed", groups, states=states)

    def _states(
        self, layer: SavedObject, path: tuple[str, ...]
    ) -> Iterator[tuple[tuple[str, ...], list[SavedObject]]]:
        self.budget.spend(len(path))
        if layer.is_model:
            parts = {self._text(part, "name"): part for part in self.ownership.sublayers(layer)}
        else:
            parts = {name: layer.children[name] for name in DIRECTIONS if name in layer.children}
        if layer.kind == "_tf_keras_rnn_layer" and (held := self.ownership.states(layer)):
            yield path, held
        for name, part in parts.items():
            yield from self._states(part, (*path, name))

    def _message(self, blob: Blob) -> Message:
        if not blob.peek(0, 1).startswith((b"\x08", b"\x0a")):  # both files open with field 1
            raise unsupported_files.refuse_file(blob)
        return Message(blob.read(limits.MAX_PROTOBUF_BYTES), self.budget)

    def _parse_metadata(self, node: SavedObject) -> dict[str, Any]:
        metadata = json_text.parse(node.metadata, self.folder.label, _as_in_hdf5)
        if not isinstance(metadata, dict):
            raise ValueError("a layer's metadata is not a JSON object")
        return metadata

    def _text(self, layer: SavedObject, key: str) -> str:
        text = json_text.text_field(self.metadata(layer), key)
        if text is None:
            raise ValueError(f"a layer has no {key}")
        return text


def _as_in_hdf5(value: dict[str, Any]) -> Any:
    if value.get("class_name") in ("__tuple__", "TensorShape") and "items" in value:
        return value["items"]
    value.pop("shared_object_id", None)
    return value
