"""What every op shares: settings as fields, weights as one read-only bundle."""

from collections.abc import Iterator, Mapping
from dataclasses import InitVar, dataclass, field, fields, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from reference_engine.activations import Activation
from reference_engine.errors import ConfigError, WeightError
from reference_engine.shapes import Array, Shape, TensorType

Precision = Literal["float32", "float64"]


class Weights(Mapping[str, Array]):
    """Read-only arrays. Whatever is derived from them lives in `cache`, so it cannot go stale."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = dict(arrays)
        self.cache: dict[Any, Any] = {}
        for array in self._arrays.values():
            array.flags.writeable = False

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self._arrays,)


@dataclass(frozen=True, eq=False, kw_only=True)
class Op:
    """A pure function of arrays. `set_weights` is its only mutation.

    A subclass declares its settings as fields, from which the fused file derives, and implements
    `infer` and `run`. Axes are counted from the front. An optional input is passed as None.
    """

    weights: Mapping[str, Array] = field(default_factory=dict, repr=False)
    dtype: Precision = field(default="float32", repr=False)

    def __post_init__(self) -> None:
        self._normalise()
        # Read-only arrays are shared rather than copied: a large model is loaded only once.
        self._adopt(self.weights, share=True)

    def _normalise(self) -> None:
        if self.dtype not in ("float32", "float64"):
            raise ConfigError(f'dtype must be "float32" or "float64", not {self.dtype!r}')
        for name, value in self.settings().items():
            if name.endswith("activation") and not isinstance(value, Activation):
                object.__setattr__(self, name, Activation(value or "linear"))
        self.check()

    def _adopt(self, arrays: Mapping[str, ArrayLike], share: bool) -> None:
        expected = self.weight_shapes()
        if arrays.keys() != expected.keys():
            raise WeightError(f"{self.kind} has the weights {list(expected)}, not {list(arrays)}")
        adopted = {}
        for name, shape in expected.items():
            array = np.asarray(arrays[name])
            if array.shape != shape:
                raise WeightError(f"{self.kind} needs {name} of shape {shape}, not {array.shape}")
            copy = None if share and not array.flags.writeable else True
            adopted[name] = np.array(array, self.weight_dtype(), order="C", copy=copy)
        object.__setattr__(self, "weights", Weights(adopted))

    def check(self) -> None:
        """Raise ConfigError if the settings make no sense."""

    def _positive(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            sizes = value if isinstance(value, tuple) else (value,)
            if not all(isinstance(size, int | np.integer) and size > 0 for size in sizes):
                raise ConfigError(f"{self.kind} needs {name} greater than zero, not {value!r}")

    def infer(self, *inputs: Any) -> list[TensorType]:
        """The outputs' types for the inputs' types, or ShapeError."""
        raise NotImplementedError

    def run(self, *inputs: Any) -> tuple[Array, ...]:
        """The outputs. Inputs are never written to, and outputs may be views of them."""
        raise NotImplementedError

    def mixes(self, *inputs: Any) -> Shape:
        """The input dimensions along which one position affects or depends on another."""
        return ()

    @property
    def kind(self) -> str:
        return type(self).__name__

    def settings(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.repr}

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return {}

    def weight_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype)

    @property
    def param_count(self) -> int:
        """A bias that `use_bias=False` holds at zero is stored, but is no parameter."""
        unused = () if getattr(self, "use_bias", True) else ("bias", "recurrent_bias")
        return sum(array.size for name, array in self.weights.items() if name not in unused)

    def get_weights(self) -> list[Array]:
        return [array.copy() for array in self.weights.values()]

    def set_weights(self, *arrays: ArrayLike, **named: ArrayLike) -> None:
        """Replace all weights, given in the order of `get_weights` or by name."""
        names = list(self.weight_shapes())
        if len(arrays) + len(named) != len(names):
            raise WeightError(f"{self.kind} takes {len(names)} arrays: {', '.join(names)}")
        self._adopt(dict(zip(names, arrays, strict=False)) | named, share=False)

    def astype(self, dtype: Precision) -> Self:
        return self if dtype == self.dtype else replace(self, dtype=dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer(Op):
    """An op that users build themselves: without `weights`, it initialises its own."""

    random_state: InitVar["int | np.random.Generator | None"] = None

    def __post_init__(self, random_state: "int | np.random.Generator | None") -> None:
        self._normalise()
        weights = self.weights or self.initial_weights(np.random.default_rng(random_state))
        self._adopt(weights, share=True)

    def initial_weights(self, rng: "np.random.Generator") -> dict[str, Array]:
        raise NotImplementedError


def glorot_uniform(rng: "np.random.Generator", fan_in: int, fan_out: int) -> Array:
    limit = np.sqrt(6 / (fan_in + fan_out))
    return rng.uniform(-limit, limit, (fan_in, fan_out))


def orthogonal(rng: "np.random.Generator", size: int) -> Array:
    q, r = np.linalg.qr(rng.standard_normal((size, size)))
    return q * np.sign(np.diag(r))  # QR's sign convention would bias the draw
