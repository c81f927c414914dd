"""Lowering a model once: each call of each layer, in an order that has its inputs ready."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from kerasbridge.dialects.first_releases import CLASSES, releases_with
from kerasbridge.dialects.lost_settings import having_lost, output_padding_advice
from kerasbridge.dialects.releases import Writer
from kerasbridge.dialects.rules import Watched
from kerasbridge.dialects.topology import parse_layer
from kerasbridge.errors import MALFORMED, ConversionError
from kerasbridge.lowering import custom
from kerasbridge.lowering.budget import BoundedBuilder
from kerasbridge.lowering.layer import Blocker, Layer, unmasked
from kerasbridge.lowering.registry import LOWERINGS, PARTS, REFUSED
from kerasbridge.lowering.schedule import schedule
from kerasbridge.spec import LayerSpec, ModelSpec, Ref, ShapeOf, leaves, map_leaves
from kerasbridge.tracing import Tensor, TraceError, apply
from reference_engine.errors import EngineError
from reference_engine.graph import LayerCall, upstream
from reference_engine.ops.base import Precision
from reference_engine.ops.elementwise import Cast
from reference_engine.ops.windows import ConvTranspose
from reference_engine.shapes import ANY, Array, TensorType


class Failure(NamedTuple):
    """A layer that cannot be converted."""

    path: str
    layer: Layer
    reason: str
    custom_name: str | None = None  # the key under which the user could supply it


def needs_code(spec: LayerSpec) -> bool:
    """Whether the layer is defined by Python code that the file holds or refers to."""
    return spec.model is None and not any(
        spec.kind in known for known in (LOWERINGS, PARTS, REFUSED)
    )


@dataclass
class Walk:
    model: ModelSpec
    writer: Writer
    rules: Watched
    dtype: Precision
    custom_layers: custom.CustomLayers
    calls: list[LayerCall] = field(default_factory=list)
    frozen: set[str] = field(default_factory=set)
    dropout: dict[str, dict[str, float]] = field(default_factory=dict)  # by layer and setting
    states: dict[str, tuple[Array, ...]] = field(default_factory=dict)  # see `Graph.states`
    failures: list[Failure] = field(default_factory=list)
    doubts: dict[str, Failure] = field(default_factory=dict)  # by the value that is in doubt

    def __post_init__(self) -> None:
        self._names = Counter(layer.name for layer in self.model.walk())
        self.unpadded = having_lost("output_padding", self.model)
        self._learned: set[str] = set()  # the outputs of layers with trained weights
        self._doubts_at_end: dict[str, Failure] = {}
        self._counts: Counter[str] = Counter()
        self._stack: list[Layer] = []
        self.builder = BoundedBuilder(self.model)

    def run_model(self, model: ModelSpec, inputs: list[Any], outer: Layer | None = None) -> Any:
        if len(inputs) != len(model.inputs):
            raise Blocker(f"it takes {len(model.inputs)} inputs, but is given {len(inputs)}")
        results = {(ref.layer, 0): x for ref, x in zip(model.inputs, inputs, strict=True)}

        def value(ref: Any) -> Any:
            if not isinstance(ref, Ref):
                return ref
            result = results[ref.layer, ref.call]
            if isinstance(result, ShapeOf):
                return result
            parts = leaves(result)
            if self.unpadded and not _is_guess(parts[0]):
                self._check_shape(ref, parts[ref.index or 0])
            if ref.index is None:
                return result
            if _is_guess(parts[0]):
                return parts[0]
            return parts[ref.index]

        for spec, index, call in schedule(model):
            args, kwargs = map_leaves(value, (call.args, call.kwargs))
            layer = Layer(spec, args, kwargs, self, training=bool(outer and outer.training))
            results[spec.name, index] = self._record(layer, outer)
        outputs = [value(ref) for ref in model.outputs]
        return outputs[0] if len(outputs) == 1 else outputs

    def _check_shape(self, ref: Ref, value: Any) -> None:
        """Refuse a recorded shape that shows an `output_padding`, but not how much or where.

        Other values go unchecked, since some recorded shapes are wrong, such as Bidirectional's.
        """
        if not isinstance(value, Tensor) or len(ref.shape) != value.ndim:
            return
        pairs = zip(ref.shape[1:], value.dims[1:], strict=True)
        if not any(type(a) is type(b) and a != b for a, b in pairs):
            return
        nodes = self.builder.nodes
        sources = upstream(nodes, [value.name])
        if any(isinstance(n.op, ConvTranspose) and n.outputs[0] in sources for n in nodes):
            raise ConversionError(
                f"layer {ref.layer!r} gave the shape {ref.shape}, but the settings in the file "
                f"give {value.dims}.\n{output_padding_advice(self.unpadded)}"
            )

    def _record(self, layer: Layer, outer: Layer | None) -> Any:
        """Lower one layer of a model, and keep what reports and verification need of it."""
        builder, name, before = (
            self.builder,
            layer.spec.name,
            (self.builder.layer, self.builder.prefix),
        )
        # Inside a wrapper, values have another shape than Keras shows, so only it is recorded.
        hidden = any(wrapper.spec.model is None for wrapper in self._stack)
        path = f"{builder.layer}/{name}" if outer else name
        builder.prefix = f"{builder.prefix}/{name}" if outer and self._names[name] > 1 else name
        builder.layer = builder.layer if hidden else path
        result = self._attempt(layer, path)
        builder.layer, builder.prefix = before
        if _is_trained(layer.spec):
            self._learned.update(y.name for y in leaves(result) if isinstance(y, Tensor))
        if hidden and outer:
            outer.notes.extend(layer.notes)
            return result
        inputs = [x.name for x in leaves([layer.args, layer.kwargs]) if isinstance(x, Tensor)]
        outputs = [y.name if isinstance(y, Tensor) else None for y in leaves(result)]
        notes = tuple(
            dict.fromkeys(
                [n for part in layer.spec.walk() for n in part.notes if not layer.spec.model]
                + layer.notes
            )
        )
        kind, count = layer.spec.source_kind, self._counts[path]
        self.calls.append(LayerCall(path, kind, count, tuple(inputs), tuple(outputs), notes))
        self._counts[path] += 1
        if not layer.spec.config.get("trainable", True) or builder.layer in self.frozen:
            self.frozen.add(path)
        if not layer.spec.model and (rates := _dropout_rates(layer.spec)):
            self.dropout[path] = rates
        return result

    def _attempt(self, layer: Layer, path: str) -> Any:
        """The layer's outputs or, if it fails, a guess at them, so that one pass finds every
        blocker. A complaint about the shape of a guess means nothing."""
        guessing = any(map(_is_guess, leaves([layer.args, layer.kwargs])))
        failure = None
        for rank in (None, 3, 2, 4, 5) if guessing else (None,):
            if rank:
                layer.args = map_leaves(partial(self._guess, rank), layer.args)
            try:
                result = self.lower(layer)
                return (
                    map_leaves(partial(self._guess, None, force=True), result)
                    if guessing
                    else result
                )
            except Blocker as error:
                failure = Failure(path, error.layer or layer, str(error), error.custom_name)
                break
            except (EngineError, TraceError, *MALFORMED) as error:
                known = isinstance(error, EngineError | TraceError)
                reason = str(error) if known else f"its settings make no sense ({error!r:.200})"
                failure = None if guessing else Failure(path, layer, reason)
        self.failures += [failure] if failure else []
        first = next((x for x in leaves(layer.args) if isinstance(x, Tensor)), None)
        return self._guess(first.ndim if first is not None else 2, first, force=True)

    def _guess(self, rank: int | None, like: Any, force: bool = False) -> Any:
        if not (force or _is_guess(like)) or (rank is None and not isinstance(like, Tensor)):
            return like
        shape = like.dims if rank is None else (ANY,) * rank
        guess = Tensor(self.builder, self.builder.define("guess", TensorType(shape)))
        guess.guessed = True
        return guess

    def lower(self, layer: Layer) -> Any:
        self.builder.spend()
        if (training := layer.kwargs.get("training")) is not None:
            layer.training = training is not False and not self.rules.predict_overrides_training
        self._stack.append(layer)
        try:
            y = self._dispatch(layer)
            masked = any(getattr(part, "mask", None) is not None for part in leaves(y))
            return (
                map_leaves(unmasked, y) if masked and layer.kind in self.rules.mask_droppers else y
            )
        finally:
            self._stack.pop()

    def _dispatch(self, layer: Layer) -> Any:
        spec = layer.spec
        if function := custom.supplied_for(spec, self.custom_layers):
            return custom.lower_supplied(layer, function)
        if spec.kind in REFUSED:
            raise Blocker(f"{spec.source_kind} is not supported: {REFUSED[spec.kind]}")
        if needs_code(spec):
            key = spec.name if spec.kind == "Lambda" else spec.source_kind
            reason = "it is Python code, which is never run from a file"
            if spec.source_kind in CLASSES and spec.kind != "Lambda":
                reason = f"it is a user's class, and not the {key} of {self.writer}"
                if not releases_with(key, self.writer):
                    reason = f"it is a user's class, since {self.writer} had no {key}"
            raise Blocker(reason, key, layer)
        layer.check_precision()
        if spec.problem:
            raise Blocker(spec.problem)
        if spec.model:
            inputs = [layer.tensor(x) for x in leaves(layer.args)]
            masks = zip(inputs, leaves(layer.kwargs.get("mask")), strict=False)
            for index, (x, mask) in enumerate(masks):
                inputs[index] = x if mask is None else x.with_mask(mask)
            return self.run_model(spec.model, inputs, layer)
        if spec.kind.endswith("Cell"):
            raise Blocker("a cell converts only inside a recurrent layer", spec.name, layer)
        entry = LOWERINGS[spec.kind]
        y = entry.lower(layer)
        if entry.keeps_mask:
            mask = layer.passed_mask()
            y = y if y.mask is mask else y.with_mask(mask)
        elif any(y is x for x in leaves(layer.args)):
            y = map_leaves(unmasked, y)  # there was nothing to compute, but Keras drops the mask
        layer.finish()
        return y

    def parse(self, entry: dict[str, Any]) -> LayerSpec:
        return parse_layer(entry, self.writer)

    def supplied(self, name: str) -> Callable[[Tensor], Tensor] | None:
        function = custom.first_of(custom.spellings(name), self.custom_layers)
        return function and (lambda x: custom.traced_call(lambda: function(x)))

    def doubt(self, mask: Tensor, question: str) -> Tensor:
        """The mask, marked so that the model is refused if its outputs depend on it."""
        marked = apply(Cast("bool"), mask)
        self.doubts[marked.name] = Failure(self.builder.layer, self._stack[-1], question)
        return marked

    def doubt_at_end(self, y: Tensor, question: str) -> None:
        """Refuse the layer if it stands between the last trained layer and an output."""
        layer = self._stack[-1]
        if self._learned & upstream(self.builder.nodes, [y.name]):
            failure = Failure(self.builder.layer, layer, question, layer.spec.name)
            self._doubts_at_end[y.name] = failure

    def doubts_of(self, outputs: list[str]) -> list[Failure]:
        """The doubts that matter to these values."""
        nodes = self.builder.nodes
        needed = upstream(nodes, outputs)
        last = upstream([n for n in nodes if self._learned.isdisjoint(n.outputs)], outputs)
        return [
            *(failure for name, failure in self.doubts.items() if name in needed),
            *(failure for name, failure in self._doubts_at_end.items() if name in last),
        ]


def _is_trained(spec: LayerSpec) -> bool:
    """Whether a layer, or one that it wraps, has weights other than adapted statistics."""
    parts = list(spec.walk())
    return not any(part.model for part in parts) and any(
        part.weights and part.kind not in ("Normalization", "Discretization") for part in parts
    )


def _dropout_rates(spec: LayerSpec) -> dict[str, float]:
    """The rates of a layer, or of what it wraps, unless other settings say what is dropped."""
    return {
        key: rate
        for config in (part.config for part in spec.walk())
        if not config.get("noise_shape") and config.get("data_format") != "channels_first"
        for key in ("rate", "dropout", "recurrent_dropout")
        if isinstance(rate := config.get(key), float) and 0 < rate < 1
    }


def _is_guess(value: Any) -> bool:
    return isinstance(value, Tensor) and value.guessed
