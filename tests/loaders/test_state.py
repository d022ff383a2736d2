"""A saved state resumes whenever the rows are the same, whatever the release is called."""

import shutil

import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import LAYOUTS, project, sentences
from tokenmill.core.errors import InputError
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.gc import collect


def batches_of(output):
    return tokenmill.open(output).batches(batch_size=2)


def state_and_rest(output):
    batches = batches_of(output)
    batches.skip(3)
    return batches.state_dict(), [batch["index"].tolist() for batch in batches]


def resumed(output, state):
    batches = batches_of(output)
    batches.load_state_dict(state)
    return [batch["index"].tolist() for batch in batches]


@pytest.mark.slow
@pytest.mark.parametrize("most_listed", [1000, 1], ids=["listed", "indexed"])
@pytest.mark.parametrize("layout", ["stream", "lanes", "buckets"])
def test_another_release_with_the_same_rows_resumes(tmp_path, monkeypatch, layout, most_listed):
    monkeypatch.setattr("tokenmill.stages.publish.MOST_LISTED", most_listed)
    recipe, out = project(tmp_path, part_size=300, layout=LAYOUTS[layout]), tmp_path / "out"
    if layout == "lanes":
        recipe["layout"] = recipe["layout"] | {"lanes": 2}
    build(tmp_path, recipe)
    state, rest = state_and_rest(out)
    (tmp_path / "raw").rename(tmp_path / "moved")
    changes = ["sources.0.path=moved", "checks.min_records=1", "formats=[parquet, npy]", "documents=jsonl"]
    assert build(tmp_path, recipe, *changes)["release"] != state["release"]
    collect(Folder.at(str(out)), keep=1)
    assert resumed(out, state) == rest
    assert resumed(shutil.copytree(out / "current", tmp_path / "copy"), state) == rest


def test_other_tokens_in_as_many_rows_are_refused(tmp_path):
    recipe, out = project(tmp_path), tmp_path / "out"
    build(tmp_path, recipe)
    state, _ = state_and_rest(out)
    write_jsonl(tmp_path / "raw/001.jsonl", [text.replace("ka", "ko") for text in sentences(20, 1)])
    build(tmp_path, recipe)
    assert len(tokenmill.open(out)) == len(tokenmill.open(out, release=state["release"]))
    with pytest.raises(InputError, match="other data"):
        resumed(out, state)


def test_a_state_of_version_1_resumes_while_its_release_says_what_the_rows_were(tmp_path):
    recipe, out = project(tmp_path), tmp_path / "out"
    build(tmp_path, recipe)
    state, rest = state_and_rest(out)
    state = {key: value for key, value in state.items() if key != "digests"} | {"version": 1}
    assert resumed(out, state) == rest
    build(tmp_path, recipe, "checks.min_records=1")
    assert resumed(out, state) == rest
    build(tmp_path, recipe, "layout.length=16")
    with pytest.raises(InputError, match="other data"):
        resumed(out, state)
