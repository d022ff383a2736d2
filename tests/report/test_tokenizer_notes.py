"""What a run says about a tokenizer that does not suit its text."""

import pytest

from tests.support.building import write_jsonl
from tests.support.projects import project, sentences
from tests.support.reporting import report


def reported(folder, records, **keys):
    write_jsonl(folder / "raw/a.jsonl", records)
    return report(folder, project(folder, files=0, **keys))


def test_special_tokens_that_the_corpus_often_spells_are_noted(tmp_path):
    notes = reported(tmp_path, [f"{text}<|endoftext|>" for text in sentences(20)]).notes
    assert "spells special tokens 20 times in 20 records: <|endoftext|>" in notes


@pytest.mark.parametrize(
    ("records", "keys"),
    [([*sentences(20), "about <|endoftext|>"], {}), (sentences(20), {"fields": {"text": {"suffix": "<|endoftext|>"}}})],
    ids=["one mention", "the recipe's own"],
)
def test_other_spellings_are_not(tmp_path, records, keys):
    assert reported(tmp_path, records, **keys).notes == ""


@pytest.mark.parametrize(("kind", "noted"), [("wordpiece", True), ("word", True), ("sentencepiece", False)])
def test_a_tokenizer_that_loses_newlines_is_noted(tmp_path, kind, noted):
    notes = reported(tmp_path, [f"{text}\nmore" for text in sentences(20)], tokenizer={"kind": kind}).notes
    assert ("loses newlines, which 20 of 20 records have" in notes) == noted


def test_many_unknown_tokens_are_noted(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n[SEP]\nthe\n")
    notes = reported(tmp_path, ["the 水"] * 10, tokenizer={"path": "vocab.txt"}).notes
    assert "unknown id for 50.0% of the tokens of raw: 10 of 20. It was probably made for another language" in notes


def test_decoding_back_is_tried_all_over_a_part_of_long_records(tmp_path):
    records = [f"{number} {'word ' * 8000}".strip() for number in range(40)]
    records[20:] = [record.replace(" ", "  ") for record in records[20:]]
    made = reported(tmp_path, records, tokenizer={"kind": "word"}, layout={"kind": "stream", "length": 4096})
    assert "tokenizer: word, with" in made.markdown
    assert "40 of 40 texts were decoded again" in made.markdown
    assert "50.0%" in made.markdown
