"""A shuffle with many senders and buckets goes through a relay, which changes no verdict and spares most requests."""

import pytest

from tests.support.building import build, plan
from tests.support.projects import dropped_in, ran
from tests.support.shuffling import RECORDS, repetitive, shuffle_requests
from tokenmill.engine import exchange, shuffle


@pytest.fixture
def relays(monkeypatch):
    """The steps of relays that have run."""
    steps, run = [], exchange.Relay.run
    monkeypatch.setattr(exchange.Relay, "run", lambda step, store: steps.append(step) or run(step, store))
    return steps


@pytest.mark.parametrize("operator", ["dedup", "near_dedup", "line_dedup", "span_dedup"])
def test_a_relay_changes_no_verdict(tmp_path, monkeypatch, relays, operator):
    recipe = repetitive(tmp_path, 11, process=[operator], splits={"dev": 0.2})
    direct = build(tmp_path, recipe, "output=direct")
    assert not relays
    monkeypatch.setattr(shuffle, "KEYS_PER_TASK", RECORDS * (1 if operator == "dedup" else 16))
    monkeypatch.setattr(exchange, "FAN_OUT", 2)
    relayed = build(tmp_path, recipe)
    assert relays
    assert relayed["release"] == direct["release"]
    assert dropped_in(tmp_path / "out") == dropped_in(tmp_path / "direct") != []
    assert ran(plan(tmp_path, recipe).model_dump()) == ran(build(tmp_path, recipe)) == {}


@pytest.mark.slow
def test_relays_spare_most_requests(tmp_path, monkeypatch):
    direct = shuffle_requests(tmp_path / "direct", 64)
    monkeypatch.setattr(exchange, "FAN_OUT", 8)
    assert shuffle_requests(tmp_path / "relayed", 64) < direct / 2
