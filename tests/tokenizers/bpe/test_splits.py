"""The kernel cuts text as the `tokenizers` library does, with every pattern that it takes."""

from collections import Counter

import pytest
import rustbpe
import tokenizers

from tests.tokenizers import plain
from tests.tokenizers.bpe.test_kernels import by_tiktoken, encode, learn
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.bpe import splits
from tokenmill.tokenizers.bpe.kernels.count import PretokenCounter
from tokenmill.tokenizers.bpe.merges import Merges
from tokenmill.tokenizers.cuts import cut_at
from tokenmill.tokenizers.settings import BpeSpec, FileSpec

HARD = plain.hard(2500) + plain.awkward(500)
KNOWN = [digits + stages for stages in splits.PUBLISHED for digits in ((), (splits.DIGIT,), (splits.DIGITS,))]


def assert_cut_alike(documents, patterns):
    counter = PretokenCounter()
    counter.add_texts(Texts.of(documents), splits.known_stages(patterns))
    pretokens, counts = counter.result()
    expected = Counter(pretoken for document in documents for pretoken in splits.pretokens(document, patterns))
    assert list(zip(pretokens.strings(), counts.tolist(), strict=True)) == list(expected.items())


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(KNOWN)))
def test_hard_strings_are_cut_as_the_library_cuts_them(number):
    assert_cut_alike(HARD, KNOWN[number])


@pytest.mark.slow
@pytest.mark.parametrize("split", ["gpt4", "o200k", "deepseek"])
def test_characters_from_all_over_unicode_are_cut_alike(split):
    codes = [*range(0x3100), *range(0x3100, 0xD800, 23), *range(0xE000, 0x34000, 23), *range(0x34000, 0x110000, 997)]
    assert_cut_alike([f"a{letter}A{letter}1{letter}.{letter}'s" for letter in map(chr, codes)], splits.STAGES[split])


def test_another_pattern_is_not_known():
    assert splits.known_stages([splits.STAGES["gpt4"][0].replace("{1,3}", "{1,4}")]) is None
    assert splits.known_stages([splits.DIGIT]) is None


def test_gpt4_learns_the_merges_of_rustbpe_with_its_own_default_pattern():
    documents = plain.prose(1500) + plain.awkward(1500)
    merges, theirs = Merges(learn(documents, 2000, "gpt4"), "gpt4"), rustbpe.Tokenizer()
    theirs.train_from_iterator(iter(documents), 2256)
    assert [bytes(spelling) for spelling, _ in theirs.get_mergeable_ranks()] == merges.spellings
    unseen = plain.prose(100, 1) + plain.awkward(1000, 1)
    assert encode(merges, unseen) == by_tiktoken(merges, unseen)


@pytest.mark.slow
@pytest.mark.parametrize("digits", [False, True])
@pytest.mark.parametrize("split", splits.STAGES)
def test_the_saved_definition_gives_the_same_ids(split, digits, tmp_path):
    files = plain.trained(BpeSpec(vocab_size=900, split=split, split_digits=digits, eos="<end>"), HARD)
    ours, library = kinds.load_tokenizer(files), tokenizers.Tokenizer.from_buffer(files["tokenizer.json"])
    library.encode_special_tokens = True
    ids = ours.encode_texts(Texts.of(HARD[:1500])).tolist()
    assert ids == [encoding.ids for encoding in library.encode_batch_fast(HARD[:1500])]
    assert (len(ours.encode("7890")) == 4) == (digits or split in ("qwen", "tekken"))
    assert kinds.obtain(FileSpec(path="bpe.json", eos="<end>"), str(plain.write(files, tmp_path))) == files


@pytest.mark.slow
@pytest.mark.parametrize("digits", [False, True])
@pytest.mark.parametrize("split", splits.STAGES)
def test_training_cuts_a_long_text_only_between_pretokens(split, digits, monkeypatch):
    monkeypatch.setattr("tokenmill.tokenizers.cuts.LONG", 1)
    text, stages = "".join(HARD[:1500]), splits.stages_of(split, digits)
    places = kinds.load_tokenizer(plain.trained(BpeSpec(split=split), ["a"])).cuts
    pieces = list(cut_at(Texts.of([text]), places).strings())
    assert len(pieces) > 100
    assert [one for piece in pieces for one in splits.pretokens(piece, stages)] == splits.pretokens(text, stages)
