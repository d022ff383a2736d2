"""Every command, script and recipe in docs/migration.md runs, and each recipe gives what the page says."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

import tokenmill
from tests.compat import plain
from tests.compat.ernie import WORDS, field, number, write_files, write_vocabularies
from tests.support.building import build
from tests.support.running import in_process
from tests.tokenizers.plain import prose
from tokenmill.compat.batching import WordSequence, batch_flow_bucket
from tokenmill.compat.ernie import RegisterSet
from tokenmill.tokenizers import ByteBPE

PAGE = (Path(__file__).parents[2] / "docs" / "migration.md").read_text("utf-8")
TEXTS = [text * 3 for text in prose(19)]
PAIRS = [("你好" + "吗" * (row % 3), "我很好" + "啊" * (row % 11)) for row in range(40)]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    write_files("data", {"train_test.txt": "".join(json.dumps([text]) + "\n" for text in ["12345678", *TEXTS])})
    write_files("spm_model", {})
    Path("spm_model/ch.model").write_bytes(model.serialized_model_proto())
    write_files("train", {"part.0": "1\tAb 中é'\n"})
    write_vocabularies({"vocab.txt": WORDS})
    fields = [number(), field("ErnieTextFieldReader", "FullTokenizer", name="text_a", vocab_path="vocab.txt")]
    reader = {"type": "BasicDataSetReader", "fields": fields, "config": {"data_path": "train"}}
    config = json.dumps({"dataset_reader": {"train_reader": reader}})
    write_files(".", {"config.json": config, "pairs.tsv": "".join(f"{a}\t{b}\n" for a, b in PAIRS)})


def follow(title):
    """Run a section's blocks in order. Gives its scripts' variables, and its recipe's dataset."""
    section, variables, dataset = PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0], {}, None
    for language, block in re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL):
        if language == "sh":
            in_process(*shlex.split(block)[1:])
        elif language == "python":
            exec(block, variables)
        else:
            build(".", recipe := yaml.safe_load(block))
            dataset = tokenmill.open(recipe["output"])
    return variables, dataset


def test_the_window_script(prefect_server, model):
    _, dataset = follow("The window script")
    ids = [model.encode(f"丨{text}丨") for text in TEXTS]
    assert [row["input_ids"].tolist() for row in dataset] == plain.windows(ids, 512, 8, 0, "pad", True)
    assert len(plain.read_windows("data/tokenized/tokenized.tfrecord")) >= 16


def test_the_bucket_batcher():
    variables, dataset = follow("The bucket batcher")
    assert variables["x"].shape == (32, variables["x_lengths"].max())
    columns, ws = list(zip(*PAIRS, strict=True)), WordSequence()
    ws.fit([*columns[0], *columns[1]])
    ours = [batch[2].tolist() for batch in batch_flow_bucket(columns, ws, 99, epochs=1)]
    assert sorted(map(sorted, ours)) == sorted(sorted(batch["answer"].tolist()) for batch in dataset.batches(99))


def test_the_pair_loader(prefect_server):
    variables, _ = follow("The pair loader")
    assert variables["mask"].shape == (variables["max_target_length"], 16)
    variables["opt"].corpus_data_path = "data/pairs"
    assert len(list(variables["get_dataloader"](variables["opt"]))) == 2


def test_the_field_readers():
    variables, dataset = follow("The field readers")
    assert variables["src_ids"].ravel().tolist() == dataset[0]["text_a"].tolist() == [1, 4, 8, 9, 12, 13, 2]
    for role in ("tokenizer", "field_reader", "data_set_reader"):
        names = ", ".join(f"`{name}`" for name in sorted(getattr(RegisterSet, role).keys()))
        assert f"| `RegisterSet.{role}` | {names} |" in PAGE


def test_the_byte_bpe():
    variables, dataset = follow("The byte BPE")
    assert variables["tokenizer"].decode(variables["ids"]) == "slower"
    assert dataset.tokenizer.encode(TEXTS[0]) == ByteBPE.train(["12345678", *TEXTS], num_merges=32).encode(TEXTS[0])
