"""A source's `set`."""

import zipfile

import pytest

import tokenmill
from tests.support.building import build, plan, write_jsonl
from tests.support.projects import project, ran, refusal

CRAWL = {"crawl": "{{ file.split('/')[1] }}"}


def recipe_for(folder, sources, **keys):
    return project(folder, files=0, sources=sources, layout={"kind": "records"}, documents="jsonl", **keys)


def documents(folder, *columns):
    return [tuple(document[name] for name in columns) for document in tokenmill.open(folder / "out").documents()]


def test_it_gives_columns_to_operators_and_to_carry(tmp_path):
    write_jsonl(tmp_path / "raw/one/a.jsonl", ["a", {"text": "a", "n": "own"}])
    write_jsonl(tmp_path / "raw/two/a.jsonl", ["a"])
    write_jsonl(tmp_path / "other.jsonl", [{"text": "b", "n": "own"}])
    sources = [{"path": "raw", "set": CRAWL | {"n": 3, "meta": {"tags": ["x"]}}}, "other.jsonl"]
    keys = {"process": [{"kind": "dedup", "by": "crawl"}], "carry": ["crawl", "n", "meta.tags"]}
    build(tmp_path, recipe_for(tmp_path, sources, **keys))
    assert documents(tmp_path, *keys["carry"]) == [("one", 3, ["x"]), ("two", 3, ["x"]), (None, "own", None)]


def test_it_gives_fields_to_plain_text(tmp_path):
    for name in ("good", "bad"):
        (tmp_path / f"{name}.txt").write_text(f"a {name} line\n")
    sources = [{"path": f"{name}.txt", "set": {"label": name, "title": "{{ file }}"}} for name in ("good", "bad")]
    fields = {"title": {}, "text": {}, "label": {"kind": "label", "names": ["bad", "good"]}}
    build(tmp_path, recipe_for(tmp_path, sources, fields=fields))
    assert documents(tmp_path, "title", "text") == [("good.txt", "a good line"), ("bad.txt", "a bad line")]
    assert [int(row["label"]) for row in tokenmill.open(tmp_path / "out")] == [1, 0]


def test_a_template_sees_the_name_of_a_member(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("x.jsonl", "y.jsonl"):
            archive.writestr(name, '{"text": "a"}\n')
    build(tmp_path, recipe_for(tmp_path, [{"path": "a.zip", "set": {"name": "{{ file }}"}}], carry="name"))
    assert documents(tmp_path, "name") == documents(tmp_path, "file")


def test_a_renamed_file_gets_its_new_value_and_is_not_encoded(tmp_path):
    write_jsonl(tmp_path / "raw/one/a.jsonl", ["a"])
    recipe = recipe_for(tmp_path, [{"path": "raw", "set": CRAWL}], carry="crawl")
    build(tmp_path, recipe)
    (tmp_path / "raw/one").rename(tmp_path / "raw/two")
    foreseen, done = plan(tmp_path, recipe), build(tmp_path, recipe)
    assert (documents(tmp_path, "crawl"), "encode" in ran(done)) == ([("two",)], False)
    assert {stage: counts.ran for stage, counts in foreseen.steps.items() if counts.ran} == ran(done)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"crawl": "{{ name }}"}, "sources.0.set.crawl: such a template sees only `file`"),
        ({"crawl": "{{ file "}, "sources.0.set.crawl: not a valid template"),
        ({"crawl": "{{ file.split('/')[5] }}"}, "raw/a.jsonl: set.crawl fails on this name"),
        ({"text": 3}, "raw/a.jsonl: its source's set: column 'text' is a number"),
    ],
)
def test_a_bad_one_is_refused(tmp_path, given, words):
    write_jsonl(tmp_path / "raw/a.jsonl", ["a"])
    assert words in refusal(tmp_path, recipe_for(tmp_path, [{"path": "raw", "set": given}], carry="crawl"))
