"""Promise 1: the same recipe, inputs and pins give the same shards, however the build is run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.building import build, write_jsonl, write_recipe
from tests.support.projects import LAYOUTS, project, ran, released, sentences

BUSY = {"part_size": 1500, "splits": {"dev": 0.2}, "clean": {"dedup": True}, "formats": ["npy", "tfrecord"]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_number_of_workers_changes_no_byte(tmp_path, layout):
    recipe = project(tmp_path, records=50, layout=LAYOUTS[layout], tokenizer={"vocab_size": 300}, **BUSY)
    one = build(tmp_path, recipe, "output=one", workers=1)
    five = build(tmp_path, recipe, "output=five", workers=5)
    assert one["steps"]["load"]["ran"] > 5, "a large file must be shared among the workers"
    assert released(tmp_path / "one") == released(tmp_path / "five")
    assert one["release"] == five["release"]


def test_another_process_in_another_folder_makes_the_same_release_and_shares_the_cache(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    path = write_recipe(here, project(here, tokenizer={"kind": "word"}, part_size=500, clean={"dedup": True}))
    shutil.copytree(here, there)
    script = "import sys; from tests.support.building import build; print(build('.', sys.argv[1])['release'])"
    done = subprocess.run(
        [sys.executable, "-c", script, there / path.name],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert build(here, path)["release"] == done.stdout.strip()
    assert ran(build(there, there / path.name)) == {}


EDITS = st.tuples(st.sampled_from(["write", "append", "remove", "rename"]), st.integers(1, 4), st.integers(0, 5))


@settings(max_examples=8)
@given(st.lists(EDITS, min_size=1, max_size=4), st.sampled_from(sorted(LAYOUTS)))
def test_any_history_of_edits_ends_in_a_clean_builds_bytes(tmp_path_factory, edits, layout):
    folder = tmp_path_factory.mktemp("history")
    recipe = project(folder, layout=LAYOUTS[layout], **BUSY)
    build(folder, recipe)
    for action, number, seed in edits:
        path = folder / f"raw/{number:03}.jsonl"
        if action == "write" or not path.exists():
            write_jsonl(path, sentences(25, seed))  # some of these repeat another file
        elif action == "append":
            path.write_bytes(path.read_bytes() + b'{"text": "one more"}\n')
        elif action == "remove":
            path.unlink()
        else:
            path.rename(path.with_name(f"!{seed}.jsonl"))
        last = build(folder, recipe)
    assert build(folder, recipe, "output=clean")["release"] == last["release"]
    assert released(folder / "out") == released(folder / "clean")


def test_with_a_pinned_tokenizer_the_bytes_are_a_clean_builds_with_that_tokenizer(tmp_path):
    recipe = project(tmp_path, tokenizer={"vocab_size": 300})
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/new.jsonl", ["quite different words"] * 50)
    build(tmp_path, recipe)
    build(tmp_path, recipe | {"output": "clean", "tokenizer": {"path": "out/current/tokenizer"}})
    assert released(tmp_path / "out") == released(tmp_path / "clean")
