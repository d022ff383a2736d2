"""Promises 3 and 5: every record and token is accounted for, and every row leads back to files and lines."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import LAYOUTS, dropped_in, project, refusal, sentences, whole_release
from tests.support.running import in_process, result
from tokenmill.shards.layouts import Stream

END = 256


def real_ids(row):
    return (row["input_ids"][: row["length"]] if "input_ids" in row else row["text"]).tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=6)
@given(
    files=st.lists(st.lists(st.text("ab é\n", max_size=45), max_size=8), min_size=1, max_size=3),
    max_length=st.none() | st.integers(2, 40),
)
def test_the_ledger_equals_a_count_of_the_input_and_of_the_rows(tmp_path_factory, layout, files, max_length):
    folder = tmp_path_factory.mktemp("ledger")
    files = [["first", "", "first", *files[0]], *files[1:]]
    documents, dropped, seen = {}, [], {}
    for number, texts in enumerate(files):
        write_jsonl(folder / f"raw/{number}.jsonl", texts)
        for line, text in enumerate(texts, 1):
            reason = "empty" if not text else "too_long" if len(text) > 42 else "duplicate" if text in seen else None
            origin = {"file": f"raw/{number}.jsonl", "line": line}
            seen.setdefault(text, origin)
            if reason:
                dropped.append(origin | {"reason": reason} | ({"of": seen[text]} if reason == "duplicate" else {}))
            else:
                documents[f"raw/{number}.jsonl", line] = list(text.encode())
    field, clean = {"max_length": max_length, "end_token": True}, {"dedup": True, "max_chars": 42}
    ledger = build(folder, project(folder, files=0, layout=LAYOUTS[layout], fields={"text": field}, clean=clean))

    assert dropped_in(folder / "out") == dropped
    reasons = [entry["reason"] for entry in dropped]
    counted = {reason: reasons.count(reason) for reason in reasons}
    assert ledger["records"] == {"read": sum(map(len, files)), "kept": len(documents), "dropped": counted}

    if layout in ("records", "buckets"):
        framed = {place: [*ids[: max_length and max_length - 1], END] for place, ids in documents.items()}
    else:  # for a language model, no end token follows a cut
        framed = {place: [*ids, END][:max_length] for place, ids in documents.items()}
    added = sum(ids[-1] == END for ids in framed.values())
    dataset = tokenmill.open(folder / "out")
    stretches = {place: [] for place in framed}
    for index, row in enumerate(dataset):
        ids, at = real_ids(row), 0
        for span in dataset.trace(index):
            assert span["start"] == at
            stretches[span["file"], span["line"]].append(ids[at : (at := at + span["length"])])
        assert at == len(ids)
    for place, ids in framed.items():
        if layout in ("windows", "overlap", "pack"):
            assert all(as_string(stretch) in as_string(ids) for stretch in stretches[place])
            assert sum(map(len, stretches[place])) >= len(ids)
        else:
            assert [token for stretch in stretches[place] for token in stretch] == ids

    encoded, distinct = sum(map(len, documents.values())), sum(map(len, framed.values()))
    written = sum(len(real_ids(row)) for row in dataset)
    assert ledger["tokens"] == {
        "encoded": encoded,
        "added": added,
        "repeated": written - distinct,
        "truncated": encoded + added - distinct,
        "written": written,
        "padding": sum(len(row["input_ids"]) - row["length"] for row in dataset if "length" in row),
    }


def as_string(ids):
    return "".join(map(chr, ids))


def test_a_build_that_loses_a_token_is_not_published(tmp_path, monkeypatch):
    recipe = project(tmp_path)
    before = build(tmp_path, recipe)["release"]
    plan_rows = Stream.plan

    def lossy(layout, lengths):
        plan = plan_rows(layout, lengths)
        return replace(plan, length=np.append(plan.length[:-1], plan.length[-1] - 1))

    monkeypatch.setattr(Stream, "plan", lossy)
    with pytest.raises(tokenmill.TokenmillError, match=r"The ledger does not balance.* Nothing was published"):
        build(tmp_path, recipe, "layout.length=40")
    assert whole_release(tmp_path / "out") == before


@pytest.mark.parametrize("part_size", [300, 10**6])
def test_a_bad_record_costs_only_itself_and_moves_no_line(tmp_path, part_size):
    lines = [json.dumps({"text": text}).encode() for text in sentences(60)]
    bad = {10: b'{"text": "caf\xe9"}', 30: b'{"text": ', 45: b'{"text": "\\ud800"}', 59: b'{"other": "x"}'}
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(bad.get(index, line) for index, line in enumerate(lines)))
    keys = {"sources": ["a.jsonl"], "layout": LAYOUTS["records"], "part_size": part_size}
    recipe = project(tmp_path, files=0, clean={"bad_records": "skip"}, **keys)
    assert build(tmp_path, recipe)["records"] == {"read": 60, "kept": 56, "dropped": {"bad_record": 4}}
    listed = dropped_in(tmp_path / "out")
    assert [(entry["file"], entry["line"], entry["reason"]) for entry in listed] == [
        ("a.jsonl", index + 1, "bad_record") for index in bad
    ]
    assert "UTF-8" in listed[0]["detail"]
    dataset = tokenmill.open(tmp_path / "out")
    for index, row in enumerate(dataset):
        assert dataset.tokenizer.decode(row["text"]) == sentences(60)[dataset.trace(index)[0]["line"] - 1]


def test_skipping_stops_at_a_tenth_of_the_records(tmp_path):
    recipe = project(tmp_path, files=0, clean={"bad_records": "skip"})
    write_jsonl(tmp_path / "raw/a.jsonl", [*sentences(18), {"text": 1}, {"text": 2}])
    before = build(tmp_path, recipe)["release"]
    write_jsonl(tmp_path / "raw/b.jsonl", [{"text": 3}])
    message = refusal(tmp_path, recipe)
    assert message.startswith("raw/a.jsonl:19: ")
    assert "3 of 21 records are bad, more than clean.max_bad_share (0.1)" in message
    assert whole_release(tmp_path / "out") == before
    assert build(tmp_path, recipe, "clean.max_bad_share=0.2")["records"]["dropped"] == {"bad_record": 3}


def test_tiny_files_that_share_a_part_keep_their_own_names(tmp_path):
    for number, text in enumerate(sentences(500)):
        (tmp_path / f"{number:03}.txt").write_text("\n" * (number % 3) + text, encoding="utf-8")
    recipe = project(tmp_path, files=0, sources=["*.txt"], layout=LAYOUTS["records"])
    assert build(tmp_path, recipe)["steps"]["load"]["ran"] < 20
    dataset = tokenmill.open(tmp_path / "out")
    places = [(span["file"], span["line"]) for row in range(len(dataset)) for span in dataset.trace(row)]
    assert places == [(f"{number:03}.txt", number % 3 + 1) for number in range(500)]


def test_the_trace_command_looks_past_an_empty_record(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["a", "", "bc"])
    build(tmp_path, project(tmp_path, files=0))
    assert result(in_process("trace", tmp_path / "out", "--row", 0, "--json")) == [
        {"file": "raw/a.jsonl", "line": 1, "start": 0, "length": 2},
        {"file": "raw/a.jsonl", "line": 3, "start": 2, "length": 3},
    ]
    assert "raw/a.jsonl:3" in in_process("trace", tmp_path / "out", "--row", 0).stdout
    assert "no row 1" in in_process("trace", tmp_path / "out", "--row", 1, status=2).stderr
