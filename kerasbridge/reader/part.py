"""The part of a model that the user wants, and the sizes of its inputs."""

import operator
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import asdict, dataclass, replace
from typing import Self

from kerasbridge.errors import ConversionError
from reference_engine.errors import CutError, ShapeError
from reference_engine.ir.graph import Graph
from reference_engine.passes.cut import Selection, cut
from reference_engine.passes.specialise import Sizes, with_sample_shapes


@dataclass(frozen=True)
class Part:
    """`inputs` and `outputs` name layers. `input_shapes` is for the inputs that then remain."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    input_shapes: tuple[Sizes, ...] = ()

    @classmethod
    def of(
        cls,
        inputs: str | Sequence[str] | None,
        outputs: str | Sequence[str] | None,
        input_shapes: Sequence[Sizes] | None,
    ) -> Self:
        """From what callers pass in Python, where a lone name needs no list."""
        shapes = () if input_shapes is None else tuple(map(_sizes, input_shapes))
        return cls(_names(inputs), _names(outputs), shapes)

    @classmethod
    def of_graph(cls, graph: Graph) -> Self:
        """The part of its source that a graph is, as a fused file remembers it."""
        try:
            return cls.of(**graph.metadata.get("part", asdict(cls())))
        except TypeError:
            raise ConversionError("The model's metadata is malformed: it names no part.") from None

    def __str__(self) -> str:
        """As options of the command line. It is empty for the whole model."""
        options = {"--inputs": self.inputs, "--outputs": self.outputs}.items()
        words = [f"{option} {','.join(names)}" for option, names in options if names]
        for shape in self.input_shapes:
            words.append("--input-shape " + ",".join(str(size or "?") for size in shape))
        return " ".join(words)

    @property
    def is_cut(self) -> bool:
        return bool(self.inputs or self.outputs)

    def selected_inputs(self, layer: str, call: int) -> Iterator[tuple[int | None, Sizes | None]]:
        """Which outputs of this call become inputs, None being all, and their shapes if given."""
        for place, text in enumerate(self.inputs, -len(self.inputs)):
            shape = self.input_shapes[place] if -place <= len(self.input_shapes) else None
            for choice in set(Selection.readings(text)):
                if choice.layer == layer and choice.call in (None, call):
                    yield choice.output, shape

    def outputs_named(self, layer: str) -> int:
        """How many outputs the layer must have for all the names to mean something."""
        choices = [Selection.readings(text)[-1] for text in self.inputs + self.outputs]
        return 1 + max((c.output or 0 for c in choices if c.layer == layer), default=0)

    def cut_from(self, graph: Graph) -> Graph:
        try:
            return cut(graph, self.inputs, self.outputs) if self.is_cut else graph
        except CutError as error:
            raise ConversionError(f"{error}.") from None

    def sized(self, graph: Graph) -> Graph:
        """The last step, so the result also remembers which part it is."""
        try:
            graph = with_sample_shapes(graph, self.input_shapes) if self.input_shapes else graph
        except ShapeError as error:
            raise ConversionError(f"{error}.") from None
        if self == WHOLE:
            return graph
        earlier, shapes = self.of_graph(graph), self.input_shapes
        if earlier.input_shapes:
            shapes = tuple(spec.declared[1:] for spec in graph.inputs)
        inputs = tuple(name for name in earlier.inputs if name not in self.inputs) + self.inputs
        part = Part(inputs, self.outputs or earlier.outputs, shapes)
        return replace(graph, metadata={**graph.metadata, "part": asdict(part)})


WHOLE = Part()


def _names(given: str | Iterable[str] | None) -> tuple[str, ...]:
    names = () if given is None else (given,) if isinstance(given, str) else tuple(given)
    if isinstance(given, Set) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"inputs and outputs are lists of layers' names, not {given!r}")
    return tuple(map(str, names))


def _sizes(shape: Sizes) -> Sizes:
    try:
        return tuple(None if size is None else operator.index(size) for size in shape)
    except TypeError:
        raise TypeError(
            f"input_shapes is a list of shapes, such as [(60, 5)], but has {shape!r}"
        ) from None
