"""`top` and `bottom`, beside a plain sort."""

import random
from collections import Counter

import numpy as np
import pytest
from xxhash import xxh3_128_digest

from tests.support.building import build, plan, write_jsonl
from tests.support.curating import records
from tests.support.projects import dropped_in, project, ran, refusal, released, texts_in
from tests.support.reporting import report
from tests.support.scaling import make_large
from tokenmill.stages import rank


def ranked(**keys):
    return [{"kind": "where", "column": "n", **keys}]


def corpus(folder, files=5, each=400):
    """Its numbers have many ties, both signs and both zeros, and some are absent."""
    rng, every = random.Random(0), []
    for file in range(files):
        numbers = (rng.choice([rng.gauss(file, 2), rng.randrange(-2, 3), -0.0, None]) for _ in range(each))
        kinds = rng.choices(["a", "b", 3, None], [70, 25, 4, 1], k=each)
        some = [{"text": f"{file} {row}", "n": n, "kind": kinds[row]} for row, n in enumerate(numbers)]
        write_jsonl(folder / f"raw/{file}.jsonl", some)
        every += some
    return every


def recipe_for(folder, process, **keys):
    return project(folder, files=0, layout={"kind": "records"}, process=process, **keys)


def best(every, share, sign):
    def key(record):
        return sign * record["n"], int.from_bytes(xxh3_128_digest(record["text"].encode())[:8], "little")

    ordered = sorted((record for record in every if record["n"] is not None), key=key)
    return {record["text"] for record in ordered[: int(share * len(ordered) + 0.5)]}


@pytest.mark.slow
@pytest.mark.parametrize(("key", "share"), [("top", 0.3), ("top", 0.7), ("bottom", 0.001), ("bottom", 1)])
@pytest.mark.parametrize("sampled", [rank.SAMPLED, 16])
def test_it_keeps_what_a_sort_would(tmp_path, monkeypatch, key, share, sampled):
    monkeypatch.setattr(rank, "SAMPLED", sampled)
    every, sign = corpus(tmp_path), -1 if key == "top" else 1
    build(tmp_path, recipe_for(tmp_path, ranked(**{key: share})))
    assert set(texts_in(tmp_path / "out")) == best(every, share, sign)
    build(tmp_path, recipe_for(tmp_path, ranked(**{key: share}, by="kind")))
    apart = (best([one for one in every if one["kind"] == kind], share, sign) for kind in ("a", "b", 3, None))
    assert set(texts_in(tmp_path / "out")) == set().union(*apart)


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_a_window_that_misses_the_cut_only_costs_rounds(tmp_path, monkeypatch, share):
    class Biased:
        """It samples only the first rows of a part."""

        def random(self, count):
            return np.linspace(0, 0.99, count)

    real = np.random.default_rng
    monkeypatch.setattr(rank, "SAMPLED", 1024)
    monkeypatch.setattr(np.random, "default_rng", lambda seed: Biased() if seed and seed[1] == 0 else real(seed))
    numbers = range(2000) if share > 0.5 else range(2000, 0, -1)
    build(tmp_path, records(tmp_path, [{"text": str(n), "n": n} for n in numbers], ranked(bottom=share)))
    assert sorted(map(int, texts_in(tmp_path / "out"))) == sorted(numbers)[: int(2000 * share)]


def test_equal_records_are_counted_exactly(tmp_path):
    for name in "abc":
        write_jsonl(tmp_path / f"raw/{name}.jsonl", [{"text": "same", "n": 1}] * 10)
    assert build(tmp_path, recipe_for(tmp_path, ranked(top=0.5), part_size=300))["records"]["kept"] == 15


def test_only_the_records_that_reach_it_with_a_number_count(tmp_path):
    cells = {"a": 9, "bb": "4", "cc": 3.5, "dd": "high", "ee": None, "ff": 1, "gg": 2}
    rows = [{"text": text, "n": n} for text, n in cells.items()]
    made = report(tmp_path, records(tmp_path, rows, [{"kind": "length", "min": 2}, *ranked(top=0.5)]))
    assert texts_in(tmp_path / "out") == ["bb", "cc"]
    assert [entry.get("value") for entry in dropped_in(tmp_path / "out")] == [1, None, None, 1, 2]
    assert made.table("where") == [{"Records": "all", "ranked": 4, "kept": 2, "value at the cut": "3.5"}]
    assert "Most records" not in made.notes


def test_the_report_has_a_cut_for_each_value_of_by(tmp_path):
    rows = [{"text": f"{n}", "n": n, "kind": kind} for n, kind in enumerate(["a", "a", 3, "3", 3.0, "3"])]
    made = report(tmp_path, records(tmp_path, rows, ranked(bottom=0.5, by="kind")))
    assert [tuple(row.values()) for row in made.table("where")] == [('"3"', 4, 2, "3"), ('"a"', 2, 1, "0")]


def test_a_new_share_redoes_only_the_parts_whose_records_change(tmp_path):
    for file in range(4):
        write_jsonl(tmp_path / f"raw/{file}.jsonl", ["x" * (10 * file + row + 1) for row in range(10)])

    def recipe(share):
        process = ["length", {"kind": "where", "column": "length", "top": share}]
        return recipe_for(tmp_path, process, sources=[f"raw/{file}.jsonl" for file in range(4)])

    build(tmp_path, recipe(0.3))
    foreseen, done = plan(tmp_path, recipe(0.4)), build(tmp_path, recipe(0.4))
    assert (done["records"]["kept"], ran(done)) == (16, {"window": 1, "write": 1})
    assert {stage: counts.ran for stage, counts in foreseen.steps.items() if counts.ran} == ran(done)


def test_a_plan_before_the_first_build_counts_every_shard(tmp_path):
    recipe = project(tmp_path, process=["length", {"kind": "where", "column": "length", "top": 0.9}])
    assert plan(tmp_path, recipe).steps["write"].ran == build(tmp_path, recipe)["steps"]["write"]["ran"]


@pytest.mark.slow
def test_a_grouped_build_has_the_same_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(rank, "SAMPLED", 64)
    for name in ("small", "large"):
        corpus(tmp_path / name)
        build(tmp_path / name, recipe_for(tmp_path / name, ranked(top=0.3, by="kind"), part_size=8000))
        make_large(monkeypatch)
    assert Counter(released(tmp_path / "small/out").values()) == Counter(released(tmp_path / "large/out").values())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"top": 30}, "less than or equal to 1"),
        ({"top": 0.3, "min": 0}, "of its own"),
        ({"top": 0.3, "bottom": 0.3}, "of its own"),
        ({"min": 1, "by": "n"}, "by is for top and bottom"),
        ({"top": 0.5, "by": "crawl"}, "process.0.by: no record"),
        ({"top": 0.1}, "Widen top"),
    ],
)
def test_bad_keys_are_refused(tmp_path, keys, words):
    assert words in refusal(tmp_path, records(tmp_path, [{"text": "a", "n": 1}], ranked(**keys)))
