import copy
import pickle
from fractions import Fraction
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.compat import plain
from tests.compat.scripts import PAIRS, prepare_pairs
from tests.support.building import build
from tests.support.golden import cases
from tests.tokenizers.plain import prose
from tokenmill import InputError
from tokenmill.compat.pair_script import write_corpus
from tokenmill.compat.pairs import CorpusDataset, binaryMatrix, create_collate_fn, get_dataloader, zeroPadding
from tokenmill.tokenizers.segmenters import jieba_words

TOKENS = {"unknown": "</UNK>", "padding": "</PAD>", "sos": "</SOS>", "eos": "</EOS>"}
WORDS = {word: index for index, word in enumerate(TOKENS.values())}
OUTPUTS = ("inputs", "targets", "mask", "input_lengths", "max_target_length", "indexes")
LIMITS = ("max_voc_length", "min_word_appear", "max_sentence_length")


def saved(folder, corpus, changes=None, **options):
    torch.save({"corpus": corpus, "word2ix": WORDS, **TOKENS, **(changes or {})}, folder / "corpus.pth")
    return SimpleNamespace(corpus_data_path=folder / "corpus.pth", **options)


def named(batch):
    assert [tensor.dtype for tensor in batch[:4]] == [torch.int64, torch.int64, torch.bool, torch.int64]
    assert all(tensor.is_contiguous() for tensor in batch[:4])
    assert (type(batch[4]), type(batch[5])) == (int, tuple)
    return dict(zip(OUTPUTS, [*(tensor.tolist() for tensor in batch[:4]), batch[4], list(batch[5])], strict=True))


def check_corpus(folder, words, corpus):
    ids = {word: index for index, word in enumerate(words)}
    expected = {"corpus": corpus, "word2ix": ids, "ix2word": dict(enumerate(words)), **TOKENS}
    assert torch.load(folder / "corpus.pth", weights_only=True) == expected


@cases("pair_corpus")
def test_golden_corpus(case, tmp_path):
    segmenter = {"char": "characters", "jieba": "jieba"}[case["params"]["segmenter"]]
    prepare_pairs(tmp_path, case["input"]["file"], **case["params"] | {"segmenter": segmenter})
    check_corpus(tmp_path, **case["expected"])


@cases("pair_collate")
def test_golden_collation(case):
    assert named(create_collate_fn(case["params"]["padding"], 3)(case["input"]["items"])) == case["expected"]


@cases("pair_loader")
def test_golden_loader(case, tmp_path):
    loader = get_dataloader(saved(tmp_path, case["input"]["corpus"], shuffle=False, **case["params"]))
    assert list(map(named, loader)) == case["expected"]["batches"]


@settings(max_examples=40)
@given(
    lines=st.lists(st.text("你好吗aA1^ ，\t\t\u2028", max_size=9), max_size=9),
    limits=st.fixed_dictionaries(dict.fromkeys(LIMITS, st.integers(0, 5))),
)
def test_preprocessing_follows_the_plain_rule(tmp_path_factory, lines, limits):
    folder, text = tmp_path_factory.mktemp("pairs"), "\n".join(["好\t", *lines]) + "\n"
    result = prepare_pairs(folder, text, **limits)
    words, corpus = plain.pair_corpus(text, list, **limits)
    check_corpus(folder, words, corpus)
    assert (result["pairs"], result["words"], result["skipped"]) == (
        len(corpus),
        len(words),
        1 + len(lines) - len(corpus),
    )


def test_parts_segmented_in_other_processes_give_the_same_corpus(tmp_path, small_parts):
    text = "".join(f"第{number}个问题是什么？\t这是一个人工智能的回答\n" for number in range(120)) + "alone\n"
    result = prepare_pairs(tmp_path, text, segmenter="jieba")
    check_corpus(tmp_path, *plain.pair_corpus(text, jieba_words, *map(PAIRS.get, LIMITS)))
    assert result["steps"]["encode"].ran > 1
    assert result["first_skipped"].endswith("pairs.tsv:121: it has 1 column")
    assert (
        prepare_pairs(tmp_path, text, segmenter="jieba", max_sentence_length=2, workers=1)["steps"]["encode"].ran == 0
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no line has exactly two"),
        (b"a,b\n", "no line has exactly two"),
        (b"a\tb\n\xc4\xe3\tb\n", "2: not valid UTF-8"),
    ],
)
def test_a_bad_file_leaves_the_old_corpus(tmp_path, content, message):
    (tmp_path / "corpus.pth").write_bytes(b"old")
    with pytest.raises(InputError, match=message):
        prepare_pairs(tmp_path, content)
    assert (tmp_path / "corpus.pth").read_bytes() == b"old"


def test_the_input_is_never_the_output(tmp_path):
    with pytest.raises(InputError, match="this is the input"):
        prepare_pairs(tmp_path, "a\tb\n", name="corpus.pth")


def test_torch_reads_lists_of_any_size_that_were_written_apart(tmp_path):
    parts = [[[[number, 70_000], [300]] for number in range(size)] for size in (0, 1, 1000, 1001, 2)]
    others = {"word2ix": {str(number): number for number in range(1001)}}
    write_corpus(tmp_path / "c.pth", parts, others)
    loaded = torch.load(tmp_path / "c.pth", weights_only=True)
    assert loaded == {**others, "corpus": [pair for part in parts for pair in part]}


@given(st.lists(st.tuples(*[st.lists(st.integers(0, 3), min_size=1, max_size=5)] * 2), min_size=1, max_size=6))
def test_collation_is_by_length_changes_nothing_and_pickles(pairs):
    items = [(*pair, index) for index, pair in enumerate(pairs)]
    before = copy.deepcopy(items)
    batch = named(pickle.loads(pickle.dumps(create_collate_fn(1, 3)))(items))
    assert items == before
    inputs, targets, indexes = zip(*sorted(items, key=lambda item: (-len(item[0]), item[2])), strict=True)
    assert batch["indexes"] == list(indexes)
    assert list(map(tuple, batch["inputs"])) == zeroPadding(inputs, 1)
    assert list(map(tuple, batch["targets"])) == zeroPadding(targets, 1)
    assert batch["mask"] == binaryMatrix(zeroPadding(targets, -1), -1)


def test_the_last_batch_is_dropped_by_default_but_not_silently(tmp_path):
    corpus = [[[3], [3]]] * 3
    assert len(list(get_dataloader(saved(tmp_path, corpus, batch_size=2, num_workers=1)))) == 1
    with pytest.warns(UserWarning, match="will yield nothing.* 3 pairs.*drop_last"):
        assert not list(get_dataloader(saved(tmp_path, corpus)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"padding": "<pad>"}, "padding token, '<pad>', is not in word2ix"),
        ({"eos": None}, "eos token"),
        ({"corpus": [[[3], [3]], [[3]]]}, r"corpus\[1\] is not a question and an answer"),
        ({"corpus": []}, "no pairs"),
        ({"word2ix": None}, "not a dict with"),
        ({"extra": Fraction(1, 2)}, "holds more than lists"),
    ],
)
def test_a_bad_corpus_is_refused_on_loading(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        CorpusDataset(saved(tmp_path, [[[3], [3]]], changes))


def test_a_missing_or_cut_corpus_is_named(tmp_path):
    opt = saved(tmp_path, [[[3], [3]]])
    opt.corpus_data_path.write_bytes(opt.corpus_data_path.read_bytes()[:100])
    with pytest.raises(InputError, match=r"corpus\.pth: damaged"):
        CorpusDataset(opt)
    opt.corpus_data_path.unlink()
    with pytest.raises(InputError, match=r"corpus\.pth: cannot be read"):
        CorpusDataset(opt)


def build_pairs(folder, **changes):
    lines = [text.split() for text in prose(30)]
    (folder / "pairs.tsv").write_text("".join(f"{words[0]}\t{' '.join(words[1:])}\n" for words in lines), "utf-8")
    fields = {"question": {"column": 0, "end_token": True}, "answer": {"column": 1, "end_token": True}}
    sources = [{"path": "pairs.tsv", "header": False}]
    build(folder, {"sources": sources, "fields": fields, "layout": {"kind": "records"}, **changes})
    return SimpleNamespace(corpus_data_path=str(folder / "out"), batch_size=4, shuffle=False)


@pytest.mark.parametrize("kind", ["word", "char", "sentencepiece", "bpe"])
def test_a_dataset_of_two_text_fields_is_a_corpus(tmp_path, kind):
    loader = get_dataloader(build_pairs(tmp_path, tokenizer={"kind": kind}))
    pairs, rows = pickle.loads(pickle.dumps(loader.dataset)), tokenmill.open(tmp_path / "out")
    assert sorted(pairs.word2ix.values()) == list(range(rows.tokenizer.vocab_size))
    assert list(pairs) == [(row["question"].tolist(), row["answer"].tolist(), at) for at, row in enumerate(rows)]
    _, targets, mask, *_ = next(iter(loader))
    assert set(targets[~mask].tolist()) == {pairs.padding}
    assert set(targets[mask.sum(0) - 1, range(4)].tolist()) == {pairs.eos}


def test_another_dataset_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a dataset of pairs"):
        CorpusDataset(build_pairs(tmp_path, tokenizer={"kind": "char"}, layout={"kind": "stream"}))
    fields = {"question": {"column": 0, "tokenizer": {"kind": "word"}}, "answer": {"column": 1}}
    with pytest.raises(InputError, match="two vocabularies"):
        CorpusDataset(build_pairs(tmp_path, tokenizer={"kind": "char"}, fields=fields))
