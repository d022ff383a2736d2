"""A shuffle with many senders and buckets goes through a relay, which changes no verdict and spares most requests."""

from collections import Counter

import pytest

from tests.support.building import build, plan, write_jsonl
from tests.support.curating import prose
from tests.support.projects import dropped_in, project, ran
from tokenmill.core.storage.folder import LocalFolder
from tokenmill.engine import exchange, shuffle

RECORDS = 6


def corpus(folder, files, **keys):
    """Each file is a source, so a part. Its records repeat, or nearly repeat, those of far earlier files."""
    for file in range(files):
        texts = [prose(RECORDS * file + number, 6) for number in range(RECORDS - 2)]
        copies = [prose(RECORDS * (file // 2), 6), f"{prose(RECORDS * (file // 3) + 1, 6)} Indeed{file}."]
        write_jsonl(folder / f"raw/{file}.jsonl", [*texts, *copies])
    return project(folder, files=0, sources=[f"raw/{file}.jsonl" for file in range(files)], **keys)


@pytest.fixture
def relays(monkeypatch):
    """The steps of relays that have run."""
    steps, run = [], exchange.Relay.run
    monkeypatch.setattr(exchange.Relay, "run", lambda step, store: steps.append(step) or run(step, store))
    return steps


@pytest.mark.parametrize("operator", ["dedup", "near_dedup", "line_dedup", "span_dedup"])
def test_a_relay_changes_no_verdict(tmp_path, monkeypatch, relays, operator):
    recipe = corpus(tmp_path, 11, process=[operator], splits={"dev": 0.2})
    direct = build(tmp_path, recipe, "output=direct")
    assert not relays
    monkeypatch.setattr(shuffle, "KEYS_PER_TASK", RECORDS * (1 if operator == "dedup" else 16))
    monkeypatch.setattr(exchange, "FAN_OUT", 3)
    relayed = build(tmp_path, recipe)
    assert relays
    assert relayed["release"] == direct["release"]
    assert dropped_in(tmp_path / "out") == dropped_in(tmp_path / "direct") != []
    assert ran(plan(tmp_path, recipe).model_dump()) == ran(build(tmp_path, recipe)) == {}


@pytest.mark.slow
def test_a_relay_spares_most_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "KEYS_PER_TASK", 16 * RECORDS)
    reads, read_range = Counter(), LocalFolder.read_range

    def counted(folder, *arguments):
        reads[exchange.FAN_OUT] += 1
        return read_range(folder, *arguments)

    monkeypatch.setattr(LocalFolder, "read_range", counted)
    recipe = corpus(tmp_path, 64, process=["near_dedup"])
    for fan_out in (64, 8):
        monkeypatch.setattr(exchange, "FAN_OUT", fan_out)
        assert build(tmp_path, recipe, f"output={fan_out}.out")["steps"]["dedup"]["ran"] == 64
    assert reads[8] < reads[64] / 2
