"""A process hashes a file once, and never gives an old digest for new content."""

import os
import time

import pytest

from tests.support.running import eventually
from tokenmill.core.storage.folder import digest_of
from tokenmill.sources import digests, find_files
from tokenmill.sources.settings import Source


def fingerprint(path):
    (file,) = find_files(Source(path=path.name), str(path.parent), exclude=[], workers=1).files
    return file.fingerprint


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"old")
    return tmp_path / "a.txt"


@pytest.fixture
def readings(monkeypatch):
    paths, measure = [], digests.measure
    monkeypatch.setattr(digests, "measure", lambda path: paths.append(path) or measure(path))
    return paths


@pytest.fixture
def an_hour_later(monkeypatch):
    monkeypatch.setattr(digests, "time_ns", lambda: time.time_ns() + 3600 * 10**9)


def test_a_settled_file_is_read_once(path, readings, an_hour_later):
    assert fingerprint(path) == fingerprint(path) == digest_of(b"old")
    assert len(readings) == 1


def test_a_file_that_was_just_written_is_read_again(path, readings, monkeypatch):
    os.utime(path, (0, 0))
    monkeypatch.setattr(digests, "time_ns", lambda: path.stat().st_ctime_ns + 10**9)
    assert fingerprint(path) == fingerprint(path)
    assert len(readings) == 2


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(path, an_hour_later):
    before = path.stat()
    assert fingerprint(path) == digest_of(b"old")

    def edited_in_a_later_tick():
        path.write_bytes(b"new")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return path.stat().st_ctime_ns != before.st_ctime_ns

    eventually(edited_in_a_later_tick)
    assert fingerprint(path) == digest_of(b"new")
