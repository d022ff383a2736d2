"""A cached shard is checked as a source is, before it is published again."""

import os

import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import flip, project, ran, released, sentences, whole_release
from tokenmill.core.storage.folder import Folder
from tokenmill.releases import soundness
from tokenmill.releases.gc import collect


def damage(path):
    """In a way that leaves the size and the modification time as they were."""
    before = os.stat(path)
    flip(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.slow
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("harm", [flip, damage])
def test_a_damaged_shard_is_written_again_and_reaches_no_new_release(tmp_path, make_large, is_large, harm):
    if is_large:
        make_large()
    recipe = project(tmp_path, files=6)
    build(tmp_path, recipe)
    for number in (0, 4):
        harm(tmp_path / f"out/current/train/0000{number}.npy")
    write_jsonl(tmp_path / "raw/new.jsonl", sentences(5, 99))
    made = build(tmp_path, recipe)
    assert (ran(made)["write"], whole_release(tmp_path / "out")) == (3, made["release"])
    build(tmp_path, recipe, "output=clean")
    assert released(tmp_path / "out") == released(tmp_path / "clean")


def test_a_shard_of_an_older_release_is_checked_when_it_comes_back(tmp_path):
    recipe = project(tmp_path)
    first = build(tmp_path, recipe)["release"]
    damage(tmp_path / "out/current/train/00001.npy")
    build(tmp_path, recipe, "layout.length=16")
    assert ran(build(tmp_path, recipe)) == {"write": 1}
    assert whole_release(tmp_path / "out") == first


def test_an_untouched_shard_is_read_only_under_rehash(tmp_path, monkeypatch):
    read, check = [], soundness._check
    monkeypatch.setattr(soundness, "_check", lambda files, store: read.extend(files) or check(files, store))
    recipe = project(tmp_path)
    for number in range(3):
        write_jsonl(tmp_path / f"raw/new{number}.jsonl", sentences(5, 99 + number))
        build(tmp_path, recipe)
        collect(Folder.at(str(tmp_path / "out")), keep=1)
    shards = {file for shard in tokenmill.open(tmp_path / "out").shards.split.shards for file in shard.every_file()}
    assert shards.isdisjoint(read)
    build(tmp_path, recipe, rehash=True)
    assert set(read) > shards
