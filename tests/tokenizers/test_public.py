import copy
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.golden import cases
from tokenmill import InputError
from tokenmill.tokenizers import ByteBPE, CharacterTokenizer, tokenizer_from_dict


def check(case, run):
    if "error" in case["expected"]:
        with pytest.raises(InputError):
            run(**case["input"], **case["params"])
    else:
        assert run(**case["input"], **case["params"]) == case["expected"]


@cases("bpe_train")
def test_golden_training(case):
    def run(documents, texts, **options):
        bpe = ByteBPE.train(documents, **options)
        encodings = list(map(bpe.encode, texts))
        assert list(map(bpe.decode, encodings)) == texts
        return {"merges": bpe.to_dict()["merges"], "vocab_size": len(bpe.vocab), "encodings": encodings}

    check(case, run)


@cases("bpe_apply")
def test_golden_merges(case):
    def run(merges, text=None, ids=None):
        return {"text": ByteBPE(merges).decode(ids)} if text is None else {"ids": ByteBPE(merges).encode(text)}

    check(case, run)


@cases("char_tokenizer")
def test_golden_characters(case):
    def run(documents, text):
        tokenizer = CharacterTokenizer.train(documents)
        return {"saved": tokenizer.to_dict(), "ids": tokenizer.encode(text)}

    check(case, run)


def test_a_worked_example():
    bpe = ByteBPE.train("abab ab", 5)
    assert bpe.merges == [(97, 98), (256, 256)]
    assert bpe.vocab[257] == b"abab"
    assert bpe.pieces("ab \x1cé") == [b"ab", b" \x1c", "é".encode()]
    assert bpe.encode("ababab a") == copy.deepcopy(bpe).encode("ababab a") == [257, 256, 32, 97]
    assert bpe.decode(np.array([257, 0xE4, 0xB8], np.uint16)) == "abab\ufffd"


@pytest.mark.parametrize("kind", [ByteBPE, CharacterTokenizer])
@given(text=st.text())
def test_text_survives_saving_encoding_and_decoding(kind, text, tmp_path):
    kind.train([text]).save(str(tmp_path / "saved.json"))
    loaded = kind.load(tmp_path / "saved.json")
    assert loaded.decode(loaded.encode(text)) == text
    assert tokenizer_from_dict(json.loads((tmp_path / "saved.json").read_text())).to_dict() == loaded.to_dict()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"kind": "word"}, "kind is 'word'"),
        ([], "kind is None"),
        ({"kind": "bpe"}, "needs a list"),
        ({"kind": "bpe", "merges": [[97.5, 98]]}, "two integer ids"),
        ({"kind": "bpe", "merges": [[97]]}, "two integer ids"),
        ({"kind": "bpe", "merges": [[97, 256]]}, "only ids 0 to 255"),
        ({"kind": "bpe", "merges": [[token, token] for token in range(255, 320)]}, "1 GiB"),
        ({"kind": "char", "characters": ["a", "a"]}, "listed twice"),
        ({"kind": "char", "characters": ["ab"]}, "not one character"),
    ],
)
def test_bad_saved_forms_are_refused(data, message):
    with pytest.raises(InputError, match=message):
        tokenizer_from_dict(data)


def test_bad_input_is_named(tmp_path):
    CharacterTokenizer("ab").save(tmp_path / "char.json")
    for call, message in [
        (lambda: ByteBPE.load(tmp_path / "char.json"), "char.json: holds a CharacterTokenizer"),
        (lambda: ByteBPE.train(["a", "b\ud800"]), r"Document 1 has a lone surrogate, U\+D800"),
        (lambda: ByteBPE().encode("\udfff"), "lone surrogate"),
        (lambda: ByteBPE().decode([-1]), "Id -1 is outside"),
        (lambda: ByteBPE().decode([97.0]), "integers"),
        (lambda: CharacterTokenizer("ab").encode("abc"), "lacks the character 'c'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
