import os
import pickle
import subprocess
import sys
from collections import defaultdict

import fsspec
import numpy as np
import pytest

import tokenmill
from tests.loaders.samples import RECIPES, SOURCES, build_sample, plain, record_at, sample
from tests.support.building import build, write_jsonl
from tests.support.projects import snapshot
from tokenmill.core.errors import DamagedError, InputError

EVERY_RECORD = [*SOURCES["web"], *SOURCES["books"]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stream", "pack", "megatron"])
def test_traces_put_every_document_together_again(name):
    ds = sample(name)
    found = defaultdict(list)
    for number, row in enumerate(ds):
        ids, trace = row.get("input_ids", row.get("text")), ds.trace(number)
        assert sum(stretch["length"] for stretch in trace) == row.get("length", len(ids))
        for stretch in trace:
            found[record_at(stretch)["text"]] += ids[stretch["start"] :][: stretch["length"]].tolist()
    for record in EVERY_RECORD:
        expected = [*ds.tokenizer.encode(record["text"]), ds.tokenizer.eos_id]
        # Packing may put a document's short last piece in an earlier row.
        assert (
            sorted(found[record["text"]]) == sorted(expected) if name == "pack" else found[record["text"]] == expected
        )


def test_a_filler_has_no_length_and_no_source():
    ds = sample("lanes")
    fillers = [number for number, row in enumerate(ds) if row["length"] == 0]
    assert fillers
    assert [ds.trace(number) for number in fillers] == [[]] * len(fillers)


@pytest.mark.slow
def test_a_record_has_every_field():
    ds = sample("records")
    assert len(ds) == len(EVERY_RECORD)
    assert ds.labels["intent"] == ["ask", "buy", "cancel"]
    assert list(ds.tokenizers) == ["text", "pair"]
    for row, record in zip(ds, EVERY_RECORD, strict=True):
        assert ds.tokenizers["text"].decode(row["text"]) == record["text"]
        assert ds.labels["intent"][row["intent"]] == record["intent"]
        assert [ds.labels["slots"][tag] for tag in row["slots"] if tag >= 0] == record["slots"].split()
        assert (row["stars"], row["counts"].tolist()) == (record["stars"], record["counts"])
        assert (type(row["intent"]), type(row["stars"])) == (int, float)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
@pytest.mark.parametrize("name", ["stream", "prompts", "records", "buckets"])
def test_any_format_alone_gives_the_same_rows_and_batches(tmp_path, name, format):
    ds = build_sample(tmp_path, name, formats=[format])
    assert plain(ds) == plain(sample(name))
    assert plain(ds.batches(5)) == plain(sample(name).batches(5))


def test_rows_are_numbered_like_a_list_and_belong_to_the_caller():
    ds = sample("stream")
    assert plain([ds[-1]]) == plain([ds[np.int64(len(ds) - 1)]])
    for row in (len(ds), -len(ds) - 1):
        with pytest.raises(IndexError, match=f"has {len(ds)} rows"):
            ds[row]
    ds[0]["input_ids"][:] = 0
    assert ds[0]["input_ids"].any()


def test_files_are_the_shards_in_row_order():
    ds = sample("stream")
    assert len(ds.files("npy")) == len(ds.files("tfrecord")) > 2
    assert np.concatenate([np.load(path) for path in ds.files("npy")]).tolist() == [r["input_ids"] for r in plain(ds)]
    with pytest.raises(InputError, match="written as npy, tfrecord, parquet, not megatron"):
        ds.files("megatron")


def test_an_unknown_split_lists_those_present(tmp_path):
    build_sample(tmp_path, "stream", splits={"dev": 0.3, "test": 1e-9})
    with pytest.raises(InputError, match=r"no split 'val'\. Choose one of: train, dev, test"):
        tokenmill.open(tmp_path / "out", "val")
    empty = tokenmill.open(tmp_path / "out", "test")
    assert (len(empty), list(empty.batches(epochs=None)), len(empty.batches())) == (0, [], 0)


@pytest.mark.slow
def test_a_dataset_stays_on_its_release_and_pickles_small(tmp_path):
    ds = build_sample(tmp_path, "stream")
    pickled = pickle.dumps(ds)
    newer = build_sample(tmp_path, "stream", layout={"length": 20})
    assert len(pickled) < 500
    assert pickle.loads(pickled).release == ds.release != newer.release
    assert plain(pickle.loads(pickled)) == plain(ds) == plain(sample("stream"))


def test_a_dataset_at_a_url_is_read_through_local_copies(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENMILL_HOME", str(tmp_path))
    local = sample("buckets")
    assert tokenmill.open(f"file://{local.folder.url}").files("npy") == local.files("npy")
    for name, content in snapshot(local.folder.url).items():
        fsspec.filesystem("memory").pipe_file(f"{local.folder.url}/{name}", content)
    remote = tokenmill.open(f"memory://{local.folder.url}")
    assert plain(remote.batches(5)) == plain(local.batches(5))
    assert remote.trace(3) == local.trace(3)
    assert remote.files("npy") == [f"memory://{path}" for path in local.files("npy")]
    assert list(tmp_path.glob("cache/*/*.npy"))


def test_a_shard_that_is_cut_short_is_named_and_its_step_is_not_skipped(tmp_path):
    ds = build_sample(tmp_path, "windows")
    batches, path = ds.batches(4, shuffle=False), ds.files("npy")[0]
    os.rename(path, tmp_path / "whole")
    with open(path, "wb") as file:
        file.write((tmp_path / "whole").read_bytes()[:-2])
    with pytest.raises(DamagedError, match=os.path.basename(path)):
        next(batches)
    os.replace(tmp_path / "whole", path)
    assert next(batches)["index"].tolist() == [0, 1, 2, 3]


@pytest.mark.slow
def test_reading_many_shards_needs_few_open_files_and_no_heavy_library(tmp_path):
    sources = [write_jsonl(tmp_path / f"{n}.jsonl", [f"text number {n}", f"more {n}"]).name for n in range(40)]
    recipe = {"sources": sources, "tokenizer": {"kind": "bpe", "vocab_size": 260}}
    build(tmp_path, {**recipe, **RECIPES["buckets"], "fields": {"text": {}}, "formats": ["tfrecord"]})
    script = (
        "import resource, sys, tokenmill\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))\n"
        "datasets = [tokenmill.open(sys.argv[1]) for _ in range(6)]\n"
        "rows = [row for ds in datasets for row in ds]\n"
        "for ds in datasets:\n"
        "    assert sum(len(batch['index']) for batch in ds.batches(80)) == 80\n"
        "    assert len([ds.trace(row) for row in range(80)]) == 80\n"
        "assert ds.tokenizer.decode(rows[0]['text']) == 'text number 0'\n"
        "assert not {'prefect', 'numba', 'torch', 'tensorflow', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "out"], check=True)
