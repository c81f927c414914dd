"""Whether a given Keras computes what a file's writer did, and what to install if it does not."""

from dataclasses import replace

from kerasbridge.dialects.releases import (
    TENSORFLOW_1_13,
    TENSORFLOW_1_15,
    Release,
    Writer,
    parse_release,
)
from kerasbridge.dialects.rules import rules_of
from kerasbridge.errors import ConversionError
from kerasbridge.lowering import lower
from kerasbridge.lowering.model import computation
from kerasbridge.reading import Reading
from kerasbridge.verify.record import Oracle

_OLD_STACK = "h5py==2.10.0 numpy==1.18.5 protobuf==3.20.3"


def modules_for(writer: Writer) -> list[str]:
    """Where to look for the writer's generation, the likeliest to share its meaning first."""
    return {
        "keras2": ["tf_keras", "keras", "tensorflow.keras"],
        "tfkeras": ["tf_keras", "tensorflow.keras", "keras"],
    }.get(writer.family, ["keras"])


def backends_for(reading: Reading) -> list[str]:
    """TensorFlow is far quicker to start, so Theano comes first only where the model needs it."""
    if reading.writer.family not in ("keras1", "keras2"):
        return ["tensorflow"]
    needs_theano = change(reading, reading.writer.releases[-1], "tensorflow")
    return ["theano", "tensorflow"] if needs_theano else ["tensorflow", "theano"]


def release_of(oracle: Oracle) -> Release:
    if oracle.version == "2.2.4-tf":
        return TENSORFLOW_1_13 if oracle.backend_version.startswith("1.13") else TENSORFLOW_1_15
    return parse_release(oracle.version)


def change(reading: Reading, release: Release, backend: str) -> str | None:
    """How that release would read this model otherwise than its writer, if it would."""
    writer, walk = reading.writer, reading.lowered.walk
    for layer in reading.spec.walk():
        other_backend = (writer.backend == "theano") != (backend == "theano")
        if other_backend and layer.kind.startswith(("Conv", "SeparableConv", "DepthwiseConv")):
            return f"Theano and TensorFlow apply the kernel of layer {layer.name!r} mirrored"
        keyless = layer.kind in ("GRU", "GRUCell") and "reset_after" not in layer.config
        if keyless and release.since("tfkeras", 2, 3):
            return f"it takes layer {layer.name!r} for a GRU with reset_after=True"
    if not walk.rules.differs(rules_of(release, backend)):
        return None
    other = replace(writer, releases=(release,), backend=backend)
    try:
        theirs = computation(lower(reading.spec, other, walk.custom_layers, walk.dtype).graph)
    except ConversionError:
        theirs = []
    ours = computation(reading.graph)
    if ours == theirs:
        return None
    differing = (a for a, b in zip(ours, theirs, strict=False) if a != b)
    return f"it is known to compute layer {next(differing, ours[-1])[0]!r} differently"


def pins(reading: Reading) -> str:
    """How to get a Keras that has the writer's meaning."""
    python, packages = _environment(reading)
    guess = "" if reading.writer.version else " The file may need an earlier Keras than that."
    return (
        f"In a Python {python} environment, run: pip install {packages}\n"
        f"Then name its interpreter as --python.{guess}"
    )


def _environment(reading: Reading) -> tuple[str, str]:
    family, (major, minor, patch, *_) = release = reading.writer.releases[-1]
    line = f"{major}.{minor}.*"
    exact = line if patch == 99 else f"{major}.{minor}.{patch}"
    if family == "keras3":
        return "3.11", f"tensorflow 'keras=={exact}'"
    if family != "tfkeras":
        theano = " theano==1.0.5 scipy==1.7.3" * (reading.writer.backend == "theano")
        return "3.7", f"'keras=={exact}' tensorflow==1.15.0{theano} {_OLD_STACK}"
    if minor < 3:
        version = {TENSORFLOW_1_13: "1.13.2", TENSORFLOW_1_15: "1.15.0"}.get(release, "1.12.0")
        return "3.7" if minor == 2 else "3.6", f"tensorflow=={version} {_OLD_STACK}"
    if minor < 6:
        return "3.8", f"'tensorflow=={'2.2.*' if minor == 3 else line}' protobuf==3.20.3"
    companion = f" 'tf-keras=={line}'" * (minor > 15)
    return "3.9" if minor < 16 else "3.11", f"'tensorflow=={line}'{companion}"
