"""Text that is encoded in stretches, or cut because it is long, gets the ids that it should."""

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from tests.tokenizers import plain
from tests.tokenizers.test_kinds import SPECS, UNSEEN, files_of
from tokenmill.core.ragged import Texts
from tokenmill.fields.words import SPACE_IN_WORD, encode_by_word
from tokenmill.tokenizers import cuts, kinds
from tokenmill.tokenizers.base import AddedToken
from tokenmill.tokenizers.runs import TokenFinder, whole
from tokenmill.tokenizers.stretches import encode_stretches

every_kind = pytest.mark.parametrize("name", SPECS)


@pytest.mark.slow
@every_kind
def test_a_special_token_gets_its_id_only_where_it_is_trusted(name):
    tokenizer = kinds.load_tokenizer(files_of(name))
    end = tokenizer.decode([tokenizer.eos_id])
    if name == "char":
        tokenizer = kinds.load_tokenizer(plain.trained(SPECS[name], [f"the {end}"]))
    texts = Texts.of([f"{end}the {end}", "the", f"the{end}"])
    ids = encode_stretches(tokenizer, texts, [(0, 0, len(end)), (2, 3, 3 + len(end))]).tolist()
    assert [[at for at, token in enumerate(row) if token == tokenizer.eos_id] for row in ids] == [
        [0],
        [],
        [len(ids[1])],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bpe", "unigram", "sentencepiece-bpe", "char"])
@given(plain.texts.filter(bool), plain.texts)
def test_two_stretches_decode_to_the_two_texts(name, first, second):
    tokenizer = kinds.load_tokenizer(files_of(name))
    ids = encode_stretches(tokenizer, Texts.of([first, second]), before=["", first[-1]])
    assert tokenizer.decode(ids.values) == first + second


@given(
    st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), min_size=3, max_size=3),
    st.lists(st.sampled_from(["<a>", "<a>>", "b", "<", " ", "\u3000", "x", "é", "\n", "."]), max_size=12).map("".join),
)
def test_added_tokens_are_found_where_the_library_finds_them(flags, text):
    options = [dict(zip(["lstrip", "rstrip", "single_word"], some, strict=True)) for some in flags]
    tokens = [AddedToken(content, 1 + at, **options[at]) for at, content in enumerate(["<a>", "<a>>", "b"])]
    library = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?"))
    library.add_special_tokens([tokenizers.AddedToken(token.content, **options[token.id - 1]) for token in tokens])
    expected, texts = library.encode(text), Texts.of([text])
    gaps = TokenFinder(tokens).gaps(texts, whole(texts))
    found = [(gap.id, text.encode()[gap.start : gap.stop].decode().strip()) for gap in gaps]
    assert found == [
        (token, spelling.strip()) for token, spelling in zip(expected.ids, expected.tokens, strict=True) if token
    ]


@pytest.mark.slow
@every_kind
def test_a_long_text_is_cut_without_changing_an_id(name, monkeypatch):
    monkeypatch.setattr(cuts, "LONG", 1500)
    tokenizer = kinds.load_tokenizer(files_of(name))
    documents = ["the", "".join(UNSEEN), "".join(plain.prose(60)), "a" * 9000]
    assert encode_stretches(tokenizer, Texts.of(documents)).tolist() == list(map(tokenizer.encode, documents))
    made = list(cuts.safe_cuts(tokenizer, Texts.of(documents)))
    assert len(made) > 10 or tokenizer.cuts is None


@pytest.mark.parametrize("name", ["bpe", "bpe-whitespace", "wordpiece", "word", "char"])
def test_cutting_long_texts_trains_the_same_tokenizer(name, monkeypatch):
    documents = ["".join(UNSEEN), "".join(plain.prose(200))]
    uncut = plain.trained(SPECS[name], documents)
    monkeypatch.setattr(cuts, "LONG", 100)
    assert plain.trained(SPECS[name], documents) == uncut


@pytest.mark.parametrize("name", ["bpe", "bpe-whitespace", "unigram", "char"])
def test_a_word_starts_at_its_first_token_that_is_more_than_a_space(name):
    tokenizer = kinds.load_tokenizer(files_of(name))
    ids, starts = encode_by_word(tokenizer, Texts.of([f"か 1{SPACE_IN_WORD}23 한", "the"]))
    assert [tokenizer.decode(ids[row]) for row in range(2)] == ["か 1 23 한", "the"]
    assert [tokenizer.decode(word).strip() for word in np.split(ids.values, starts[1:])] == ["か", "1 23", "한", "the"]
    assert not set(ids.values[starts].tolist()) & set(tokenizer.space_ids)
