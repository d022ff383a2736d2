"""A release's own folder, and a copy of one, can be given wherever an output can."""

import pickle
import shutil

import pytest

import tokenmill
from tests.support.building import build
from tests.support.projects import LAYOUTS, flip, project, snapshot
from tests.support.running import in_process, result


def everything_in(dataset):
    rows = [{name: str(value) for name, value in row.items()} for row in dataset]
    batches = [batch["index"].tolist() for batch in dataset.batches(4)]
    return dataset.release, rows, batches, list(map(dataset.trace, range(len(dataset)))), dataset.tokenizer.decode([97])


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["pack", "buckets"])
@pytest.mark.parametrize("folder", ["out/current", "out/releases/{release}", "copy"])
def test_it_opens_verifies_and_is_inspected_as_that_release(tmp_path, layout, folder):
    recipe = project(tmp_path, layout=LAYOUTS[layout], splits={"dev": 0.2}, formats=["npy", "parquet"])
    release = build(tmp_path, recipe)["release"]
    expected, folder = everything_in(tokenmill.open(tmp_path / "out")), tmp_path / folder.format(release=release)
    shutil.copytree(tmp_path / "out/current", tmp_path / "copy")
    if folder.name == "copy":
        shutil.rmtree(tmp_path / "out")
    elif folder.name == release:
        build(tmp_path, recipe, "seed=1")
    before = snapshot(folder)
    assert everything_in(tokenmill.open(folder)) == expected
    assert everything_in(pickle.loads(pickle.dumps(tokenmill.open(folder)))) == expected
    assert result(in_process("verify", folder, "--json"))["problems"] == []
    assert release in in_process("inspect", folder).stdout
    assert snapshot(folder) == before


def test_a_reader_of_current_stays_on_its_release(tmp_path):
    recipe = project(tmp_path)
    build(tmp_path, recipe)
    dataset, expected = tokenmill.open(tmp_path / "out/current"), everything_in(tokenmill.open(tmp_path / "out"))
    build(tmp_path, recipe, "layout.length=8")
    assert everything_in(dataset) == everything_in(pickle.loads(pickle.dumps(dataset))) == expected


def test_damage_to_a_copy_is_named_and_nothing_is_written_into_it(tmp_path):
    build(tmp_path, project(tmp_path))
    copy = shutil.copytree(tmp_path / "out/current", tmp_path / "copy")
    flip(copy / "train/00001.npy")
    before, said = snapshot(copy), in_process("verify", copy, status=1).stdout
    assert "train/00001.npy" in said
    assert "Copy it again." in said
    assert snapshot(copy) == before


def test_an_unknown_release_is_answered_with_those_that_there_are(tmp_path):
    release = build(tmp_path, project(tmp_path, files=1))["release"]
    with pytest.raises(tokenmill.InputError, match=f"`gc` may have removed it. Choose from {release}"):
        tokenmill.open(tmp_path / "out", release="0" * 16)
