"""A model that users build as a list of layers."""

from collections.abc import Iterable, Sequence

from reference_engine import ops
from reference_engine.chain import Chain, Composite, default_name
from reference_engine.errors import ConfigError, ShapeError
from reference_engine.forks import cached_property
from reference_engine.graph import Graph, Input
from reference_engine.model import Backend, Model
from reference_engine.ops import Op
from reference_engine.shapes import ANY, BATCH, STEPS, Dim, Kind, Shape

Link = Op | Composite
Sizes = tuple[int | None, ...]


class Sequential(Model):
    """An ordinary Model over the very layers that it is given: new weights show at once.

    `input_shape` omits the batch axis, and has None for a free size. It is needed only where the
    layers leave the input open, as Flatten does.
    """

    def __init__(
        self,
        layers: Iterable[Link] = (),
        input_shape: Sequence[int | None] | None = None,
        backend: Backend = "auto",
    ) -> None:
        self.layers: tuple[Link, ...] = ()
        self.layer_names: tuple[str, ...] = ()
        self.input_shape = None if input_shape is None else tuple(input_shape)
        self.backend = backend
        if any(size is not None and size < 1 for size in self.input_shape or ()):
            raise ConfigError(f"input_shape needs sizes greater than zero, not {input_shape}")
        self._grow([(layer, None) for layer in layers])

    @cached_property
    def graph(self) -> Graph:
        """Stands in until the first layer arrives."""
        raise ConfigError("this Sequential has no layers yet; add one first")

    def add(self, layer: Link, name: str | None = None) -> "Sequential":
        """Append a layer. One that does not fit is refused, and leaves the model as it was."""
        self._grow([(layer, name)])
        return self

    def _grow(self, added: list[tuple[Link, str | None]]) -> None:
        layers, names = list(self.layers), list(self.layer_names)
        for layer, name in added:
            if not isinstance(layer, Link):
                raise ConfigError(f"{layer!r} is not a layer of reference_engine")
            if layer in layers:  # a further call of a shared layer
                name = names[layers.index(layer)]
            elif name in names:
                raise ConfigError(f"there is already a layer named {name!r}")
            names.append(name or default_name(layer, names))
            layers.append(layer)
        if layers:
            graph = _build(layers, names, self.input_shape)
            for key in list(vars(self)):  # what was derived from the shorter graph
                if isinstance(getattr(type(self), key, None), cached_property):
                    delattr(self, key)
            super().__init__(graph, self.backend)
            self.layers, self.layer_names = tuple(layers), tuple(names)


def _build(layers: list[Link], names: list[str], declared: Sizes | None) -> Graph:
    """The graph for the first input shape that all layers accept."""
    parts = [op for it in layers for op in (it.parts if isinstance(it, Composite) else [it])]
    weighted = [op for op in parts if op.weights]
    if len(dtypes := {op.dtype for op in weighted}) > 1:
        raise ConfigError("the layers mix float32 and float64; give them all one dtype")
    kind: Kind = "int" if isinstance(layers[0], ops.Embedding) else "float"
    failures: list[tuple[int, int, ShapeError]] = []
    for shape in _guesses(weighted, kind) if declared is None else _readings(declared, kind):
        source = Input("input", shape, kind, () if declared is None else (None, *declared))
        chain = Chain(source, min(dtypes, default="float32"))
        try:
            for name, layer in zip(names, layers, strict=True):
                chain.append(name, layer)
            return chain.graph()
        except ShapeError as error:
            failures.append((len(chain.calls), len(failures), error))
    advice = "" if declared else "; if the input has a fixed shape, give Sequential an input_shape"
    raise ShapeError(f"{max(failures)[2]}{advice}")  # of the attempt that came furthest


def _guesses(weighted: list[Op], kind: Kind) -> list[Shape]:
    """Rows of features if the layers take them, or else sequences."""
    if kind == "int":
        return [(BATCH, STEPS)]
    width = _input_width(weighted[0]) if weighted else ANY
    return [(BATCH, width), (BATCH, STEPS, width), (BATCH, ANY, ANY, width)]


def _input_width(op: Op) -> Dim:
    settings = op.settings()
    return settings.get("input_dim") or settings.get("channels") or settings["shape"][-1]


def _readings(declared: Sizes, kind: Kind) -> list[Shape]:
    """A sequence may have any length, unless a layer depends on the declared one."""
    exact: Shape = tuple(ANY if size is None else size for size in declared)
    if len(declared) != (1 if kind == "int" else 2):
        return [(BATCH, *exact)]
    any_length: Shape = (BATCH, STEPS, *exact[1:])
    return [any_length] if declared[0] is None else [any_length, (BATCH, *exact)]
