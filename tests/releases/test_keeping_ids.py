"""Ids must not change under a trained model, whatever has happened to the output or to the corpus."""

import json
import shutil

import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import project, refusal, sentences, whole_release
from tests.support.running import in_process


def tokenizer_in(output):
    return {path.name: path.read_bytes() for path in (output / "current/tokenizer").iterdir()}


def copy_without_links(output):
    """What `rsync -r` makes."""
    copy = output.with_name("copy")
    shutil.copytree(output, copy, ignore=lambda folder, names: [n for n in names if (output / folder / n).is_symlink()])
    shutil.rmtree(output)
    copy.rename(output)


HARMS = {
    "the manifest removed": lambda output: (output / "manifest.json").unlink(),
    "the link removed": lambda output: (output / "current").unlink(),
    "a copy without links": copy_without_links,
}


@pytest.fixture
def recipe(tmp_path):
    return project(tmp_path, tokenizer={"kind": "word"})


@pytest.mark.slow
@pytest.mark.parametrize("harm", HARMS)
def test_the_pins_come_from_the_newest_whole_release(tmp_path, recipe, harm):
    output = tmp_path / "out"
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/second.jsonl", ["words that only the second release has"])
    newest, ids = build(tmp_path, recipe, refit=True)["release"], tokenizer_in(output)
    HARMS[harm](output)
    write_jsonl(tmp_path / "raw/third.jsonl", ["entirely other vocabulary"])
    summary = build(tmp_path, recipe)
    assert (summary["previous"], tokenizer_in(output)) == (newest, ids)
    assert f"newest whole release, {newest}" in summary["notes"][0]
    in_process("gc", output, "--keep", 1)
    assert whole_release(output) == summary["release"]


def test_a_damaged_manifest_gives_way_to_an_older_one_only_if_that_has_the_same_ids(tmp_path, recipe):
    output = tmp_path / "out"
    build(tmp_path, recipe)
    build(tmp_path, recipe, "layout.length=8")
    ids = tokenizer_in(output)
    (output / "manifest.json").write_text("{")
    write_jsonl(tmp_path / "raw/new.jsonl", ["entirely other vocabulary"])
    build(tmp_path, recipe)
    assert tokenizer_in(output) == ids

    build(tmp_path, recipe, refit=True)
    ids = tokenizer_in(output)
    (output / "manifest.json").write_text("{")
    message = refusal(tmp_path, recipe)
    assert "from a backup" in message
    assert "remove" not in message.lower()
    build(tmp_path, recipe | {"output": "other", "tokenizer": {"path": f"{output}/current/tokenizer"}})
    assert tokenizer_in(tmp_path / "other") == ids


def test_a_key_that_we_do_not_know_is_not_called_damage(tmp_path, recipe):
    build(tmp_path, recipe)
    path = tmp_path / "out/manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"later": 1}))
    assert refusal(tmp_path, recipe).endswith("at later, so a newer one may have written it. Upgrade tokenmill.")


def test_a_nightly_window_keeps_its_ids_after_its_last_original_file_has_gone(tmp_path):
    recipe, ids = project(tmp_path, files=0, tokenizer={"kind": "word"}), []
    for day in range(5):
        write_jsonl(tmp_path / f"raw/day{day}.jsonl", sentences(10, day))
        (tmp_path / f"raw/day{day - 2}.jsonl").unlink(missing_ok=True)
        build(tmp_path, recipe)
        ids.append(tokenizer_in(tmp_path / "out"))
    assert ids == ids[:1] * 5


def test_another_corpus_keeps_the_ids(tmp_path, recipe):
    build(tmp_path, recipe)
    first = tokenmill.open(tmp_path / "out").manifest.tokenizers
    write_jsonl(tmp_path / "other.jsonl", sentences(60, 9))
    build(tmp_path, recipe | {"sources": ["other.jsonl"]})
    assert tokenmill.open(tmp_path / "out").manifest.tokenizers == first
