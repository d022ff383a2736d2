import base64
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import rustbpe
import tiktoken
from hypothesis import given
from hypothesis import strategies as st

from tests.tokenizers import plain
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers.bpe import splits
from tokenmill.tokenizers.bpe.kernels.count import PretokenCounter
from tokenmill.tokenizers.bpe.kernels.train import learn_merges
from tokenmill.tokenizers.bpe.merges import Merges
from tokenmill.tokenizers.kernels import cache

both_splits = pytest.mark.parametrize("split", ["gpt2", "whitespace"])


def counted(documents, split):
    counter = PretokenCounter()
    counter.add_texts(Texts.of(documents), splits.STAGES[split])
    return counter.result()


def learn(documents, count, split):
    return list(map(tuple, learn_merges(*counted(documents, split), count).tolist()))


def encode(merges, documents):
    return merges.encoder.encode_texts(Texts.of(documents)).tolist()


def by_tiktoken(merges, documents):
    ranks = {spelling: token for token, spelling in enumerate(merges.spellings)}
    encoding = tiktoken.Encoding(
        "ours", pat_str=splits.STAGES[merges.split][0], mergeable_ranks=ranks, special_tokens={}
    )
    return [encoding.encode_ordinary(document) for document in documents]


@pytest.mark.slow
@both_splits
@given(plain.corpora)
def test_pretokens_are_counted_in_order_of_first_appearance(split, documents):
    pretokens, counts = counted(documents, split)
    expected = Counter(pretoken.decode() for document in documents for pretoken in plain.pretokens(document, split))
    assert list(zip(pretokens.strings(), counts.tolist(), strict=True)) == list(expected.items())


@both_splits
def test_every_character_is_cut_as_the_saved_pattern_cuts_it(split):
    codes = [*range(0x3100), *range(0x3100, 0xD800, 23), *range(0xE000, 0x34000, 23), *range(0x34000, 0x110000, 997)]
    text = "".join(f"a{chr(code)}1{chr(code)}." for code in codes)
    pretokens, counts = counted([text], split)
    assert dict(zip(pretokens.strings(), counts.tolist(), strict=True)) == Counter(
        splits.pretokens(text, splits.STAGES[split])
    )


@both_splits
@given(plain.corpora, st.integers(0, 60))
def test_training_follows_the_plain_rule(split, documents, count):
    assert learn(documents, count, split) == plain.train(documents, count, split)


@given(st.lists(st.text("ab", max_size=40), max_size=4))
def test_overlapping_pairs_are_merged_until_none_is_left(documents):
    assert learn(documents, 10**12, "whitespace") == plain.train(documents, 10**12, "whitespace")


def test_counts_past_32_bits_keep_their_order():
    counts = np.array([2**33, 2**33 + 1, 5])
    assert learn_merges(Texts.of(["ab", "cd", "ef"]), counts, 3).tolist() == [[99, 100], [97, 98], [101, 102]]


@pytest.mark.slow
@both_splits
@given(plain.corpora, plain.corpora, st.sampled_from(["u1", "u2", "u4"]))
def test_encoding_follows_the_plain_rule(split, corpus, others, dtype):
    merges = Merges([] if dtype == "u1" else learn(corpus, 80, split), split, more_ids=(dtype == "u4") << 16)
    documents = [*corpus, *others, *corpus]
    expected = [plain.encode(document, merges.pairs, split) for document in documents]
    assert encode(merges, documents) == expected
    assert merges.encoder.encode(b"").dtype == dtype or not merges.pairs
    assert list(map(merges.encode_plainly, documents)) == expected


@pytest.mark.slow
@given(st.data(), st.lists(st.text("a中文", max_size=30), max_size=5))
def test_any_list_of_merges_is_applied_in_order(data, documents):
    tokens, pairs = list("a中文".encode()), []
    for token in range(256, 256 + data.draw(st.integers(0, 40))):
        pairs.append((data.draw(st.sampled_from(tokens)), data.draw(st.sampled_from(tokens))))
        tokens.append(token)
    merges = Merges(pairs, "whitespace")
    expected = [plain.encode(document, pairs, "whitespace") for document in documents]
    assert encode(merges, documents) == list(map(merges.encode_plainly, documents)) == expected


@pytest.mark.slow
@both_splits
def test_merges_equal_rustbpe_and_ids_equal_tiktoken(split):
    documents = plain.prose(1500) + plain.awkward(1500)
    merges = Merges(learn(documents, 3000, split), split)
    theirs = rustbpe.Tokenizer()
    theirs.train_from_iterator(iter(documents), 3256, pattern=splits.STAGES[split][0])
    assert [bytes(spelling) for spelling, _ in theirs.get_mergeable_ranks()] == merges.spellings
    unseen = plain.prose(300, 1) + plain.awkward(1000, 1)
    assert encode(merges, unseen) == by_tiktoken(merges, unseen)


@pytest.mark.slow
@pytest.mark.parametrize("size", [14, 15, 16, 17, 31, 32, 33, 255, 256, 257, 2047, 2048, 2049, 70_000])
def test_pretokens_on_either_side_of_each_limit(size):
    rng = random.Random(size)
    merges = Merges(learn(["".join(rng.choices("abc", k=3000))], 100, "whitespace"), "whitespace")
    pretoken = "".join(rng.choices("abc", k=size))
    text = f"{pretoken} {pretoken[:-1]}d {pretoken} {'a' * size} {pretoken}"
    assert encode(merges, [text]) == [merges.encode_plainly(text)]


@pytest.mark.slow
@pytest.mark.parametrize("alphabet", ["base64", "a", "中文字符的一是"])
def test_a_pretoken_of_a_million_characters_trains_and_encodes(alphabet):
    rng = random.Random(0)
    text = base64.b64encode(rng.randbytes(750_000)).decode()
    text = text if alphabet == "base64" else "".join(rng.choices(alphabet, k=1_000_000))
    merges = Merges(learn([text], 5000, "whitespace"), "whitespace")
    [ids] = encode(merges, [text])
    assert b"".join(merges.spellings[token] for token in ids) == text.encode()
    assert not set(pairwise(ids)) & set(merges.pairs)


def test_a_crowded_cache_gives_the_same_ids_on_several_threads(monkeypatch):
    monkeypatch.setattr(cache, "_LINES", 4)
    monkeypatch.setattr(cache, "_SPILL", 2000)
    documents = plain.prose(300) + plain.awkward(500)
    merges = Merges(learn(documents, 200, "whitespace"), "whitespace", more_ids=1 << 16)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: encode(merges, documents), range(8)))
    assert results == [by_tiktoken(merges, documents)] * 8


@pytest.mark.slow
def test_tables_grow_and_ids_pass_16_bits():
    rng = random.Random(0)
    documents = [" ".join(base64.b64encode(rng.randbytes(6)).decode() for _ in range(40_000))]
    merges = Merges(learn(documents, 70_000, "whitespace"), "whitespace")
    theirs = rustbpe.Tokenizer()
    theirs.train_from_iterator(iter(documents), 70_256, pattern=splits.STAGES["whitespace"][0])
    assert [bytes(spelling) for spelling, _ in theirs.get_mergeable_ranks()] == merges.spellings
    assert encode(merges, documents) == [merges.encode_plainly(documents[0])]
