"""The kernels give the very ids of the sentencepiece library, and leave to it the models that they cannot take."""

import io
import json
import random
import struct
from functools import cache

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from tests.tokenizers import plain
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.sentencepiece import tokenizer as spm
from tokenmill.tokenizers.sentencepiece.fast import sentencepiece_engine

CORPUS = plain.prose(300) + plain.awkward(300)
UNSEEN = plain.prose(200, 1) + plain.hard(2000, 1) + plain.awkward(500, 1)
AS_OURS = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "byte_fallback": True}
OPTIONS = {
    "the library's defaults": {},
    "as we train": AS_OURS | {"allow_whitespace_only_pieces": True},
    "folded case": {"normalization_rule_name": "nfkc_cf", "remove_extra_whitespaces": False},
    "no first space": {"add_dummy_prefix": False, "byte_fallback": True},
    "user-defined pieces": {"user_defined_symbols": ["<mask>", "the", "ﬁ", "\n", "中文", "##", "\u2581\u2581"]},
}
both_types = pytest.mark.parametrize("model_type", ["unigram", "bpe"])


@cache
def _trained(options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        **{"vocab_size": 700, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1} | json.loads(options),
    )
    return model.getvalue()


def trained(**options):
    return _trained(json.dumps(options))


def made_of(scores, model_type):
    """A model with these pieces after the unknown one, written as protobuf, with no normalising."""

    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    pieces = (field(1, piece.encode()) + b"\x15" + struct.pack("<f", score) for piece, score in scores.items())
    unknown, trainer = field(1, b"<unk>") + b"\x18\x02", bytes([0x18, 1 + (model_type == "bpe")])
    return b"".join(field(1, piece) for piece in (unknown, *pieces)) + field(2, trainer) + field(3, b"\x20\x00")


def assert_same_ids(model, documents):
    """Without the guard. The second round meets a full cache."""
    expected = sentencepiece.SentencePieceProcessor(model_proto=model).encode(documents, num_threads=1)
    encode = sentencepiece_engine(model).encode
    assert encode(Texts.of(documents)).tolist() == expected
    assert encode(Texts.of(documents[::-1])).tolist() == expected[::-1]


@pytest.mark.slow
@both_types
@pytest.mark.parametrize("name", OPTIONS)
def test_a_trained_model(name, model_type):
    model = trained(model_type=model_type, **OPTIONS[name])
    assert_same_ids(model, [*UNSEEN, "\ufdfa" * 3000, "e" * 70_000])
    ours = kinds.load_tokenizer(spm.adopt(model, None))
    assert (ours.engine, ours.slow_because) == ("tokenmill", None)


def test_long_documents_pass_the_sum_at_which_the_library_starts_again():
    rng = random.Random(0)
    documents = ["".join(rng.choices(UNSEEN, k=3000)) for _ in range(6)]
    assert_same_ids(trained(**OPTIONS["as we train"]), [*documents, documents[0].replace(" ", "")])


def test_a_tie_is_broken_by_the_sum_of_all_that_came_before():
    model = made_of({"\u2581": -1.7, "a": -7.3, "aa": -9.1, "b": -11.9}, "unigram")
    document = " ".join(random.Random(0).choices(["aaa", "b", "bb"], k=20_000))
    library = sentencepiece.SentencePieceProcessor(model_proto=model)
    ids = bytes(library.encode(document))
    assert bytes([1, 2, 3]) in ids
    assert bytes([1, 3, 2]) in ids
    assert_same_ids(model, [document])


@pytest.mark.slow
@both_types
@given(
    st.dictionaries(
        st.tuples(st.sampled_from(["", "\u2581", "\u2581\u2581"]), st.text("ab中", max_size=3))
        .map("".join)
        .filter(bool),
        st.sampled_from([0.0, -0.0, -1.0, -2.0, -3.0, -1.1, -2.2, -3.3, -3.3001, -700.7, 0.5]),
        max_size=20,
    ),
    st.integers(),
)
def test_any_pieces_with_scores_that_often_tie(model_type, scores, seed):
    rng = random.Random(seed)
    documents = ["".join(rng.choices("aaabb中  ?", k=size)) for size in (*range(30), 5000)]
    assert_same_ids(made_of(dict.fromkeys("\u2581ab中", -1.1) | scores, model_type), documents)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"split_by_whitespace": False}, "do not stop before a space"),
        ({"treat_whitespace_as_suffix": True}, "do not stop before a space"),
        ({"model_type": "char"}, "neither a unigram model nor a BPE"),
    ],
)
def test_another_model_stays_on_the_library(options, reason):
    model = trained(**options)
    ours = kinds.load_tokenizer(spm.adopt(model, None))
    expected = sentencepiece.SentencePieceProcessor(model_proto=model).encode(UNSEEN[:300])
    assert ours.encode_texts(Texts.of(UNSEEN[:300])).tolist() == expected
    assert ours.engine == "sentencepiece"
    assert reason in ours.slow_because


def test_a_published_unigram_model(public):
    texts = [json.loads(line)[0] for line in (public / "data/zh/news_jsonlist.txt").read_text().splitlines()]
    assert_same_ids((public / "data/zh/ch.model").read_bytes(), [*texts, "".join(texts), *UNSEEN])
