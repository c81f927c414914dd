"""Which release of Keras wrote a file, or which ones may have."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from kerasbridge.errors import ConversionError
from kerasbridge.raw import RawModel

Family = Literal["keras1", "keras2", "tfkeras", "keras3"]


class Release(NamedTuple):
    family: Family
    version: tuple[int, ...]

    def __str__(self) -> str:
        """What to pass as --keras-version."""
        return f"1.{self.version[3]}" if self.version[3:] else "{}.{}".format(*self.version)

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


# For a file with no version: one release from each span of equal rules, oldest first.
_POSSIBLE = {
    1: "1.0.3 1.0.7 1.2.2",
    2: "2.1.2 2.1.6 2.2.2 2.2.4 2.3.1 2.1.6-tf 2.2.4-tf 2.4.0 2.6.0 2.10.0 2.15.0",
    3: "3.0.5 3.3.3 3.4.1 3.6.0 3.7.0 3.8.0 3.10.0 3.15.1 3.16.0",
}
_KERAS1_KEYS = {"init", "inner_init", "nb_filter", "border_mode", "input_dtype"}
# TensorFlow 1.13 to 2.1 all call their Keras 2.2.4-tf. A fourth number tells them apart.
TENSORFLOW_1_13, TENSORFLOW_1_15, TENSORFLOW_2_1 = (
    Release("tfkeras", (2, 2, 4, number)) for number in (13, 15, 21)
)
_BY_TENSORFLOW = {"1.13": TENSORFLOW_1_13, "1.14": TENSORFLOW_1_15, "1.15": TENSORFLOW_1_15}


def identify(raw: RawModel, stated: str | None) -> Writer:
    releases = _releases(raw, stated)
    backend = raw.backend or "tensorflow"
    if releases[-1].family == "keras1" and not raw.backend and raw.weights:
        # Keras 1 records no backend, but only TensorFlow ends its variables' names like this.
        names = [array.name for group in raw.weights.groups.values() for array in group]
        backend = "tensorflow" if any(name.endswith(":0") for name in names) else "theano"
    return Writer(tuple(releases), raw.keras_version or stated, backend)


def _releases(raw: RawModel, stated: str | None) -> list[Release]:
    given = stated and (_BY_TENSORFLOW.get(stated[:4]) or parse_release(stated))
    recorded = raw.keras_version and parse_release(raw.keras_version)
    if given and recorded and given.version[:2] != recorded.version[:2]:
        raise ConversionError(
            f"the file records Keras {raw.keras_version}, but --keras-version says {stated}; "
            "leave the option out"
        )
    if given and (not recorded or given in _BY_TENSORFLOW.values()):
        return [given]
    if not recorded:
        return list(map(parse_release, _POSSIBLE[_major_version(raw.config)].split()))
    if recorded != Release("tfkeras", (2, 2, 4)):
        return [recorded]
    entries = list(_dictionaries(raw.config))
    classes = {str(entry.get("class_name")) for entry in entries}
    if "BatchNormalizationV1" in classes:
        return [TENSORFLOW_1_13]
    # TensorFlow 2's initialisers no longer record a type.
    if any("seed" in entry and not entry.keys() & {"dtype", "name"} for entry in entries):
        return [TENSORFLOW_2_1]
    later = classes & {"BatchNormalization", "TensorFlowOpLayer"} or any(
        "ragged" in entry for entry in entries
    )
    return [TENSORFLOW_1_15] if later else [TENSORFLOW_1_13, TENSORFLOW_1_15]


def _dictionaries(config: Any) -> Iterator[dict[str, Any]]:
    pending = [config]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending.extend(value.values())
        elif isinstance(value, list):
            pending.extend(value)


def _major_version(config: Any) -> int:
    keys = set[str]().union(*_dictionaries(config))
    if "batch_shape" in keys or ("module" in keys and "registered_name" in keys):
        return 2 if "batch_input_shape" in keys else 3
    return 1 if keys & _KERAS1_KEYS and "kernel_initializer" not in keys else 2
