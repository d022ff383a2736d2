"""Publishing, `verify` and `gc`, through the commands that users have."""

import json
import os
import shutil
import uuid
from pathlib import Path

import numpy as np
import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import flip, project, ran, refusal, released, sentences, snapshot, whole_release
from tests.support.running import in_process, result
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.gc import collect


def rows_in(dataset):
    return [row["input_ids"].tolist() for row in dataset]


def edit_manifest(output, change):
    manifest = json.loads((output / "manifest.json").read_text())
    change(manifest)
    (output / "manifest.json").write_text(json.dumps(manifest))


def test_current_holds_exactly_the_releases_shards_and_an_open_reader_keeps_its_own(tmp_path):
    output, recipe = tmp_path / "out", project(tmp_path, splits={"dev": 0.3}, formats=["npy", "tfrecord"])
    first = build(tmp_path, recipe)["release"]
    reader, rows = tokenmill.open(output), rows_in(tokenmill.open(output))
    (tmp_path / "raw/000.jsonl").unlink()
    build(tmp_path, recipe, "splits={}", "formats=npy", "layout.length=8")
    assert sorted(os.listdir(output / "current/train")) == ["00000.npy", "00001.npy"]
    assert not (output / "current/dev").exists()
    globbed = np.concatenate([np.load(path) for path in sorted(output.glob("current/train/*"))])
    assert globbed.tolist() == rows_in(tokenmill.open(output))
    assert rows_in(reader) == rows_in(tokenmill.open(output, release=first)) == rows


def test_new_data_or_a_new_count_of_buckets_rewrites_no_shard(tmp_path):
    recipe = project(tmp_path, layout={"kind": "buckets"})
    build(tmp_path, recipe)
    assert ran(build(tmp_path, recipe, "layout.count=2")) == {}
    assert len(tokenmill.open(tmp_path / "out").manifest.splits["train"].buckets) == 2
    write_jsonl(tmp_path / "raw/new.jsonl", ["long " * 50])
    assert ran(build(tmp_path, recipe)) == {"load": 1, "encode": 1, "window": 1, "bucket": 1, "write": 1}


def test_a_copy_made_without_links_is_a_dataset_that_can_be_built_on(tmp_path):
    recipe = project(tmp_path)
    release = build(tmp_path, recipe)["release"]
    shutil.copytree(tmp_path / "out", tmp_path / "copy")
    assert whole_release(tmp_path / "copy") == release
    later = build(tmp_path, recipe, "output=copy", "layout.length=8")
    assert (whole_release(tmp_path / "copy"), set(ran(later))) == (later["release"], {"window", "write"})


def test_an_output_at_a_url(tmp_path):
    url = f"memory://{uuid.uuid4().hex}/out"
    recipe = project(tmp_path, output=url)
    first = build(tmp_path, recipe)["release"]
    assert ran(build(tmp_path, recipe)) == {}
    second = build(tmp_path, recipe, "layout.length=8")["release"]
    assert whole_release(url) == second == build(tmp_path, recipe, "layout.length=8", "output=out")["release"]
    collected = collect(Folder.at(url), keep=1)
    assert (collected.kept, collected.files) == ([second, first], 0), "with no locks, all under a day old stays"


def test_verify_names_each_harmed_shard_and_the_next_run_makes_just_those(tmp_path):
    output, recipe = tmp_path / "out", project(tmp_path, files=6, formats="tfrecord")
    release, shards = build(tmp_path, recipe)["release"], released(output)
    assert "is whole" in in_process("verify", output).stdout
    files = tokenmill.open(output).files("tfrecord")
    flip(files[1], 40)
    os.truncate(files[2], np.load(output / "current/index/train/00002.offsets.npy")[1])
    os.unlink(files[3])
    (output / "current/train/00004.tfrecord").unlink()
    problems = result(in_process("verify", output, "--json", status=1))["problems"]
    assert len(problems) == 4
    for number, (problem, cause) in enumerate(
        zip(problems, ["damaged", "bytes", "missing", "missing"], strict=True), 1
    ):
        assert f"current/train/0000{number}.tfrecord" in problem
        assert cause in problem
    assert ran(build(tmp_path, recipe)) == {"write": 3}
    assert (whole_release(output), released(output)) == (release, shards)
    assert ran(build(tmp_path, recipe)) == {}


@pytest.mark.slow
def test_any_file_of_a_release_is_verified_and_mended(tmp_path):
    output = tmp_path / "out"
    recipe = project(tmp_path, files=1, tokenizer={"kind": "char"}, layout={"kind": "buckets"}, clean={"min_chars": 9})
    release, files = build(tmp_path, recipe)["release"], sorted((output / "shards").iterdir())
    assert {"plan", "origins", "order", "inputs.json", "dropped.jsonl"} < {f.name.partition(".")[2] for f in files}
    for path in files:
        flip(path)
        assert path.name in in_process("verify", output, status=1).stdout
        assert build(tmp_path, recipe)["release"] == whole_release(output) == release


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest["splits"]["train"].update(rows=1), "gives train 1 rows"),
        (lambda manifest: manifest["splits"]["train"]["shards"][0].update(tokens=1), "but its plan has"),
        (lambda manifest: manifest["ledger"]["records"].update(read=1), "does not balance"),
        (lambda manifest: manifest["columns"][0].update(pad=1), "edited or damaged"),
    ],
)
def test_verify_checks_the_manifests_counts(tmp_path, change, message):
    build(tmp_path, project(tmp_path, files=1))
    edit_manifest(tmp_path / "out", change)
    assert message in in_process("verify", tmp_path / "out", status=1).stdout


def rename_key(entries, name):
    entries[name] = entries.pop(next(iter(entries)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(version=4), "version 4 is newer than this tokenmill reads"),
        (lambda manifest: manifest["inputs"].update(path="../raw/000.jsonl"), "points outside"),
        (lambda manifest: manifest["inputs"].update(path="/raw/000.jsonl"), "points outside"),
        (lambda manifest: manifest["inputs"].update(path="memory://a/b"), "points outside"),
        (lambda manifest: rename_key(manifest["splits"], "../../raw"), "damaged at splits"),
        (lambda manifest: rename_key(manifest["tokenizers"]["tokenizer"]["files"], "../../a"), "damaged at tokenizers"),
    ],
)
def test_a_manifest_that_is_newer_or_points_outside_is_refused_by_everything(tmp_path, change, message):
    output, recipe = tmp_path / "out", project(tmp_path, files=1)
    build(tmp_path, recipe)
    edit_manifest(output, change)
    with pytest.raises(tokenmill.InputError, match=message):
        tokenmill.open(output)
    assert message in refusal(tmp_path, recipe)
    for command in ("inspect", "verify", "gc"):
        assert message in in_process(command, output, status=2).stderr


@pytest.mark.slow
def test_gc_keeps_the_last_releases_what_they_were_built_from_and_strangers_files(tmp_path):
    output, releases = tmp_path / "out", []
    recipe = project(tmp_path, files=1, tokenizer={"kind": "word"})
    for seed in (1, 2, 3, 1):
        write_jsonl(tmp_path / "raw/changing.jsonl", sentences(20, seed))
        releases.append(build(tmp_path, recipe)["release"])
    strangers = [output / name for name in ("notes.txt", "shards/mine.npy", "releases/README", ".store/objects/mine")]
    for path in strangers:
        path.write_text("mine")
    before = snapshot(output)
    dry = result(in_process("gc", output, "--keep", 2, "--dry-run", "--json"))
    assert snapshot(output) == before
    assert result(in_process("gc", output, "--keep", 2, "--json")) == dry
    assert (dry["kept"], dry["removed"]) == ([releases[0], releases[2]], [releases[1]])
    gone = [name for name in before.keys() - snapshot(output).keys() if not name.startswith("releases/")]
    assert (dry["files"], dry["size"]) == (len(gone), sum(len(before[name]) for name in gone))
    assert {Path(name).parts[0] for name in gone} == {"shards", ".store"}
    assert all(path.exists() for path in strangers)
    assert whole_release(output) == releases[0]
    with pytest.raises(tokenmill.InputError, match="no release"):
        tokenmill.open(output, release=releases[1])

    write_jsonl(tmp_path / "raw/changing.jsonl", sentences(20, 3))
    assert ran(build(tmp_path, recipe)) == {}
    in_process("gc", output)
    assert set(ran(build(tmp_path, recipe, "layout.length=8"))) == {"window", "write"}


def test_gc_removes_what_a_killed_run_has_half_written(tmp_path):
    build(tmp_path, project(tmp_path, files=1))
    folders = ["", "shards", "releases", "current", "trained/any", ".store/objects/00"]
    for folder in folders:
        write_jsonl(tmp_path / "out" / folder / f".partial-{uuid.uuid4().hex}", ["half"])
    assert result(in_process("gc", tmp_path / "out", "--json"))["files"] == len(folders)
    assert not list(tmp_path.rglob(".partial-*"))
    assert whole_release(tmp_path / "out")


def test_gc_refuses_what_is_no_dataset_and_never_drops_the_current_release(tmp_path):
    assert "no dataset here" in in_process("gc", tmp_path, status=2).stderr
    assert list(tmp_path.iterdir()) == []
    build(tmp_path, project(tmp_path, files=1))
    assert "always stays" in in_process("gc", tmp_path / "out", "--keep", 0, status=2).stderr
