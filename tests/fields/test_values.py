"""Labels, tags and numbers, from a recipe to rows."""

import numpy as np
import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import dropped_in, project, refusal, texts_in


def table(folder, rows, **field):
    """A recipe for a table of a text and a value."""
    (folder / "a.tsv").write_text("text\tvalue\n" + "".join(f"{text}\t{value}\n" for text, value in rows), "utf-8")
    return project(folder, files=0, sources=["a.tsv"], layout={"kind": "records"}, fields={"text": {}, "value": field})


def values_in(folder):
    return [np.asarray(row["value"]).tolist() for row in tokenmill.open(folder / "out")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cells", "given", "names", "ids"),
    [
        (["b", "水", "C", "b"], None, ["C", "b", "水"], [1, 2, 0, 1]),
        (["NA", "null", "007", "8"], None, ["007", "8", "NA", "null"], [2, 3, 0, 1]),
        (["3", "0", "-1"], None, ["0", "1", "2", "3"], [3, 0, -1]),
        (["900000", "2"], None, [], [900_000, 2]),
        (["no", "yes"], ["yes", "maybe", "no"], ["yes", "maybe", "no"], [2, 0]),
        (["1", "yes"], "names.txt", ["yes", "no"], [1, 0]),
        (["1", "5"], [5, 1], ["5", "1"], [1, 0]),
    ],
)
def test_labels(tmp_path, cells, given, names, ids):
    (tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfyes\r\nno\r\n\r\n")
    build(tmp_path, table(tmp_path, zip(cells, cells, strict=True), kind="label", names=given))
    assert (tokenmill.open(tmp_path / "out").labels["value"], values_in(tmp_path)) == (names, ids)
    assert texts_in(tmp_path / "out") == cells


@pytest.mark.parametrize("names", ["missing.txt", ["a", "a"], []])
def test_unusable_names_are_refused_at_their_key(tmp_path, names):
    assert ": fields.value.names: " in refusal(tmp_path, table(tmp_path, [("a", "a")], kind="label", names=names))


@pytest.mark.parametrize(
    ("field", "cells", "values"),
    [
        ({"kind": "number"}, ["1.5", " -2e3 ", ".25", "007"], [1.5, -2000, 0.25, 7]),
        ({"kind": "number", "dtype": "int64"}, [2**63 - 1, "-4"], [2**63 - 1, -4]),
        ({"kind": "numbers"}, ["1 2.5", "3", ""], [[1, 2.5], [3], []]),
    ],
)
def test_numbers(tmp_path, field, cells, values):
    build(tmp_path, table(tmp_path, [("a", cell) for cell in cells], **field))
    assert values_in(tmp_path) == values


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ({}, [0, -100, -100, 1, -100, 2, -100]),
        ({"max_length": 6, "start_token": True, "end_token": True}, [-100, 0, -100, -100, 1, -100]),
        ({"max_length": 4, "keep": "end"}, [1, -100, 2, -100]),
    ],
)
def test_a_tag_goes_to_its_words_first_token_that_is_more_than_a_space(tmp_path, text, tags):
    recipe = table(tmp_path, [("ab c  de ", "B I\u3000O")], kind="tags", of="text")
    recipe["fields"]["text"] = text
    build(tmp_path, recipe)
    assert values_in(tmp_path) == [tags]


def test_a_word_that_the_tokenizer_deletes_keeps_its_tag(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n[SEP]\na\n##b\n")
    recipe = table(tmp_path, [("ab \u200b a", "X Y Z")], kind="tags", of="text")
    build(tmp_path, recipe | {"tokenizer": {"path": "vocab.txt"}})
    (row,) = tokenmill.open(tmp_path / "out")
    assert (row["text"].tolist(), row["value"].tolist()) == ([2, 3, 0, 2], [0, -100, 1, 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "cell", "cause"),
    [
        ({"kind": "number"}, "abc", "'abc' is not a number"),
        ({"kind": "number"}, "", "'' is not a number"),
        ({"kind": "number"}, "NaN", "'NaN' is not a number"),
        ({"kind": "number"}, "1,5", "'1,5' has a decimal comma"),
        ({"kind": "number"}, "1e39", "too large for float32"),
        ({"kind": "number", "dtype": "int64"}, "1.5", "not a 64-bit integer"),
        ({"kind": "numbers"}, "1 x", "'x' is not a number"),
        ({"kind": "label"}, " ", "the label is empty"),
        ({"kind": "label", "names": ["1", "spam"]}, "Spam", "(did you mean 'spam'?)"),
        ({"kind": "label", "names": [1, 2]}, "0", "'0' is not among its 2 names"),
        ({"kind": "tags", "of": "text"}, "1 1", "2 tags for 1 words"),
        ({"kind": "label"}, "1\textra", "3 columns"),
    ],
)
def test_a_bad_value_stops_the_run_at_its_line_or_is_dropped_alone(tmp_path, field, cell, cause):
    recipe = table(tmp_path, [(f"w{n}", cell if n == 4 else 1) for n in range(12)], **field)
    message = refusal(tmp_path, recipe)
    assert message.startswith("a.tsv:6: ")
    assert cause in message
    assert "clean.bad_records: skip" in message
    build(tmp_path, recipe, "clean.bad_records=skip")
    assert [(entry["line"], cause in entry["detail"]) for entry in dropped_in(tmp_path / "out")] == [(6, True)]
    assert texts_in(tmp_path / "out") == [f"w{n}" for n in range(12) if n != 4]


@pytest.mark.parametrize("format", ["npy", "tfrecord", "parquet"])
def test_a_record_of_every_kind_in_each_format(tmp_path, format):
    record = {"words": ["a", "bc"], "tags": ["X", "O"], "other": "d", "label": True, "score": 0.5, "counts": [1, -2]}
    write_jsonl(tmp_path / "raw/a.jsonl", [record])
    fields = {
        "words": {},
        "tags": {"kind": "tags", "of": "words"},
        "pair": {"kind": "text_pair", "columns": ["other", "words"]},
        "label": {"kind": "label"},
        "score": {"kind": "number"},
        "counts": {"kind": "numbers", "dtype": "int64"},
    }
    build(tmp_path, project(tmp_path, files=0, fields=fields, layout={"kind": "buckets"}, formats=format))
    (row,) = tokenmill.open(tmp_path / "out")
    assert {name: np.asarray(value).tolist() for name, value in row.items()} == {
        "words": list(b"a bc"),
        "tags": [1, -100, 0, -100],
        "pair": [*b"d", 256, *b"a\nbc"],
        "pair_segment_ids": [0, 0, 1, 1, 1, 1],
        "label": 0,
        "score": 0.5,
        "counts": [1, -2],
    }
