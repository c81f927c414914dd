import numpy as np
import pytest

from reference_engine import set_threads


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def three_threads():
    """Whatever the machine has, so that the same paths run everywhere."""
    previous = set_threads(3)
    yield
    set_threads(previous)
