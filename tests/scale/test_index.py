"""A release with an index has the rows, traces and dropped records of one that lists its shards."""

import json
import shutil

import numpy as np
import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import LAYOUTS, project, ran, sentences, whole_release
from tests.test_docs_recipes import blocks
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.gc import collect
from tokenmill.releases.why import why
from tokenmill.stages import dropped, indexing, publish


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(publish, "MOST_LISTED", 10)
    monkeypatch.setattr(indexing, "SHARDS_IN_PAGE", 8)
    monkeypatch.setattr(dropped, "_LARGEST_PIECE", 20_000)


def corpus(folder, layout="stream"):
    keys = {"part_size": 4000, "clean": {"dedup": True}, "splits": {"dev": 0.05}, "layout": LAYOUTS[layout]}
    recipe = project(folder, files=2, records=400, **keys)
    write_jsonl(folder / "raw/copies.jsonl", [*sentences(400, 0), *sentences(300, 1)])
    return recipe


def contents(output, split):
    dataset = tokenmill.open(output, split)
    rows = [{name: np.asarray(value).tolist() for name, value in row.items()} for row in dataset]
    return rows, [dataset.trace(row) for row in range(len(dataset))]


def dropped_lines(output):
    return [(output / file.path).read_bytes() for file in tokenmill.open(output).manifest.dropped_files]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_same_rows_in_fewer_shards(tmp_path, monkeypatch, make_large, layout):
    recipe, out, listed = corpus(tmp_path, layout), tmp_path / "out", tmp_path / "listed"
    with monkeypatch.context() as patch:
        patch.setattr(publish, "MOST_LISTED", 1000)
        build(tmp_path, recipe, "output=listed", "formats=[npy, tfrecord]")
    make_large()
    build(tmp_path, recipe, "formats=[npy, tfrecord]")
    ours, theirs = (tokenmill.open(output).manifest for output in (out, listed))
    assert (bool(ours.splits["train"].index), bool(theirs.splits["train"].index)) == (True, False)
    assert json.loads((out / "manifest.json").read_bytes())["splits"]["train"]["shards"] == []
    assert len(ours.splits["dev"].shards) <= len(theirs.splits["dev"].shards) / 2
    reader = {}
    exec(blocks("format.md", "python")[0], reader)
    for split in ("train", "dev"):
        rows, traces = contents(out, split)
        assert (rows, traces) == contents(listed, split)
        read = list(reader["read_rows"](out, split))
        assert [{name: value.tolist() for name, value in row.items()} for row, _ in read] == rows
        assert [places for _, places in read] == [[(span["file"], span["line"]) for span in row] for row in traces]
    assert len(dropped_lines(out)) > 1
    assert b"".join(dropped_lines(out)) == b"".join(dropped_lines(listed))
    for place in (f"{file}.jsonl:{line}" for file in ("001", "copies") for line in range(1, 400, 9)):
        assert why(str(out), place) == why(str(listed), place)
    assert whole_release(out) == ours.release


def test_grouping_does_not_change_the_index(tmp_path, make_large):
    recipe = corpus(tmp_path)
    apart = build(tmp_path, recipe, "output=apart")
    make_large()
    assert build(tmp_path, recipe)["release"] == apart["release"]


def test_it_survives_gc_and_a_copy_of_current_opens(tmp_path, make_large):
    make_large()
    recipe, out = corpus(tmp_path), tmp_path / "out"
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/001.jsonl", sentences(390, 1))
    release = build(tmp_path, recipe)["release"]
    assert collect(Folder.at(str(out)), keep=1).files
    assert (whole_release(out), ran(build(tmp_path, recipe))) == (release, {})
    assert contents(shutil.copytree(out / "current", tmp_path / "copy"), "dev") == contents(out, "dev")


def test_a_list_of_dropped_records_that_is_not_huge_is_one_file(tmp_path, monkeypatch):
    monkeypatch.setattr(dropped, "_LARGEST_PIECE", 1 << 28)
    summary = build(tmp_path, corpus(tmp_path, "stream"))
    assert tokenmill.open(tmp_path / "out").manifest.splits["train"].index
    lines = (tmp_path / "out/current/dropped.jsonl").read_text().splitlines()
    assert len(lines) == sum(summary["records"]["dropped"].values())
