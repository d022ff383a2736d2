"""The tokens that frame a text when the recipe says nothing."""

import pytest
import tokenizers
from transformers import AutoTokenizer

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.chats import save_tokenizer

RECORDS, PACK = {"kind": "records"}, {"kind": "pack", "length": 32}


@pytest.fixture
def rows(tmp_path):
    """Builds with a tokenizer that starts a text with <s>, and gives each row's text."""
    library = save_tokenizer(tmp_path / "given", None)
    start = [("<s>", library.token_to_id("<s>"))]
    library.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", "<s> $A $B:1", start)
    library.save(str(tmp_path / "given/tokenizer.json"))

    def built(records, layout, fields, **keys):
        write_jsonl(tmp_path / "a.jsonl", records)
        recipe = {"sources": "a.jsonl", "tokenizer": {"path": "given"}, "layout": layout, "fields": fields}
        build(tmp_path, recipe | keys, force=True)
        ds = tokenmill.open(tmp_path / "out")
        ids = (row["input_ids"][: row["length"]] if "input_ids" in row else row["text"] for row in ds)
        return list(map(ds.tokenizer.decode, ids))

    return built


@pytest.mark.parametrize(
    ("layout", "field", "expected"),
    [
        (RECORDS, {}, "<s>q"),
        (PACK, {}, "<s>q</s>"),
        (PACK, {"start_token": True, "end_token": True}, "<s>q</s>"),
        (PACK, {"special_tokens": False}, "q</s>"),
        (PACK, {"start_token": False}, "q</s>"),
        (PACK, {"prefix": "<s>", "suffix": "</s>"}, "<s>q</s>"),
        (PACK, {"template": "<s>{{ text }}</s>"}, "<s>q</s>"),
        (RECORDS, {"kind": "text_pair", "columns": ["text", "text"]}, "<s>q</s>q"),
        (RECORDS, {"kind": "text_pair", "columns": ["text", "text"], "special_tokens": False}, "qq"),
    ],
)
def test_a_given_tokenizer_adds_what_it_does_in_transformers(rows, layout, field, expected):
    assert rows(["q"], layout, {"text": field}) == [expected]


def test_a_joined_record_is_framed_once_and_a_cut_answer_does_not_end(rows):
    records = [{"prompt": "q", "answer": "xz"}, {"prompt": "q", "answer": "xzxzx"}]
    fields = {"prompt": {"loss": False}, "answer": {"max_length": 3}}
    assert rows(records, PACK | {"length": 5}, fields) == ["<s>qxz</s>", "<s>qxzx"]


def test_tokens_that_a_trusted_corpus_has_are_not_added_again(rows, tmp_path):
    texts = ["<s>q</s>", "q</s>", "<s>q", "q"]
    assert rows(texts, PACK | {"length": 3}, {"text": {"parse_special": True}}) == ["<s>q</s>"] * 4
    tokens = tokenmill.open(tmp_path / "out").manifest.ledger.tokens
    assert (tokens.encoded, tokens.added, tokens.truncated) == (8, 4, 0)


def test_megatrons_documents_end(rows):
    assert rows(["q"], RECORDS, {"text": {}}, formats="megatron") == ["<s>q</s>"]


def test_berts_rows_are_those_of_transformers(tmp_path):
    (tmp_path / "bert").mkdir()
    (tmp_path / "bert/vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "owls", "hoot"]))
    (tmp_path / "bert/tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    write_jsonl(tmp_path / "a.jsonl", [{"a": "owls", "b": "hoot"}])
    fields = {"a": {}, "both": {"kind": "text_pair", "columns": ["a", "b"]}}
    build(tmp_path, {"sources": "a.jsonl", "tokenizer": {"path": "bert"}, "layout": RECORDS, "fields": fields})
    (row,), theirs = tokenmill.open(tmp_path / "out"), AutoTokenizer.from_pretrained(tmp_path / "bert")
    assert row["a"].tolist() == theirs("owls")["input_ids"] == [2, 5, 3]
    assert row["both"].tolist() == theirs("owls", "hoot")["input_ids"]
    assert row["both_segment_ids"].tolist() == theirs("owls", "hoot")["token_type_ids"]
