import pytest

from kerasbridge.keras import release


@pytest.fixture
def fresh_release(monkeypatch):
    """Loading weights settles the release of the whole program, which a test must leave behind."""
    state = {"stated": None, "_writer": release.writer_named("3.16"), "has_weights": False}
    for name, value in {**state, "_assumed": {}}.items():
        monkeypatch.setattr(release, name, value)
