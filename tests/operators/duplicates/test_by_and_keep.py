"""`by`, `keep` and the column of copies."""

import random
from collections import Counter

import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.curating import prose, records
from tests.support.projects import dropped_in, project, refusal, texts_in
from tests.support.reporting import report
from tests.support.scaling import make_large

KINDS = pytest.mark.parametrize("kind", ["dedup", "near_dedup"])


def kept(folder, *columns, split="train"):
    documents = tokenmill.open(folder / "out", split=split).documents()
    return [tuple(document[name] for name in columns) for document in documents]


@pytest.mark.slow
@KINDS
@pytest.mark.parametrize("is_large", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_best_of_each_class_stays_and_counts_its_copies(tmp_path, monkeypatch, kind, is_large):
    rng, every = random.Random(1), []
    for number in range(150):
        seed = int(rng.expovariate(0.1))
        ending = rng.choice(["", " again", " more"]) if kind == "near_dedup" else ""
        cells = {"id": number, "seed": seed, "crawl": rng.choice("ab"), "n": rng.randrange(-3, 3)}
        every.append({"text": prose(seed, 12) + ending, **cells})
    if is_large:
        make_large(monkeypatch)
    process = [{"kind": kind, "by": "crawl", "keep": {"max": "n"}}]
    keys = {"carry": ["id", f"{kind}.copies"], "documents": "jsonl", "part_size": 40_000}
    report(tmp_path, records(tmp_path, every, process, **keys))
    sizes = Counter((one["seed"], one["crawl"]) for one in every)
    best = {(one["seed"], one["crawl"]): one["id"] for one in sorted(every, key=lambda one: (one["n"], -one["id"]))}
    assert kept(tmp_path, "id", f"{kind}.copies") == sorted((best[key], size) for key, size in sizes.items())
    for entry in dropped_in(tmp_path / "out"):
        own = every[entry["id"]]
        assert (entry["of"]["line"] - 1, entry[f"{kind}.copies"]) == (best[own["seed"], own["crawl"]], 0)


@pytest.mark.parametrize(
    "rising",
    [
        [-1e300, -2, "-1.5", 0, "9", 10, 2**60, 2**60 + 1],
        ["2020-05", "2020-05-01T12:00+09:00", "2020-05-01 04:00", "2021-01-01"],
        ["CC-MAIN-2023", "CC-MAIN-2023-50", "CC-MAIN-2024-10"],
        [False, True],
    ],
)
def test_keep_orders_numbers_dates_and_text_and_null_comes_last(tmp_path, rising):
    pairs = [(*rising[at : at + 2], None)[::step] for at in range(len(rising) - 1) for step in (1, -1)]
    rows = [{"text": f"{number}", "n": n} for number, cells in enumerate(pairs) for n in cells]
    for key, expected in (("min", rising[:-1]), ("max", rising[1:])):
        build(tmp_path, records(tmp_path, rows, [{"kind": "dedup", "keep": {key: "n"}}], carry="n", documents="jsonl"))
        assert kept(tmp_path, "n") == [(n,) for n in expected for _ in range(2)]


@KINDS
def test_a_held_out_record_wins_over_keep_and_across_by(tmp_path, kind):
    def rows(ending, *cells):
        return [{"text": prose(1, 12) + ending, "crawl": crawl, "n": n} for crawl, n in cells]

    write_jsonl(tmp_path / "train.jsonl", [*rows(" more" * (kind != "dedup"), ("a", 9), ("c", 9)), prose(2)])
    write_jsonl(tmp_path / "test.jsonl", rows("", ("a", 1), ("a", 2), ("b", 1)))
    keys = {"sources": ["train.jsonl", {"path": "test.jsonl", "split": "test"}], "layout": {"kind": "records"}}
    process = [{"kind": kind, "by": "crawl", "keep": {"max": "n"}}]
    build(tmp_path, project(tmp_path, files=0, process=process, carry=["crawl", "n"], documents="jsonl", **keys))
    assert texts_in(tmp_path / "out") == [prose(2)]
    assert kept(tmp_path, "crawl", "n", split="test") == [("a", 2), ("b", 1)]


def test_a_keeper_that_goes_later_is_not_listed_as_a_copy(tmp_path):
    process = ["dedup", {"kind": "where", "column": "dedup.copies", "max": 2}]
    build(tmp_path, records(tmp_path, ["a", "a", "a", "b", "b", "c"], process))
    assert texts_in(tmp_path / "out") == ["b", "c"]
    assert dropped_in(tmp_path / "out")[0] == {"file": "raw/a.jsonl", "line": 1, "reason": "where", "value": 3}


@KINDS
def test_without_copies_each_record_stands_for_itself(tmp_path, kind):
    build(tmp_path, records(tmp_path, ["a", "b"], [kind], carry=f"{kind}.copies", documents="jsonl"))
    assert kept(tmp_path, f"{kind}.copies") == [(1,), (1,)]


def test_lines_are_compared_apart(tmp_path):
    rows = [{"text": f"{n}\nmenu", "site": site} for n, site in enumerate("aab")]
    build(tmp_path, records(tmp_path, rows, [{"kind": "line_dedup", "min_chars": 4, "by": "site"}]))
    assert texts_in(tmp_path / "out") == ["0\nmenu", "1", "2\nmenu"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"keep": {}}, "process.0.keep: give one of max and min"),
        ({"keep": {"max": "dates"}}, "process.0.keep.max: no record"),
        ({"by": "site"}, "process.0.by: no record"),
        ({"keep": {"min": "date"}}, "a.jsonl:1: process.0: keep cannot order '31/01/2024'"),
    ],
)
def test_bad_keys_and_cells_are_refused(tmp_path, keys, words):
    rows = [{"text": "a", "date": "31/01/2024"}]
    assert words in refusal(tmp_path, records(tmp_path, rows, [{"kind": "dedup", **keys}]))
