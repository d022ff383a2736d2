"""Where a private name of Prefect only saves time, tokenmill goes on when it is gone."""

import sys

import pytest

from tests.support.building import build
from tests.support.corpora import shard_bytes, small_parts
from tokenmill.service import prefect_private


@pytest.mark.services
def test_dask_gives_the_same_bytes_without_a_context_to_share(prefect_server, tmp_path, monkeypatch):
    import prefect.flow_engine  # noqa: F401 - these have their own references to the name
    import prefect_dask  # noqa: F401

    from tokenmill.flows import prepare

    monkeypatch.delattr("prefect.context.serialize_context")
    assert prefect_private.shared_context() is None
    prepare(small_parts(tmp_path, files=1), workers=1, cluster="local")
    build(tmp_path, small_parts(tmp_path, "threads", files=1))
    assert shard_bytes(tmp_path / "wiki") == shard_bytes(tmp_path / "threads")


def test_a_server_starts_without_the_wait_for_lost_events(monkeypatch):
    monkeypatch.setitem(sys.modules, "prefect.server.events.ordering", None)
    prefect_private.shorten_wait_for_lost_events(1)


def test_the_wait_for_lost_events_is_still_where_we_shorten_it():
    from prefect.server.events.ordering import memory

    assert memory.PRECEDING_EVENT_LOOKBACK.total_seconds() == 15 * 60
