"""A cell must be what its field means, in every format that has typed cells."""

import json

import pytest

from tests.sources.archiving import arrow_of, parquet_of
from tests.sources.reading import label, read
from tokenmill.core.errors import InputError
from tokenmill.sources import SPACE_IN_WORD, Wanted

ONE_LABEL = Wanted(column="label", joiner=" ", text=False, many=False)
WORDS = Wanted(column="text", joiner=" ")


def jsonl_of(**columns):
    return "\n".join(json.dumps(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True))


TYPED = pytest.mark.parametrize(
    ("name", "save"), [("a.jsonl", jsonl_of), ("a.parquet", parquet_of), ("a.arrow", arrow_of)]
)


@TYPED
def test_several_labels_are_not_one_class(tmp_path, name, save):
    content = save(label=[[3], [3, 10], []])
    with pytest.raises(InputError, match=rf"^{name}:2: column 'label' is a list of 2, not one value"):
        read(tmp_path, name, content, columns=[ONE_LABEL])
    outcome = read(tmp_path, name, content, columns=[ONE_LABEL], bad_records="skip")
    assert (outcome.records, outcome.bad_lines) == (["3"], [2, 3])


def test_a_conll_column_is_not_one_label(tmp_path):
    with pytest.raises(InputError, match=r"^a.conll:1: column 1 has a value for each of 2 words"):
        read(tmp_path, "a.conll", "a O\nb B", columns=[0, ONE_LABEL.model_copy(update={"column": 1})])


@TYPED
def test_a_listed_word_stays_one_word_and_a_tag_one_tag(tmp_path, name, save):
    content = save(text=[["10 000", "", "a\xa0b"], ["a", "b"]], tags=[["N", "O", "O"], ["B X", "O"]])
    outcome = read(tmp_path, name, content, columns=[WORDS, label("tags")], bad_records="skip")
    assert outcome.records == [("10_000 _ a_b".replace("_", SPACE_IN_WORD), "N O O")]
    assert "item 1 of column 'tags' is 'B X'" in outcome.rejects[0][2]


def test_a_conllu_word_with_a_space_stays_one_where_it_has_a_tag(tmp_path):
    content = "".join(f"{n}\t{word}\t_\tX" + "\t_" * 6 + "\n" for n, word in enumerate(["10 000", "euro"], 1))
    words = WORDS.model_copy(update={"column": 1})
    tagged = read(tmp_path, "a.conllu", content, columns=[words, label(3)])
    assert tagged.records == [(f"10{SPACE_IN_WORD}000 euro", "X X")]
    assert read(tmp_path, "a.conllu", content, columns=[1]).records == ["10 000 euro"]


@TYPED
def test_a_number_that_is_none_is_a_bad_record_only_where_it_is_used(tmp_path, name, save):
    content = save(text=["NaN", "-Infinity", "c"], score=[float("nan"), float("-inf"), 1.5])
    assert read(tmp_path, name, content).records == ["NaN", "-Infinity", "c"]
    outcome = read(tmp_path, name, content, columns=["text", label("score")], bad_records="skip")
    assert outcome.records == [("c", "1.5")]
    assert ["NaN or Infinity" in message for _, _, message in outcome.rejects] == [True, True]


@TYPED
def test_a_conversation_is_called_one(tmp_path, name, save):
    content = save(messages=[[{"role": "user", "content": "hi"}]])
    with pytest.raises(InputError, match=r"keys 'role', 'content', not text\. It looks like a conversation"):
        read(tmp_path, name, content, columns=["messages"])


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("document", "columns"),
    [
        ({"text": ["a", "b"], "label": [0, 1]}, ["text", ONE_LABEL]),
        ({"text": ["a", "b"], "label": [0, 1]}, ["text"]),
        ({"text": ["a", "b"], "score": [0.5, float("nan")]}, ["text"]),
        ({"a": ["a", "b"], "b": ["c", "d"], "version": 2}, ["a", "b"]),
        ({"text": {"0": "a", "1": "b"}}, ["text"]),
    ],
)
def test_a_table_saved_by_columns_is_not_one_record(tmp_path, chunks, document, columns, indent):
    with pytest.raises(InputError, match=r'^a.json:1: .* a table by columns .*orient="records"'):
        read(tmp_path, "a.json", json.dumps(document, indent=indent), columns=columns, bad_records="skip")


@pytest.mark.parametrize(
    "content",
    ['[{"text": ["a", "b"]}]', '{"title": "A poem", "text": ["a", "b"]}', '{"text": ["a", "b"]}\n{"text": ["c", "d"]}'],
)
def test_a_record_may_still_hold_its_lines_as_a_list(tmp_path, chunks, content):
    assert read(tmp_path, "a.json", content).records[0] == "a\nb"
