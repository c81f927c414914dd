"""The tables of parameters and defaults, against real releases: recorded, and installed."""

import re

import pytest

from fixtures import signatures as real
from kerasbridge.keras.release import writer_named
from kerasbridge.keras.signatures import CLASS_NAMES, settings_of
from kerasbridge.keras.signatures.names import ALIASES
from kerasbridge.keras.signatures.settings import SYNONYMS
from kerasbridge.keras.signatures.table import KERAS1_ORDER, LAYERS, signature_of
from kerasbridge.reader.dialects.first_releases import CLASSES
from kerasbridge.reader.dialects.releases import stated_release
from kerasbridge.reader.dialects.topology import parse_layer

RECORDINGS = real.recordings()
# Settings that change no result, or that Keras works out from others.
UNCOMPARED = re.compile(
    r"name|dtype|trainable|.*(init|initializer|regularizer|constraint)|unit_forget_bias|momentum|"
    r"renorm_momentum|implementation|consume_less|use_cudnn|input_(dim|length)|transform_bias|"
    r"seed|.*_d?type|vocabulary_size|value_dim|max_freq|sequence_length|bins"
)
AUGMENTATION = re.compile("Rand(?!om(Crop|Fourier)).*|AugMix|CutMix|Solarization")
# What the lowerings take for a setting that is absent, if that is not None, False or 0.
ABSENT = {"data_format": "channels_last", "groups": 1, "dilation_rate": 1}
ABSENT |= {"fill_mode": "constant", "oov_method": "floormod"}


@pytest.fixture(
    scope="module",
    params=[
        *RECORDINGS,
        *(pytest.param(name, marks=pytest.mark.tensorflow) for name in ("keras", "tf_keras")),
    ],
)
def observed(request):
    if request.param in RECORDINGS:
        return request.param, RECORDINGS[request.param]
    keras = pytest.importorskip(request.param)
    return keras.__version__, real.observe(keras)


def is_alike(ours, theirs):
    return ours in (theirs, SYNONYMS.get(theirs))


def test_parameters_are_in_the_releases_order(observed):
    version, facts = observed
    release, wrong = stated_release(version), {}
    for name, theirs in facts["parameters"].items():
        if (kind := ALIASES.get(name, name)) not in LAYERS or not theirs:
            continue
        signature = signature_of(kind, release)
        if release.family == "keras1" or name in ("Highway", "MaxoutDense"):
            ours = KERAS1_ORDER.get(name, ())
        else:
            ours = signature.positional
        pairs = zip(ours, theirs, strict=False)
        if differing := [(our, their) for our, their in pairs if not is_alike(our, their)]:
            wrong[name] = differing[0]
    assert not wrong, "\n".join(map(str, wrong.items()))


def test_every_parameter_is_taken(observed):
    version, facts = observed
    release, refused = stated_release(version), set()
    for name, args, kwargs, _, _ in facts["configs"]:
        if name in CLASS_NAMES and not kwargs:
            for key in facts["parameters"].get(name, [])[len(args) :]:
                try:
                    settings_of(name, args, {key: None}, release)
                except TypeError as error:
                    refused.update(re.findall(".*has no parameter.*", str(error)))
    assert refused <= {"InputLayer() has no parameter 'type_spec'"}


def simplest(value):
    while isinstance(value, list) and value and value.count(value[0]) == len(value):
        value = value[0]
    if value and isinstance(value, list):
        return list(map(simplest, value))
    if value and isinstance(value, float):
        return float(f"{value:.6g}")
    return "multi_hot" if value == "binary" else value or None


def test_configs_are_the_releases(observed):
    version, facts = observed
    writer, wrong = writer_named(version), {}
    for name, args, kwargs, class_name, config in facts["configs"]:
        if ALIASES.get(name, name) not in LAYERS or AUGMENTATION.fullmatch(name):
            continue
        spec = parse_layer({"class_name": class_name, "config": config}, writer)
        source_kind, kind, ours = settings_of(name, args, kwargs, writer.releases[-1])
        assert (source_kind, kind) == (class_name, spec.kind)
        for key, value in spec.config.items():
            mine = ours.get(key, ours.get(SYNONYMS.get(key), ABSENT.get(key)))
            # Some releases keep these, but do not record them.
            if key in ("vocabulary", "batch_input_shape") and value is None:
                continue
            if not UNCOMPARED.fullmatch(key) and simplest(mine) != simplest(value):
                wrong[f"{name}{args}{kwargs or ''}.{key}"] = mine, value
    assert len(facts["configs"]) > 40
    assert not wrong, "\n".join(map(str, wrong.items()))


def test_every_class_that_is_read_can_be_made():
    internal = re.compile(r".*Op(Lambda|Layer)|Unified.*|.*V[12]")
    assert {name for name in CLASSES if not internal.fullmatch(name)} <= set(CLASS_NAMES)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "message"),
    [
        ("Dense", [], {}, "lacks the argument 'units'"),
        ("Dense", [3], {"unit": 3}, "has no parameter 'unit'"),
        ("Dense", [3], {"output_dim": 3}, "given 'units' twice"),
        ("Reshape", [2, 3], {}, "at most 1 arguments by position"),
    ],
)
def test_mistaken_arguments(name, args, kwargs, message):
    with pytest.raises(TypeError, match=message):
        settings_of(name, args, kwargs, stated_release("2.15"))
