import pytest

from kerasbridge.reader.containers import isolation


@pytest.fixture
def forked_hdf5(monkeypatch):
    """For tests that read many small files: a fork is far quicker than a new Python."""
    ask = isolation.ask
    monkeypatch.setattr(isolation, "ask", lambda request, label, fork: ask(request, label, True))
