"""Bringing the document of an earlier format version up to date, one version at a time."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

from reference_engine.storage.document import Document

_DROPOUT_STYLES = {
    "Dropout": "plain",
    "AlphaDropout": "alpha",
    "GaussianDropout": "gaussian",
    **{f"SpatialDropout{axes}D": "spatial" for axes in (1, 2, 3)},
}
_MERGE_MODES = {"Concat": "concat", "add": "sum", "multiply": "mul"}


def _from_version_1(document: Document) -> None:
    """Version 2 says which constants are weights, and records more of each layer's call."""
    rates = document["metadata"].pop("dropout", {})
    for call in document["layers"]:
        call.update(config=rates.get(call["name"], {}), mask=None)
    kinds = {call["name"]: call["kind"] for call in document["layers"]}
    layers = {node["op"]: node["layer"] for node in document["nodes"]}
    for name, op in document["ops"].items():
        if op["op"] == "Constant":  # a weight went by its own name
            named = not re.search(r"/constant([#_]\d+)?$", name)
            learnt = kinds.get(layers.get(name)) not in ("Normalization", "Rescaling")
            op["trainable"] = named and learnt and op["of"] == "float"
    _record_mask_starts(document)
    _record_merge_modes(document)
    _insert_dropout(document)


def _record_mask_starts(document: Document) -> None:
    """An Embedding or Masking layer starts a mask by comparing its input."""
    readers = {
        (node["layer"], document["ops"][node["op"]].get("function"), node["inputs"][0]): node
        for node in document["nodes"]
        if node["inputs"]
    }
    for call in document["layers"]:
        name, kind = call["name"], call["kind"]
        if not call["inputs"] or not (test := readers.get((name, "not_equal", call["inputs"][0]))):
            continue
        per_step = readers.get((name, "any", test["outputs"][0]))
        if kind == "Embedding":
            call.update(mask=test["outputs"][0], config={"mask_zero": True})
        elif kind == "Masking" and per_step and call["inputs"] == call["outputs"]:
            # For any other value, it would have set the masked steps to zero.
            call.update(mask=per_step["outputs"][0], config={"mask_value": 0.0})


def _record_merge_modes(document: Document) -> None:
    """A Bidirectional's mode shows in the node that joins its halves, and in a halving after it."""
    nodes, modes = document["nodes"], dict[str, str]()
    operation = {name: op.get("function", op["op"]) for name, op in document["ops"].items()}
    halves = {n["outputs"][0] for n in nodes if "return_sequences" in document["ops"][n["op"]]}
    sums = {}
    for node in nodes:
        layer, kind = node["layer"], operation[node["op"]]
        if kind in _MERGE_MODES and halves.issuperset(node["inputs"]):
            modes[layer] = _MERGE_MODES[kind]
            sums[node["outputs"][0]] = layer if kind == "add" else None
        elif kind == "multiply" and sums.get(node["inputs"][0]) == layer:
            modes[layer] = "ave"
    for call in document["layers"]:
        if call["kind"] == "Bidirectional" and call["name"] in modes:
            call["config"] = call["config"] | {"merge_mode": modes[call["name"]]}


def _insert_dropout(document: Document) -> None:
    """Add the Dropout nodes, which version 1 lacked.

    There, a dropout layer's output had the name of its input. If several layers read that value, it
    is unknown which of them come after the dropout, and then the rate only stays in the config.
    """
    calls = document["layers"]
    readers = Counter[str](document["outputs"])
    passing = defaultdict(list)  # by value, the calls that return it as it is
    for call in calls:
        readers.update(set(call["inputs"]) - set(call["outputs"]))
        if len(call["inputs"]) == 1 and call["inputs"] == call["outputs"]:
            passing[call["inputs"][0]].append(call)

    waiting, renamed = defaultdict(list), dict[str, str]()
    for call in calls:
        value = call["inputs"][0] if call["inputs"] == call["outputs"] != [] else None
        call["inputs"] = [renamed.get(name, name) for name in call["inputs"]]
        style, rate = _DROPOUT_STYLES.get(call["kind"]), call["config"].get("rate")
        if value and style and rate and readers[value] == 1:
            op = f"{call['name']}/dropout#{len(document['ops'])}"
            document["ops"][op] = {"op": "Dropout", "rate": rate, "style": style}
            renamed[value] = f"{op}:0"
            node = {"op": op, "inputs": call["inputs"], "outputs": [renamed[value]]}
            waiting[value].append(node | {"layer": call["name"]})
        call["outputs"] = [renamed.get(name, name) for name in call["outputs"]]

    # The new nodes go right before the layer that reads the value.
    earlier = {(value, call["name"]) for value in waiting for call in passing[value]}
    earlier |= {(name, node["layer"]) for node in document["nodes"] for name in node["outputs"]}
    nodes: list[Document] = []
    for node in document["nodes"]:
        for place, name in enumerate(node["inputs"]):
            if name in renamed and (name, node["layer"]) not in earlier:
                nodes += waiting.pop(name, ())
                node["inputs"][place] = renamed[name]
        nodes.append(node)
    document["nodes"] = nodes + [node for rest in waiting.values() for node in rest]
    document["outputs"] = [renamed.get(name, name) for name in document["outputs"]]


# Entry `n` changes a document of version `n + 1` in place.
MIGRATIONS: list[Callable[[Document], None]] = [_from_version_1]
