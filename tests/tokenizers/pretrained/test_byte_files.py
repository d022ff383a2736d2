"""A byte BPE loads from a rank file, a tekken.json, or a vocab.json with its merges."""

import base64
import json
import random
import unicodedata
from functools import cache

import pytest
import tiktoken
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from tests.tokenizers import plain
from tokenmill import InputError
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.base import Template
from tokenmill.tokenizers.bpe.byte_level import bytes_of
from tokenmill.tokenizers.bpe.splits import STAGES
from tokenmill.tokenizers.settings import BpeSpec, FileSpec

UNSEEN = plain.prose(30, 1) + plain.awkward(500, 1)
END, SIZE = "<|endoftext|>", 800
KEYS = {"split": "gpt4", "special_tokens": [END]}


@cache
def definition(split):
    return plain.trained(BpeSpec(vocab_size=SIZE + 1, split=split), plain.prose(100) + plain.awkward(300))[
        "tokenizer.json"
    ]


def spellings(split="gpt4"):
    tokens = bytes_of(list(json.loads(definition(split))["model"]["vocab"])[:SIZE])
    return [tokens[number].tobytes() for number in range(SIZE)]


def ranks(tokens):
    return b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens))


def tekken(reserved=20, used=SIZE - 100, **more):
    config = {"pattern": STAGES["tekken"][0], "default_vocab_size": reserved + used}
    tokens = (base64.b64encode(token).decode() for token in spellings("tekken"))
    vocab = [{"rank": rank, "token_bytes": token} for rank, token in enumerate(tokens)]
    return json.dumps({"config": config | {"default_num_special_tokens": reserved}, "vocab": vocab, **more}).encode()


def vocabulary(split="gpt2"):
    model = json.loads(definition(split))["model"]
    merges = "".join(f"{left} {right}\n" for left, right in model["merges"])
    return {"vocab.json": json.dumps(model["vocab"]).encode(), "merges.txt": f"#version: 0.2\n{merges}".encode()}


def obtain(folder, files, name=None, **keys):
    return kinds.obtain(FileSpec(path=name or next(iter(files)), **keys), str(plain.write(files, folder)))


def ids_of(files, documents=UNSEEN):
    ours = kinds.load_tokenizer(files)
    ids = ours.encode_texts(Texts.of(documents)).tolist()
    assert ours.engine == "tokenmill", ours.slow_because
    assert ids == by_library(files["tokenizer.json"], documents)
    return ids


def by_library(data, documents=UNSEEN):
    library = tokenizers.Tokenizer.from_buffer(data)
    library.encode_special_tokens = True
    return [encoding.ids for encoding in library.encode_batch_fast(documents, add_special_tokens=False)]


def by_tiktoken(tokens, split, documents=UNSEEN):
    numbered = {token: rank for rank, token in enumerate(tokens)}
    theirs = tiktoken.Encoding("", pat_str=STAGES[split][0], mergeable_ranks=numbered, special_tokens={})
    if split == "qwen":  # its own code normalises a text before tiktoken gets it
        documents = [unicodedata.normalize("NFC", text) for text in documents]
    return list(map(theirs.encode_ordinary, documents))


@pytest.mark.parametrize(("name", "split"), [("a.tiktoken", "gpt4"), ("tokenizer.model", "o200k"), ("ranks", "qwen")])
def test_a_rank_file_of_any_name_gives_the_ids_of_tiktoken(name, split, tmp_path):
    files = obtain(tmp_path, {name: ranks(spellings(split))}, **KEYS | {"split": split})
    assert ids_of(files) == by_tiktoken(spellings(split), split)


@pytest.mark.slow
@given(st.lists(st.text("ab", min_size=2, max_size=5), unique=True, max_size=20), st.integers())
def test_any_ranks_give_the_ids_of_tiktoken(tmp_path_factory, words, seed):
    tokens, rng = [*(bytes([byte]) for byte in range(256)), *map(str.encode, words)], random.Random(seed)
    documents = ["".join(rng.choices("ab", k=rng.randrange(20))) for _ in range(200)]
    files = obtain(tmp_path_factory.mktemp("ranks"), {"a.tiktoken": ranks(tokens)}, **KEYS)
    assert ids_of(files, documents) == by_tiktoken(tokens, "gpt4", documents)


@pytest.mark.parametrize(
    ("specials", "ids"),
    [(["<|a|>", END], [SIZE, SIZE + 1]), ({"<|a|>": SIZE + 19, END: SIZE + 1}, [SIZE + 19, SIZE + 1])],
)
def test_special_tokens_follow_the_ranks_or_have_the_ids_given(specials, ids, tmp_path):
    files = obtain(tmp_path, {"a.tiktoken": ranks(spellings())}, split="gpt4", special_tokens=specials)
    ours, library = kinds.load_tokenizer(files), tokenizers.Tokenizer.from_buffer(files["tokenizer.json"])
    assert library.encode(f"<|a|>{END}").ids == ids == [ours.token_id("<|a|>"), ours.eos_id]
    assert ours.vocab_size == max(ids) + 1


@pytest.mark.parametrize("keys", [{}, {"split": "gpt4"}, {"special_tokens": [END]}])
def test_a_rank_file_alone_is_told_what_it_lacks(keys, tmp_path):
    with pytest.raises(InputError, match=r"tokenizer\.model: a tiktoken rank file") as caught:
        obtain(tmp_path, {"tokenizer.model": ranks(spellings())}, **keys)
    assert {key for key in KEYS if f"tokenizer.{key}" in str(caught.value)} == KEYS.keys() - keys


def test_a_tekken_file_has_its_special_ids_first_and_stops_at_its_size(tmp_path):
    files = obtain(tmp_path, {"tekken.json": tekken()}, ".")
    expected = by_tiktoken(spellings("tekken")[:-100], "tekken")
    assert ids_of(files) == [[20 + rank for rank in row] for row in expected]
    ours = kinds.load_tokenizer(files)
    assert (ours.eos_id, ours.token_id("[INST]"), ours.vocab_size) == (2, 3, SIZE - 80)
    assert ours.template(False) == Template((1,))


def test_a_tekken_file_may_list_its_special_tokens(tmp_path):
    listed = [{"rank": rank, "token_str": token} for rank, token in enumerate(["<unk>", "<s>", "</s>", "[THINK]"])]
    ours = kinds.load_tokenizer(obtain(tmp_path, {"mine.json": tekken(special_tokens=listed)}))
    assert list(map(ours.token_id, ["[THINK]", "<SPECIAL_4>", "[INST]"])) == [3, 4, None]


@pytest.mark.parametrize("name", [".", "vocab.json", "merges.txt"])
def test_a_vocabulary_with_its_merges_is_read_as_gpt2s(name, tmp_path):
    files = obtain(tmp_path, vocabulary(), name)
    assert ids_of(files) == by_library(definition("gpt2"))
    assert kinds.load_tokenizer(files).eos_id == SIZE


def test_the_recipe_or_the_configs_class_gives_a_vocabulary_its_split(tmp_path):
    assert ids_of(obtain(tmp_path, vocabulary("o200k"), split="o200k")) == by_library(definition("o200k"))
    config = {"tokenizer_config.json": b'{"tokenizer_class": "Qwen2Tokenizer"}'}
    composed = [document.replace("e\u0301", "é") for document in UNSEEN]
    assert ids_of(obtain(tmp_path, vocabulary("qwen") | config)) == by_library(definition("qwen"), composed)


@pytest.mark.parametrize("newline", [b"\r\n", b"\r"])
@pytest.mark.parametrize("name", ["a.tiktoken", "tekken.json", "vocab.json"])
def test_a_byte_order_mark_and_other_line_ends_change_nothing(name, newline, tmp_path):
    files = {"a.tiktoken": ranks(spellings()), "tekken.json": tekken(), **vocabulary()}
    saved = {name: b"\xef\xbb\xbf" + (data + b"\n").replace(b"\n", newline) for name, data in files.items()}
    keys = KEYS if name == "a.tiktoken" else {}
    assert obtain(tmp_path / "one", saved, name, **keys) == obtain(tmp_path / "other", files, name, **keys)


@pytest.mark.parametrize(
    ("make", "keys", "message"),
    [
        (lambda: {"r": ranks(spellings()) + b"YWJj"}, KEYS, f"line {SIZE + 1} is not a token in base64"),
        (lambda: {"r": ranks(spellings()[1:])}, KEYS, "no token for the byte 0x00"),
        (lambda: {"r": ranks(spellings()) + b"enp6enp6 5\n"}, KEYS, "have one rank"),
        (lambda: {"r": ranks([*spellings(), b"a"])}, KEYS, f"line {SIZE + 1} lists a token again"),
        (lambda: {"r": ranks(spellings())}, KEYS | {"special_tokens": {END: 5}}, f"the first free id is {SIZE}"),
        (lambda: {"r": ranks(spellings())}, KEYS | {"special_tokens": ["<|a|>"]}, "names no end token"),
        (lambda: {"r": ranks(spellings())}, KEYS | {"lowercase": True}, "lowercase is only for"),
        (lambda: {"tekken.json": tekken(used=SIZE + 1)}, {}, "do not fill"),
        (lambda: {"tekken.json": b'{"config": {}, "vocab": []}'}, {}, "damaged tekken.json"),
        (lambda: {"tokenizer.json": definition("gpt2")}, {"split": "gpt4"}, "split is only for"),
        (lambda: {"vocab.json": vocabulary()["vocab.json"]}, {}, "without its merges"),
        (lambda: vocabulary() | {"vocab.json": b'{"a": 0, "b": "1"}'}, {}, "the id of 'b' is not a whole number"),
        (lambda: {"merges.txt": vocabulary()["merges.txt"]}, {}, "Put its vocab.json beside it"),
        (lambda: vocabulary() | {"merges.txt": b"#version\nq zzz\n"}, {}, "line 2 of the merges"),
        (lambda: vocabulary() | {"merges.txt": vocabulary()["merges.txt"][:14]}, {}, "no merge makes"),
        (lambda: {"vocab.json": b'{"a</w>": 0}', "merges.txt": b""}, {}, "a BPE of words or characters"),
        (lambda: vocabulary() | {"tokenizer_config.json": b'{"tokenizer_class": "X"}'}, {}, "set tokenizer.split"),
    ],
)
def test_a_file_that_cannot_be_followed_is_named_with_the_cause(make, keys, message, tmp_path):
    with pytest.raises(InputError, match=message) as caught:
        obtain(tmp_path, make(), **keys)
    assert str(caught.value).startswith(str(tmp_path))
