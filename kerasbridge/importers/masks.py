"""Whether a Sequential treats padded steps as the Keras that wrote its weights did."""

from collections.abc import Iterator
from typing import NamedTuple

from kerasbridge.dialects.releases import Writer
from kerasbridge.dialects.rules import Rules, rules_of
from kerasbridge.errors import ConversionError
from kerasbridge.importers.stored import Pairs, Place, places_of
from kerasbridge.raw import StoredWeights
from reference_engine.graph import Graph, Node
from reference_engine.ops import Recurrent


class Masked(NamedTuple):
    """A recurrent op of the Sequential, and its `masked_output` in Keras: None without a mask."""

    place: Place
    theirs: str | None


def check_against_model(pairs: Pairs, model: Graph) -> None:
    """`model` is the whole Keras model that the weights came from."""
    both = [
        Masked(ours, _as_in(theirs, ours) if _mask(theirs.node) else None)
        for (ours, _), theirs in zip(pairs, places_of(model), strict=True)
        if isinstance(ours.node.op, Recurrent)
    ]
    # A mask that only one side has is the user's own choice.
    masks = any(call.kind in ("Masking", "Embedding") for call in model.layers)
    if masks and any(_mask(ours.node) for ours, _ in both) and (layer := _differing(both)):
        raise _refusal(layer, model.metadata["writer"])


def _as_in(theirs: Place, ours: Place) -> str:
    """The Sequential may use a layer otherwise: for its last step alone, or without its state."""
    output = theirs.settings["masked_output"]
    if theirs.settings["return_sequences"] and not ours.settings["return_sequences"]:
        return _ours(ours)
    return "previous" if output == "state" and not ours.settings["stateful"] else output


def _ours(place: Place) -> str:
    zeroed = place.half and place.settings["return_sequences"]
    return "zero" if zeroed else place.settings["masked_output"]


def check_against_rules(pairs: Pairs, graph: Graph, stored: StoredWeights, writer: Writer) -> None:
    found = {
        release: _differing(
            list(_by_rules(pairs, graph, stored, rules_of(release, writer.backend)))
        )
        for release in writer.releases
    }
    if layer := next(filter(None, found.values()), None):
        if alike := [release for release in found if not found[release]]:
            advice = f"\nIf the writer was another, say so, such as --keras-version {alike[-1]}."
            raise _refusal(layer, "a Keras that may have written the weights", advice)
        raise _refusal(layer, str(writer))


def _by_rules(pairs: Pairs, graph: Graph, stored: StoredWeights, rules: Rules) -> Iterator[Masked]:
    places = {place.node.name: (place, found.name) for place, found in pairs}
    # Both kinds of Keras layer become the same op, so only the file's names tell a ReLU.
    has_relu = any(name.rpartition("/")[2].startswith("re_lu") for name in stored.groups)
    kept = True
    for node in graph.nodes:
        place, name = places.get(node.name, (None, ""))
        if place and _mask(node):
            yield Masked(place, _masked_output(place, rules) if kept else None)
        if node.op.kind in ("Embedding", "Reduce"):  # a new mask starts
            kept = True
        elif isinstance(node.op, Recurrent) or "time_distributed" in name:
            kept &= rules.mask_survives_recurrence or bool(place and place.half == "forward")
        elif node.op.kind == "BatchNorm":
            kept &= "BatchNormalization" not in rules.mask_droppers
        elif node.op.kind == "Activate" and node.op.settings()["activation"].name == "relu":
            kept &= not (has_relu and "ReLU" in rules.mask_droppers)


def _masked_output(place: Place, rules: Rules) -> str:
    has = place.settings.get
    if place.half and has("return_sequences") and rules.bidirectional_zeroes_masked:
        activations = str(has("activation")), str(has("gate_activation"))
        default_cell = activations == ("tanh", "sigmoid") and has("reset_after", True)
        if rules.default_cells_zero_masked or not default_cell:
            return "zero"
    if has("stateful") and has("masked_output") == "previous" and rules.masked_step_shows_state:
        return "state"
    return place.settings["masked_output"]


def _differing(layers: list[Masked]) -> str | None:
    """A layer whose difference reaches the output. One that a later layer skips does not."""
    last: dict[str | None, str | None] = {}
    for place, theirs in layers:
        mask = _mask(place.node)
        if (mask is None) != (theirs is None):
            return place.node.layer
        last[mask] = place.node.layer if mask and _ours(place) != theirs else None
    return next(filter(None, last.values()), None)


def _mask(node: Node) -> str | None:
    return node.inputs[1] if isinstance(node.op, Recurrent) and len(node.inputs) > 1 else None


def _refusal(layer: str, writer: str, advice: str = "") -> ConversionError:
    return ConversionError(
        f"at layer {layer!r}, a Sequential treats masked steps otherwise than {writer}.\n"
        "Name the Keras architecture as the model and this file as --weights, or open a whole "
        f"model by itself: kerasbridge.load follows each release's rules.{advice}"
    )
