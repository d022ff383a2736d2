from collections import Counter
from itertools import chain

import jieba
import pytest

from tests.support.golden import cases
from tests.tokenizers import plain
from tokenmill import InputError
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.segmenters import jieba_words
from tokenmill.tokenizers.settings import WordSpec
from tokenmill.tokenizers.vocabulary import parse_vocabulary
from tokenmill.tokenizers.word import number_words

pytestmark = pytest.mark.slow


@cases("word_sequence_fit")
def test_golden_numbering(case):
    options = {"min_count": 5, "max_count": None, "max_features": None, **case["params"]}
    ids = number_words(Counter(chain.from_iterable(case["input"]["sentences"])), **options)
    assert {"ids": ids, "size": len(ids)} == case["expected"]


@cases("vocabulary")
def test_golden_vocabulary_files(case):
    data, expected = case["input"]["file"].encode(), case["expected"]
    if expected.get("error", "").startswith("line"):
        with pytest.raises(InputError, match=r"vocab\.txt:2: "):
            parse_vocabulary(data, "vocab.txt")
    elif "error" in expected:
        assert "[UNK]" not in parse_vocabulary(data, "vocab.txt").token_to_id
    else:
        vocabulary = parse_vocabulary(data, "vocab.txt")
        assert (vocabulary.token_to_id, len(vocabulary.id_to_token)) == (expected["token_to_id"], expected["size"])
        assert [vocabulary.id_to_token.get(token, "[UNK]") for token in case["input"]["ids"]] == expected["tokens"]


def test_both_forms_of_line_mix():
    vocabulary = parse_vocabulary("\ufeffa\r\n\n \t7\n b \t9\na\u2028\n".encode(), "vocab.txt")
    assert vocabulary.token_to_id == {"a": 4, "": 1, " ": 7, "b": 9}
    assert vocabulary.id_to_token[0] == vocabulary.id_to_token[4] == "a"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "a b c d"),
        ({"min_count": 2, "max_count": 2}, "d"),
        ({"max_features": 3}, "b d a"),
        ({"max_features": 0}, ""),
    ],
)
def test_words_are_chosen_and_numbered_across_parts(options, words):
    tokenizer = kinds.load_tokenizer(plain.trained(WordSpec(**options), ["c a d </s>"], ["a b", "d a"]))
    assert tokenizer.decode(range(tokenizer.vocab_size)).split() == ["<pad>", "<unk>", "<s>", "</s>", *words.split()]
    assert tokenizer.encode("</s> new") == [1, 1]


def test_jieba_words_are_the_librarys():
    text = "小明硕士毕业于中国科学院计算所，后在 Kyoto  大学深造。\n"
    assert jieba_words(text) == jieba.lcut(text)
    assert kinds.libraries(WordSpec(segmenter="jieba")) == ("jieba",)
