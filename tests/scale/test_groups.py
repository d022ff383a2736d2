"""How parts are grouped changes nothing that a user gets, and a group's parts are still cached one by one."""

import gzip
import json
from pathlib import Path

import pytest

import tokenmill
from tests.support.building import build, plan, write_jsonl
from tests.support.projects import LAYOUTS, dropped_in, flip, project, ran, released, sentences, whole_release
from tokenmill.core.storage.folder import Folder
from tokenmill.engine import shuffle
from tokenmill.engine.grouping import HANDFUL
from tokenmill.releases.gc import collect


def untidy(folder, **keys):
    """Some forty parts: a file that is cut, a compressed one, small ones, copies across them all, and bad lines."""
    recipe = project(folder, files=8, records=30, part_size=2000, splits={"dev": 0.1})
    write_jsonl(folder / "raw/cut.jsonl", [*sentences(400, 50), *sentences(9, 1), "", *sentences(5, 50)])
    packed = write_jsonl(folder / "raw/packed.jsonl", [*sentences(200, 51), *sentences(3, 7)])
    Path(f"{packed}.gz").write_bytes(gzip.compress(packed.read_bytes() + b"{broken\n"))
    packed.unlink()
    return recipe | {"clean": {"dedup": True, "bad_records": "skip", "max_bad_share": 0.1}} | keys


def comparable(result):
    return {
        key: value
        for key, value in result.items()
        if key not in ("seconds", "output", "report", "dropped_file", "steps")
    }


@pytest.mark.parametrize(
    "keys",
    [
        *({"layout": layout} for layout in LAYOUTS.values()),
        {"tokenizer": {"kind": "bpe", "vocab_size": 300}},
        {"tokenizer": {"kind": "word"}},
    ],
    ids=str,
)
def test_groups_give_the_same_release(tmp_path, make_large, keys):
    recipe = untidy(tmp_path, **keys)
    apart = build(tmp_path, recipe, "output=apart")
    make_large()
    grouped = build(tmp_path, recipe)
    assert released(tmp_path / "out") == released(tmp_path / "apart")
    assert dropped_in(tmp_path / "out") == dropped_in(tmp_path / "apart")
    assert len(dropped_in(tmp_path / "out")) >= 19
    assert comparable(grouped) == comparable(apart)
    assert {stage: grouped["steps"][stage] for stage in ("load", "encode", "write")} == {
        stage: apart["steps"][stage] for stage in ("load", "encode", "write")
    }
    assert whole_release(tmp_path / "out") == apart["release"]


def test_many_buckets_give_the_same_release(tmp_path, make_large, monkeypatch):
    recipe = untidy(tmp_path)
    apart = build(tmp_path, recipe, "output=apart")
    make_large()
    monkeypatch.setattr(shuffle, "KEYS_PER_TASK", 100)
    assert build(tmp_path, recipe)["release"] == apart["release"]
    assert dropped_in(tmp_path / "out") == dropped_in(tmp_path / "apart")


def test_a_corpus_that_grows_large_keeps_its_finished_parts(tmp_path, make_large):
    recipe = untidy(tmp_path)
    build(tmp_path, recipe)
    make_large()
    assert ran(build(tmp_path, recipe)).keys() <= {"dedup"}


def test_an_edit_redoes_one_part_of_its_group_as_plan_says(tmp_path, make_large):
    make_large()
    recipe = untidy(tmp_path)
    first = build(tmp_path, recipe)
    again = build(tmp_path, recipe)
    assert (ran(again), again["steps"]["load"]["cached"]) == ({}, first["steps"]["load"]["ran"])
    edited = tmp_path / "raw/004.jsonl"
    edited.write_text(edited.read_text().replace("4.11", "4.xx"))
    forecast = plan(tmp_path, recipe)
    result = build(tmp_path, recipe)
    assert {stage: ran(result)[stage] for stage in ("load", "encode")} == {"load": 1, "encode": 1}
    assert ran(result)["write"] <= 2
    assert "004.jsonl" in json.dumps(forecast, default=str)
    assert result["release"] == build(tmp_path, recipe, "output=fresh")["release"]


def test_plan_and_a_run_with_fewer_workers_find_the_shuffle_of_a_wider_build(tmp_path):
    recipe = untidy(tmp_path)
    first = build(tmp_path, recipe, workers=64)
    assert first["steps"]["load"]["ran"] > HANDFUL
    assert plan(tmp_path, recipe, workers=1).redo == ()
    assert ran(build(tmp_path, recipe, workers=1)) == {}
    assert build(tmp_path, recipe, "output=narrow", workers=1)["release"] == first["release"]


def test_a_copy_names_its_original_after_that_has_moved(tmp_path, make_large):
    make_large()
    recipe = untidy(tmp_path)
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/001.jsonl", ["a new first line", *sentences(30, 1)])
    build(tmp_path, recipe)
    build(tmp_path, recipe, "output=fresh")
    assert dropped_in(tmp_path / "out") == dropped_in(tmp_path / "fresh")


@pytest.mark.parametrize("harm", [flip, Path.unlink])
def test_damage_all_over_the_store_is_mended_in_one_run(tmp_path, make_large, harm):
    make_large()
    recipe = untidy(tmp_path)
    build(tmp_path, recipe)
    for path in sorted(path for path in (tmp_path / "out/.store/objects").rglob("*") if path.is_file())[::3]:
        if path.stat().st_size:
            harm(path)
    result = build(tmp_path, recipe, "layout.length=24")
    assert whole_release(tmp_path / "out") == result["release"]
    assert result["release"] == build(tmp_path, recipe, "layout.length=24", "output=fresh")["release"]


def test_a_deleted_shard_is_written_again(tmp_path, make_large):
    make_large()
    recipe = untidy(tmp_path)
    first = build(tmp_path, recipe)
    next((tmp_path / "out/shards").rglob("*.npy")).unlink()
    assert ran(build(tmp_path, recipe)) == {"write": 1}
    assert whole_release(tmp_path / "out") == first["release"]


def test_gc_keeps_what_the_parts_of_a_group_need(tmp_path, make_large):
    make_large()
    recipe = untidy(tmp_path)
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/004.jsonl", sentences(30, 40))
    build(tmp_path, recipe)
    assert collect(Folder.at(str(tmp_path / "out")), keep=1).files
    assert ran(build(tmp_path, recipe)) == {}
    write_jsonl(tmp_path / "raw/004.jsonl", sentences(30, 41))
    assert ran(build(tmp_path, recipe))["load"] == 1
    assert len(tokenmill.open(tmp_path / "out"))


def test_gc_keeps_the_figures_that_a_group_has_summed(tmp_path, make_large):
    """Each part uses other ids, so that those which its group uses are in a file of their own."""
    make_large()
    recipe = project(tmp_path, files=0, part_size=200, tokenizer={"kind": "word"})
    for number in range(12):
        write_jsonl(tmp_path / f"raw/{number:03}.jsonl", [f"word{number} " * 20])
    first = build(tmp_path, recipe)
    collect(Folder.at(str(tmp_path / "out")), keep=1)
    again = build(tmp_path, recipe)
    assert (again["release"], ran(again)) == (first["release"], {})
