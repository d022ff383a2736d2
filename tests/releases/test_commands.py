"""`releases`, `diff`, `rollback` and `--release`, with shards that are listed and with shards in a binary index."""

import itertools
import pickle
import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import flip, project, ran, refusal, released, sentences, snapshot, whole_release
from tests.support.running import in_process, result, without_server

pytestmark = pytest.mark.slow

INJECTED = Path(__file__).parents[1] / "promises/injected"


@pytest.fixture(params=["listed", "indexed"])
def recipe(request, tmp_path, monkeypatch):
    if request.param == "indexed":
        monkeypatch.setattr("tokenmill.stages.publish.MOST_LISTED", 1)
    yield project(tmp_path, files=2, part_size=300)
    assert bool(tokenmill.open(tmp_path / "out").manifest.splits["train"].index) == (request.param == "indexed")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def said(*arguments):
    return result(in_process(*arguments, "--json"))


def grow(folder, recipe, number, *overrides, **options):
    write_jsonl(folder / f"raw/{number:03}.jsonl", sentences(20, number))
    return build(folder, recipe, *overrides, **options)


def test_releases_are_listed_newest_first_with_what_changed(tmp_path, recipe, out):
    began = datetime.now(UTC).replace(microsecond=0)
    built = [build(tmp_path, recipe), grow(tmp_path, recipe, 2), build(tmp_path, recipe, "layout.length=8")][::-1]
    entries = said("releases", out)
    assert [(one["release"], one["records"], one["tokens"]) for one in entries] == [
        (one["release"], one["records"]["kept"], one["tokens"]["written"]) for one in built
    ]
    assert [one["current"] for one in entries] == [True, False, False]
    assert all(began <= datetime.fromisoformat(one["time"]) <= datetime.now(UTC) for one in entries)
    assert said("releases", out / "current") == entries
    shown = in_process("releases", out).stdout
    assert shown.index("layout.length 32 → 8") < shown.index("1 file added: raw/002.jsonl") < shown.index("the first")


def test_releases_of_an_older_version_have_no_announcement_and_can_be_rolled_back(tmp_path, recipe, out):
    first, second = build(tmp_path, recipe)["release"], grow(tmp_path, recipe, 2)["release"]
    for path in [*out.glob("releases/*/announcement.json"), *out.glob("releases/*/report.html")]:
        path.unlink()
    assert said("rollback", out)["release"] == first
    assert [(one["release"], one["current"]) for one in said("releases", out)] == [(second, False), (first, True)]
    assert second not in (out / "report.html").read_text()


def test_diff_gives_keys_files_and_counts(tmp_path, recipe, out):
    recipe["sources"] = [{"path": "raw/000.jsonl", "name": "a"}, {"path": "raw/00[1-9].jsonl", "name": "b"}]
    old = build(tmp_path, recipe | {"splits": {"dev": 0.3}})
    write_jsonl(tmp_path / "raw/002.jsonl", ["x", "y", "a new text"])
    new = build(tmp_path, recipe | {"splits": {"dev": 0.3}, "clean": {"min_chars": 2}})
    found = said("diff", out)
    assert (found["old"], found["new"]) == (old["release"], new["release"])
    assert list(found["keys"]) == ["clean.min_chars"]
    assert found["files"] == {"raw/002.jsonl": "added"}
    assert {name: counts["records"] for name, counts in found["sources"].items()} == {
        "a": {"old": 20, "new": 20},
        "b": {"old": 20, "new": 21},
    }
    assert {name: counts["rows"]["new"] for name, counts in found["splits"].items()} == new["rows"]
    assert sum(counts["tokens"]["old"] for counts in found["splits"].values()) == old["tokens"]["written"]
    assert found["reasons"] == {"too_short": {"old": 0, "new": 2}}
    assert (found["ids_moved"], found["splits_moved"]) == (False, False)
    assert said("diff", out, old["release"]) == said("diff", out, old["release"], new["release"]) == found
    assert said("diff", out, new["release"], old["release"])["files"] == {"raw/002.jsonl": "removed"}
    assert "No id has moved.\nNo record has moved between splits." in in_process("diff", out).stdout


def test_diff_says_when_ids_or_splits_have_moved(tmp_path, recipe, out):
    recipe |= {"tokenizer": {"kind": "bpe", "vocab_size": 270}, "splits": {"dev": 0.3}, "layout": {"kind": "records"}}

    def in_dev():
        dev = tokenmill.open(out, "dev")
        return {(span["file"], span["line"]) for row in range(len(dev)) for span in dev.trace(row)}

    build(tmp_path, recipe)
    before = in_dev()
    build(tmp_path, recipe, "seed=1")
    found = said("diff", out)
    assert (found["ids_moved"], found["splits_moved"]) == (False, True)
    assert found["moves"] == [
        f"Splits have moved: {len(in_dev() - before)} records went from train to a held-out split.",
        f"Splits have moved: {len(before - in_dev())} records went from a held-out split to train.",
    ]
    build(tmp_path, recipe, "seed=1", "tokenizer.vocab_size=280")
    found = said("diff", out)
    assert (found["ids_moved"], found["splits_moved"]) == (True, False)


def test_rollback_goes_back_one_at_a_time_and_warns(tmp_path, recipe, out):
    states = []
    for number in (2, 3, 4):
        states.append((grow(tmp_path, recipe, number)["release"], released(out), (out / "report.html").read_bytes()))
    for (release, files, page), (later, *_) in zip(states[1::-1], states[:0:-1], strict=True):
        done = in_process("rollback", out)
        assert f"made release {later} would publish it again" in done.stderr
        assert (whole_release(out), released(out), (out / "report.html").read_bytes()) == (release, files, page)
    assert "there is no release from before" in in_process("rollback", out, status=2).stderr
    assert [one["current"] for one in said("releases", out)] == [False, False, True]
    again = build(tmp_path, recipe)
    assert (again["release"], again["previous"], ran(again)) == (states[2][0], states[0][0], {})
    assert said("rollback", out, states[1][0])["release"] == whole_release(out) == states[1][0]
    assert said("gc", out)["kept"] == [whole_release(out)] == [states[1][0]]


def test_pins_and_checks_go_by_the_release_that_was_rolled_back_to(tmp_path, recipe, out):
    recipe |= {"tokenizer": {"kind": "bpe", "vocab_size": 290}, "checks": {"max_shrink": 0.2}}
    first = build(tmp_path, recipe)["release"]
    tokenizer = snapshot(out / "current/tokenizer")
    write_jsonl(tmp_path / "raw/000.jsonl", ["zzzz yyyy"])
    build(tmp_path, recipe, refit=True, force=True)
    assert snapshot(out / "current/tokenizer") != tokenizer
    in_process("rollback", out)
    assert f"where release {first} has" in refusal(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/000.jsonl", sentences(40, 7))
    assert build(tmp_path, recipe)["previous"] == first
    assert snapshot(out / "current/tokenizer") == tokenizer


def test_a_release_that_is_unknown_or_not_whole_is_not_made_current(tmp_path, recipe, out):
    first = build(tmp_path, recipe)["release"]
    own = tokenmill.open(out).files("npy")[0]
    second = build(tmp_path, recipe, "layout.length=8")["release"]
    assert "Choose from" in in_process("rollback", out, "../../etc", status=2).stderr
    flip(own)
    in_process("verify", out, "--release", first, status=1)
    assert "was not made current" in in_process("rollback", out, status=2).stderr
    Path(own).unlink()
    (out / ".damaged.json").unlink()
    assert "was not made current" in in_process("rollback", out, status=2).stderr
    assert whole_release(out) == second


def test_a_release_with_a_damaged_manifest_is_listed_and_can_be_left(tmp_path, recipe, out):
    first = build(tmp_path, recipe)["release"]
    grow(tmp_path, recipe, 2)
    flip(out / "manifest.json", 0)
    assert [one["records"] for one in said("releases", out)] == [None, 40]
    assert said("rollback", out, first)["release"] == whole_release(out) == first


@pytest.mark.parametrize("command", ["releases", "diff", "rollback"])
def test_a_folder_that_is_no_output_is_refused_and_left_alone(tmp_path, out, command):
    build(tmp_path, project(tmp_path))
    shutil.copytree(out / "current", tmp_path / "copy")
    before = snapshot(tmp_path)
    assert "no dataset here" in in_process(command, tmp_path / "raw", status=2).stderr
    assert "one release" in in_process(command, tmp_path / "copy", status=2).stderr
    assert snapshot(tmp_path) == before


def test_a_rollback_that_is_killed_anywhere_leaves_one_whole_release_or_the_other(tmp_path, out):
    recipe = project(tmp_path)
    first, second = build(tmp_path, recipe)["release"], grow(tmp_path, recipe, 3)["release"]
    script = (
        "import sys; from tokenmill.releases import rollback as r; r.roll_back(r.Folder.at(sys.argv[1]), sys.argv[2])"
    )
    seen = []
    for point in itertools.count(1):
        env = without_server(tmp_path / "home", PYTHONPATH=INJECTED, FAULT_FOLDER=out, FAULT_AT=point)
        status = subprocess.run([sys.executable, "-c", script, out, first], env=env).returncode
        seen.append(whole_release(out))
        if not status:
            break
        assert status == -signal.SIGKILL
        assert [one["release"] for one in said("releases", out)] == [second, first]
        assert said("rollback", out, second)["release"] == whole_release(out)
    assert [release for release, _ in itertools.groupby(seen)] == [second, first]


def test_every_command_that_reads_takes_a_release(tmp_path, recipe, out):
    first = build(tmp_path, recipe)["release"]
    commands = [["inspect"], ["verify"], ["trace", "--row", "3"], ["why", "000.jsonl:9"]]
    before = [said(command, out, *options) for command, *options in commands]
    said("export", out, "--format", "bin", "--to", tmp_path / "before")
    grow(tmp_path, recipe, 2, "layout.length=8")
    assert [said(command, out, *options, "--release", first) for command, *options in commands] == before
    said("export", out, "--format", "bin", "--to", tmp_path / "after", "--release", first)
    assert snapshot(tmp_path / "after") == snapshot(tmp_path / "before")
    for command, *options in commands:
        assert "no release 'abc' here" in in_process(command, out, *options, "--release", "abc", status=2).stderr


@pytest.mark.parametrize("format", ["bin", "llmc", "megatron"])
def test_an_export_has_the_ids_of_every_shard(tmp_path, recipe, out, format):
    recipe["sources"] = ["raw/000.jsonl", "raw/001.jsonl"]
    build(tmp_path, recipe)
    files = said("export", out, "--format", format, "--to", tmp_path / "to")["files"]["train"]
    found = [np.fromfile(path, np.uint16, offset=1024 * (format == "llmc")) for path in files if path.endswith(".bin")]
    texts = sentences(20, 0) + sentences(20, 1)
    assert np.concatenate(found).tolist() == [token for text in texts for token in (*text.encode(), 256)]


@pytest.mark.parametrize(
    "read",
    [
        lambda ds: ds[0],
        lambda ds: next(ds.batches()),
        lambda ds: ds.trace(0),
        lambda ds: ds.tokenizer,
        lambda ds: pickle.loads(pickle.dumps(ds))[0],
    ],
    ids=["row", "batch", "trace", "tokenizer", "another process"],
)
def test_a_reader_whose_release_gc_has_removed_is_told_so(tmp_path, recipe, out, read):
    first = build(tmp_path, recipe)["release"]
    ds = tokenmill.open(out)
    build(tmp_path, recipe, "layout={kind: pack, length: 8}", "tokenizer={kind: char}", "splits={dev: 0.2}")
    in_process("gc", out)
    with pytest.raises(tokenmill.InputError, match=f"{first}.*gc`") as error:
        read(ds)
    assert "damaged" not in str(error.value)


@pytest.mark.parametrize(
    ("file", "operator", "contents"),
    [
        ("helper.py", {"kind": "filter", "function": "own.py:f"}, ["LEAST = 1", "LEAST = 9"]),
        ("exam.jsonl", {"kind": "decontaminate", "against": "exam.jsonl"}, ['{"text": "owl"}', '{"text": "wren"}']),
    ],
)
def test_plan_and_diff_name_an_edited_function_or_benchmark(tmp_path, out, file, operator, contents):
    (tmp_path / "own.py").write_text("from helper import LEAST\nf = lambda record: len(record['text']) >= LEAST")
    recipe, key = project(tmp_path, process=[operator]), f"process.0.contents.{file}"
    (tmp_path / file).write_text(contents[0])
    build(tmp_path, recipe)
    (tmp_path / file).write_text(contents[1])
    assert {redo["why"] for redo in said("plan", tmp_path / "recipe.yaml")["redo"]} == {f"{key} changed"}
    build(tmp_path, recipe)
    assert list(said("diff", out)["keys"]) == [key]
