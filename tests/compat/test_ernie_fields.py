import hashlib
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.compat import plain
from tests.compat.ernie import WORDS, field, field_reader, number, values, write_vocabularies
from tests.support.golden import cases, golden
from tests.tokenizers.plain import texts
from tokenmill import InputError
from tokenmill.compat import ernie
from tokenmill.compat.ernie import Field, RegisterSet, Vocabulary, memo

pytestmark = pytest.mark.usefixtures("words")

IDS = {word: index for index, word in enumerate(WORDS)}


def spelt(numbers):
    return " ".join(map(str, numbers))


@cases("vocabulary")
def test_golden_vocabulary(case):
    Path("vocab.txt").write_bytes(case["input"]["file"].encode())
    tokens, ids = case["input"]["tokens"], case["input"]["ids"]
    if "error" in case["expected"]:
        with pytest.raises(InputError, match=r"vocab\.txt"):
            Vocabulary("vocab.txt", "[UNK]").convert_tokens_to_ids(tokens)
        return
    vocabulary = Vocabulary("vocab.txt", "[UNK]")
    found = {"ids": vocabulary.convert_tokens_to_ids(tokens), "tokens": vocabulary.convert_ids_to_tokens(ids)}
    assert found | {"token_to_id": vocabulary.vocab_dict, "size": vocabulary.vocab_size} == case["expected"]
    assert list(map(vocabulary.covert_token_to_id, tokens)) == found["ids"]
    assert list(map(vocabulary.covert_id_to_token, ids)) == found["tokens"]
    assert vocabulary.load_vocab() == (vocabulary.vocab_dict, vocabulary.id_dict)
    assert vocabulary.get_vocab_size() == vocabulary.vocab_size


@cases("tokenizers")
def test_golden_tokenizers(case, public):
    write_vocabularies(golden("tokenizers")["vocabs"])
    shutil.copy(public / "reference" / "golden" / "zh2000.model", ".")
    params = case["params"]
    make = RegisterSet.tokenizer[params["type"]]
    assert make is getattr(ernie, params["type"])
    tokenizer = make(params["vocab_path"], params["split_char"], params["unk_token"], params["params"])
    tokens = list(map(tokenizer.tokenize, case["input"]["texts"]))
    assert {"tokens": tokens, "ids": list(map(tokenizer.convert_tokens_to_ids, tokens))} == case["expected"]


@cases("truncation")
def test_golden_truncation(case):
    given, budget, expected = case["input"], case["params"]["budget"], case["expected"]
    if "ids" in given:
        config = field(
            "TextFieldReader", need_convert=False, max_seq_len=budget, truncation_type=case["params"]["type"]
        )
        assert values(field_reader(config).convert_texts_to_ids([spelt(given["ids"])])[0]) == [expected["ids"]]
    else:
        reader = field_reader(field("ErnieClassificationFieldReader", need_convert=False, max_seq_len=budget + 3))
        ids = reader.convert_texts_to_ids([[spelt(given["a"])], [spelt(given["b"])]])[0]
        assert values(ids) == [[1, *expected["a"], 2, *expected["b"], 2]]


@cases("field_readers")
def test_golden_field_readers(case):
    write_vocabularies(golden("field_readers")["vocabs"])
    reader = getattr(ernie, case["params"]["reader"]["type"])(Field.from_dict(case["params"]))
    if "error" in case["expected"]:
        with pytest.raises(InputError, match="field text: "):
            reader.convert_texts_to_ids(case["input"]["texts"])
        return
    arrays = reader.convert_texts_to_ids(case["input"]["texts"])
    view = reader.structure_fields_dict(["before", *arrays], 1)
    found = {
        name: {"dtype": a.dtype.name, "shape": list(a.shape), "values": values(a)} for name, a in view["id"].items()
    }
    assert {"order": list(found), **found} == case["expected"]
    shapes, types, levels = reader.init_reader()
    assert view["emb"] is None
    assert reader.get_field_length() == len(arrays) == len(levels)
    assert [(len(shape), kind) for shape, kind in zip(shapes, types, strict=True)] == [
        (a.ndim, a.dtype) for a in arrays
    ]


@cases("field_readers_real")
def test_golden_real_files(case, public, monkeypatch):
    monkeypatch.chdir(public / "data")
    given, reader = case["input"], field_reader(case["params"])
    lines = Path(given["file"]).read_text("utf-8").split("\n")[given["first_line"] :][: given["line_count"]]
    rows = [values(reader.convert_texts_to_ids([line.split("\t")[given["column"]]])[0])[0] for line in lines]
    digest = hashlib.sha256("".join(f"{spelt(row)}\n" for row in rows).encode()).hexdigest()
    assert {"first_row": rows[0], "tokens": sum(map(len, rows)), "sha256": digest} == case["expected"]


@given(texts | st.text(max_size=20), st.booleans())
def test_tokenizers_follow_the_plain_rules(text, lower):
    def tokens(name, **params):
        return RegisterSet.tokenizer[name]("words.txt", params={"do_lower_case": lower, **params}).tokenize(text)

    def pieces(text, **prefixes):
        return [piece for word in text.split() for piece in plain.word_pieces(word, IDS, **prefixes)]

    underline = {"first": "▁", "later": ""}
    assert tokens("BasicTokenizer") == plain.basic_tokens(text, lower)
    assert tokens("FullTokenizer") == plain.full_tokens(text, IDS, lower)
    assert tokens("FullTokenizer", use_sentence_piece_vocab=True) == plain.full_tokens(text, IDS, lower, **underline)
    assert tokens("WordPieceTokenizer") == pieces(text)
    assert tokens("SentencePieceTokenizer") == pieces(text, **underline)
    assert tokens("CharTokenizer") == pieces(text.lower())


def test_every_edge_of_the_han_ranges_with_a_memory_that_overflows(monkeypatch):
    monkeypatch.setattr(memo, "_MOST", 5)
    text = "a".join(chr(edge + step) for edges in plain.HAN for edge in edges for step in (-1, 0, 1))
    tokenizer = pickle.loads(pickle.dumps(ernie.BasicTokenizer("words.txt")))
    assert tokenizer.tokenize(text) == plain.basic_tokens(text)
    assert len(tokenizer._tokens) <= 5


@given(st.lists(texts, min_size=1, max_size=5), st.integers(2, 12), st.integers(0, 3), st.integers(-1, 9))
def test_the_ernie_reader_follows_the_plain_rule(batch, max_seq_len, truncation_type, padding_id):
    settings = {"max_seq_len": max_seq_len, "truncation_type": truncation_type, "padding_id": padding_id}
    arrays = field_reader(field("ErnieTextFieldReader", "FullTokenizer", **settings)).convert_texts_to_ids(batch)
    for ours, theirs in zip(arrays, plain.ernie_arrays(batch, IDS, **settings), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), min_size=1, max_size=4), st.integers(3, 14))
def test_a_pair_loses_one_token_at_a_time_from_its_longer_side(sizes, max_seq_len):
    reader = field_reader(field("ErnieClassificationFieldReader", max_seq_len=max_seq_len, padding_id=9))
    ids, sentences, *_ = reader.convert_texts_to_ids([["a " * a for a, _ in sizes], ["b " * b for _, b in sizes]])
    for (a, b), row, marks in zip(sizes, values(ids), values(sentences), strict=True):
        while a + b + 3 > max_seq_len:
            a, b = (a - 1, b) if a > b else (a, b - 1)
        padding = len(row) - a - b - 3
        assert row == [1, *[4] * a, 2, *[5] * b, 2, *[9] * padding]
        assert marks == [0] * (a + 2) + [1] * (b + 1) + [0] * padding


def test_a_comma_after_a_digit_is_split_off(model):
    Path("m").write_bytes(model.serialized_model_proto())
    tokenizer = ernie.FullTokenizerSpm("", params={"spm_model_file": "m"})
    assert model.encode_as_pieces("7,8,") == ["▁7,", "8,"]
    assert tokenizer.tokenize("7,8,") == ["▁", "7", ",", "8", ","]
    assert tokenizer.covert_id_to_token(tokenizer.covert_token_to_id("丨")) == "丨"


def test_inference_spellings_and_unknown_keys():
    tokenizer = {"type": "CustomTokenizer", "split_char": "0x02", "params": "None"}
    reader = field_reader(field("TextFieldReader", embedding="None", key_tag=1) | {"tokenizer": tokenizer})
    assert values(reader.convert_texts_to_ids(["a\x02b"])[0]) == [[4, 5]]
    reader = field_reader(field("TextFieldReader") | {"tokenizer": tokenizer | {"split_char": "a"}})
    assert values(reader.convert_texts_to_ids(["bac"])[0]) == [[5, 6]]
    assert field_reader(number(tokenizer="None", vocab_path="None", need_convert=True)).tokenizer is None


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (field("TextFieldReader", embedding={"use_reader_emb": True}), "field text: embedding.use_reader_emb"),
        (field("TextFieldReader", data_type="int"), "cannot read the data_type int"),
        (number(data_type="string"), "cannot read the data_type string"),
        (field("Nope"), "^No field_reader is registered as 'Nope'.*ScalarFieldReader, TextFieldReader"),
        (field("TextFieldReader", "Nope"), "No tokenizer is registered.*FullTokenizerSpm"),
        ({"name": "text", "data_type": "string"}, "field text: reader: this key is required"),
        (field("TextFieldReader") | {"reader": {}}, "field text: reader.type: this key is required"),
        (field("TextFieldReader") | {"tokenizer": None}, "there is no tokenizer"),
        (field("TextFieldReader", vocab_path=""), "field text: vocab_path is empty"),
        (field("TextFieldReader", vocab_path="gone.txt"), "gone.txt: cannot be read"),
        (field("TextFieldReader", "FullTokenizerSpm"), "Set spm_model_file"),
        (field("TextFieldReader", max_seq_len="long"), "max_seq_len: should be a valid integer"),
        (field("ErnieClassificationFieldReader", max_seq_len=2), "Raise max_seq_len"),
        (field("ErnieTextFieldReader", vocab_path="tags.txt"), r"'\[CLS\]' is not in tags.txt"),
    ],
)
def test_a_bad_field_is_named(config, message):
    with pytest.raises(InputError, match=message):
        field_reader(config)


@pytest.mark.parametrize("batch", [["ab", "ba"], [["a"], ["a", "b"]], [["a"]], "ab"])
def test_the_pair_reader_takes_only_two_columns(batch):
    with pytest.raises(InputError, match=r"\[column_a, column_b\]"):
        field_reader(field("ErnieClassificationFieldReader")).convert_texts_to_ids(batch)
