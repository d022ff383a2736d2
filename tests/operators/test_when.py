"""`when`: the records that fail it pass an operator by."""

import pytest

import tokenmill
from tests.support.building import build, plan, write_jsonl
from tests.support.curating import prose, reasons, records
from tests.support.projects import ran, refusal, texts_in
from tests.support.reporting import report

WHEN = {"column": "kind", "in": ["in"]}
LONG = prose(3) + "\nWrite to miller@mill.org about it [1]."


def both(texts):
    """Each text as a record that fails WHEN, and then as one that meets it."""
    return [{"text": text, "kind": kind, "n": len(text)} for kind in ("out", "in") for text in texts]


@pytest.mark.slow
@pytest.mark.parametrize(
    "operator",
    [
        {"kind": "length", "min": 20},
        {"kind": "where", "column": "n", "max": 20},
        {"kind": "where", "column": "n", "top": 0.5},
        {"kind": "sample", "share": 0.4},
        {"kind": "language", "in": ["de"]},
        {"kind": "gopher_quality"},
        {"kind": "c4"},
        {"kind": "pii"},
        {"kind": "replace", "pattern": "short", "with": ""},
        {"kind": "dedup"},
        {"kind": "near_dedup"},
        {"kind": "line_dedup"},
        {"kind": "decontaminate", "against": "test.jsonl"},
    ],
    ids=lambda operator: operator["kind"],
)
def test_it_does_to_the_others_what_it_would_do_to_them_alone(tmp_path, operator):
    texts = ["short", LONG, LONG, prose(4), "Das Korn liegt jeden Morgen auf der alten Brücke."]
    for name in ("alone", "both"):
        write_jsonl(tmp_path / name / "test.jsonl", [prose(4)])
    build(tmp_path / "alone", records(tmp_path / "alone", both(texts)[len(texts) :], [operator]))
    report(tmp_path / "both", records(tmp_path / "both", both(texts), [operator | {"when": WHEN}]))
    alone = texts_in(tmp_path / "alone/out")
    assert alone != texts
    assert texts_in(tmp_path / "both/out") == texts + alone
    nobody = operator | {"when": {"column": "kind", "in": ["neither"]}}
    report(tmp_path / "both", records(tmp_path / "both", both(texts), [nobody]))
    assert texts_in(tmp_path / "both/out") == texts + texts


def test_a_function_is_not_called_for_the_others(tmp_path):
    (tmp_path / "own.py").write_text("def own(record):\n    return 1 / (len(record['text']) - 1) < 1\n")
    own = {"kind": "filter", "function": "own.py:own", "when": {"column": "length", "min": 2}}
    made = report(tmp_path, records(tmp_path, ["a", "bb", "ccc"], ["length", own]))
    assert reasons(tmp_path) == {2: "filter"}
    assert made.table("filter")[0] == {"Records": "read", "count": 2}


def test_operators_of_one_name_fill_one_column(tmp_path):
    (tmp_path / "own.py").write_text("def own(record):\n    return -1\n")
    first = {"kind": "length", "name": "size", "when": {"column": "n", "max": 2}}
    second = {"kind": "score", "name": "size", "function": "own.py:own", "when": {"column": "n", "in": [2, 3]}}
    rows = [{"text": "x" * n, "n": n} for n in (1, 2, 3, 4)]
    build(tmp_path, records(tmp_path, rows, [first, second], carry=["size"], documents="jsonl"))
    assert [one["size"] for one in tokenmill.open(tmp_path / "out").documents()] == [1, -1, -1, None]


def test_a_new_condition_that_chooses_the_same_records_measures_nothing(tmp_path):
    def recipe(least):
        process = ["language", {"kind": "length", "min": 9, "when": {"column": "language.score", "min": least}}]
        return records(tmp_path, [prose(1), "123"], process)

    build(tmp_path, recipe(0.5))
    foreseen, done = plan(tmp_path, recipe(0.6)), build(tmp_path, recipe(0.6))
    assert (done["records"]["kept"], ran(done), foreseen.redo) == (2, {}, ())


@pytest.mark.parametrize(
    ("when", "words"),
    [
        ({"column": "kinds"}, "process.0.when.column: no record"),
        ({"column": "n", "top": 0.5}, "process.0.when.top: unknown key"),
        ({"column": "length", "min": 1}, "process.0.when.column: no record"),
    ],
)
def test_a_bad_condition_is_refused(tmp_path, when, words):
    assert words in refusal(tmp_path, records(tmp_path, both(["a"]), [{"kind": "length", "when": when}]))
