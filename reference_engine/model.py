"""A graph that users can run, stream, describe and save."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reference_engine.backends import Backend, Kernel, check_backend, compiled_kernels
from reference_engine.errors import FileError, InputError
from reference_engine.feeds import Feeds, cast_inputs
from reference_engine.file import read_graph, write_graph
from reference_engine.forks import ProcessLock, cached_property
from reference_engine.given import File, on_disk
from reference_engine.graph import Graph, Node
from reference_engine.ops import Recurrent
from reference_engine.ops.base import Precision
from reference_engine.pieces import rows_per_piece
from reference_engine.plan import Hook, Plan, steps_of
from reference_engine.shapes import Array
from reference_engine.stream_plan import StreamPlan
from reference_engine.streaming import State, Streamer
from reference_engine.suffixes import other_format
from reference_engine.summary import summarise
from reference_engine.training import Trainable


class Model(Trainable):
    origins: tuple[Path, ...] = ()  # the files that it was converted from, which `save` spares

    def __init__(
        self, graph: Graph, backend: Backend = "auto", dtype: Precision | None = None
    ) -> None:
        check_backend(backend)
        self.graph = graph.astype(dtype or graph.dtype)
        self.backend = backend
        self._carried = dict(self.graph.states)  # by op, in a stateful model
        self._lock = ProcessLock()

    def __getstate__(self) -> dict[str, Any]:
        transient = ("_plan", "_feeds", "_streamer", "_stream_plan")
        return {key: value for key, value in vars(self).items() if key not in transient}

    @cached_property
    def _plan(self) -> Plan:
        for op in self.graph.ops.values():
            # NumPy would copy a weight that is mapped from an odd offset of a file on every call.
            if not all(array.flags.aligned for array in op.weights.values()):
                op.set_weights(**op.weights)
        return Plan(self.graph, steps_of(self.graph, compiled_kernels(self.graph, self.backend)))

    @cached_property
    def _feeds(self) -> Feeds[int]:
        return Feeds(self.graph, partial(rows_per_piece, self.graph))

    @cached_property
    def _streamer(self) -> Streamer:
        return Streamer(self.graph)

    @cached_property
    def _stream_plan(self) -> StreamPlan:
        return StreamPlan(self._streamer, self._plan.steps)

    @cached_property
    def _stateful_nodes(self) -> list[Node]:
        return [n for n in self.graph.nodes if isinstance(n.op, Recurrent) and n.op.stateful]

    @property
    def splits_by_rows(self) -> bool:
        """Whether `predict` on consecutive slices of the rows gives the same as on all."""
        return self.graph.splits_by_rows and (not self._stateful_nodes or bool(self.stateful_batch))

    @property
    def stateful_batch(self) -> int | None:
        """The number of parallel sequences whose state a stateful model was built to carry."""
        declared = self.graph.inputs[0].declared
        usable = self._stateful_nodes and declared and self.graph.splits_by_rows
        return declared[0] if usable else None

    def predict(self, x: Any, batch_size: int | None = None) -> Any:
        """The output, or a list of outputs, for an array or a list or dictionary of arrays.

        Large batches run in bounded pieces; a model whose rows interact gets Keras' batches of 32.
        Only a stateful model keeps anything between calls: as in Keras, row `i` of each batch
        continues row `i` of the batch before.
        """
        inputs, foreign, rows = self._feeds.accept(x)
        if batch_size is not None and (
            not isinstance(batch_size, int | np.integer) or batch_size < 1
        ):
            raise InputError(f"batch_size must be a whole number of at least 1, not {batch_size!r}")
        if self._stateful_nodes:
            outputs = self._run_stateful(
                inputs, batch_size or self.stateful_batch or len(inputs[0])
            )
        elif foreign or batch_size or rows:
            outputs = self._run_pieces(inputs, batch_size or rows, {})
        else:
            outputs = self._plan.run(inputs)
        return outputs[0] if len(outputs) == 1 else list(outputs)

    def reset_states(self) -> None:
        """Go on from zeros. A state that came with the model is gone, also from what is saved."""
        self._carried = {}
        if self.graph.states:
            self.graph = replace(self.graph, states={})

    def initial_state(self, batch_size: int = 1) -> State:
        """The state before the first chunk, for `batch_size` parallel streams."""
        return self._streamer.initial_state(batch_size, self.graph.states)

    def stream(self, chunk: Any, state: Mapping[str, Array]) -> tuple[Any, State]:
        """The outputs for the next steps, and the state after them. `state` is left unchanged."""
        return self._stream_plan.run(chunk, state)

    def trace(
        self,
        x: Any,
        substitutes: Mapping[str, Array] = {},
        carried: dict[str, tuple[Array, ...]] | None = None,
    ) -> dict[str, Array]:
        """Every value of the graph by name, from one pass.

        Nodes read `substitutes` in place of the values so named, which isolates their own error.
        Stateful layers start as the model did, or from `carried`, which is then updated.
        """
        inputs = cast_inputs(self.graph, self._feeds.accept(x)[0])
        values = {spec.name: array for spec, array in zip(self.graph.inputs, inputs, strict=True)}
        inner = self._carrying(dict(self.graph.states) if carried is None else carried)

        def record(node: Node, kernel: Kernel, arguments: list[Array]) -> tuple[Array, ...]:
            arguments = [
                np.asarray(substitutes[name], value.dtype)
                if name and name in substitutes
                else value
                for name, value in zip(node.inputs, arguments, strict=True)
            ]
            hook = inner.get(node.outputs[0])
            results = kernel(*arguments) if hook is None else hook(node, kernel, arguments)
            values.update(zip(node.outputs, results, strict=True))
            return results

        self._plan.run(inputs, {node.outputs[0]: record for node in self.graph.nodes})
        return values

    def summary(self) -> str:
        """Print a table of the layers, and return it."""
        text = summarise(self.graph)
        print(text)
        return text

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a fused file."""
        if promised := other_format(Path(path), ".safetensors"):
            raise FileError(
                f"{path} is named as {promised}, and `save` writes a fused file; choose a name "
                "such as model.fused.safetensors, or export with kerasbridge.convert(model, path)"
            )
        for origin in filter(os.path.exists, self.origins):
            if os.path.exists(path) and origin.samefile(path):
                raise FileError(
                    f"{path} is the file that this model was converted from, and `save` writes "
                    "another format; choose a name such as model.fused.safetensors"
                )
        write_graph(self.graph, Path(path))

    def _run_pieces(
        self, inputs: list[Array], rows: int, hooks: dict[str, Hook]
    ) -> Sequence[Array]:
        if not rows or not self.graph.batch_first or len(inputs[0]) <= rows:
            return self._plan.run(cast_inputs(self.graph, inputs), hooks)
        total, outputs = len(inputs[0]), list[Array]()
        for piece in (slice(start, start + rows) for start in range(0, total, rows)):
            results = self._plan.run(cast_inputs(self.graph, [x[piece] for x in inputs]), hooks)
            outputs = outputs or [np.empty((total, *y.shape[1:]), y.dtype) for y in results]
            for whole, part in zip(outputs, results, strict=True):
                whole[piece] = part
        return outputs

    def _run_stateful(self, inputs: list[Array], rows: int) -> Sequence[Array]:
        if len(inputs[0]) > rows and len(inputs[0]) % rows:
            raise InputError(
                f"this stateful model carries its state across batches of {rows} rows, and "
                f"{len(inputs[0])} rows are no multiple of that; for independent rows, use stream"
            )
        with self._lock:
            carried = dict(self._carried)
            outputs = self._run_pieces(inputs, rows, self._carrying(carried))
            self._carried = carried
        return outputs

    def _carrying(self, carried: dict[str, tuple[Array, ...]]) -> dict[str, Hook]:
        """Hooks with which the stateful layers start from `carried` and leave their state in it."""

        def carry(node: Node, kernel: Kernel, arguments: list[Array]) -> tuple[Array, ...]:
            x, mask, initial = arguments[0], (*arguments, None)[1], arguments[2:]
            held = carried.get(node.name, ())
            if held and len(held[0]) != len(x):
                raise InputError(
                    f"the state has {len(held[0])} rows, not {len(x)}; call reset_states() first"
                )
            outputs = kernel(x, mask, *(initial or held))
            carried[node.name] = tuple(state.copy() for state in outputs[1:])
            return outputs

        return {node.outputs[0]: carry for node in self._stateful_nodes}


def load(path: File, backend: Backend = "auto", dtype: Precision | None = None) -> Model:
    """Open a fused file, given as a path, as bytes or as a file object.

    It computes in the precision that it was saved in, or in `dtype`.
    """
    with on_disk(path, "<model>") as file:
        return Model(read_graph(file), backend, dtype)
