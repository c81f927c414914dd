import pytest

from tests.cases import live


@pytest.fixture
def k(generation):
    """The live Keras of the test's `generation` parameter, with no layer names taken."""
    pytest.importorskip("tensorflow")
    pytest.importorskip("tf_keras")
    writer = live(generation)
    writer.reset()
    return writer
