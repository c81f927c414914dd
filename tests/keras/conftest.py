import pytest

from kerasbridge.keras import release


@pytest.fixture(autouse=True)
def new_program(monkeypatch, tmp_path):
    """A program's release lasts as long as its process."""
    monkeypatch.setattr(release, "stated", None)
    monkeypatch.setattr(release, "has_weights", False)
    monkeypatch.setattr(release, "_writer", release.writer_named("3.16"))
    monkeypatch.setattr(release, "_assumed", {})

    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
