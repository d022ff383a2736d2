import pytest

from tokenmill.corpus import storage


@pytest.fixture(params=[storage.CHUNK, 5], ids=["one-chunk", "many-chunks"])
def chunks(request, monkeypatch):
    """Runs a test again with reads so short that every record, escape and CRLF is split between two."""
    monkeypatch.setattr(storage, "CHUNK", request.param)
