import pytest


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """Where the recordings are unpacked."""
    return tmp_path_factory.mktemp("recorded")
