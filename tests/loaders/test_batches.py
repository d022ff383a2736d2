"""What a batch holds. Which rows it holds is promised in tests/promises/test_loaders_exact.py."""

from itertools import pairwise

import numpy as np
import pytest

import tokenmill
from tests.loaders.samples import SOURCES, plain, record_at, sample
from tests.support.building import build
from tokenmill.core.errors import InputError


def test_labels_hide_padding_by_length_and_keep_the_end_token():
    ds = sample("stream")
    (batch,) = ds.batches(len(ds))
    assert {key: array.dtype for key, array in batch.items()} == dict.fromkeys(
        ["input_ids", "labels", "length", "index", "source"], np.int64
    )
    assert batch["length"].min() < 16
    for ids, labels, length, index, _ in zip(*plain([batch])[0].values(), strict=True):
        assert (ids, length) == (ds[index]["input_ids"].tolist(), ds[index]["length"])
        assert labels == ids[:length] + [-100] * (16 - length)
        assert set(ids[length - 1 :]) == {ds.tokenizer.eos_id} or length == 16


@pytest.mark.parametrize("name", ["windows", "lanes"])
def test_windows_label_every_token_once(name):
    ds = sample(name)
    labelled = {}
    for batch in ds.batches(6, shuffle=False):
        for index, labels in zip(batch["index"], batch["labels"], strict=True):
            for stretch in ds.trace(index):
                labelled.setdefault(record_at(stretch)["text"], []).extend(labels[labels != -100].tolist())
            assert ds.trace(index) or (labels == -100).all()
    texts = [record["text"] for records in SOURCES.values() for record in records]
    assert labelled == {text: [*ds.tokenizer.encode(text), ds.tokenizer.eos_id] for text in texts}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pack", "prompts"])
def test_packed_batches_keep_documents_apart(name):
    ds = sample(name)
    for batch in ds.batches(3):
        width, bounds = batch["input_ids"].shape[1], [0]
        for row, index in enumerate(batch["index"]):
            ids, labels = batch["input_ids"][row].tolist(), []
            for stretch in ds.trace(index):
                hidden = len(ds.tokenizer.encode(record_at(stretch)["prompt"])) if name == "prompts" else 1
                labels += [-100] * hidden + ids[stretch["start"] :][hidden : stretch["length"]]
                bounds.append(bounds[-1] + stretch["length"])
            assert batch["labels"][row].tolist() == labels + [-100] * (width - len(labels))
            bounds += [(row + 1) * width] * (len(labels) < width)
        assert batch["cu_seq_lens_q"].tolist() == batch["cu_seq_lens_k"].tolist() == bounds
        assert batch["cu_seq_lens_q"].dtype == np.int32
        assert batch["max_length_q"] == batch["max_length_k"] == max(np.diff(bounds))
        assert batch["position_ids"].ravel().tolist() == [n for a, b in pairwise(bounds) for n in range(b - a)]


@pytest.mark.slow
def test_records_are_padded_to_the_batchs_longest():
    ds = sample("records")
    batch = next(ds.batches(7))
    rows = [ds[index] for index in batch["index"]]
    pad = ds.tokenizer.eos_id
    pads = {"text": pad, "pair": pad, "pair_segment_ids": 0, "slots": -100, "counts": 0}
    for key, pad in pads.items():
        width = max(len(row[key]) for row in rows)
        assert batch[key].tolist() == [row[key].tolist() + [pad] * (width - len(row[key])) for row in rows]
        assert batch[key].dtype == np.int64
    for key in ("text", "pair", "counts"):
        assert batch[f"{key}_length"].tolist() == batch[f"{key}_mask"].sum(1).tolist() == [len(r[key]) for r in rows]
    assert (batch["text_mask"].dtype, batch["stars"].dtype, batch["intent"].dtype) == (bool, np.float32, np.int64)
    assert batch["intent"].tolist() == [row["intent"] for row in rows]


@pytest.mark.parametrize(("sort", "field"), [(True, "text"), ("prompt", "prompt")])
def test_time_major_sorted_and_rounded(sort, field):
    ds = sample("buckets")
    for batch in ds.batches(6, time_major=True, sort_by_length=sort, pad_to_multiple_of=8):
        assert batch[f"{field}_length"].tolist() == sorted(batch[f"{field}_length"], reverse=True)
        assert batch["text"].shape == (-(-batch["text_length"].max() // 8) * 8, len(batch["index"]))
        for lane, index in enumerate(batch["index"]):
            assert batch["text"][:, lane][batch["text_mask"][:, lane]].tolist() == ds[index]["text"].tolist()


def test_a_batch_is_from_one_bucket_and_buckets_take_turns():
    ds = sample("buckets")
    starts = [bucket.start for bucket in ds.manifest.splits["train"].buckets]

    def turns(**options):
        found = [set(np.searchsorted(starts, batch["text_length"], "right")) for batch in ds.batches(3, **options)]
        assert {len(buckets) for buckets in found} == {1}
        return [buckets.pop() for buckets in found]

    assert len(starts) == 4
    assert turns(shuffle=False) == sorted(turns()) != turns() != turns(seed=1)


@pytest.mark.parametrize("name", ["stream", "records", "buckets"])
def test_max_tokens_bounds_every_array(name):
    rounding = {} if name == "stream" else {"pad_to_multiple_of": 4}
    batches = list(sample(name).batches(max_tokens=150, rank=1, world_size=3, **rounding))
    assert 75 < max(array.size for batch in batches for array in batch.values()) <= 150
    if name == "buckets":
        assert max(len(batch["index"]) for batch in batches) >= 3 * 150 // max(b["text"].shape[1] for b in batches)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("stream", {"batch_size": 0}, "batch_size=0"),
        ("stream", {"epochs": -1}, "epochs=-1"),
        ("stream", {"batch_size": 2, "max_tokens": 64}, "Give one of them"),
        ("stream", {"max_tokens": 15}, "at least 16"),
        ("stream", {"rank": 2, "world_size": 2}, "rank=2"),
        ("stream", {"sort_by_length": True}, "for records and buckets"),
        ("stream", {"batch_size": 10_000, "drop_last": True, "epochs": None}, "leaves no batch"),
        ("stream", {"weights": {"wbe": 1}}, "The sources are: web, books"),
        ("stream", {"weights": {"web": 1}}, "leaves out the source 'books'"),
        ("stream", {"weights": {"web": 0, "books": 0}}, "Every weight is 0"),
        ("stream", {"weights": {"web": -1, "books": 2}}, "weights=-1"),
        ("records", {"sort_by_length": "intent"}, "text, pair, counts"),
        ("lanes", {"batch_size": 2, "world_size": 2}, "has 6 lanes"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        next(sample(name).batches(**options))


def test_buckets_save_nine_tenths_of_the_padding_on_banking77(tmp_path, public):
    def padding(layout):
        source = {"path": public / "data/classify/banking77_test.csv"}
        tokenizer = {"kind": "bpe", "vocab_size": 2000}
        build(tmp_path, {"sources": [source], "tokenizer": tokenizer, "layout": layout})
        return sum((~batch["text_mask"]).sum() for batch in tokenmill.open(tmp_path / "out").batches(32))

    assert padding({"kind": "buckets", "count": 8}) < padding({"kind": "records"}) / 10


@pytest.mark.parametrize("name", ["stream", "windows", "lanes"])
def test_position_ids_start_anew_with_each_document(name):
    ds = sample(name)
    for batch, joined in zip(ds.batches(6, position_ids=True), ds.batches(6), strict=True):
        assert batch.keys() - joined.keys() == next(sample("pack").batches()).keys() - joined.keys()
        for at, row in enumerate(batch["index"].tolist()):
            lengths = [stretch["length"] for stretch in ds.trace(row)]
            positions = np.array([n for length in lengths for n in range(length)], np.int64)
            assert batch["position_ids"][at, : len(positions)].tolist() == positions.tolist()
        assert (batch["labels"] == np.where(batch["position_ids"] == 0, -100, joined["labels"])).all()
    with pytest.raises(InputError, match="a row of records has one"):
        sample("records").batches(position_ids=True)
