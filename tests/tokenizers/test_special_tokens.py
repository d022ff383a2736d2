"""The special tokens that a recipe gives a tokenizer that it trains."""

import json

import pytest
import sentencepiece
import tokenizers
from pydantic import ValidationError

from tests.tokenizers import plain
from tokenmill import InputError
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.runs import whole
from tokenmill.tokenizers.settings import BpeSpec, FileSpec, SentencePieceSpec, WordPieceSpec
from tokenmill.tokenizers.stretches import encode_stretches

SPECIALS = ("<|im_start|>", "<|im_end|>")
CORPUS = [*plain.prose(200), *["<|im_start|>the tea<|im_end|>"] * 50]


@pytest.mark.parametrize(
    ("spec", "ids"),
    [
        (BpeSpec(vocab_size=500, split="gpt4", special_tokens=SPECIALS), [498, 499]),
        (BpeSpec(vocab_size=500, special_tokens=SPECIALS, eos=SPECIALS[1]), [499, 498]),
        (SentencePieceSpec(vocab_size=500, special_tokens=SPECIALS), [3, 4]),
        (SentencePieceSpec(vocab_size=500, special_tokens=SPECIALS, model_type="bpe", eos=SPECIALS[1]), [3, 2]),
        (WordPieceSpec(vocab_size=500, special_tokens=SPECIALS), [5, 6]),
    ],
)
def test_they_count_in_the_size_and_only_the_recipe_can_spell_them(spec, ids, tmp_path):
    files, texts = plain.trained(spec, CORPUS), Texts.of(["".join(SPECIALS)])
    ours = kinds.load_tokenizer(files)
    assert (list(map(ours.token_id, SPECIALS)), ours.vocab_size) == (ids, 500)
    assert encode_stretches(ours, texts, whole(texts)).tolist() == [ids]
    assert set(ids).isdisjoint(ours.encode_texts(Texts.of(CORPUS)).values.tolist())
    assert SPECIALS[0] in ours.decode(ids)
    assert kinds.obtain(FileSpec(path="."), str(plain.write(files, tmp_path))) == files
    if "tokenizer.json" in files:
        library = tokenizers.Tokenizer.from_buffer(files["tokenizer.json"])
        assert library.encode("".join(SPECIALS), add_special_tokens=False).ids == ids
    else:
        library = sentencepiece.SentencePieceProcessor(model_proto=files["tokenizer.model"])
        assert list(map(library.piece_to_id, SPECIALS)) == ids


def test_the_ids_type_holds_special_tokens_past_the_merges():
    specials = tuple(f"<|{number}|>" for number in range(1 << 16))
    ours = kinds.load_tokenizer(plain.trained(BpeSpec(special_tokens=specials), CORPUS))
    assert ours.encode_texts(Texts.of(CORPUS * 2)).values.dtype == "uint32"


def test_one_that_the_text_would_also_make_is_refused():
    with pytest.raises(InputError, match="'tea' is also a token that was learnt"):
        plain.trained(BpeSpec(special_tokens=("tea",)), ["tea"])


@pytest.mark.parametrize("tokens", [["<a>", "<a>"], ["a"], [""], ["\n\n"]])
def test_a_repeat_a_character_and_whitespace_are_refused(tokens):
    with pytest.raises(ValidationError):
        BpeSpec(special_tokens=tokens)


def test_only_a_tokenizer_that_uses_a_newer_key_is_stored_in_the_newer_form():
    keys = [{}, {"split": "whitespace"}, {"split": "gpt4"}, {"split_digits": True}, {"special_tokens": SPECIALS}]
    headers = (plain.trained(BpeSpec(**some), ["a"])["tokenmill.json"] for some in keys)
    assert [json.loads(header)["version"] for header in headers] == [1, 1, 2, 2, 2]
