"""A living corpus: a build compares only what has changed since the last, and gives the bytes of a cold one."""

import random
from collections import Counter
from functools import wraps

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.building import build, plan, write_jsonl
from tests.support.projects import dropped_in, flip, project, ran
from tests.support.scaling import make_large
from tokenmill.core.storage.folder import Folder
from tokenmill.engine import exchange, grouping, shuffle
from tokenmill.operators.duplicates.dedup import ExactCopies
from tokenmill.operators.duplicates.line_dedup import LineDedup
from tokenmill.operators.duplicates.near_dedup import NearDedup
from tokenmill.operators.duplicates.span_dedup import SpanDedup
from tokenmill.releases.gc import collect

OPERATORS = {
    "near_dedup": {"threshold": 0.6},
    "dedup": {},
    "line_dedup": {"min_chars": 5, "max_repeats": 2},
    "span_dedup": {"min_words": 12},
}
COMPARING = {
    "near_dedup": (NearDedup, "pairs"),
    "dedup": (ExactCopies, "copies"),
    "line_dedup": (LineDedup, "repeats"),
    "span_dedup": (SpanDedup, "shared_stretches"),
}
"""The function that each is given its buckets by."""
PART_SIZE = 3000


def text(page, start=0):
    """Six lines from a long page. Those that start near each other are near copies, which makes chains."""
    return "\n".join(" ".join(f"p{page}w{8 * line + word}" for word in range(8)) for line in range(start, start + 6))


def some_records(rng):
    def one():
        page = rng.randrange(6) if rng.random() < 0.7 else rng.randrange(10**6)
        words = text(page, rng.randrange(8)) if rng.random() < 0.85 else f"Short {page}"
        return {"text": words, "date": rng.randrange(3), "site": rng.choice("ab")}

    records = [one() for _ in range(rng.randint(1, 6))]
    return records + [rng.choice(records) | {"date": rng.randrange(3)} for _ in range(rng.randrange(3))]


def random_recipe(folder, kind, rng):
    operator, keys = {"kind": kind, **OPERATORS[kind]}, {"part_size": PART_SIZE, "layout": {"kind": "records"}}
    if rng.random() < 0.5:
        operator["by"] = "site"
    if kind in ("dedup", "near_dedup") and rng.random() < 0.5:
        operator["keep"] = {"max": "date"}
    if kind in ("dedup", "near_dedup") and rng.random() < 0.6:
        keys["carry"] = [f"{kind}.copies"]
    if rng.random() < 0.6:
        keys |= {"splits": {"dev": 0.2}, "sources": [{"path": "raw"}, {"path": "test", "split": "test"}]}
    for name in ("raw/first", "test/first", *(f"raw/{rng.randrange(100):02}" for _ in range(7))):
        write_jsonl(folder / f"{name}.jsonl", some_records(rng))
    return project(folder, files=0, process=[operator], **keys)


def change(folder, how, rng):
    path = rng.choice(sorted(folder.glob("raw/[0-9]*")))
    new = folder / f"{rng.choice(['raw', 'raw', 'test'])}/{rng.randrange(100):02}.jsonl"
    if how == "add":
        write_jsonl(new, some_records(rng))
    elif how == "edit":
        lines = path.read_text().splitlines(keepends=True)[1:]
        path.write_text(write_jsonl(path, some_records(rng)[:1]).read_text() + "".join(lines))
    elif how == "move":
        path.replace(new)
    else:
        path.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("kind", OPERATORS)
@settings(max_examples=3)
@given(st.integers(0, 10**6), st.lists(st.sampled_from(["add", "remove", "edit", "move"]), min_size=3, max_size=4))
def test_any_history_gives_a_cold_builds_bytes(tmp_path_factory, kind, seed, history):
    folder, rng = tmp_path_factory.mktemp("history"), random.Random(seed)
    recipe = random_recipe(folder, kind, rng)
    with pytest.MonkeyPatch.context() as monkeypatch:
        if seed % 2:
            make_large(monkeypatch)
            monkeypatch.setattr(shuffle, "KEYS_PER_TASK", 20 if kind == "dedup" else 300)
            monkeypatch.setattr(exchange, "FAN_OUT", rng.choice([2, 64]))
        for how in history:
            build(folder, recipe)
            change(folder, how, rng)
        living = build(folder, recipe)
    assert living["release"] == build(folder, recipe, "output=cold")["release"]
    assert dropped_in(folder / "out") == dropped_in(folder / "cold")


def pairs_of_copies(folder, kind):
    """Ten files that are a part each, in which every text is twice."""
    for file in range(10):
        write_jsonl(folder / f"raw/{file}0.jsonl", [text((4 * file + row) % 20) for row in range(4)])
    return project(folder, files=0, part_size=PART_SIZE, process=[{"kind": kind, **OPERATORS[kind]}])


def watch(monkeypatch, kind):
    """The count of the rows that are compared, for each record."""
    (owner, name), compared = COMPARING[kind], Counter()
    work = getattr(owner, name)

    @wraps(work)
    def watched(operator, rows):
        compared.update(rows[["part", "row"]].tolist())
        return work(operator, rows)

    monkeypatch.setattr(owner, name, watched)
    return compared


@pytest.mark.parametrize("kind", OPERATORS)
def test_after_gc_only_the_clusters_that_change_are_compared(tmp_path, monkeypatch, kind):
    recipe, compared = pairs_of_copies(tmp_path, kind), watch(monkeypatch, kind)
    build(tmp_path, recipe)
    assert len(compared) == 40
    collect(Folder.at(str(tmp_path / "out")), keep=1)
    compared.clear()
    write_jsonl(tmp_path / "raw/15.jsonl", [text(13), text(99)])
    planned = ran(plan(tmp_path, recipe).model_dump())
    assert ran(build(tmp_path, recipe))["dedup"] == planned["dedup"] == 1
    assert set(compared) == {(2, 0), (2, 1), (4, 1), (9, 1)}
    collect(Folder.at(str(tmp_path / "out")), keep=1)
    compared.clear()
    (tmp_path / "raw/00.jsonl").unlink()
    assert ran(plan(tmp_path, recipe).model_dump())["dedup"] == 1
    compared.clear()
    living = build(tmp_path, recipe)
    assert set(compared) == {(5, row) for row in range(4)}
    assert living["release"] == build(tmp_path, recipe, "output=cold")["release"]


def test_a_chain_is_settled_again_to_its_end(tmp_path, monkeypatch):
    """Each text is like its neighbours only, so one that comes or goes turns the verdicts of all that follow."""
    recipe = project(tmp_path, files=0, part_size=PART_SIZE, process=[{"kind": "near_dedup", "threshold": 0.6}])
    compared = watch(monkeypatch, "near_dedup")

    def copies_after_adding(*starts):
        for start in starts:
            write_jsonl(tmp_path / f"raw/{start}.jsonl", [text(0, start), text(start + 1)])
        compared.clear()
        build(tmp_path, recipe)
        return [int(entry["file"][4]) for entry in dropped_in(tmp_path / "out")]

    assert copies_after_adding(1, 2, 3, 5, 6, 7) == [2, 6]
    assert copies_after_adding(4) == [2, 4, 6]
    assert copies_after_adding(0) == [1, 3, 5, 7]
    assert set(compared) == {(0, 1), *((part, 0) for part in range(8))}
    (tmp_path / "raw/2.jsonl").unlink()
    assert copies_after_adding() == [1, 4, 6]


def test_each_comparison_of_a_recipe_starts_from_its_own_last(tmp_path, monkeypatch):
    """Held-out records are compared with train's before a rewrite, and again after it."""
    recipe = pairs_of_copies(tmp_path, "dedup") | {"process": ["pii"], "splits": {"dev": 0.2}}
    write_jsonl(tmp_path / "test/a.jsonl", [text(0)])
    recipe["sources"].append({"path": "test", "split": "test"})
    build(tmp_path, recipe)
    compared = watch(monkeypatch, "dedup")
    write_jsonl(tmp_path / "raw/15.jsonl", [text(99)])
    assert ran(build(tmp_path, recipe))["dedup"] == 2
    assert set(compared) == {(2, 0)}


def test_an_added_source_is_compared_with_the_others_alone(tmp_path, monkeypatch):
    recipe, compared = pairs_of_copies(tmp_path, "near_dedup"), watch(monkeypatch, "near_dedup")
    build(tmp_path, recipe)
    compared.clear()
    write_jsonl(tmp_path / "more/a.jsonl", [text(0)])
    build(tmp_path, recipe | {"sources": [{"path": "more"}, {"path": "raw"}]})
    assert set(compared) == {(0, 0), (1, 0), (6, 0)}


def test_a_new_file_changes_few_relays_wherever_it_sorts(tmp_path, monkeypatch):
    make_large(monkeypatch)
    monkeypatch.setattr(grouping, "isqrt", lambda parts: 0)
    monkeypatch.setattr(grouping, "MAX_TASKS", 2000)
    monkeypatch.setattr(grouping, "most_groups", lambda width: 64)
    monkeypatch.setattr(shuffle, "KEYS_PER_TASK", 30)
    monkeypatch.setattr(exchange, "FAN_OUT", 3)
    for file in range(24):
        write_jsonl(tmp_path / f"raw/{file + 10}.jsonl", [text(4 * file + row) for row in range(4)])
    recipe = project(tmp_path, files=0, part_size=PART_SIZE, process=["dedup"])
    relayed, run = [], exchange.Relay.run

    def watched(step, store):
        relayed.append(len(step.inbox.read(store)) if "rest" in step.inbox.row_type.names else 0)
        return run(step, store)

    monkeypatch.setattr(exchange.Relay, "run", watched)
    build(tmp_path, recipe)
    cold = sum(relayed)
    relayed.clear()
    write_jsonl(tmp_path / "raw/00.jsonl", [text(50)])
    build(tmp_path, recipe)
    assert 0 < sum(relayed) < cold / 2
    assert [(entry["file"], entry["of"]["file"]) for entry in dropped_in(tmp_path / "out")] == [
        ("raw/22.jsonl", "raw/00.jsonl")
    ]


def test_sources_that_change_places_change_the_verdicts(tmp_path):
    for name, pages in {"a": [0, 1], "b": [1, 2], "c": [3], "d": [4], "e": [5]}.items():
        write_jsonl(tmp_path / f"{name}/a.jsonl", map(text, pages))
    for order, copy in (("abcde", "b/a.jsonl"), ("bacde", "a/a.jsonl")):
        build(tmp_path, project(tmp_path, files=0, sources=list(order), process=["near_dedup"]))
        assert [entry["file"] for entry in dropped_in(tmp_path / "out")] == [copy]


def test_gc_counts_the_last_rows_under_dedup(tmp_path):
    """The receipt of the step that wrote them is gone by then."""
    build(tmp_path, pairs_of_copies(tmp_path, "near_dedup"))
    output = Folder.at(str(tmp_path / "out"))
    collect(output, keep=1)
    before = collect(output, keep=1).store["dedup"]
    min(sections_in(tmp_path / "out"), key=lambda path: path.stat().st_size).unlink()
    assert collect(output, keep=1).store["dedup"] < before


def sections_in(output):
    objects = (path for path in (output / ".store/objects").rglob("*") if path.is_file())
    return [path for path in objects if path.read_bytes().startswith(b"tokenmill sections")]


@pytest.mark.parametrize("damage", [flip, lambda path: path.unlink()], ids=["flipped", "deleted"])
def test_gc_leaves_the_keys_and_the_verdicts_and_neither_is_trusted(tmp_path, damage):
    recipe = pairs_of_copies(tmp_path, "near_dedup")
    build(tmp_path, recipe)
    collect(Folder.at(str(tmp_path / "out")), keep=1)
    left = sections_in(tmp_path / "out")
    assert len(left) == 2
    for path in left:
        damage(path)
    write_jsonl(tmp_path / "raw/15.jsonl", [text(13)])
    assert build(tmp_path, recipe)["release"] == build(tmp_path, recipe, "output=cold")["release"]
