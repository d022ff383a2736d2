"""What holds for every kind that trains."""

import json
import os
import re
import subprocess
import sys
from functools import cache

import numpy as np
import psutil
import pytest
import sentencepiece

from tests.tokenizers import plain
from tokenmill import InputError
from tokenmill.core.errors import RecordError
from tokenmill.core.ragged import Texts, id_dtype
from tokenmill.core.storage.arrays import pack, unpack
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.bpe import tokenizer as bpe
from tokenmill.tokenizers.bpe.merges import Merges
from tokenmill.tokenizers.saved import VERSION
from tokenmill.tokenizers.settings import BpeSpec, CharSpec, FileSpec, SentencePieceSpec, WordPieceSpec, WordSpec

CORPUS = plain.prose(200) + plain.awkward(300)
UNSEEN = plain.awkward(600, 1) + plain.prose(30)
SPECS = {
    "bpe": BpeSpec(vocab_size=700),
    "bpe-whitespace": BpeSpec(vocab_size=300, split="whitespace", eos="<end>"),
    "unigram": SentencePieceSpec(vocab_size=500),
    "sentencepiece-bpe": SentencePieceSpec(vocab_size=500, model_type="bpe", eos="<end>"),
    "wordpiece": WordPieceSpec(vocab_size=400),
    "wordpiece-lower": WordPieceSpec(vocab_size=400, lowercase=True, eos="<end>"),
    "word": WordSpec(min_count=2),
    "word-characters": WordSpec(segmenter="characters", max_features=30),
    "word-jieba": WordSpec(segmenter="jieba"),
    "char": CharSpec(),
}
every_kind = pytest.mark.parametrize("name", SPECS)
sized = pytest.mark.parametrize("name", ["bpe", "unigram", "sentencepiece-bpe", "wordpiece"])


@cache
def files_of(name):
    return plain.trained(SPECS[name], CORPUS[:100], [], CORPUS[100:])


@every_kind
def test_one_text_and_many_get_the_same_ids_and_none_is_special(name):
    tokenizer = kinds.load_tokenizer(files_of(name))
    kinds.warm(tokenizer)
    ids = tokenizer.encode_texts(Texts.of(UNSEEN))
    assert ids.tolist() == list(map(tokenizer.encode, UNSEEN))
    assert ids.values.dtype == id_dtype(tokenizer.vocab_size)
    assert not {tokenizer.eos_id, tokenizer.bos_id, tokenizer.pad_id} & set(ids.values.tolist())
    assert tokenizer.vocab_size == getattr(SPECS[name], "vocab_size", tokenizer.vocab_size)
    assert tokenizer.token_id(tokenizer.decode(np.array([tokenizer.eos_id]))) == tokenizer.eos_id
    assert tokenizer.token_id("no such entry") is None
    assert tokenizer.encode_texts(Texts.of([])).tolist() == []
    assert tokenizer.encode_texts(Texts.of(["", ""])).tolist() == [[], []]


@pytest.mark.parametrize("name", ["bpe", "bpe-whitespace", "unigram", "sentencepiece-bpe", "char"])
def test_nothing_is_lost(name):
    tokenizer = kinds.load_tokenizer(files_of(name))
    documents = UNSEEN if name == "char" else [*UNSEEN, "unseen: ☃\u2585"]
    ids = tokenizer.encode_texts(Texts.of(documents))
    assert [tokenizer.decode(ids[row]) for row in range(len(ids))] == documents


@pytest.mark.parametrize("name", ["bpe", "bpe-whitespace", "unigram", "wordpiece", "word", "char"])
def test_words_get_the_ids_of_running_text(name):
    tokenizer = kinds.load_tokenizer(files_of(name))
    words = CORPUS[0].split()
    ids = tokenizer.encode_words(Texts.of(words), np.arange(len(words)) == 0)
    assert len(ids) == len(words)
    assert ids.values.tolist() == tokenizer.encode(" ".join(words))


@every_kind
def test_the_ecosystem_loads_the_folder_with_the_same_ids(name, tmp_path):
    from transformers import AutoTokenizer

    files = files_of(name)
    ours, folder = kinds.load_tokenizer(files), plain.write(files, tmp_path)
    assert kinds.obtain(FileSpec(path="."), str(folder)) == files
    if name == "word-jieba":
        assert "jieba" in ours.note
        assert "tokenizer.json" not in files
    elif "tokenizer.model" in files:
        theirs = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
        assert (theirs.encode(UNSEEN), theirs.eos_id()) == (list(map(ours.encode, UNSEEN)), ours.eos_id)
    else:
        theirs = AutoTokenizer.from_pretrained(folder)
        ids = list(map(ours.encode, UNSEEN))
        assert theirs(UNSEEN, add_special_tokens=False, split_special_tokens=True)["input_ids"] == ids
        assert (theirs.eos_token_id, len(theirs)) == (ours.eos_id, ours.vocab_size)
        assert theirs.decode(ids[-1]) == ours.decode(ids[-1])


def test_another_process_with_other_threads_trains_the_same_bytes(tmp_path):
    script = (
        "import sys, pathlib; from tests.tokenizers.test_kinds import *\n"
        "for name in SPECS: plain.write(files_of(name), pathlib.Path(sys.argv[1], name))"
    )
    environment = {**os.environ, "RAYON_NUM_THREADS": "3", "PYTHONHASHSEED": "7"}
    done = subprocess.run([sys.executable, "-c", script, tmp_path], env=environment, capture_output=True, check=True)
    assert done.stdout + done.stderr == b""
    for name in SPECS:
        assert {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} == files_of(name), name


def test_reading_needs_no_numba(tmp_path):
    for name in set(SPECS) - {"word-jieba"}:
        plain.write(files_of(name), tmp_path / name)
    script = (
        "import sys, pathlib; from tokenmill.tokenizers.kinds import load_tokenizer\n"
        "for folder in pathlib.Path(sys.argv[1]).iterdir():\n"
        "    tokenizer = load_tokenizer({path.name: path.read_bytes() for path in folder.iterdir()})\n"
        "    assert tokenizer.decode(tokenizer.encode('the tea ' * 9000))\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@every_kind
def test_stored_tallies_train_the_same_tokenizer(name):
    spec = SPECS[name]
    stored = [b"".join(pack(kinds.tally(spec, Texts.of(part)))) for part in (CORPUS[:333], CORPUS[333:])]
    assert kinds.fit(spec, map(unpack, stored)) == files_of(name)
    assert "vocab_size" not in kinds.tally_settings(spec)


@sized
@pytest.mark.parametrize("line", ["Hello, small world.", "a", "\n"])
def test_the_default_size_suits_one_line(name, line):
    tokenizer = kinds.load_tokenizer(plain.trained(SPECS[name].model_copy(update={"vocab_size": None}), [line]))
    assert tokenizer.decode(tokenizer.encode(line)).strip() == line.strip()


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("bpe", 50_000),
        *((name, size) for name in ("unigram", "sentencepiece-bpe", "wordpiece") for size in (9, 50_000)),
    ],
)
def test_a_size_that_cannot_be_had_is_answered_with_one_that_can(name, size):
    with pytest.raises(InputError, match="too large" if size > 9 else "too small") as caught:
        plain.trained(SPECS[name].model_copy(update={"vocab_size": size}), CORPUS[:40])
    fits = int(re.search(r"vocab_size: (\d+)", str(caught.value))[1])
    files = plain.trained(SPECS[name].model_copy(update={"vocab_size": fits}), CORPUS[:40])
    assert kinds.load_tokenizer(files).vocab_size == fits


def test_long_documents_take_part_in_training_sentencepiece():
    document = "".join(plain.prose(60)).replace("\n", " ") + " zebra" * 300
    tokenizer = kinds.load_tokenizer(plain.trained(SentencePieceSpec(model_type="bpe"), [document]))
    assert len(document) > 5000
    assert len(tokenizer.encode("zebra")) == 1


def test_new_characters_follow_the_end_token():
    first = plain.trained(CharSpec(), ["db"])
    second = plain.trained(CharSpec(), ["ca"], ["d"], previous=first)
    third = kinds.load_tokenizer(plain.trained(CharSpec(), ["!"], previous=second))
    assert (third.encode("bdac!"), third.eos_id, third.vocab_size) == ([0, 1, 3, 4, 5], 2, 6)
    assert plain.trained(CharSpec(), ["d"], previous=second) == second


def test_an_unknown_character_names_its_row():
    tokenizer = kinds.load_tokenizer(plain.trained(CharSpec(), ["aé"]))
    with pytest.raises(RecordError, match=r"'中' \(U\+4E2D\)") as caught:
        tokenizer.encode_texts(Texts.of(["é" * 1_500_000, "aa", "", "中a", "z"]))
    assert caught.value.row == 3


@pytest.mark.parametrize(("pairs", "eos"), [([(97, 98), (98, 99), (256, 99), (97, 257)], None), ([(97, 98)], "ab")])
def test_a_bpe_with_two_ids_for_one_spelling_keeps_our_own_form(pairs, eos):
    files = bpe.save(Merges(pairs, "whitespace"), eos)
    tokenizer = kinds.load_tokenizer(files)
    assert "tokenizer.json" not in files
    assert "same bytes" in tokenizer.note
    assert (tokenizer.encode("ab"), tokenizer.eos_id) == ([256], 256 + len(pairs))


def test_a_newer_saved_form_is_refused():
    files = files_of("char")
    header = json.dumps({**json.loads(files["tokenmill.json"]), "version": VERSION + 1}).encode()
    with pytest.raises(InputError, match="newer tokenmill"):
        kinds.load_tokenizer({**files, "tokenmill.json": header})


@every_kind
def test_training_holds_no_descriptor_for_each_part(name, tmp_path):
    (tmp_path / "tally").write_bytes(b"".join(pack(kinds.tally(SPECS[name], Texts.of(CORPUS[::9])))))
    held = []

    def tallies():
        for _ in range(20):
            held.append(psutil.Process().num_fds())
            yield unpack(np.memmap(tmp_path / "tally", mode="r").data)

    kinds.fit(SPECS[name].model_copy(update={"vocab_size": None}), tallies())
    assert max(held) - held[0] <= 2
