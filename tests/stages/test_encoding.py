"""What a build's ids are, where a recipe adds to the text, joins fields, or samples for its tokenizer."""

import json

import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import project, refusal, text_of, texts_in
from tokenmill.tokenizers import CharacterTokenizer

RECORDS = {"layout": {"kind": "records"}}


def test_the_recipe_may_spell_a_special_token_and_the_corpus_may_not(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["a<|endoftext|>", "text|>b"])
    fields = {"text": {"prefix": "<|endoftext|>Q<|endof", "suffix": "!<|endoftext|>", "special_tokens": False}}
    build(tmp_path, project(tmp_path, files=0, fields=fields, **RECORDS))
    rows = [text_of(row["text"]) for row in tokenmill.open(tmp_path / "out")]
    assert rows == ["|Q<|endofa<|endoftext|>!|", "|Q<|endoftext|>b!|"]


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_fields_that_are_joined_gain_no_space(tmp_path, model_type):
    records = [{"prompt": "Name a colour.", "completion": "Red"}, {"prompt": "Another.", "completion": " Blue"}]
    write_jsonl(tmp_path / "raw/a.jsonl", records)
    keys = {
        "fields": {"prompt": {"suffix": "\n"}, "completion": {}},
        "tokenizer": {"kind": "sentencepiece", "model_type": model_type},
        "layout": {"kind": "windows", "length": 64},
    }
    build(tmp_path, project(tmp_path, files=0, **keys))
    dataset = tokenmill.open(tmp_path / "out")
    texts = [dataset.tokenizer.decode(row["input_ids"][: row["length"]]) for row in dataset]
    assert texts == ["Name a colour.\nRed</s>", "Another.\n Blue</s>"]


def test_tags_stay_on_their_characters(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": "甲 乙 丙丁", "tags": "O B-LOC B-PER"}])
    fields = {"text": {}, "tags": {"kind": "tags", "of": "text"}}
    build(tmp_path, project(tmp_path, files=0, fields=fields, tokenizer={"kind": "char"}, **RECORDS))
    dataset = tokenmill.open(tmp_path / "out")
    pairs = zip(dataset[0]["text"], dataset[0]["tags"], strict=True)
    tagged = {dataset.tokenizer.decode([token]): dataset.labels["tags"][tag] for token, tag in pairs if tag >= 0}
    assert tagged == {"甲": "O", "乙": "B-LOC", "丙": "B-PER"}


def test_a_dropped_record_may_hold_a_character_that_the_tokenizer_lacks(tmp_path):
    CharacterTokenizer("ab").save(tmp_path / "ab.json")
    write_jsonl(tmp_path / "raw/a.jsonl", ["ab", "ab中文", "ba"])
    recipe = project(tmp_path, files=0, tokenizer={"path": "ab.json"}, **RECORDS)
    assert "a.jsonl:2: the tokenizer lacks the character '中'" in refusal(tmp_path, recipe)
    build(tmp_path, recipe | {"clean": {"max_chars": 3}})
    assert texts_in(tmp_path / "out") == ["ab", "ba"]


def words_learnt(folder):
    return set(json.loads((folder / "out/current/tokenizer/words.json").read_bytes())["words"][4:])


@pytest.mark.slow
def test_a_sample_holds_whole_records_however_many_parts_there_are(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", [f"start{n:03} {'word ' * 16}end{n:03}" for n in range(200)])
    recipe = project(tmp_path, files=0, tokenizer={"kind": "word", "sample_size": 1000}, **RECORDS)
    build(tmp_path, recipe, "part_size=1000")
    learnt = words_learnt(tmp_path)
    starts, ends = ({word[-3:] for word in learnt if word.startswith(stem)} for stem in ("start", "end"))
    assert starts == ends
    assert len(learnt) == 2 * 10 + 1
    build(tmp_path, recipe, refit=True)
    assert words_learnt(tmp_path) == learnt


def test_a_record_that_would_fill_the_sample_gives_an_excerpt(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", [" ".join(f"w{n:04}" for n in range(5000))])
    build(tmp_path, project(tmp_path, files=0, tokenizer={"kind": "word", "sample_size": 600}, **RECORDS))
    assert 99 <= len(words_learnt(tmp_path)) <= 101
