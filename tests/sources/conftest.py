import pytest

from tokenmill.sources import fetching


@pytest.fixture(params=[fetching.CHUNK, 5], ids=["one-chunk", "many-chunks"])
def chunks(request, monkeypatch):
    """Runs a test again with reads so short that every record, escape and CRLF is split between two."""
    monkeypatch.setattr(fetching, "CHUNK", request.param)
