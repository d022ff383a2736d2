"""A source's `take`: so many records or tokens of train, in the order of their hashes."""

from collections import Counter
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.support.building import build, plan, write_jsonl
from tests.support.projects import dropped_in, project, ran, refusal, released, sentences, texts_in
from tests.support.scaling import make_large
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.store import Store
from tokenmill.stages import rank


def taking(folder, take, files=3, records=40, **keys):
    keys = {"layout": {"kind": "records"}, "sources": [{"path": "raw", "take": take}], **keys}
    return project(folder, files, records, **keys)


def taken(folder, take, *overrides, **keys):
    build(folder, taking(folder, take, **keys), *overrides)
    return set(texts_in(folder / "out"))


def size_of(texts):
    return sum(len(text.encode()) for text in texts)


@pytest.mark.slow
@pytest.mark.parametrize("sampled", [rank.SAMPLED, 16])
def test_tokens_stop_at_the_first_record_that_reaches_them(tmp_path, monkeypatch, sampled):
    monkeypatch.setattr(rank, "SAMPLED", sampled)
    kept = taken(tmp_path, {"tokens": "1k"})
    (last,) = kept - taken(tmp_path, {"records": len(kept) - 1})
    assert size_of(kept - {last}) < 1000 <= size_of(kept)
    assert taken(tmp_path, {"tokens": size_of(kept)}) == kept
    assert len(taken(tmp_path, {"tokens": size_of(kept) + 1}) - kept) == 1
    assert Counter(one["reason"] for one in dropped_in(tmp_path / "out")) == {"not_taken": 120 - len(kept) - 1}


@pytest.mark.slow
def test_changing_it_encodes_nothing_and_plan_knows_what_it_redoes(tmp_path):
    recipe = taking(tmp_path, None, tokenizer={"kind": "char"})
    build(tmp_path, recipe)
    for change, most in [("{records: 50}", 3), ("{records: 51}", 1), ("{tokens: 1k}", 3)]:
        forecast = plan(tmp_path, recipe, f"sources.0.take={change}")
        result = build(tmp_path, recipe, f"sources.0.take={change}")
        assert ran(result) == {"window": most, "write": most}
        assert forecast.model_dump()["steps"] == result["steps"]
        assert not [note for note in result["notes"] if "were dropped" in note]


def test_it_comes_after_every_other_drop_and_leaves_other_splits_and_sources(tmp_path):
    write_jsonl(tmp_path / "pairs.jsonl", [{"a": text, "b": "!"} for text in sentences(200)])
    write_jsonl(tmp_path / "other.jsonl", [{"a": f"other {n}", "b": "!"} for n in range(9)])
    sources = [{"path": "pairs.jsonl", "take": {"records": 30}}, {"path": "other.jsonl", "split": "train"}]
    keys = {"fields": {"a": {}, "b": {}}, "layout": {"kind": "pack", "length": 40}, "splits": {"dev": 0.2}}
    recipe = project(tmp_path, files=0, sources=sources, clean={"min_chars": 8}, **keys)
    whole = build(tmp_path, recipe, "sources.0.take=null")["records"]["dropped"]
    dev = {name: digest for name, digest in released(tmp_path / "out").items() if "dev/" in name}
    dropped = build(tmp_path, recipe)["records"]["dropped"]
    assert dropped.pop("not_taken") > 0
    assert dropped == whole
    assert whole.keys() == {"too_short", "longer_than_row"}
    train = tokenmill.open(tmp_path / "out")
    files = Counter(span["file"] for row in range(len(train)) for span in train.trace(row))
    assert files == {"pairs.jsonl": 30, "other.jsonl": 9}
    assert dev.items() <= released(tmp_path / "out").items()


@pytest.mark.slow
def test_the_seed_chooses_and_the_parts_do_not(tmp_path, monkeypatch):
    kept = taken(tmp_path, {"tokens": 900})
    shards = released(tmp_path / "out")
    assert taken(tmp_path, {"tokens": 900}, "seed=1") != kept
    assert taken(tmp_path, {"tokens": 900}, "part_size=500") == kept
    make_large(monkeypatch, groups=2)
    taken(tmp_path / "grouped", {"tokens": 900})
    assert released(tmp_path / "grouped/out") == shards


def test_equal_texts_are_counted_exactly(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["same"] * 10)
    build(tmp_path, taking(tmp_path, {"records": 3}, files=0))
    assert texts_in(tmp_path / "out") == ["same"] * 3


def test_with_split_by_whole_values_are_taken(tmp_path):
    for file in range(3):
        write_jsonl(tmp_path / f"raw/{file}.jsonl", [{"text": f"{n} {file}", "repo": n} for n in range(20)])
    kept = taken(tmp_path, {"records": 10}, files=0, split_by="repo", part_size=600)
    assert list(Counter(text.split()[0] for text in kept).values()) == [3] * 4


@pytest.mark.parametrize(
    ("take", "message"),
    [
        ({"records": 121}, "take: it asks for 121 records, but train gets only 120 from this source"),
        ({"tokens": "2T"}, "take: it asks for 2,000,000,000,000 tokens, but train gets only"),
        ({"tokens": "1.0005k"}, "take.tokens: '1.0005k' is not a count"),
        ({"tokens": 0}, "take.tokens: should be greater than 0"),
        ({"tokens": 5, "records": 5}, "take: a size is either tokens or records"),
        (5, "take: a size is either tokens or records"),
    ],
)
def test_a_bad_size_is_refused_at_its_line(tmp_path, take, message):
    where, _, said = refusal(tmp_path, taking(tmp_path, take)).partition(": ")
    assert where.endswith(("recipe.yaml:4", "recipe.yaml:5"))
    assert said.startswith(f"sources.0.{message}")
    assert not (tmp_path / "out/manifest.json").exists()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 3000), st.floats(0, 4), st.floats(0, 1), st.sampled_from([16, 1000]))
def test_the_search_finds_the_cut_of_a_sort_whatever_the_weights(seed, count, skew, share, sampled):
    rng = np.random.default_rng(seed)
    values, weights = rng.integers(0, 200, count) / 1.0, rng.lognormal(2, skew, count).astype(np.int64)
    hashes, classes = rng.integers(0, 9, (count, 2), np.uint64), rng.integers(0, 2, count, np.uint64)
    weights[0] += 1
    sizes = {one: max(int(share * total), 1) for one in (0, 1) if (total := weights[classes == one].sum())}
    values[~np.isin(classes, list(sizes))] = np.nan
    with TemporaryDirectory() as folder:
        store = Store(Folder.at(folder), Folder.at(folder))
        file = store.put_arrays(values=values, weights=weights, hashes=hashes, classes=classes)
        columns = {name: ArrayColumn(file=file, name=name) for name in ("values", "weights", "hashes", "classes")}
        step = {"label": "", "entrants": rank.Entrants(**columns, place=0), "search": rank.Search(file=None, rate=1e-4)}
        while not step["search"].is_over:
            assert step["search"].rounds < 25
            surveys = (rank.SurveyRanks(**step).run(store),)
            quota = rank.Quota(sizes=sizes)
            narrow = rank.Narrow(label="", search=step["search"], surveys=surveys, quota=quota, sampled=sampled)
            step["search"] = narrow.run(store)
        outranked = store.read_arrays(rank.Rank(**step).run(store).outranked)["values"]
        for one, size in sizes.items():
            order = [row for row in np.lexsort((hashes[:, 0], values)) if classes[row] == one]
            last = np.searchsorted(np.cumsum(weights[order]), size)
            assert outranked[order].tolist() == [0] * (last + 1) + [1] * (len(order) - last - 1)


def test_too_many_values_to_rank_apart_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(rank, "MOST_CLASSES", 5)
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": "a", "n": n} for n in range(6)])
    recipe = project(tmp_path, files=0, process=[{"kind": "where", "column": "n", "top": 0.5, "by": "n"}])
    assert "process.0: it has more than 5 values to rank apart" in refusal(tmp_path, recipe)
