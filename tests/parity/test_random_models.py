"""A quick slice of `python -m tests.parity.fuzz`."""

import pytest

from tests.parity.fuzz import Trial, generation_of

pytestmark = pytest.mark.tensorflow

SEEDS = range(30)


@pytest.mark.parametrize(("generation", "seed"), [(generation_of(seed), seed) for seed in SEEDS])
def test_random_model_matches_keras(k, seed, tmp_path):
    trial = Trial(k, seed, tmp_path)
    print(trial.describe())
    trial.check()
