"""From a container's contents to a graph: dialect, then lowering."""

from dataclasses import dataclass

from kerasbridge.dialects import interpret
from kerasbridge.dialects.releases import Writer, identify
from kerasbridge.errors import ConversionError
from kerasbridge.lowering import Lowered, lower
from kerasbridge.lowering.custom import CustomLayers, supplied_for
from kerasbridge.lowering.walk import needs_code
from kerasbridge.raw import RawModel
from kerasbridge.spec import LayerSpec, ModelSpec
from reference_engine.graph import Graph
from reference_engine.ops.base import Precision


@dataclass(frozen=True)
class Reading:
    """A Keras model as far as it could be understood."""

    label: str  # names the source in messages
    raw: RawModel
    writer: Writer
    spec: ModelSpec
    lowered: Lowered

    @property
    def graph(self) -> Graph:
        """The graph, or a refusal that lists every blocker."""
        if self.raw.weights is None:
            raise ConversionError(
                f"{self.label} holds an architecture but no weights.\n"
                "Pass the file that model.save_weights() wrote as --weights."
            )
        if self.lowered.graph is None:
            raise ConversionError(f"Cannot convert {self.label}:\n{self.lowered.explain()}")
        return self.lowered.graph


def understand(
    raw: RawModel,
    label: str,
    custom_layers: CustomLayers | None = None,
    keras_version: str | None = None,
    dtype: Precision | None = None,
) -> Reading:
    if raw.config is None:
        raise ConversionError(
            f"{label} holds weights but no architecture.\n"
            "Name the architecture as the model and this file as --weights. That is the JSON "
            "from model.to_json(), or a .py file that defines `model`, an engine Sequential.\n"
            "`kerasbridge inspect` lists the layers and shapes in this file."
        )
    supplied = custom_layers or {}

    def opaque(layer: LayerSpec) -> bool:
        # A class of the user's may bear the name of one of Keras' own, with other weights.
        replaced = supplied_for(layer, supplied) is not None and not layer.children
        return replaced or needs_code(layer)

    try:
        writer = identify(raw, keras_version)
        spec = interpret(raw, writer, opaque)
        return Reading(label, raw, writer, spec, lower(spec, writer, supplied, dtype))
    except ConversionError as error:
        raise ConversionError(f"Cannot convert {label}: {error}") from error
    except MemoryError:
        raise ConversionError(f"There is not enough memory to convert {label}.") from None
