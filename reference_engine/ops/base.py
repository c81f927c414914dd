"""What every op shares: settings as fields, weights as one read-only bundle."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, fields, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from reference_engine.activations import Activation
from reference_engine.errors import BackwardError, ConfigError, InputError, ShapeError, WeightError
from reference_engine.shapes import Array, Shape, TensorType

Precision = Literal["float32", "float64"]
Grads = Sequence[Array | None]  # None stands for zero
# From the outputs' gradients, and whether the first input's is wanted, to the gradients of the
# inputs and of the weights.
Pullback = Callable[[Grads, bool], tuple[Grads, dict[str, Array]]]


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
            copy = array.flags.writeable or not share
            adopted[name] = array.astype(self.weight_dtype(), order="C", copy=copy)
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
    def parameter_names(self) -> list[str]:
        """A bias that `use_bias=False` holds at zero is stored, but is no parameter."""
        unused = () if getattr(self, "use_bias", True) else ("bias", "recurrent_bias")
        return [name for name in self.weights if name not in unused]

    @property
    def param_count(self) -> int:
        return sum(self.weights[name].size for name in self.parameter_names)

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
    """An op that users build themselves: without `weights`, it initialises its own.

    Models use the pure `run` and `record`. `predict`, `forward` and `backward` serve a layer on
    its own, and keep the last pass on it.
    """

    random_state: InitVar["int | np.random.Generator | None"] = None

    def __post_init__(self, random_state: "int | np.random.Generator | None") -> None:
        self._normalise()
        weights = self.weights or self.initial_weights(np.random.default_rng(random_state))
        self._adopt(weights, share=True)

    def initial_weights(self, rng: "np.random.Generator") -> dict[str, Array]:
        raise NotImplementedError

    def record(self, *inputs: Any) -> tuple[tuple[Array, ...], Pullback]:
        """The outputs of `run`, and the way back from their gradients."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_recorded"}

    def predict(self, x: ArrayLike, mask: ArrayLike | None = None) -> Array:
        """The output. Nothing is recorded."""
        with np.errstate(all="ignore"):
            return np.array(self.run(*self._operands(x, mask))[0], order="C")

    def forward(self, x: ArrayLike, mask: ArrayLike | None = None) -> Array:
        """The output, with a record of what `backward` needs."""
        with np.errstate(all="ignore"):
            outputs, pullback = self.record(*(a.copy() for a in self._operands(x, mask)))
        vars(self)["_recorded"] = pullback, outputs[0].shape, len(outputs)
        return np.array(outputs[0], order="C")

    def backward(self, grad: ArrayLike) -> Array | None:
        """From the gradient of the last `forward`'s output, that of its input; None for token ids.

        The weights' gradients replace `gradients`.
        """
        if "_recorded" not in vars(self):
            raise BackwardError(f"{self.kind}.backward needs a call of forward before it")
        pullback, shape, count = vars(self)["_recorded"]
        if (grad := np.asarray(grad, self.dtype)).shape != shape:
            raise ShapeError(f"{self.kind}'s output has shape {shape}, its gradient {grad.shape}")
        with np.errstate(all="ignore"):
            inputs, weights = pullback([grad, *[None] * (count - 1)], True)
        vars(self)["_gradients"] = {
            name: np.array(weights[name]) if name in self.parameter_names else np.zeros_like(array)
            for name, array in self.weights.items()
        }
        return None if inputs[0] is None else np.array(inputs[0], order="C")

    @property
    def gradients(self) -> dict[str, Array]:
        """The weights' gradients from the last `backward`, named and ordered as `weights`."""
        if "_gradients" not in vars(self):
            raise BackwardError(f"{self.kind} has no gradients before forward and backward")
        return vars(self)["_gradients"]

    def _operands(self, x: ArrayLike, mask: ArrayLike | None) -> list[Array]:
        """What a user passes to the layer itself, checked as a graph would check it."""
        try:
            arrays = [np.asarray(x, self.dtype)]
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.kind}'s input is not an array of numbers: {error}") from None
        types = [TensorType(arrays[0].shape)]
        if mask is not None:
            if not hasattr(self, "masked_output"):
                raise InputError(f"{self.kind} takes no mask")
            arrays.append(np.asarray(mask, bool))
            types.append(TensorType(arrays[1].shape, "bool"))
        try:
            self.infer(*types)
        except ShapeError as error:
            raise ShapeError(f"{self.kind}: {error}") from None
        if not arrays[0].size:
            raise ShapeError(f"{self.kind}: the input of shape {arrays[0].shape} is empty")
        return arrays


def glorot_uniform(rng: "np.random.Generator", fan_in: int, fan_out: int) -> Array:
    limit = np.sqrt(6 / (fan_in + fan_out))
    return rng.uniform(-limit, limit, (fan_in, fan_out))


def orthogonal(rng: "np.random.Generator", size: int) -> Array:
    q, r = np.linalg.qr(rng.standard_normal((size, size)))
    return q * np.sign(np.diag(r))  # QR's sign convention would bias the draw
