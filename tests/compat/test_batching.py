import pickle
import random
import subprocess
import sys
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.golden import cases, golden
from tokenmill import InputError
from tokenmill.compat import batching
from tokenmill.compat.batching import WordSequence, batch_flow, batch_flow_bucket, generate, transform_sentence

sentences = st.lists(st.sampled_from(["a", "b", "你", "?", "</s>"]), max_size=8)


def fitted(words):
    """A vocabulary that numbers the words after the four reserved ones in the order given."""
    ws = WordSequence()
    ws.fit([words], min_count=1, max_features=len(words))
    return ws


@cases("word_sequence_fit")
def test_golden_fit(case):
    ws = WordSequence()
    ws.fit(case["input"]["sentences"], **case["params"])
    assert {ws.to_word(index): index for index in range(len(ws))} == case["expected"]["ids"]
    assert {word: ws.to_index(word) for word in case["expected"]["ids"]} == case["expected"]["ids"]
    assert ws.size() == case["expected"]["size"]


@cases("word_sequence_transform")
def test_golden_transform(case):
    ws = fitted(golden("word_sequence_transform")["vocab"])
    if "ids" in case["input"]:
        assert ws.inverse_transform(np.array(case["input"]["ids"]), **case["params"]) == case["expected"]["tokens"]
    else:
        ids = ws.transform(case["input"]["sentence"], **case["params"])
        assert (ids.tolist(), ids.dtype) == (case["expected"]["ids"], np.int64)


@cases("bucket_batch")
def test_golden_batch(case):
    params, columns = case["params"], case["input"]["columns"]
    ws = [name and fitted(golden("bucket_batch")["vocabs"][name]) for name in params["vocabs"]]
    arguments = columns, ws, len(columns[0]), params["raw"], params["add_end"]
    for flow in (batch_flow, lambda *given: batch_flow_bucket(*given, n_bucket=1, buket_ind=0)):
        if "error" in case["expected"]:
            with pytest.raises(InputError):
                flow(*arguments)
        else:
            assert [array.tolist() for array in next(flow(*arguments))] == case["expected"]["arrays"]


@cases("bucket_bounds")
def test_golden_buckets(case, capsys):
    lengths, expected = case["input"]["lengths"], case["expected"]
    data = [range(len(lengths)), ["a" * length for length in lengths]]
    flow = batch_flow_bucket(data, [None, fitted(["a"])], len(lengths), debug=True, epochs=1, **case["params"])
    batches = [batch[0].tolist() for batch in flow]
    starts, shares, *choices = capsys.readouterr().out.splitlines()
    assert starts.endswith(str(expected["starts"]))
    assert shares.endswith(str([size / len(lengths) for size in expected["sizes"]]))
    chosen = {row: int(choice.split()[-1]) for rows, choice in zip(batches, choices, strict=True) for row in rows}
    assert chosen == dict(enumerate(expected["bucket_of_row"]))


@cases("toy_pairs")
def test_golden_toy_data(case):
    assert dict(zip(["source", "target"], generate(**case["params"]), strict=False)) == case["expected"]


def test_toy_data_has_vocabularies_and_leaves_the_global_generator_alone():
    state = random.getstate()
    sources, targets, source_words, target_words = generate()
    assert (len(sources), len(targets), len(source_words), len(target_words)) == (1000, 1000, 13, 8)
    assert random.getstate() == state


def test_a_vocabulary_is_fitted_exactly_once():
    ws = WordSequence()
    for use in (ws.size, lambda: ws.to_word(0), lambda: ws.transform([]), lambda: ws.inverse_transform([])):
        with pytest.raises(InputError, match="Call fit first"):
            use()
    ws.fit(["aaaaab"])
    assert pickle.loads(pickle.dumps(ws)).inverse_transform(ws.transform("ab")) == ["a", ws.UNK_TAG]
    with pytest.raises(InputError, match="fitted already"):
        ws.fit([])


@given(sentences, st.none() | st.integers(0, 10), st.booleans())
def test_a_sentence_gets_its_end_tag_before_it_is_cut(sentence, max_len, add_end):
    ws = fitted(["a", "b", "你"])
    real = [*map(ws.to_index, sentence), *[ws.END] * add_end][:max_len]
    ids, length = transform_sentence(sentence, ws, max_len, add_end)
    assert (ids.tolist(), length) == (real + [ws.PAD] * ((max_len or 0) - len(real)), len(real))


@given(st.lists(sentences, min_size=1, max_size=20), st.integers(1, 6), st.integers(1, 4), st.integers(0, 9))
def test_batches_are_distinct_rows_of_one_bucket(items, size, count, seed):
    ws, distinct = fitted(["a", "b", "你"]), sorted(set(map(len, items)))
    starts = {distinct[at * len(distinct) // min(count, len(distinct))] for at in range(min(count, len(distinct)))}
    bucket = [max(start for start in starts if start <= len(item)) for item in items]

    def flow(**options):
        return batch_flow_bucket([items, range(len(items))], [ws, None], size, True, n_bucket=count, **options)

    for ids, lengths, raw, rows, *_ in islice(flow(bucket_ind=0, seed=seed), 5):
        (only,) = {bucket[row] for row in rows}
        assert len(set(rows)) == len(rows) == min(size, bucket.count(only))
        assert all(item is items[row] for item, row in zip(raw, rows, strict=True))
        assert (ids.dtype, lengths.dtype) == (np.int64, np.int64)
        assert lengths.tolist() == [len(item) + 1 for item in raw]
        assert ids.tolist() == [ws.transform([*item, "</s>"], max(lengths)).tolist() for item in raw]
    met = Counter(row for batch in flow(buket_ind=0, seed=seed, epochs=2) for row in batch[3])
    assert met == dict.fromkeys(range(len(items)), 2)


@pytest.mark.parametrize("flow", [batch_flow, batch_flow_bucket])
def test_draws_are_uniform_and_follow_the_seed(flow):
    data = [range(40), ["a"] * 10 + ["aaa"] * 30]

    def rows(count, **options):
        return [row for batch in islice(flow(data, None, 5, **options), count) for row in batch[0].tolist()]

    assert rows(9) == rows(9) == rows(9, seed=0) != rows(9, seed=1)
    counts = Counter(rows(4000))
    assert len(counts) == 40
    assert 400 < min(counts.values()) <= max(counts.values()) < 600


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([["a"]], {}, "no column 1 to bucket by"),
        ([["a"], [7]], {}, "column 1 have no length"),
        ([[], []], {}, "no rows"),
        ([], {}, "no rows"),
        ([["a"], ["a"]], {"n_bucket": 0}, "n_bucket must be 1 or more"),
        ([["a"], ["a"]], {"batch_size": 0}, "batch_size must be 1 or more"),
        ([["a"], ["a"]], {"ws": [None]}, "ws has 1 values for 2 columns"),
        ([["a"], ["a"]], {"buket_ind": 0, "bucket_ind": 1}, "one option"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(data, options, message):
    with pytest.raises(InputError, match=message):
        batch_flow_bucket(data, **{"ws": None, "batch_size": 2} | options)


@pytest.mark.parametrize("present", [False, True])
def test_only_a_small_table_goes_on_a_gpu(monkeypatch, present):
    monkeypatch.setattr(batching, "_has_gpu", lambda: present)
    assert batching.get_embed_device(50_000) == ("/gpu:0" if present else "/cpu:0")
    assert batching._get_embed_device(50_001) == "/cpu:0"


@pytest.mark.services
def test_tensorflow_can_use_the_device_that_is_named():
    script = """
import tensorflow as tf
from tokenmill.compat.batching import get_embed_device

with tf.device(device := get_embed_device(10)):
    assert tf.zeros(1).device.lower().endswith(device[1:])
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
