"""The layers between a model's inputs and outputs, in Keras' order, and as a ModelSpec."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kerasbridge.keras.modelling.builtin import Builtin
from kerasbridge.keras.modelling.layer import Layer
from kerasbridge.keras.modelling.symbols import Form, Node, Symbol, type_of
from kerasbridge.keras.tensors import DType, Tensor, unwrap
from kerasbridge.keras.unsupported import refuse
from kerasbridge.reader.dialects.releases import Release
from kerasbridge.reader.lowering.schedule import depths_of
from kerasbridge.reader.spec import Call, LayerSpec, ModelSpec, Ref
from reference_engine.utils.trees import map_leaves


class InputLayer(Builtin):
    _class_name = "InputLayer"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._start()

    def _start(self) -> None:
        shape = self.batch_shape
        types = None if shape is None else Form(type_of(shape, self.dtype))
        self._bridge.nodes = [Node(self, [], {}, types)]

    @property
    def batch_shape(self) -> tuple[int | None, ...] | None:
        shape = self._config.get("batch_input_shape") or self._config.get("batch_shape")
        return None if shape is None else tuple(shape)

    @property
    def dtype(self) -> str:
        given = self._config.get("input_dtype") or self._config.get("dtype")
        return DType(given or "float32").name

    def _bare_spec(self, of: Release) -> LayerSpec:
        spec = super()._bare_spec(of)
        spec.config["dtype"] = self.dtype
        return spec


def Input(
    shape: Any = None,
    batch_size: Any = None,
    name: str | None = None,
    dtype: Any = None,
    **settings: Any,
) -> Symbol:
    """The tensor that a functional model starts from."""
    if settings.pop("tensor", None) is not None:
        refuse("Input(tensor=...)")
    is_shape = isinstance(batch_size, list | tuple)  # Keras 2 has the batch's shape there
    given = {"shape": shape, "batch_shape" if is_shape else "batch_size": batch_size}
    given |= {"name": name, "dtype": dtype} | settings
    return InputLayer(**{key: value for key, value in given.items() if value is not None}).output


def calls_between(
    inputs: Sequence[Symbol], outputs: Sequence[Symbol]
) -> tuple[list[Node], list[Layer]]:
    """The nodes, each after those that it reads, and their layers as first met from the outputs."""
    given, nodes, layers = set(map(id, inputs)), set[Node](), dict[Layer, None]()
    done, stack = [], [(x, False) for x in reversed(outputs)]
    while stack:
        symbol, leaving = stack.pop()
        node = symbol.node
        if leaving:
            done.append(node)
        elif node not in nodes and (id(symbol) not in given or not node.args):
            if not node.args and id(symbol) not in given:
                raise ValueError(f"Graph disconnected: the outputs need the input {symbol.name!r}")
            nodes.add(node)
            layers[node.layer] = None
            stack += [(symbol, True), *((x, False) for x in reversed(node.sources))]
    return done, list(layers)


def ordered_layers(inputs: Sequence[Symbol], outputs: Sequence[Symbol]) -> list[Layer]:
    """The deepest first, which is the order of the weights in a file."""
    nodes, layers = calls_between(inputs, outputs)
    sources = {node: [x.node for x in node.sources] for node in nodes}
    _, layer_depths = depths_of(sources, lambda node: node.layer)
    unused = [x.node.layer for x in inputs if not x.node.args and x.node.layer not in layer_depths]
    return sorted([*unused, *layers], key=lambda layer: -layer_depths[layer])


def distinct_specs(layers: Sequence[Layer], of: Release) -> dict[Layer, LayerSpec]:
    """A new layer's automatic name may be that of a loaded one."""
    specs, taken = {layer: layer._to_spec(of) for layer in layers}, set[str]()
    for place, spec in enumerate(specs.values()):
        spec.name += f"_{place}" if spec.name in taken else ""
        taken.add(spec.name)
        spec.calls = []
    return specs


def graph_spec(
    layers: Sequence[Layer], inputs: Sequence[Symbol], outputs: Sequence[Symbol], of: Release
) -> ModelSpec:
    specs, refs = distinct_specs(layers, of), dict[int, Ref]()
    sources = []
    for place, x in enumerate(inputs):
        if x.node.args:  # the model starts in the middle of another
            config = {"batch_input_shape": x.shape.as_list(), "dtype": x.dtype.name}
            sources.append(
                LayerSpec(f"{x.node.layer.name}:{place}", "InputLayer", "InputLayer", config)
            )
        name = (sources[-1] if x.node.args else specs[x.node.layer]).name
        refs[id(x)] = Ref(name, 0, 0, x.recorded)
    numbers: dict[Node, int] = {}

    def reference(x: Any) -> Any:
        if not isinstance(x, Symbol):
            return unwrap(x) if isinstance(x, Tensor) else x
        return refs.get(id(x)) or Ref(
            specs[x.node.layer].name, numbers[x.node], x.index, x.recorded
        )

    nodes = [node for node in calls_between(inputs, outputs)[0] if node.args]
    for node in sorted(nodes, key=lambda node: node.layer._bridge.nodes.index(node)):
        numbers[node] = len(specs[node.layer].calls)
        specs[node.layer].calls.append(Call([]))
    for node in nodes:
        args, kwargs = map_leaves(reference, (node.args, node.kwargs))
        specs[node.layer].calls[numbers[node]] = call = Call(args, kwargs, node.made)
        if specs[node.layer].kind in ("Attention", "AdditiveAttention") and "mask" not in kwargs:
            call.made_unmasked = not any(map(_may_mask, calls_between(inputs, node.sources)[1]))
    starts, ends = list(map(reference, inputs)), list(map(reference, outputs))
    return ModelSpec([*sources, *specs.values()], starts, ends, functional=True)


def _may_mask(layer: Layer) -> bool:
    own = [part for part in layer._flatten_layers() if isinstance(part, Builtin)]
    starts = any(part._kind == "Masking" or part._config.get("mask_zero") for part in own)
    return starts or layer._has_code()


def chain_spec(source: LayerSpec, layers: Sequence[Layer], of: Release) -> ModelSpec:
    """A Sequential that has not been given its input."""
    specs, ref = distinct_specs(layers, of), Ref(source.name, 0, 0)
    model = ModelSpec([source, *specs.values()], [ref], [ref])
    for spec in map(specs.__getitem__, layers):
        spec.calls.append(Call([model.outputs[0]]))
        model.outputs = [replace(ref, layer=spec.name, call=len(spec.calls) - 1, index=None)]
    return model
