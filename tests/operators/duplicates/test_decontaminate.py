"""The operator `decontaminate`."""

import csv
import gzip
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.building import build, write_jsonl
from tests.support.curating import prose, reasons, records, web_records
from tests.support.projects import ran, refusal, texts_in
from tests.support.reporting import report
from tokenmill.core.ragged import Texts
from tokenmill.operators.duplicates import overlaps
from tokenmill.operators.duplicates.ngrams import hash_ngrams
from tokenmill.operators.duplicates.passages import index_passages

QUESTION = "A miller grinds 12 sacks of grain a day, and sells 3 of them. How many are left after a week?"
ANSWER = "He keeps 9 sacks a day, and so after the 7 days of a week he has 63 sacks."


def against(*benchmarks, **keys):
    return [{"kind": "decontaminate", "against": list(benchmarks), **keys}]


def plain_words(text):
    """For the alphabet below."""
    return re.findall("[a-z0-9]+|水", text.lower().replace("é", "e").replace("\u0301", "").replace("\xad", ""))


_TEXTS = st.lists(st.text("aAeé\u0301\xad12水 ,\n", max_size=20), max_size=6)


@given(_TEXTS, _TEXTS, st.integers(1, 3))
def test_it_finds_the_ngrams_that_a_plain_loop_finds(items, texts, n):
    def grams(text):
        words = plain_words(text)
        return [words[at : at + n] for at in range(len(words) - n + 1)]

    index = np.unique(hash_ngrams(Texts.of(items), n).values)
    known = [gram for item in items for gram in grams(item)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(overlaps, "_BYTES_AT_ONCE", 16)
        found = overlaps.find_overlaps(Texts.of(texts), index, index_passages([], 8, n)[0], n)
    assert found[overlaps.SHARED].tolist() == [sum(gram in known for gram in grams(text)) for text in texts]
    for text, start, stop in zip(texts, found[overlaps.START], found[overlaps.STOP], strict=True):
        shared = grams(text.encode()[start:stop].decode())
        assert shared[:1] == [gram for gram in grams(text) if gram in known][:1]
        assert all(gram in known for gram in shared)


def test_it_ignores_case_punctuation_and_spacing_keeps_digits_and_indexes_every_column(tmp_path):
    items = [{"q": QUESTION, "a": ANSWER}, {"q": "Too short?", "a": 3}, {"q": prose(1, 1), "a": "No."}]
    write_jsonl(tmp_path / "test.jsonl", items)
    shouted = QUESTION.upper().replace(" ", " -\n").replace(",", "")
    texts = [f"Solve this. {QUESTION} Thanks.", shouted, ANSWER, QUESTION.replace("3", "4"), "Too short?"]
    made = report(tmp_path, records(tmp_path, texts, against({"path": "test.jsonl", "columns": ["q", "a"]})))
    assert reasons(tmp_path) == dict.fromkeys([1, 2, 3], "decontaminate")
    assert [list(row.values()) for row in made.table("decontaminate")] == [["test.jsonl", 3, 1, 1, "33.3%", 3]]
    assert made.sections["decontaminate"].blocks[1].texts[0] == ("raw/a.jsonl:1 and test.jsonl:1", f"… {QUESTION} …")


def test_an_item_counts_once_over_all_parts_and_each_benchmark_has_its_row(tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(f"{QUESTION}\r\n{QUESTION}\r\n".encode()))
    (tmp_path / "b.csv").write_text(f'id,text\n1,"{ANSWER}"\n2,Yes\n3,No\n')
    texts = [QUESTION] * 5 + [f"{QUESTION} {ANSWER}", "clean"]
    made = report(
        tmp_path, records(tmp_path, texts, against("a.txt.gz", {"path": "b.csv", "name": "b"}), part_size=150)
    )
    rows = [(row["Benchmark"], row["items found"], row["records dropped"]) for row in made.table("decontaminate")]
    assert rows == [("a.txt.gz", 2, 6), ("b", 1, 1)]
    assert "and 1 more item" in made.sections["decontaminate"].blocks[1].texts[0][0]
    assert "cannot keep most of b out: 2 of its 3 items have fewer than 8 words" in made.notes


def test_held_out_records_stay_and_only_a_changed_benchmark_repeats_the_search(tmp_path):
    write_jsonl(tmp_path / "test.jsonl", [QUESTION])
    texts = [f"{number} {QUESTION}" for number in range(40)] + [ANSWER, "clean"]
    recipe = records(tmp_path, texts, against("test.jsonl"))
    assert build(tmp_path, recipe)["records"]["kept"] == 2
    assert "process" not in ran(build(tmp_path, recipe, "splits={dev: 0.5}", refit=True))
    assert sum(QUESTION in text for text in texts_in(tmp_path / "out", "dev")) > 10
    assert not any(QUESTION in text for text in texts_in(tmp_path / "out"))
    write_jsonl(tmp_path / "test.jsonl", [ANSWER])
    assert build(tmp_path, recipe, refit=True)["records"]["dropped"] == {"decontaminate": 1}


def test_a_short_item_is_found_whole_from_eight_words(tmp_path):
    eight, seven = "How many sacks does the miller grind daily?", "How many wheels does this mill have?"
    write_jsonl(tmp_path / "test.jsonl", [{"q": eight, "a": ANSWER}, {"q": seven, "a": ""}])
    texts = [f"Quiz. {eight.upper()} Think.", eight.replace("daily", "weekly"), seven, "How many sacks", eight[15:]]
    made = report(tmp_path, records(tmp_path, texts, against({"path": "test.jsonl", "columns": ["q", "a"]})))
    assert reasons(tmp_path) == {1: "decontaminate"}
    assert [list(row.values()) for row in made.table("decontaminate")] == [["test.jsonl", 2, 1, 1, "50.0%", 1]]
    assert made.sections["decontaminate"].blocks[1].texts == [
        ("raw/a.jsonl:1 and test.jsonl:1", f"… {eight.upper()} …")
    ]


@pytest.mark.parametrize(
    "labels",
    [[""] * 4, ["A.", "B.", "C.", "D."], ["(1)", "(2)", "(3)", "(4)"], ["Choices: option i -", "ii", "3", "丁"]],
)
def test_a_question_is_found_with_its_choices_whatever_their_labels(tmp_path, labels):
    def shown(question, choices):
        return "\n".join([question, *(f"{label} {choice}" for label, choice in zip(labels, choices, strict=True))])

    items = [
        ("What turns a mill?", ["a stream", "a donkey", "2", "wind"]),
        ("Mills make", ["fine white flour", "a great deal of noise", "their owners rich", "nothing of any use"]),
    ]
    write_jsonl(tmp_path / "test.jsonl", [{"q": question, "choices": choices} for question, choices in items])
    others = [
        shown(items[0][0], ["a stream", "a horse", "2", "wind"]),
        f"{items[0][0]} {prose(1, 1)} a stream a donkey 2 wind",
    ]
    texts = [*(f"Answer this.\n{shown(*item)}\nAnswer: A" for item in items), *others]
    build(tmp_path, records(tmp_path, texts, against({"path": "test.jsonl", "columns": ["q", "choices"]})))
    assert texts_in(tmp_path / "out") == others


@pytest.mark.parametrize("good_lines", [1, 20_000])
def test_the_remedy_for_a_bad_item_works(tmp_path, good_lines):
    good = f"{json.dumps({'text': QUESTION})}\n" * good_lines
    (tmp_path / "test.jsonl").write_bytes(good.encode() + '{"text": "café"}\n'.encode("latin-1"))
    refused = refusal(tmp_path, records(tmp_path, [QUESTION, "clean"], against("test.jsonl")))
    assert f"test.jsonl:{good_lines + 1}" in refused
    assert ("encoding" in refused, "skip" in refused) == (True, False)
    build(tmp_path, records(tmp_path, [QUESTION, "clean"], against({"path": "test.jsonl", "encoding": "latin-1"})))
    assert texts_in(tmp_path / "out") == ["clean"]


def test_every_item_of_mmlu_is_found_and_no_innocent_page(tmp_path, public):
    path = public / "data/benchmarks/mmlu_astronomy_test.csv"
    items = list(csv.reader(path.read_text().splitlines(keepends=True)))
    pages = [record["text"] for record in web_records(public, "c4-en")]
    texts = pages + ["{}\nA. {}\nB. {}\nC. {}\nD. {}".format(*item) for item in items]
    build(tmp_path, records(tmp_path, texts, against({"path": path, "header": False, "columns": [0, 1, 2, 3, 4]})))
    assert texts_in(tmp_path / "out") == pages


def test_chinese_characters_are_words(tmp_path):
    write_jsonl(tmp_path / "test.jsonl", ["磨坊主每天磨十二袋粮食，卖掉其中三袋。"])
    build(
        tmp_path, records(tmp_path, ["题：磨坊主每天磨十二袋粮食, 卖掉其中三袋", "磨坊主每天磨"], against("test.jsonl"))
    )
    assert reasons(tmp_path) == {1: "decontaminate"}


@pytest.mark.parametrize(
    ("benchmark", "message"),
    [
        ("missing.jsonl", "missing.jsonl"),
        ("empty.jsonl", "empty.jsonl has no items"),
        ({"path": "test.jsonl", "columns": "questoin"}, "test.jsonl:1: no column 'questoin'"),
        ({"path": "test.jsonl", "column": "question"}, "against.0.column: unknown key"),
        ({"path": "test.jsonl", "split": "test"}, "has no split or weight"),
    ],
)
def test_a_bad_benchmark_is_refused_before_work(tmp_path, benchmark, message):
    write_jsonl(tmp_path / "test.jsonl", [{"question": QUESTION}])
    write_jsonl(tmp_path / "empty.jsonl", [])
    refused = refusal(tmp_path, records(tmp_path, ["a"], against(benchmark)))
    assert re.match(r"\S*recipe.yaml:\d+: process.0", refused)
    assert message in refused
    assert not list(tmp_path.glob("out/.store/objects/*"))


def test_every_question_of_gsm8k_is_found_and_no_innocent_page(tmp_path, public):
    path = public / "data/benchmarks/gsm8k-test.jsonl"
    questions = [json.loads(line)["question"] for line in path.read_bytes().splitlines()]
    pages = [record["text"] for record in web_records(public, "c4-en")]
    texts = pages + [f"{pages[at % 50][:300]}\n{question}" for at, question in enumerate(questions)]
    made = report(tmp_path, records(tmp_path, texts, against({"path": path, "columns": ["question", "answer"]})))
    assert texts_in(tmp_path / "out") == pages
    assert made.table("decontaminate")[0]["items found"] == len(questions) == 1319
