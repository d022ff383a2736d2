"""What a build asks of its workers and of storage, counted. Only the work on parts may grow with the parts."""

import os
import threading
from collections import Counter

import pytest

from tests.support.building import build, write_jsonl
from tests.support.projects import project, ran, sentences
from tokenmill.core.storage.folder import LocalFolder
from tokenmill.engine.job import ThreadExecutor
from tokenmill.sources import digests
from tokenmill.stages import publish


@pytest.fixture
def counts(monkeypatch, make_large):
    """Tasks, requests to storage, and those requests that the flow makes itself."""
    counted = Counter()

    def watch(owner, name, count):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: counted.update(count(*given)) or original(*given))

    def request(*_):
        return {"requests": 1, "the flow's": threading.current_thread() is threading.main_thread()}

    for method in ("read", "read_range", "write", "size"):
        watch(LocalFolder, method, request)
    watch(ThreadExecutor, "submit", lambda _, jobs, store: {"tasks": len(jobs)})
    make_large(groups=6)
    monkeypatch.setattr(publish, "MOST_LISTED", 20)
    monkeypatch.setattr(publish, "_PARTS_IN_SAMPLE", 4)
    return counted


def corpus(folder, parts):
    keys = {"part_size": 2000, "clean": {"dedup": True}, "splits": {"dev": 0.01}}
    return project(folder, files=4, records=parts * 5, **keys)


def test_four_times_the_parts_need_no_more_tasks_and_an_unchanged_run_no_more_requests(tmp_path, counts):
    cold, again = {}, {}
    for parts in (100, 400):
        recipe = corpus(tmp_path / str(parts), parts)
        counts.clear()
        assert 0.8 * parts < build(tmp_path / str(parts), recipe)["steps"]["load"]["ran"] < 1.3 * parts
        cold[parts] = counts.copy()
        counts.clear()
        assert ran(build(tmp_path / str(parts), recipe)) == {}
        again[parts] = counts.copy()
    assert cold[400]["tasks"] <= 1.5 * cold[100]["tasks"] < 150
    assert cold[400]["requests"] <= 4.5 * cold[100]["requests"]
    assert cold[400]["the flow's"] <= 1.5 * cold[100]["the flow's"]
    assert again[400]["requests"] <= 1.5 * again[100]["requests"]


def test_only_the_edited_file_is_read_unless_all_are_to_be_hashed_again(tmp_path, monkeypatch):
    read, measure = [], digests.measure
    monkeypatch.setattr(digests, "measure", lambda path: read.append(os.path.basename(path)) or measure(path))
    monkeypatch.setattr(digests, "_SETTLED_NS", 0)
    recipe = project(tmp_path)

    def files_read(**options):
        read.clear()
        digests._TAKEN_HERE.clear()  # as in a new process
        build(tmp_path, recipe, **options)
        return sorted(read)

    assert (len(files_read()), files_read()) == (3, [])
    edited = tmp_path / "raw/001.jsonl"
    before = edited.stat()
    edited.write_text(edited.read_text().replace("1.11", "1.xx"))
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    write_jsonl(tmp_path / "raw/new.jsonl", sentences(3, 9))
    assert (files_read(), files_read()) == (["001.jsonl", "new.jsonl"], [])
    assert len(files_read(rehash=True)) == 4
