"""`model.layers`. Old releases give out their own list, so `model.layers.pop()` has an effect."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kerasbridge.keras import release
from kerasbridge.reader.dialects.releases import TENSORFLOW_1_10, Release

if TYPE_CHECKING:
    from kerasbridge.keras.modelling.layer import Layer
    from kerasbridge.keras.modelling.network import Network


def _editing(method: Callable[..., Any]) -> Callable[..., Any]:
    def edited(self: "LayerList", *args: Any) -> Any:
        result = method(self, *args)
        if self.model and self.is_the_models_own(self.model):
            self.model._bridge.edited_layers, self.model = self, None
        return result

    return edited


class LayerList(list["Layer"]):
    """An edit changes what `layers` and `get_layer` give, and never what the model computes."""

    model: "Network | None" = None

    def __init__(self, model: "Network", is_private: bool = False) -> None:
        edited = model._bridge.edited_layers
        super().__init__(model._listed_layers() if edited is None else edited)
        self.model, self.is_private = model, is_private

    def is_the_models_own(self, model: "Network") -> bool:
        def shares(of: Release) -> bool:
            if model._bridge.chain:  # from Keras 2.2, it gives a slice without its input layer
                return of.family == "keras1" or of.before("keras2", 2, 2)
            is_standalone = of.family in ("keras1", "keras2")
            return is_standalone or of.before("tfkeras", *TENSORFLOW_1_10.version)

        if self.is_private:
            return model.writer.family != "keras3"
        with release.reading(model.writer):
            return release.decide("editing `model.layers`", shares)

    pop, remove, insert = _editing(list.pop), _editing(list.remove), _editing(list.insert)
    append, extend = _editing(list.append), _editing(list.extend)
    __setitem__, __delitem__ = _editing(list.__setitem__), _editing(list.__delitem__)

    def __reduce__(self) -> tuple[type, tuple[list["Layer"]]]:
        return list, (list(self),)
