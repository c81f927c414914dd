"""Which Keras wrote a file, and what that release computed where releases differ."""

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from kerasbridge.errors import ConversionError
from kerasbridge.raw import RawModel

Family = Literal["keras1", "keras2", "tfkeras", "keras3"]


class Release(NamedTuple):
    family: Family
    version: tuple[int, ...]

    def since(self, family: Family, *version: int) -> bool:
        return self.family == family and self.version >= version

    def before(self, family: Family, *version: int) -> bool:
        return self.family == family and self.version < version


@dataclass(frozen=True)
class Writer:
    """`releases` has one entry if the version is known, and otherwise every one that may be."""

    releases: tuple[Release, ...]
    version: str | None
    backend: str

    @property
    def family(self) -> Family:
        return self.releases[-1].family

    def __str__(self) -> str:
        name = "tf.keras" if self.family == "tfkeras" else "Keras"
        version = self.version or f"{self.releases[-1].version[0]} (no version recorded)"
        return f"{name} {version}" + (" on Theano" if self.backend == "theano" else "")


def parse_release(text: str) -> Release:
    found = re.match(r"(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?", text)
    if not found or int(found[1]) not in (1, 2, 3):
        raise ConversionError(f"{text!r:.40} is not a version of Keras 1, 2 or 3, such as 2.2.4")
    # A version without a patch number stands for the last release of its line.
    version = (int(found[1]), int(found[2]), int(found[3] or 99))
    if version[0] == 2:
        return Release("tfkeras" if "-tf" in text or version >= (2, 4) else "keras2", version)
    return Release("keras1" if version[0] == 1 else "keras3", version)


# For a file with no version: one release from each span of equal `Rules`, oldest first.
_POSSIBLE = {
    1: "1.0.3 1.0.7 1.2.2",
    2: "2.1.2 2.1.6 2.2.2 2.2.4 2.3.1 2.1.6-tf 2.2.4-tf 2.4.0 2.10.0 2.15.0",
    3: "3.0.5 3.3.3 3.4.1 3.6.0 3.7.0 3.8.0 3.10.0 3.15.1 3.16.0",
}
_KERAS1_KEYS = {"init", "inner_init", "nb_filter", "border_mode", "input_dtype"}


def identify(raw: RawModel, stated: str | None) -> Writer:
    version = raw.keras_version or stated
    if raw.keras_version and stated:
        recorded, given = parse_release(raw.keras_version), parse_release(stated)
        if recorded.version[:2] != given.version[:2]:
            raise ConversionError(
                f"the file records Keras {raw.keras_version}, but --keras-version says {stated}; "
                "leave the option out"
            )
    texts = [version] if version else _POSSIBLE[_major_version(raw.config)].split()
    releases = tuple(map(parse_release, texts))
    backend = raw.backend or "tensorflow"
    if releases[-1].family == "keras1" and not raw.backend and raw.weights:
        # Keras 1 records no backend, but only TensorFlow ends its variables' names like this.
        names = [array.name for group in raw.weights.groups.values() for array in group]
        backend = "tensorflow" if any(name.endswith(":0") for name in names) else "theano"
    return Writer(releases, version, backend)


def _major_version(config: Any) -> int:
    keys, pending = set[str](), [config]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            keys.update(value)
            pending.extend(value.values())
        elif isinstance(value, list):
            pending.extend(value)
    if "batch_shape" in keys or ("module" in keys and "registered_name" in keys):
        return 2 if "batch_input_shape" in keys else 3
    return 1 if keys & _KERAS1_KEYS and "kernel_initializer" not in keys else 2


@dataclass(frozen=True)
class Rules:
    """Every behaviour that depends on the writer. Lowerings read these, and never a version."""

    hard_sigmoid_slope: float
    theano_padding: bool  # `same` shifts windows to the left
    half_pixel_upsampling: bool
    batch_norm_divisor: Literal["sqrt(s + e)", "sqrt(s) + e", "s + e"]  # of the stored statistic
    # Masks
    mask_survives_recurrence: bool
    mask_applies_with_initial_state: bool
    masked_step_shows_state: bool  # before any real step, the output is `h` and not zero
    bidirectional_zeroes_masked: bool
    merged_mask: Literal["all", "any"]
    merge_skips_masked: bool  # in Multiply, Maximum and Minimum
    multiply_zeroes_masked: bool
    preprocessing_keeps_mask: bool
    time_distributed_masks_inner: bool  # the wrapped layer can start a mask of its own
    time_distributed_passes_mask: bool
    group_norm_takes_mask: bool
    softmax_takes_mask: bool
    softmax_zeroes_masked: bool
    attention_takes_masks: bool  # MultiHeadAttention
    attention_consumes_masks: bool  # and removes them from its inputs, for later layers too
    attention_zeroes_masked: bool  # Attention and AdditiveAttention
    # Other
    stacked_states_reversed: bool
    state_overrides_initial_state: bool  # in a stateful layer
    bidirectional_can_be_stateful: bool
    random_crop_resizes: bool  # at inference
    dot_is_outer: bool  # `batch_dot` keeps all other axes of both operands
    # Below these squared lengths, a vector is no longer scaled up to 1.
    l2_epsilon: float
    unit_norm_epsilon: float


class Watched:
    """Rules that remember which of them were consulted."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._consulted = rules, set[str]()

    def __getattr__(self, name: str) -> Any:
        self._consulted.add(name)
        return getattr(self._rules, name)

    def differs(self, other: Rules) -> bool:
        return any(getattr(self._rules, name) != getattr(other, name) for name in self._consulted)


def rules_of(release: Release, backend: str) -> Rules:
    since, before = release.since, release.before
    keras3, tfkeras, theano = since("keras3"), since("tfkeras"), backend == "theano"
    early_tfkeras = before("tfkeras", 2, 2)
    return Rules(
        hard_sigmoid_slope=1 / 6 if keras3 else 0.2,
        theano_padding=theano,
        half_pixel_upsampling=keras3 or since("tfkeras", 2, 3),
        batch_norm_divisor="s + e"
        if before("keras1", 1, 0, 7 if theano else 6)
        else "sqrt(s) + e"
        if theano and before("keras1", 1, 0, 8)
        else "sqrt(s + e)",
        mask_survives_recurrence=not since("keras3", 3, 16),
        mask_applies_with_initial_state=not keras3,
        masked_step_shows_state=not theano
        and (since("keras1") or before("keras2", 2, 2, 5) or early_tfkeras),
        bidirectional_zeroes_masked=keras3 or (tfkeras and not early_tfkeras),
        merged_mask="any" if since("keras3", 3, 4) else "all",
        merge_skips_masked=since("keras3", 3, 4),
        multiply_zeroes_masked=since("keras3", 3, 6),
        preprocessing_keeps_mask=keras3,
        time_distributed_masks_inner=tfkeras or since("keras2", 2, 2, 1),
        time_distributed_passes_mask=keras3 or tfkeras or since("keras2", 2, 2, 1),
        group_norm_takes_mask=since("tfkeras", 2, 13),
        softmax_takes_mask=keras3 or since("tfkeras", 2, 4),
        softmax_zeroes_masked=since("keras3", 3, 10),
        attention_takes_masks=keras3 or since("tfkeras", 2, 10),
        attention_consumes_masks=since("keras3", 3, 8),
        attention_zeroes_masked=since("keras3", 3, 16),
        stacked_states_reversed=before("keras2", 2, 2, 3) or early_tfkeras,
        state_overrides_initial_state=tfkeras and not early_tfkeras,
        bidirectional_can_be_stateful=not since("keras2", 2, 1, 3),
        random_crop_resizes=not keras3,
        dot_is_outer=keras3 or since("keras2", 2, 2, 5) or since("tfkeras", 2, 3),
        unit_norm_epsilon=1e-24 if keras3 else 1e-12,
        l2_epsilon=1e-14 if keras3 else 1e-7 if theano else 1e-12,
    )
