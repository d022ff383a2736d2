import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.building import build, write_jsonl
from tests.support.projects import dropped_in, project
from tokenmill.engine import exchange, shuffle
from tokenmill.engine.exchange import KeyRanges, join_rows
from tokenmill.operators.duplicates import clusters


def plain_roots(pairs):
    roots = {number: number for pair in pairs for number in pair}
    for one, other in pairs:
        low, high = sorted((roots[one], roots[other]))
        roots = {number: low if root == high else root for number, root in roots.items()}
    return {number: root for number, root in roots.items() if number != root}


class InMemory:
    """A shuffle's `sweep`, on arrays."""

    def sweep(self, work, sent, downwards=False):
        ranges, written = KeyRanges(len(sent)), sent[0][:0]
        for number in sorted(range(len(sent)), reverse=downwards):
            rows = join_rows(clusters.LINK, [sent[number], written[ranges.of(written) == number]])
            written = join_rows(clusters.LINK, [written, work(rows, ranges.start_of(number))])
        return [written[ranges.of(written) == number] for number in range(len(sent))]


@given(st.lists(st.sets(st.integers(0, 31), min_size=2, max_size=2), max_size=40), st.integers(1, 9))
def test_sweeps_find_every_root_once(ends, count):
    pairs = [[end << 59 for end in pair] for pair in ends]
    links = clusters.links_between(*np.array(pairs, np.uint64).reshape(-1, 2).T)
    sent = [links[KeyRanges(count).of(links) == number] for number in range(count)]
    found = (clusters.roots_in(some) for some in clusters.flatten(InMemory(), sent))
    roots = [pair for numbers, roots in found for pair in zip(numbers.tolist(), roots.tolist(), strict=True)]
    assert sorted(roots) == sorted(plain_roots(pairs).items())


@pytest.mark.slow
def test_a_long_chain_is_settled_a_range_at_a_time_and_compared_from_a_disk(tmp_path, monkeypatch):
    words = [f"w{number}" for number in range(3000)]
    starts = np.random.default_rng(0).permutation(400) * 7
    write_jsonl(tmp_path / "raw/a.jsonl", [" ".join(words[start : start + 200]) for start in starts])
    recipe = project(tmp_path, files=0, process=["near_dedup"])
    build(tmp_path, recipe, "output=whole")
    held, roots_in = [], clusters.roots_in
    monkeypatch.setattr(clusters, "roots_in", lambda links: held.append(len(links)) or roots_in(links))
    monkeypatch.setattr(shuffle, "KEYS_PER_TASK", 100)
    monkeypatch.setattr(exchange, "MOST_BYTES_HELD", 10_000)
    build(tmp_path, recipe)
    assert len(held) > 10
    assert dropped_in(tmp_path / "out") == dropped_in(tmp_path / "whole") != []
