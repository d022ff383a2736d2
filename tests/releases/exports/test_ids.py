"""The exports that hold only ids, and the folder that every export makes."""

import errno
import json
import shutil
import subprocess
import sys
import tracemalloc
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

import tokenmill
from tests.loaders.mixing import MIX, build_mixed
from tests.loaders.samples import SOURCES, build_sample, sample
from tests.support.building import build, write_jsonl
from tests.support.exporting import documents_of, export, refused_export
from tests.support.projects import LAYOUTS, flip, project, sentences, snapshot, text_of
from tests.support.running import eventually, in_process
from tokenmill.releases.exports import llmc, megatron
from tokenmill.shards.formats.megatron import index_buffers


def ids_of(ds):
    return [token for source in SOURCES for document in documents_of(ds, source) for token in document]


def read_llmc(path):
    """As llm.c's loader does."""
    magic, version, count = np.fromfile(path, np.int32, 3)
    ids = np.fromfile(path, {(20240520, 1): np.uint16, (20240801, 7): np.uint32}[magic, version], offset=1024)
    assert len(ids) == count
    return ids.tolist()


@pytest.mark.parametrize("name", ["stream", "windows", "lanes", "pack", "megatron"])
def test_every_layout_gives_each_token_once_and_no_padding(tmp_path, name):
    ds = sample(name)
    made = export(ds, "bin", tmp_path / "bin")
    assert (made["files"], made["notes"]) == ({"train": [str(tmp_path / "bin/train.bin")]}, [])
    assert np.fromfile(tmp_path / "bin/train.bin", np.uint16).tolist() == ids_of(ds)
    assert read_llmc(*export(ds, "llmc", tmp_path / "llmc")["files"]["train"]) == ids_of(ds)


@settings(max_examples=20)
@given(
    st.lists(st.text("abc", min_size=1, max_size=70), min_size=1, max_size=12),
    st.sampled_from(sorted(LAYOUTS)),
    st.sampled_from(["npy", "tfrecord", "parquet"]),
)
def test_any_texts_come_out_whole_and_in_order(tmp_path_factory, texts, layout, format):
    folder = tmp_path_factory.mktemp("any")
    write_jsonl(folder / "raw/a.jsonl", texts)
    fields = {"text": {"end_token": True}}
    build(folder, project(folder, files=0, layout=LAYOUTS[layout], formats=[format], fields=fields))
    (path,) = export(tokenmill.open(folder / "out"), "llmc", folder / "to")["files"]["train"]
    assert text_of(read_llmc(path)) == "".join(f"{text}|" for text in texts)


def test_llmc_cuts_a_split_into_files_of_equal_length(tmp_path, monkeypatch):
    monkeypatch.setattr(llmc, "MOST_TOKENS", 300)
    ds = sample("windows")
    files = list(map(read_llmc, export(ds, "llmc", tmp_path / "to")["files"]["train"]))
    assert list(chain(*files)) == ids_of(ds)
    assert len(files) == -(-len(ids_of(ds)) // 300) > 3
    assert max(map(len, files)) <= min(300, min(map(len, files)) + 1)


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({"mix": MIX}, ["train.main", "train.anneal"]),
        ({"mix": MIX[0], "layout": LAYOUTS["pack"]}, ["train"]),
        ({"weights": {"web": 1, "code": 1, "books": 2}}, ["train"]),
    ],
)
def test_a_mix_is_written_in_the_loaders_order_and_each_phase_apart(tmp_path, monkeypatch, keys, names):
    monkeypatch.setattr("tokenmill.releases.exports.portions._TOKENS_AT_ONCE", 200)
    ds = build_mixed(tmp_path, **keys)
    files = export(ds, "bin", tmp_path / "bin")["files"]["train"]
    assert files == [str(tmp_path / f"bin/{name}.bin") for name in names]
    written = [np.fromfile(file, np.uint16).tolist() for file in files]
    assert list(chain(*written)) == [id for one in ds.batches(1) for id in one["input_ids"][0, : one["length"][0]]]
    assert list(map(read_llmc, export(ds, "llmc", tmp_path / "llmc")["files"]["train"])) == written
    if len(names) > 1:
        assert len(written[1]) == sum(row["length"] for row in tokenmill.open(tmp_path / "out", phase="anneal"))
    flip(ds.files("npy")[0])
    assert "damaged" in in_process("export", ds.folder.url, "--format=bin", "--to", tmp_path / "to", status=1).stderr


def test_megatrons_index_is_the_same_when_it_is_made_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(megatron, "_AT_ONCE", 7)
    ds = sample("pack")
    for source, prefix in zip(
        SOURCES, export(ds, "megatron", tmp_path / "to")["data_path"]["train"][1::2], strict=True
    ):
        lengths = np.array(list(map(len, documents_of(ds, source))))
        assert Path(f"{prefix}.idx").read_bytes() == b"".join(index_buffers(lengths, np.dtype(np.uint16)))


def test_each_split_has_its_files_and_an_empty_one_a_note(tmp_path):
    ds = build_sample(tmp_path, "stream", splits={"val": 0.3, "test": 1e-9})
    made = export(ds, "bin", tmp_path / "to")
    assert made["notes"] == ["The split test is empty, so it has no file."]
    for split in ("train", "val"):
        rows = tokenmill.open(tmp_path / "out", split)
        ids = [token for row in rows for token in row["input_ids"][: row["length"]].tolist()]
        assert np.fromfile(*made["files"][split], np.uint16).tolist() == ids
    assert snapshot(tmp_path / "to/tokenizer") == snapshot(tmp_path / "out/current/tokenizer")
    assert json.loads((tmp_path / "to/export.json").read_text())["release"] == ds.release


@pytest.mark.parametrize("name", ["lanes", "pack", "windows", "megatron"])
def test_merged_shards_in_a_binary_index_give_the_same_export(tmp_path, monkeypatch, name):
    monkeypatch.setattr("tokenmill.stages.indexing._SMALL", 1)
    shards, exports = [], []
    for most in (1000, 1):
        monkeypatch.setattr("tokenmill.stages.publish.MOST_LISTED", most)
        ds = build_sample(tmp_path / str(most), name, splits={"dev": 0.1}, part_size=600)
        assert bool(ds.manifest.splits["dev"].index) == (most == 1)
        shards.append(len(ds.manifest.splits["dev"].shards))
        files = chain(*export(ds, "megatron", tmp_path / f"to{most}")["files"].values())
        exports.append([Path(file).read_bytes() for file in files])
    assert shards[1] < shards[0]
    assert exports[0] == exports[1]


def test_ids_past_uint16_are_refused_by_bin_and_widened_by_the_others(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({f"w{number}": number for number in range(70_000)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.save(str(tmp_path / "wide.json"))
    write_jsonl(tmp_path / "a.jsonl", ["w5 w69999"])
    build(tmp_path, {"sources": "a.jsonl", "tokenizer": {"path": "wide.json", "eos": "</s>"}})
    ds, ids = tokenmill.open(tmp_path / "out"), [5, 69_999, 70_000]
    assert "70,001 entries" in refused_export(tmp_path / "out", "bin", tmp_path / "bin")
    made = export(ds, "llmc", tmp_path / "llmc")
    assert read_llmc(*made["files"]["train"]) == ids
    assert "uint32" in made["notes"][0]
    assert np.fromfile(export(ds, "megatron", tmp_path / "megatron")["files"]["train"][0], np.int32).tolist() == ids
    assert not (tmp_path / "bin").exists()


@pytest.mark.parametrize("format", ["bin", "llmc", "megatron"])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("prompts", "cannot carry a loss mask"),
        ("chat", "cannot carry a loss mask"),
        ("buckets", "leaves out text"),
        ("records", "leaves out intent"),
    ],
)
def test_losing_a_mask_a_label_or_a_text_needs_force(tmp_path, format, name, cause):
    refused = refused_export(sample(name).folder.url, format, tmp_path / "to")
    assert cause in refused
    assert "--force" in refused
    assert list(tmp_path.iterdir()) == []
    assert cause in " ".join(export(sample(name), format, tmp_path / "to", "--force")["notes"])


def test_a_forced_export_has_the_first_text_and_every_record_ends(tmp_path):
    ds = sample("buckets")
    wanted = [token for row in ds for token in [*row["prompt"].tolist(), ds.tokenizer.eos_id]]
    assert read_llmc(*export(ds, "llmc", tmp_path / "to", "--force")["files"]["train"]) == wanted


@pytest.mark.parametrize("format", ["bin", "megatron"])
def test_carried_columns_and_weights_need_no_force(tmp_path, format):
    ds = build_sample(tmp_path, "megatron", weights=(1, 3), carry="intent")
    (note,) = (note for note in export(ds, format, tmp_path / "to")["notes"] if "weights" in note)
    assert ("shares of records" if format == "megatron" else "leaves out 47 rows of web") in note


def test_what_bin_prints_lets_nanogpt_size_its_model_and_decode(tmp_path):
    ds, names = sample("stream"), {}
    printed = in_process("export", ds.folder.url, "--format", "bin", "--to", tmp_path / "to").stdout
    assert f"meta_vocab_size = {ds.tokenizer.vocab_size}." in printed
    exec("\n".join(line.strip() for line in printed.splitlines()[-2:]), names)
    ids = np.fromfile(tmp_path / "to/train.bin", np.uint16).tolist()
    assert names["decode"](ids).startswith(SOURCES["web"][0]["text"])


def test_a_copy_of_a_release_and_an_earlier_release_can_be_exported(tmp_path):
    first = build_sample(tmp_path, "stream")
    shutil.copytree(tmp_path / "out/current", tmp_path / "copy")
    build_sample(tmp_path, "stream", splits={"dev": 0.5})
    export(first, "bin", tmp_path / "earlier", "--release", first.release)
    export(tokenmill.open(tmp_path / "copy"), "bin", tmp_path / "copied")
    assert snapshot(tmp_path / "earlier") == snapshot(tmp_path / "copied")
    assert np.fromfile(tmp_path / "earlier/train.bin", np.uint16).tolist() == ids_of(first)


@pytest.mark.parametrize(
    ("to", "message"),
    [
        ("raw", "not empty"),
        ("bytes.json", "this is a file"),
        ("bytes.json/inside", "this is a file"),
        ("out/current/export", "the dataset's own files"),
        ("memory://export", "only on a disk"),
    ],
)
def test_a_target_that_cannot_be_used_is_left_alone(tmp_path, to, message):
    build(tmp_path, project(tmp_path))
    before = snapshot(tmp_path)
    assert message in refused_export(tmp_path / "out", "bin", to if "://" in to else tmp_path / to)
    assert snapshot(tmp_path) == before


def test_a_damaged_shard_or_a_full_disk_leaves_no_folder(tmp_path, monkeypatch):
    ds, command = build_sample(tmp_path, "stream"), ["export", tmp_path / "out", "--format=megatron", "--to"]
    (parent := tmp_path / "exports").mkdir()

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(megatron, "offsets_of", full)
        assert "space" in in_process(*command, parent / "to", status=1).stderr
    flip(ds.files("npy")[-1])
    assert "is damaged" in in_process(*command, parent / "to", status=1).stderr
    assert list(parent.iterdir()) == []


STALLING = """
import sys, time
from tokenmill.cli.main import run_command
from tokenmill.releases.exports import megatron

megatron._weights = lambda *_: time.sleep(600)
run_command(sys.argv[1:])
"""


def test_a_killed_export_leaves_no_folder_and_the_next_clears_up(tmp_path):
    ds, to = sample("stream"), tmp_path / "to"
    with subprocess.Popen(
        [sys.executable, "-c", STALLING, "export", ds.folder.url, "--format=megatron", "--to", to]
    ) as one:
        try:
            eventually(lambda: list(tmp_path.glob(".*/train/*.idx")))
            assert "another export is writing" in refused_export(ds.folder.url, "bin", to)
        finally:
            one.kill()
    assert not to.exists()
    export(ds, "bin", to)
    assert list(tmp_path.iterdir()) == [to]
    assert sorted(path.name for path in to.iterdir()) == ["export.json", "tokenizer", "train.bin"]


def test_memory_does_not_grow_with_the_dataset(tmp_path):
    recipe = project(tmp_path, files=0, layout={"kind": "pack", "length": 4096}, part_size=100_000)
    write_jsonl(tmp_path / "raw/a.jsonl", [text * 100 for text in sentences(1000)])
    written = 2 * build(tmp_path, recipe)["tokens"]["written"]
    for format in ("bin", "llmc", "megatron"):
        export(sample("pack"), format, tmp_path / f"{format}-imports")
        tracemalloc.start()
        try:
            export(tokenmill.open(tmp_path / "out"), format, tmp_path / format)
            assert tracemalloc.get_traced_memory()[1] < written / 3, format
        finally:
            tracemalloc.stop()
