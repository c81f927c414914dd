"""Collects the nodes of a graph as lowerings and traced functions call for them."""

from collections import Counter
from typing import Any

from reference_engine.graph import Node
from reference_engine.ops import Op
from reference_engine.shapes import TensorType, check_size


class Builder:
    """`layer` is the source layer that new nodes belong to, and `prefix` starts their names."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.types: dict[str, TensorType] = {}
        self.layer = self.prefix = ""
        self._ops: dict[Any, tuple[str, Op]] = {}
        self._taken: set[tuple[str, str]] = set()
        self._counts: Counter[tuple[str, str]] = Counter()

    def define(self, name: str, value_type: TensorType) -> str:
        check_size(value_type.shape)
        name = self._unique("value", name)
        self.types[name] = value_type
        return name

    def add(self, op: Op, inputs: list[str | None], role: str | None = None) -> tuple[str, ...]:
        """Append a node, and return the names of its outputs.

        An op with a `role` holds the layer's weights. It is named after the layer, and a second
        call of the layer shares it.
        """
        results = op.infer(*(None if name is None else self.types[name] for name in inputs))
        label = getattr(op, "function", op.kind.lower()) if role is None else role
        wanted = f"{self.prefix}/{label}" if label else self.prefix
        key = (self.layer, wanted, op.kind, *op.settings().values())
        if role is None or key not in self._ops:
            self._ops[key] = self._unique("op", wanted), op
        name, op = self._ops[key]
        outputs = tuple(self.define(f"{name}:{n}", result) for n, result in enumerate(results))
        self.nodes.append(Node(name, op, tuple(inputs), outputs, self.layer))
        return outputs

    def _unique(self, space: str, wanted: str) -> str:
        name = wanted
        while (space, name) in self._taken:
            self._counts[space, wanted] += 1
            name = f"{wanted}#{self._counts[space, wanted]}"
        self._taken.add((space, name))
        return name
