"""Every change of a rule has a recording on either side, which fails if the change is moved."""

from dataclasses import fields, replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import pytest

from kerasbridge import ConversionError
from kerasbridge.reader import containers
from kerasbridge.reader.dialects.releases import NEWEST, identify, possible, stated_release
from kerasbridge.reader.dialects.rules import Rules, rules_of
from kerasbridge.reader.reading import read_keras
from reference_engine import Model
from tests.golden.recordings import AT_BOUNDARIES, RECORDINGS


def numbered(prefix, first, last):
    return [f"{prefix}.{number}" for number in range(first, last + 1)]


# Every release in order, as --keras-version names it.
KERAS_1 = [*numbered("1.0", 0, 8), *numbered("1.1", 0, 2), *numbered("1.2", 0, 2)]
KERAS_2 = [*numbered("2.0", 0, 9), *numbered("2.1", 0, 6), *numbered("2.2", 0, 5), "2.3.0", "2.3.1"]
TF_KERAS = [*numbered("1", 9, 15), "tf2.0", "tf2.1", "2.3.0-tf", "tf2.3"]
TF_KERAS += numbered("2", 4, 22)
KERAS_3 = numbered("3.0", 0, 5) + numbered("3", 1, NEWEST[1])
# Where the recordings' names, which give TensorFlow's version, are not those.
TENSORFLOWS = {"2.0": "tf2.0", "2.1": "tf2.1", "2.2": "2.3.0-tf", "2.3": "tf2.3"}


class Version(NamedTuple):
    name: str
    backend: str = "tensorflow"

    @property
    def rules(self):
        return rules_of(stated_release(self.name), self.backend)


def version_of(recording):
    package, number, *backend = recording.writer.rpartition("/")[2].split("-")
    if package == "tf.keras":
        number = TENSORFLOWS.get(number, number)
    elif number.startswith("3.") and not number.startswith("3.0."):
        number = number.rpartition(".")[0]
    return Version(number, *backend)


class Move(NamedTuple):
    """Moving a boundary by one release gives `version` the `value` that its neighbour has."""

    version: Version
    rule: str
    value: object
    label: str


def moves_between(ours, theirs):
    for rule in (field.name for field in fields(Rules)):
        mine, other = getattr(ours.rules, rule), getattr(theirs.rules, rule)
        label = f"{rule}: {ours.name} as {theirs.name} on {ours.backend}"
        if rule == "mask_droppers":  # each class has its own boundary
            for kind in sorted(mine ^ other):
                yield Move(ours, rule, mine ^ {kind}, f"{kind} in {label}")
        elif mine != other:
            yield Move(ours, rule, other, label)


def moves(names, backend):
    for pair in pairwise(Version(name, backend) for name in names):
        yield from moves_between(*pair)
        yield from moves_between(*reversed(pair))


MOVES = [
    *moves(KERAS_1, "theano"),
    *moves(KERAS_1, "tensorflow"),
    *moves(KERAS_2, "tensorflow"),
    *(m for m in moves(TF_KERAS + KERAS_3, "tensorflow") if not m.rule.startswith("torch_")),
    *(m for m in moves(KERAS_3, "torch") if m.rule.startswith("torch_")),
]
# No model can show this one: in Keras 3.3, a merge drops whatever mask it makes.
MOVES = [move for move in MOVES if move.label != "merged_mask: 3.3 as 3.4 on tensorflow"]


@cache
def contents(recording, root):
    folder = recording.unpack(root)
    return containers.read(
        folder / recording.model, recording.weights and folder / recording.weights
    )


def faults(recording, root):
    """How the conversion departs from the writer's outputs; None if it is refused."""
    raw, version = contents(recording, root), version_of(recording)
    stated = version.name if len(identify(raw, None).releases) > 1 else None
    try:
        model = Model(read_keras(raw, recording.model, keras_version=stated).graph, "numpy")
    except ConversionError:
        if recording.refused:
            return None
        raise
    return recording.faults(model, recording.unpack(root))


@pytest.mark.parametrize("recording", AT_BOUNDARIES, ids=lambda r: f"{r.writer}/{r.model}")
def test_recording_is_matched_or_refused(recording, root):
    assert faults(recording, root) == (None if recording.refused else [])


def shows(recording, root):
    """Whether it is refused without need, or has wrong numbers. Both are evidence from Keras."""
    try:
        return bool(faults(recording, root))
    except ConversionError:
        return True


@pytest.mark.slow
@pytest.mark.parametrize("move", MOVES, ids=lambda move: move.label)
def test_moving_a_boundary_fails(move, root, monkeypatch):
    moved = replace(move.version.rules, **{move.rule: move.value})
    monkeypatch.setattr("kerasbridge.reader.lowering.model.rules_of", lambda *_: moved)
    recordings = [r for r in AT_BOUNDARIES if version_of(r) == move.version]
    assert any(shows(recording, root) for recording in recordings)


def test_both_sides_of_every_boundary_are_recorded():
    assert {move.version for move in MOVES} - set(map(version_of, AT_BOUNDARIES)) == set()


@pytest.mark.parametrize("backend", ["tensorflow", "theano"])
def test_every_rule_set_is_recorded(backend):
    recorded = {version_of(recording).rules for recording in AT_BOUNDARIES + RECORDINGS}
    names = KERAS_1 if backend == "theano" else KERAS_1 + KERAS_2 + TF_KERAS + KERAS_3
    assert [name for name in names if Version(name, backend).rules not in recorded] == []


@pytest.mark.parametrize("backend", ["tensorflow", "theano", "torch"])
@pytest.mark.parametrize(("major", "names"), [(1, KERAS_1), (2, KERAS_2 + TF_KERAS), (3, KERAS_3)])
def test_every_rule_set_is_possible_without_a_version(major, names, backend):
    tried = {rules_of(release, backend) for release in possible(major)}
    assert [name for name in names if Version(name, backend).rules not in tried] == []


def test_the_version_that_a_refusal_suggests_means_that_release():
    for release in (*possible(1), *possible(2), *possible(3)):
        assert rules_of(stated_release(str(release)), "theano") == rules_of(release, "theano")
