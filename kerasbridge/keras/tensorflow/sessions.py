"""The graphs and sessions that programs for TensorFlow 1 wrap around a Keras model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from kerasbridge.errors import NotSupportedError
from kerasbridge.keras import inert, release
from kerasbridge.keras.tensors import Symbolic, Tensor
from kerasbridge.keras.unsupported import fallback, missing, module_at
from reference_engine.utils.trees import leaves, map_leaves


class ConfigProto:
    """Devices, threads and memory. Any field can be set, at any depth."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, {} if name == "device_count" else ConfigProto())


GPUOptions = GraphOptions = ConfigProto
OptimizerOptions = ConfigProto


class _Context:
    @contextmanager
    def as_default(self) -> Iterator[Self]:
        yield self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return missing(f"tensorflow.{type(self).__name__}.{name}")


class Graph(_Context):
    finalize = inert.nothing
    device = name_scope = inert.scope


_graph = Graph()


class _Initializer:
    def __init__(self, resets_weights: bool) -> None:
        self.resets_weights = resets_weights

    def run(self, session: object = None) -> None:
        if self.resets_weights and release.has_weights:
            raise NotSupportedError(
                "tensorflow.global_variables_initializer would replace the loaded weights with "
                "random ones. Run it before they are loaded, or take it out."
            )


class Session(_Context):
    def __init__(self, target: str = "", graph: Graph | None = None, config: object = None) -> None:
        self.graph = graph or _graph

    def __enter__(self) -> Self:
        return self

    __exit__ = close = inert.nothing

    def run(self, fetches: Any, feed_dict: dict[Symbolic, Any] | None = None) -> Any:
        values, feeds = dict[int, Any](), feed_dict or {}
        if wanted := [fetch for fetch in leaves(fetches) if isinstance(fetch, Symbolic)]:
            function = module_at("keras.backend").function(list(feeds), wanted)
            values = dict(zip(map(id, wanted), function(list(feeds.values())), strict=True))

        def value_of(fetch: Any) -> Any:
            if isinstance(fetch, _Initializer):
                return fetch.run()
            if not isinstance(fetch, Tensor):
                raise NotSupportedError(f"Session.run takes tensors, and not {fetch!r:.60}.")
            if id(fetch) not in values and feeds:
                raise NotSupportedError("Session.run can only feed the tensors of a Keras model.")
            return values[id(fetch)] if id(fetch) in values else fetch.numpy()

        return map_leaves(value_of, fetches)


InteractiveSession = Session
_session = Session()


def get_default_graph() -> Graph:
    return _graph


def get_session(op_input_list: object = ()) -> Session:
    return _session


get_default_session = get_session


def global_variables_initializer() -> _Initializer:
    return _Initializer(resets_weights=True)


def tables_initializer() -> _Initializer:
    return _Initializer(resets_weights=False)


initialize_all_variables = global_variables_initializer
local_variables_initializer = tables_initializer


def executing_eagerly() -> bool:
    return release.traced_layer.get() is None


__getattr__ = fallback(__name__)
