"""Text fields and pairs, from a recipe to rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import dropped_in, project, refusal, text_of
from tokenmill.fields.truncation import fit_pair

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefg"]


def rows_of(folder, records, **keys):
    write_jsonl(folder / "raw/a.jsonl", records)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY))
    result = build(folder, project(folder, files=0, **{"layout": {"kind": "records"}} | keys))
    return list(tokenmill.open(folder / "out")), result


@pytest.mark.parametrize(
    ("field", "rows", "added", "truncated"),
    [
        ({}, [" abcdef", "g\n"], 0, 0),
        ({"max_length": 3}, [" ab", "g\n"], 0, 4),
        ({"max_length": 3, "keep": "end", "end_token": True}, ["ef|", "g\n|"], 2, 5),
        ({"max_length": 4, "start_token": True, "end_token": True}, ["| a|", "|g\n|"], 4, 5),
        ({"prefix": "Q:", "suffix": "!", "start_token": "#"}, ["#Q: abcdef!", "#Q:g\n!"], 2, 0),
    ],
)
def test_a_text_is_cut_and_framed_and_every_token_is_counted(tmp_path, field, rows, added, truncated):
    found, result = rows_of(tmp_path, [" abcdef", "g\n"], fields={"text": field})
    assert [text_of(row["text"]) for row in found] == rows
    assert (result["tokens"]["added"], result["tokens"]["truncated"]) == (added, truncated)


@pytest.mark.parametrize(
    ("field", "message"),
    [({"max_length": 1, "end_token": True}, "leaves no room"), ({"start_token": "<go>"}, "no token '<go>'")],
)
def test_a_frame_that_cannot_be_is_refused_at_its_field(tmp_path, field, message):
    said = refusal(tmp_path, project(tmp_path, fields={"text": field}))
    assert ": fields.text: " in said
    assert message in said


def test_templates_and_segment_ids_are_the_tokenizers_librarys(tmp_path):
    pairs = [("a b", "c"), ("a b c d e f g", "a"), ("a", "b c d e f g"), ("a b c d", "d e f g"), ("a", "")]
    template = {"special_tokens": True, "max_length": 7}
    fields = {"pair": {"kind": "text_pair", "columns": ["x", "y"], **template}, "x": template}
    rows, _ = rows_of(tmp_path, [{"x": x, "y": y} for x, y in pairs], fields=fields, tokenizer={"path": "vocab.txt"})
    library = Tokenizer.from_file(str(tmp_path / "out/current/tokenizer/tokenizer.json"))
    library.enable_truncation(7)
    assert rows[0]["pair"].tolist() == [2, 5, 6, 3, 7, 3]
    for row, (x, y) in zip(rows, pairs, strict=True):
        assert row["pair"].tolist() == library.encode(x, y).ids
        assert row["pair_segment_ids"].tolist() == library.encode(x, y).type_ids
        assert row["x"].tolist() == library.encode(x).ids


def test_a_template_that_ends_a_document_gets_no_second_end_token(tmp_path):
    keys = {"fields": {"text": {"special_tokens": True}}, "tokenizer": {"path": "vocab.txt"}, "layout": {"length": 8}}
    (row,), _ = rows_of(tmp_path, ["a", "b"], **keys)
    assert row["input_ids"].tolist() == [2, 5, 3, 2, 6, 3, 0, 0]


@given(st.integers(0, 12), st.integers(0, 12), st.integers(0, 20))
def test_a_pair_loses_tokens_from_its_longer_side(first, second, budget):
    found = [int(side[0]) for side in fit_pair(np.array([first]), np.array([second]), budget)]
    while first + second > budget:
        first, second = (first - 1, second) if first > second else (first, second - 1)
    assert found == [first, second]


def test_fields_can_have_vocabularies_of_their_own(tmp_path):
    fields = {"source": {"tokenizer": {"kind": "char"}}, "target": {"tokenizer": {"kind": "word"}}}
    (row,), _ = rows_of(tmp_path, [{"source": "ba", "target": "yes no"}], fields=fields)
    assert (row["source"].tolist(), row["target"].tolist()) == ([1, 0], [5, 4])
    assert tokenmill.open(tmp_path / "out").tokenizers["target"].decode([4]) == "no"
    assert (tmp_path / "out/current/tokenizer.target/tokenizer.json").is_file()


def test_pack_splits_a_plain_text_but_never_a_prompt_from_its_answer(tmp_path):
    layout = {"kind": "pack", "length": 4}
    rows, result = rows_of(tmp_path, ["abcde"], layout=layout)
    assert [text_of(row["input_ids"][: row["length"]]) for row in rows] == ["abcd", "e|"]

    chats = [{"prompt": "abc", "answer": "de"}, {"prompt": "f", "answer": "g"}]
    (row,), result = rows_of(tmp_path, chats, layout=layout, fields={"prompt": {"loss": False}, "answer": {}})
    assert result["records"]["dropped"] == {"longer_than_row": 1}
    assert dropped_in(tmp_path / "out") == [{"file": "raw/a.jsonl", "line": 1, "reason": "longer_than_row", "value": 6}]
    # The pad is the end token, and the real one still counts.
    assert text_of(row["input_ids"]) == "fg||"
    (batch,) = tokenmill.open(tmp_path / "out").batches(1)
    assert batch["labels"].tolist() == [[-100, ord("g"), 256, -100]]


def test_a_pad_beyond_the_vocabulary_widens_the_ids(tmp_path):
    (row,), _ = rows_of(tmp_path, ["a"], layout={"length": 3, "pad_id": 70_000})
    assert row["input_ids"].tolist() == [97, 256, 70_000]
