"""What one operator measures, others read, and `carry` takes into the release."""

import pytest

import tokenmill
from tests.support.building import build, plan, write_jsonl
from tests.support.curating import prose, reasons, records
from tests.support.projects import dropped_in, project, ran, refusal, texts_in
from tests.support.reporting import report
from tokenmill.releases.why import why

ENGLISH = prose(1, 3)
GERMAN = "Der Müller und seine Tochter trugen jeden Morgen das Korn über die alte Brücke zum Markt in der Stadt."
SIZE = {"kind": "length", "name": "size"}


def documents(folder, *columns):
    return [tuple(document[name] for name in columns) for document in tokenmill.open(folder / "out").documents()]


def function(folder, body, kind="score", **keys):
    (folder / "own.py").write_text(f"def own(record):\n    return {body}\n")
    return {"kind": kind, "function": "own.py:own", **keys}


def test_where_tests_a_measure_and_a_new_bound_measures_nothing(tmp_path):
    texts, score = ["a", "bb", "ccc"], function(tmp_path, "len(record['text']) / 10")
    build(tmp_path, records(tmp_path, texts, [score, {"kind": "where", "column": "score", "min": 0.2}]))
    assert (texts_in(tmp_path / "out"), dropped_in(tmp_path / "out")[0]["value"]) == (["bb", "ccc"], 0.1)
    recipe = records(tmp_path, texts, [score, {"kind": "where", "column": "score", "min": 0.3}])
    foreseen, done = plan(tmp_path, recipe), build(tmp_path, recipe)
    assert (texts_in(tmp_path / "out"), "process" in ran(done)) == (["ccc"], False)
    assert {stage: counts.ran for stage, counts in foreseen.steps.items() if counts.ran} == ran(done)


def test_a_language_is_text_for_where_and_for_a_function(tmp_path):
    told = function(tmp_path, "record['language'] == 'de' and record['language.score'] > 0.9", name="is_german")
    process = ["language", told | {"columns": ["language", "language.score"]}]
    keys = {"carry": ["language", "is_german"], "documents": "jsonl"}
    build(tmp_path, records(tmp_path, [ENGLISH, GERMAN, "123"], process, **keys))
    assert documents(tmp_path, "language", "is_german") == [("en", 0), ("de", 1), ("un", 0)]
    process += [{"kind": "where", "name": "language", "column": "language", "not_in": ["en", "un"]}]
    made = report(tmp_path, records(tmp_path, [ENGLISH, GERMAN, "123"], process, **keys))
    assert documents(tmp_path, "language") == [("de",)]
    assert {"Cell": '"de"', "is": "kept", "records": 1} in made.table("language-2")


def test_without_in_min_is_for_the_main_language(tmp_path):
    build(tmp_path, records(tmp_path, [ENGLISH, GERMAN, "123"], [{"kind": "language", "min": 0.8}]))
    assert reasons(tmp_path) == {3: "language"}


def test_a_carried_measure_is_null_where_its_operator_was_not_given_the_record(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", ["a", "bbb", "ccccc"])
    write_jsonl(tmp_path / "b.jsonl", ["dddd"])
    process = [{"kind": "length", "min": 2}, SIZE | {"max": 4, "sources": "a"}]
    sources = [{"path": "a.jsonl", "name": "a"}, "b.jsonl"]
    keys = {"sources": sources, "carry": ["size"], "documents": "jsonl", "layout": {"kind": "records"}}
    build(tmp_path, project(tmp_path, files=0, process=process, **keys))
    assert documents(tmp_path, "text", "size") == [("bbb", 3), ("dddd", None)]
    assert [why(str(tmp_path / "out"), f"a.jsonl:{line}")["size"] for line in (1, 2, 3)] == [None, 3, 5]
    assert tokenmill.open(tmp_path / "out").trace(0)[0]["size"] == 3


@pytest.mark.parametrize(
    ("process", "carry", "words"),
    [
        ([SIZE, {"kind": "where", "column": "size", "min": 1}], [], "process.1.column: 'size' is a column both"),
        ([SIZE], ["size"], "carry: 'size' is a column both of the source and of process.0"),
        (["length"], ["length"], "give process.0 another `name`"),
        ([{"kind": "where", "column": "length", "min": 1}, "length"], [], "process.1 writes it only later"),
        (["length", {"kind": "where", "column": "lenght", "min": 1}], [], "Did you mean length,"),
        (["language"], ["language.scores"], "Did you mean language.score,"),
    ],
)
def test_a_name_must_have_one_meaning(tmp_path, process, carry, words):
    refused = refusal(tmp_path, records(tmp_path, ["a", {"text": "b", "size": "en"}], process, carry=carry))
    assert words in refused
    assert "recipe.yaml:" in refused


def test_a_name_that_nothing_reads_may_be_the_sources_too(tmp_path):
    assert build(tmp_path, records(tmp_path, [{"text": "b", "size": 7}], [SIZE]))["records"]["kept"] == 1


def test_no_operator_runs_before_a_missing_column_is_refused(tmp_path):
    process = [function(tmp_path, "1 / 0"), {"kind": "where", "column": "absent", "min": 1}]
    assert "'absent'" in refusal(tmp_path, project(tmp_path, files=12, process=process, part_size=200))


BATCHED = """
import numpy as np

def size(batch):
    return np.full(len(batch["text"]), len(batch["text"]))

def is_odd(batch):
    return [n % 2 for n in batch["n"]]

def doubled(batch):
    return batch | {"text": [2 * text for text in batch["text"]]}
"""


def test_a_function_can_take_a_batch(tmp_path):
    (tmp_path / "own.py").write_text(BATCHED)
    process = [
        {"kind": kind, "function": f"own.py:{name}", "batch": 4, "columns": "n"}
        for kind, name in [("filter", "is_odd"), ("map", "doubled"), ("score", "size")]
    ]
    rows = [{"text": str(n), "n": n} for n in range(302)]
    build(tmp_path, records(tmp_path, rows, process, carry="score", documents="jsonl"))
    assert documents(tmp_path, "text", "score") == [(f"{n}{n}", 4 if n < 296 else 3) for n in range(1, 302, 2)]


@pytest.mark.parametrize(
    ("body", "keys", "words"),
    [
        ("[1]", {"batch": 2}, "a.jsonl:1: process.0: own.py:own returned [1]. With `batch`"),
        ("'ab'", {"batch": 2}, "one entry for each record, here 2"),
        ("[1, None]", {"batch": 2}, "a.jsonl:2: process.0: own.py:own returned None"),
        ("1 / 0", {"batch": 2}, "on the 2 records from this one, ZeroDivisionError"),
        ("['a', 1]", {"batch": 2}, "a.jsonl:2: process.0: own.py:own returned 1, and strings"),
        ("'a'", {"min": 1}, "process.0: score gives strings"),
    ],
)
def test_wrong_results_are_refused(tmp_path, body, keys, words):
    assert words in refusal(tmp_path, records(tmp_path, ["a", "b"], [function(tmp_path, body, **keys)]))


def test_a_score_may_be_a_string_and_pii_masks_it(tmp_path):
    author = function(tmp_path, "record['text'].partition(':')[2] or float('nan')", name="author")
    process = [author, {"kind": "where", "column": "author", "not_in": ["spam"]}, "pii"]
    texts = ['a:"é"', "b:spam", "c", "d:miller@mill.org", 'e:"é"']
    made = report(tmp_path, records(tmp_path, texts, process, carry="author", documents="jsonl"))
    masked = texts_in(tmp_path / "out")[2].removeprefix("d:")
    assert documents(tmp_path, "author") == [('"é"',), (None,), (masked,), ('"é"',)]
    assert made.table("author")[0] == {"Value": '"é"', "records": 2, "share": "40.0%"}
    assert "mill.org" not in masked + made.page
