"""Promise 4 at every write and for every stored file. test_kill_it_anywhere.py does the same to real processes."""

import errno
import itertools
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import flip, project, ran, released, sentences, whole_release
from tokenmill.core.storage.folder import Folder, LocalFolder
from tokenmill.releases.gc import collect

KEYS = {"tokenizer": {"kind": "char"}, "clean": {"dedup": True}, "layout": {"kind": "buckets", "count": 2}}
# It makes a run read nearly all that is stored.
CHANGE = ("fields.text.max_length=20", "clean.min_chars=8")


def copy(source, target):
    return shutil.copytree(source, target, symlinks=True)


def test_a_full_disk_at_any_write_leaves_the_last_release_whole(tmp_path, monkeypatch):
    start = tmp_path / "start"
    recipe = project(start, files=1, **KEYS)
    before = build(start, recipe)["release"]
    write_jsonl(start / "raw/new.jsonl", [*sentences(5, 0), "NEW"])
    expected = build(copy(start, tmp_path / "clean"), recipe)["release"]
    write = LocalFolder.write
    for room in itertools.count():
        folder, writes = copy(start, tmp_path / str(room)), itertools.count()

        def write_while_there_is_room(self, path, buffers, room=room, writes=writes):
            if next(writes) >= room:
                raise OSError(errno.ENOSPC, "No space left on device", path)
            write(self, path, buffers)

        with monkeypatch.context() as patch:
            patch.setattr(LocalFolder, "write", write_while_there_is_room)
            try:
                build(folder, recipe)
                break
            except OSError as error:
                is_published = error.filename.endswith("report.html")
        assert whole_release(folder / "out") == (expected if is_published else before)
        assert build(folder, recipe)["release"] == whole_release(folder / "out") == expected
    assert room > 30


@pytest.mark.parametrize("harm", [flip, lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_any_one_store_file_can_be_lost_or_damaged(tmp_path, harm):
    start = tmp_path / "start"
    recipe = project(start, files=1, **KEYS)
    before = build(start, recipe)["release"]
    clean = build(copy(start, tmp_path / "clean"), recipe, *CHANGE)
    stored = sorted(path.relative_to(start) for path in (start / "out/.store").rglob("*") if path.is_file())
    assert len(stored) > 20
    mended = 0
    for number, path in enumerate(stored):
        folder = copy(start, tmp_path / str(number))
        harm(folder / path)
        assert whole_release(folder / "out") == before
        result = build(folder, recipe, *CHANGE)
        assert result["release"] == whole_release(folder / "out") == clean["release"]
        extra = Counter(ran(result)) - Counter(ran(clean))
        assert extra.total() <= 1 or extra == {"load": 1, "encode": 1}, path  # lost ids need their text again
        mended += bool(extra)
    assert mended >= 5


def test_a_store_that_is_gone_or_wholly_damaged_costs_time_but_not_the_ids(tmp_path):
    recipe = project(tmp_path, **KEYS | {"tokenizer": {"kind": "word"}})
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/new.jsonl", ["words that a new tokenizer would have"])
    expected = build(tmp_path, recipe, *CHANGE)["release"]
    shutil.rmtree(tmp_path / "out/.store")
    assert whole_release(tmp_path / "out") == expected
    assert "tokenizer" not in ran(build(tmp_path, recipe))
    for path in (tmp_path / "out/.store/objects").glob("*/*"):
        flip(path)
    assert build(tmp_path, recipe, *CHANGE)["release"] == whole_release(tmp_path / "out") == expected


def test_builds_gc_and_a_reader_all_at_once(tmp_path):
    recipe = project(tmp_path, files=8)
    lengths = [32, 20, 24, 28]
    expected = {build(tmp_path, recipe, "output=clean", f"layout.length={n}")["release"] for n in lengths}
    build(tmp_path, recipe)
    with ThreadPoolExecutor(4) as pool:
        runs = [
            pool.submit(build, tmp_path, tmp_path / "recipe.yaml", f"layout.length={n}") for n in [*lengths[1:], 20]
        ]
        while not all(run.done() for run in runs):
            collect(Folder.at(str(tmp_path / "out")), keep=4)
            dataset = tokenmill.open(tmp_path / "out")
            assert dataset.release in expected
            assert dataset[-1]["length"] > 0
    assert {run.result()["release"] for run in runs} <= expected
    length = tokenmill.open(tmp_path / "out").manifest.layout.length
    build(tmp_path, recipe, "output=clean", f"layout.length={length}")
    assert whole_release(tmp_path / "out") == whole_release(tmp_path / "clean")
    assert released(tmp_path / "out") == released(tmp_path / "clean")
