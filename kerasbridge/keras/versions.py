"""The version of the release that the program stands for."""

from kerasbridge.keras import release
from kerasbridge.reader.dialects.releases import LAST_PATCH, TENSORFLOW_1_12, Release

_LAST_PATCHES = {(1, 0): 8, (1, 1): 2, (1, 2): 2, (2, 0): 9, (2, 1): 6, (2, 2): 5, (2, 3): 1}
# The TensorFlow of the time of each Keras that did not come with one.
_CONTEMPORARIES = {(2, 0): "1.3.0", (2, 1): "1.8.0", (2, 2): "1.15.0", (2, 3): "1.15.0"}


def keras_version() -> str:
    newest = release.current().releases[-1]
    major, minor, patch = newest.version[:3]
    if patch == LAST_PATCH:
        patch = _LAST_PATCHES.get((major, minor), 0)
    return f"{major}.{minor}.{patch}" + ("-tf" if newest.before("tfkeras", 2, 4) else "")


def tensorflow_version() -> str:
    family, version = release.current().releases[-1]
    if family == "keras1":
        return "0.12.1"
    if family == "keras2":
        return _CONTEMPORARIES[2, version[1]]
    if family == "keras3":  # TensorFlow 2.16 came with Keras 3.0, and 2.22 with 3.16
        return f"2.{16 + version[1] * 6 // 16}.0"
    if len(version) == 4:  # one of the TensorFlows that share a Keras
        return f"1.{version[3]}.0" if version[3] < 20 else f"2.{version[3] - 20}.0"
    return "2.2.0" if version[1] <= 3 else f"2.{version[1]}.0"


def is_before(what: str, end: tuple[int, ...], since: tuple[int, ...] = ()) -> bool:
    """Whether the helpers are those of Keras from `since` up to `end`, which matters to `what`."""
    return release.decide(what, lambda writer: since <= _helpers_version(writer) < end)


def _helpers_version(writer: Release) -> tuple[int, ...]:
    # This one says 2.1.6, but takes its helpers from the same packages as Keras 2.2.4.
    return (2, 2, 4) if writer == TENSORFLOW_1_12 else writer.version
