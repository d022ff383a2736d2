"""`carry` and `documents`: a release's records as text, with their ids."""

import json
import re
import shutil

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.curating import records
from tests.support.projects import LAYOUTS, dropped_in, flip, project, ran, refusal, sentences, texts_in, whole_release
from tests.support.running import in_process
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.gc import collect
from tokenmill.releases.verify import verify
from tokenmill.shards.formats import documents
from tokenmill.stages import publish

FORMATS = pytest.mark.parametrize("format", ["jsonl", "parquet"])
ROWS = [
    {"text": "write to me@mill.org", "id": 2**60 + 1, "meta": {"url": "https://a.test/é"}},
    {"text": "x", "id": 2},
    {"text": "no id\n\u2028here"},
]
CLEANING = [{"kind": "length", "min": 2}, "pii"]


@FORMATS
def test_documents_have_the_kept_text_as_it_was_encoded(tmp_path, format):
    build(tmp_path, records(tmp_path, ROWS, CLEANING, carry=["id", "meta.url"], documents=format))
    dataset, place = tokenmill.open(tmp_path / "out"), {"file": "raw/a.jsonl"}
    expected = [
        {"text": "write to email@example.com", "id": 2**60 + 1, "meta.url": "https://a.test/é", **place, "line": 1},
        {"text": "no id\n\u2028here", "id": None, "meta.url": None, **place, "line": 3},
    ]
    assert list(dataset.documents()) == expected
    assert [document["text"] for document in expected] == texts_in(tmp_path / "out")
    (path,) = dataset.files("documents")
    (link,) = (tmp_path / "out/current/documents/train").glob(f"*.{format}")
    assert link.samefile(path)
    with link.open("rb") as file:
        assert (list(map(json.loads, file)) if format == "jsonl" else pq.read_table(file).to_pylist()) == expected
    assert dataset.manifest.version == 2


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_trace_and_the_dropped_list_have_the_carried_columns(tmp_path, layout):
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": text, "id": f"n{n}"} for n, text in enumerate(sentences(40), 1)])
    keys = {"layout": LAYOUTS[layout], "process": [{"kind": "length", "min": 15}], "part_size": 900}
    build(tmp_path, project(tmp_path, files=0, carry="id", **keys))
    dataset = tokenmill.open(tmp_path / "out")
    traced = [span for row in range(len(dataset)) for span in dataset.trace(row)]
    assert {(one["line"], one["id"]) for one in traced + dropped_in(tmp_path / "out")} == {
        (n, f"n{n}") for n in range(1, 41)
    }
    assert traced[0]["id"] in in_process("trace", "out", "--row", "0", cwd=tmp_path).stdout


def test_adding_them_encodes_nothing_and_changes_no_shard(tmp_path):
    recipe = records(tmp_path, ROWS, CLEANING)
    build(tmp_path, recipe)
    shards = tokenmill.open(tmp_path / "out").files("npy")
    with pytest.raises(tokenmill.InputError, match="Add `documents: jsonl`"):
        tokenmill.open(tmp_path / "out").documents()
    assert ran(build(tmp_path, recipe | {"carry": ["id"]})) == {"load": 1, "window": 1}
    assert ran(build(tmp_path, recipe | {"carry": ["id"], "documents": "jsonl"})) == {"write": 1}
    assert tokenmill.open(tmp_path / "out").files("npy") == shards
    (tmp_path / "raw/a.jsonl").rename(tmp_path / "raw/b.jsonl")
    assert ran(build(tmp_path, recipe | {"carry": ["id"], "documents": "jsonl"})) == {"write": 1}
    assert next(tokenmill.open(tmp_path / "out").documents())["file"] == "raw/b.jsonl"


def test_they_are_verified_mended_copied_and_kept_by_gc(tmp_path):
    recipe = project(tmp_path, documents="jsonl", splits={"dev": 0.3})
    build(tmp_path, recipe)
    flip(tokenmill.open(tmp_path / "out", "dev").files("documents")[0])
    assert "documents/dev/00000.jsonl" in verify(Folder.at(str(tmp_path / "out"))).problems[0]
    build(tmp_path, recipe)
    collect(Folder.at(str(tmp_path / "out")), 1, dry_run=False)
    whole_release(tmp_path / "out")
    copy = shutil.copytree(tmp_path / "out/current", tmp_path / "copy")
    texts = [one["text"] for split in ("train", "dev") for one in tokenmill.open(copy, split).documents()]
    assert sorted(texts) == sorted(text for seed in range(3) for text in sentences(20, seed))


@pytest.mark.slow
@FORMATS
def test_merged_shards_of_an_indexed_release_keep_both(tmp_path, monkeypatch, format):
    monkeypatch.setattr(publish, "MOST_LISTED", 2)
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": text, "id": n} for n, text in enumerate(sentences(600), 1)])
    keys = {"layout": LAYOUTS["records"], "splits": {"dev": 0.04}, "part_size": 8000}
    assert ran(build(tmp_path, project(tmp_path, files=0, carry="id", documents=format, **keys)))["merge"]
    for split in ("train", "dev"):
        dataset = tokenmill.open(tmp_path / "out", split)
        found = list(dataset.documents())
        assert [one["text"] for one in found] == texts_in(tmp_path / "out", split)
        assert [one["line"] for one in found] == [dataset.trace(row)[0]["id"] for row in range(len(dataset))]
    whole_release(tmp_path / "out")


def test_pairs_and_tagged_words_come_out_as_they_went_in(tmp_path):
    rows = [{"words": ["New York", "is"], "tags": ["B", "O"], "a": "x", "b": "y"}]
    fields = {"words": {}, "tags": {"kind": "tags", "of": "words"}, "p": {"kind": "text_pair", "columns": ["a", "b"]}}
    build(tmp_path, records(tmp_path, rows, [], fields=fields, carry=["tags"], documents="jsonl"))
    (document,) = tokenmill.open(tmp_path / "out").documents()
    assert list(document.items())[:4] == [("words", "New York is"), ("p.0", "x"), ("p.1", "y"), ("tags", ["B", "O"])]


_SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
_JSON = st.recursive(_SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4)


@pytest.mark.slow
@FORMATS
@given(st.lists(_JSON, min_size=1, max_size=4))
def test_any_json_comes_back(format, values):
    ((content,),) = documents.write(format, [{"id": value} for value in values]).values()
    found = [one["id"] for one in documents.read(format, bytes(content))]
    assert found == values
    assert [type(value) is bool for value in found] == [type(value) is bool for value in values]


def test_a_column_that_no_record_has_is_refused_and_a_rare_one_is_null(tmp_path):
    message = refusal(tmp_path, records(tmp_path, ROWS, [], carry=["id", "url"]))
    assert re.search(r"recipe.yaml:\d+: carry: no record that was read has a value in the column 'url'", message)
    build(tmp_path, records(tmp_path, [*ROWS, {"text": "last", "url": "u"}], [], carry=["id", "url"]))
    assert tokenmill.open(tmp_path / "out").trace(0)[0]["url"] is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"carry": ["id", "line"]}, "carry.1: a traced record already has a key named 'line'"),
        ({"carry": ["id", "id"]}, "Carry it once"),
        ({"carry": ["text"], "documents": "jsonl"}, "carry.0"),
        ({"documents": "csv"}, "documents: should be 'jsonl' or 'parquet'"),
        ({"documents": "jsonl", "splits": {"documents": 0.1}}, "Rename the split"),
        ({"documents": "jsonl", "fields": {"line": {"column": "text"}}}, "fields.line"),
    ],
)
def test_clashing_names_are_refused(tmp_path, keys, message):
    assert message in refusal(tmp_path, records(tmp_path, ROWS, [], **keys))
