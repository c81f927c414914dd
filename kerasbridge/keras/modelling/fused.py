"""A fused file as a model of one layer, since it keeps no Keras layers."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from kerasbridge.errors import NotSupportedError
from kerasbridge.keras import release
from kerasbridge.keras.modelling import running
from kerasbridge.keras.modelling.layer import Layer
from kerasbridge.keras.modelling.model import Model
from kerasbridge.keras.modelling.topology import Input
from kerasbridge.keras.tensors import Tensor, unwrap
from reference_engine.ir.graph import Graph
from reference_engine.ir.subgraphs import inline
from reference_engine.storage.file import read_graph
from reference_engine.utils.trees import leaves


class Fused(Layer):
    def __init__(self, graph: Graph) -> None:
        super().__init__(trainable=False, dtype=graph.dtype)
        self._graph = graph

    def call(self, inputs: Any) -> Any:
        view, graph = release.traced_layer.get(), self._graph
        assert view
        if any(x._keras_mask is not None for x in leaves(inputs)):
            raise NotSupportedError("a fused file cannot be given a mask")
        view.context.builder.allow_for(w for op in graph.ops.values() for w in op.weights.values())
        names = (*graph.outputs, *filter(None, graph.output_masks))
        whole = replace(graph, outputs=names, metadata={}).astype(view.context.dtype)
        values = dict(zip(names, inline(whole, *unwrap(leaves(inputs))), strict=True))
        pairs = zip(graph.outputs, graph.output_masks, strict=True)
        outputs = [Tensor(values[y], Tensor(values[mask]) if mask else None) for y, mask in pairs]
        return outputs if len(outputs) > 1 else outputs[0]

    def _call_eagerly(self, args: Any, kwargs: dict[str, Any]) -> Any:
        return running.call_on_arrays(self, args, kwargs)


def load_fused(path: Path) -> Model:
    graph = read_graph(path)
    if graph.stateful:
        raise NotSupportedError(
            f"{path} is stateful, and has no layers to keep its states in. Open it with "
            "kerasbridge.load, or save the model under a name that ends in .keras."
        )
    inputs = [
        Input(
            batch_shape=[size if isinstance(size, int) else None for size in spec.shape],
            dtype={"float": graph.dtype, "int": "int64"}.get(spec.kind, spec.kind),
            name=spec.name,
        )
        for spec in graph.inputs
    ]
    outputs, keys = Fused(graph)(inputs), graph.metadata.get("output_keys")
    return Model(inputs, dict(zip(keys, leaves(outputs), strict=True)) if keys else outputs)
