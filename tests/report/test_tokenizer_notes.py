"""What a run says about a tokenizer that does not suit its text."""

import json

import pytest

from tests.support.building import write_jsonl
from tests.support.projects import project, sentences
from tests.support.reporting import report
from tests.tokenizers import plain
from tokenmill.tokenizers.bpe.byte_level import ALPHABET
from tokenmill.tokenizers.settings import BpeSpec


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


def byte_bpe(folder, lacking=(), **steps):
    definition = json.loads(plain.trained(BpeSpec(), ["the tea aa"])["tokenizer.json"])
    vocab = definition["model"]["vocab"]
    vocab |= {f"lost{byte}": vocab.pop(ALPHABET[byte]) for byte in lacking}
    (folder / "some.json").write_text(json.dumps(definition | steps))
    return {"path": "some.json"}


def test_characters_that_a_vocabulary_cannot_spell_are_counted(tmp_path):
    records = [*["the tea"] * 20, "a\x04b\x04", "\x06 é ©"]
    made = reported(tmp_path, records, tokenizer=byte_bpe(tmp_path, [0x04, 0x06, 0x13, 0xC3]))
    assert "deletes 4 characters of the text, most often U+0004, U+0006, U+00E9." in made.notes
    assert "characters deleted" in made.markdown


@pytest.mark.parametrize(("kind", "noted"), [("wordpiece", True), ("sentencepiece", False), ("word", False)])
def test_characters_that_a_normaliser_deletes_are_counted_but_not_spaces(tmp_path, kind, noted):
    notes = reported(tmp_path, [*sentences(20), "a\u200bb\tc\xa0d\x7f"], tokenizer={"kind": kind}).notes
    assert ("deletes" in notes) == ("deletes 2 characters of the text, most often U+007F, U+200B." in notes) == noted


def test_a_tokenizer_with_no_fast_engine_is_noted_with_the_cause_and_the_cost(tmp_path):
    made = reported(tmp_path, sentences(20), tokenizer=byte_bpe(tmp_path, normalizer={"type": "NFKC"}))
    assert "has no fast engine, because it has a NFKC step. Its ids come from the tokenizers library" in made.notes
    assert "MB a second" in made.notes
    assert "Engine: tokenizers." in made.markdown
