"""A source whose files are named for several splits is refused, and no other."""

import pytest

import tokenmill
from tests.sources.archiving import tar_of, zip_of
from tests.support.building import build, write_jsonl
from tests.support.projects import project, refusal, sentences
from tests.support.running import in_process
from tokenmill.sources.held_out import several_splits


@pytest.mark.parametrize(
    ("paths", "format"),
    [
        ("data/train-00000-of-00002.parquet data/test-00000-of-00001-9f3ab1c07d2e.parquet data/more.parquet", None),
        ("train/0.jsonl train/1.jsonl validation/0.jsonl extra/0.jsonl", None),
        ("en/c4-train.00000.json.gz en/c4-validation.00000.json.gz", None),
        ("wiki.train.raw wiki.valid.raw", "lines"),
        ("eng.train eng.testa", "conll"),
        ("TrainData.csv test_set.csv", None),
        ("dev.jsonl test.jsonl", None),
        ("train1.txt test.txt a.txt b.txt c.txt", None),
        ("train/a.jsonl test.jsonl", None),
        ("reviews/train/pos/1.txt reviews/train/neg/2.txt reviews/test/pos/1.txt", "file"),
        ("news-train/sport/4711 news-test/sport/4712", "file"),
    ],
)
def test_a_published_dataset(paths, format):
    assert several_splits(paths.split(), format)


@pytest.mark.parametrize(
    ("paths", "format"),
    [
        ("train-0.jsonl train-1.jsonl", None),
        ("val.jsonl dev.jsonl", None),
        ("test/train/a.jsonl test/train/b.jsonl", None),
        ("latest.jsonl contest.jsonl trains.jsonl devices.jsonl", None),
        ("the_train_robbery.txt acid_test.txt", None),
        ("train_times.csv blood_test.csv recipes.csv", None),
        ("train.py test.py", "file"),
        ("train/run.py test/run.py", "lines"),
        ("src/a.c src/b.c test/data.json dev/notes.txt requirements-dev.txt Makefile README", "file"),
    ],
)
def test_files_that_only_have_such_words(paths, format):
    assert several_splits(paths.split(), format) is None


def test_the_remedies_work(tmp_path):
    for seed, split in enumerate(["train", "test"]):
        write_jsonl(tmp_path / f"raw/{split}-0.jsonl", sentences(20, seed))
    recipe = project(tmp_path, files=0, splits={}, layout={"kind": "records"})
    assert "several splits (raw/test-0.jsonl" in refusal(tmp_path, recipe)
    apart = [{"path": f"raw/{split}-*", "split": split} for split in ("train", "test")]
    build(tmp_path, recipe | {"sources": apart})
    assert [len(tokenmill.open(tmp_path / "out", split=split)) for split in ("train", "test")] == [20, 20]
    build(tmp_path, recipe | {"sources": [{"path": "raw", "split": "train"}], "output": "all"})
    assert len(tokenmill.open(tmp_path / "all")) == 40


@pytest.mark.parametrize(("name", "pack"), [("a.tar", tar_of), ("a.zip", zip_of)])
def test_the_members_of_an_archive(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack({"set/train.txt": "an owl", "set/test.txt": "a cat", "README": "both"}))
    recipe = project(tmp_path, files=0, splits={}, sources=[name], layout={"kind": "records"})
    assert refusal(tmp_path, recipe).startswith(f"{name}: this archive's files are named for several splits")
    assert build(tmp_path, recipe | {"sources": [{"path": name, "split": "train"}]})["records"]["kept"] == 2


def test_init_drafts_a_recipe_for_such_a_folder(tmp_path, monkeypatch):
    for split in ("train", "test"):
        write_jsonl(tmp_path / f"raw/{split}.jsonl", sentences(5))
    monkeypatch.chdir(tmp_path)
    in_process("init", "raw")
    assert "path: raw" in (tmp_path / "recipe.yaml").read_text()
