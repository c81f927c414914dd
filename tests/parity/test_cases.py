"""Every row of the case table against live Keras 3 and tf_keras."""

import zlib

import pytest

import kerasbridge
from tests.cases import CONTAINERS, assert_matches, cases, predictions
from tests.parity.converted import assert_file_matches

pytestmark = pytest.mark.tensorflow

IN_MEMORY = (
    "recurrent/stack",
    "recurrent/stateful",
    "masks/stack",
    "structure/deeply_nested",
    "structure/siamese",
    "structure/keyed",
    "attention/transformer_block",
    "operators/constants",
    "dense/lora",
)


def rows(*prefixes):
    return [
        pytest.param(generation, case, id=f"{generation}-{case.id}")
        for generation in CONTAINERS
        for case in cases(generation, *prefixes)
    ]


def containers(generation, case):
    """Those that can hold the row, starting from one that depends on its id alone."""
    usable = [name for name in CONTAINERS[generation] if name not in case.unsaveable]
    first = zlib.crc32(case.id.encode()) % len(usable)
    return usable[first:] + usable[:first]


def check(k, case, names, folder):
    model, inputs = k.build(case), case.inputs()
    saved = [k.save(model, name, folder / f"model{index}") for index, name in enumerate(names)]
    expected = k.run(case, model, inputs)
    for files in saved:
        assert_file_matches(k, case, files, inputs, expected)


@pytest.mark.parametrize(("generation", "case"), rows())
def test_saved_model_matches_keras(k, generation, case, tmp_path):
    check(k, case, containers(generation, case)[:1], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("generation", "case"), rows())
def test_every_other_container_matches_keras(k, generation, case, tmp_path):
    check(k, case, containers(generation, case)[1:], tmp_path)


@pytest.mark.parametrize(("generation", "case"), rows(*IN_MEMORY))
def test_model_in_memory_matches_keras(k, case):
    model, inputs = k.build(case), case.inputs()
    converted = kerasbridge.from_keras(model)
    assert_matches(predictions(case, converted, inputs), k.run(case, model, inputs))
