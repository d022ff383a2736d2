"""Real consumers agree: each format is read back by the program that it is for."""

import glob
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
from hypothesis import given

from tests.loaders.samples import SOURCES, build_sample, plain, sample
from tests.shards.formats.test_formats import PACKED, RECORDS, rows_of
from tokenmill.shards.formats.tfrecord import encode_examples


def serialised_by_tensorflow(row):
    import tensorflow as tf

    features = {}
    for name, value in row.items():
        values = np.atleast_1d(value)
        kind = "float_list" if values.dtype.kind == "f" else "int64_list"
        features[name] = tf.train.Feature(**{kind: {"value": values.tolist()}})
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString(deterministic=True)


def written_by_tensorflow(rows, path):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            writer.write(serialised_by_tensorflow(row))
    return path.read_bytes()


def has_no_nan(rows):
    """Python's floats do not keep every NaN's bits."""
    return not any(np.isnan(getattr(data, "values", data)).any() for data in rows.values())


@given((rows_of(RECORDS) | rows_of(PACKED)).filter(has_no_nan))
def test_records_are_tensorflows_bytes_for_any_values(tmp_path_factory, rows):
    records = encode_examples(rows)
    each = [{name: data[row] for name, data in rows.items()} for row in range(len(records))]
    assert records.values.tobytes() == written_by_tensorflow(each, tmp_path_factory.getbasetemp() / "any.tfrecord")


@pytest.mark.parametrize("name", ["stream", "pack", "records"])
def test_tf_data_reads_the_shards_which_are_tensorflows_bytes(tmp_path, name):
    import tensorflow as tf

    ds, features = sample(name), {}
    for column in ds.manifest.columns:
        dtype = tf.float32 if column.dtype == "float32" else tf.int64
        fixed = tf.io.FixedLenFeature([column.width] if column.width else [], dtype)
        features[column.name] = tf.io.RaggedFeature(dtype) if column.shape == "ragged" else fixed
    files = sorted(glob.glob(f"{ds.folder.url}/current/train/*.tfrecord"))
    assert plain(tf.data.TFRecordDataset(files).map(lambda r: tf.io.parse_single_example(r, features))) == plain(ds)
    ours = b"".join(Path(path).read_bytes() for path in ds.files("tfrecord"))
    assert ours == written_by_tensorflow(ds, tmp_path / "theirs.tfrecord")


@pytest.mark.parametrize("name", ["stream", "pack", "records"])
def test_hf_datasets_reads_parquet(tmp_path, name):
    from datasets import load_dataset

    ds = sample(name)
    loaded = load_dataset("parquet", data_files=ds.files("parquet"), split="train", cache_dir=tmp_path)
    assert loaded.to_list() == plain(ds)


@pytest.mark.filterwarnings("ignore")
def test_megatron_reads_sentencepieces_ids_and_would_write_the_same_bytes(tmp_path):
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

    ds = build_sample(tmp_path, "megatron", tokenizer={"kind": "sentencepiece", "vocab_size": 295})
    (model,) = (tmp_path / "out/current/tokenizer").glob("*.model")
    processor = sentencepiece.SentencePieceProcessor(model_file=str(model))
    documents = []
    for prefix in ds.files("megatron"):
        shard, builder = IndexedDataset(prefix), IndexedDatasetBuilder(str(tmp_path / "theirs.bin"), np.uint16)
        for row in range(len(shard)):
            documents.append(shard[row].tolist())
            builder.add_document(torch.tensor(documents[-1]), [len(documents[-1])])
        builder.finalize(str(tmp_path / "theirs.idx"))
        for suffix in ("bin", "idx"):
            assert Path(f"{prefix}.{suffix}").read_bytes() == (tmp_path / f"theirs.{suffix}").read_bytes()
    texts = [record["text"] for records in SOURCES.values() for record in records]
    assert documents == [[*processor.encode(text), processor.eos_id()] for text in texts]


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_transformers_model_sees_packed_documents_as_separate_ones(family):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from tokenmill.loaders.torch import loader

    ds = sample("pack")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = AutoConfig.for_model(family, vocab_size=ds.tokenizer.vocab_size, initializer_range=0.2, **sizes)
    model = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    batch = next(iter(loader(ds, batch_size=8)))
    assert batch["source"].tolist() == next(ds.batches(8))["source"].tolist()
    indexes, _ = batch.pop("index"), batch.pop("length")
    packed, losses = model(**batch, use_cache=False), []
    for row, index in enumerate(indexes):
        for stretch in ds.trace(index):
            places = slice(stretch["start"], stretch["start"] + stretch["length"])
            ids = batch["input_ids"][row, places]
            alone = model(ids[None]).logits[0]
            torch.testing.assert_close(packed.logits[row, places], alone, atol=1e-4, rtol=1e-4)
            losses.append(torch.nn.functional.cross_entropy(alone[:-1], ids[1:], reduction="none"))
    assert len(losses) > len(indexes)
    torch.testing.assert_close(packed.loss, torch.cat(losses).mean())
