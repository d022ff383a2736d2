"""Megatron's dataset builder, HF datasets and TRL read what is exported for them."""

from collections import Counter
from types import SimpleNamespace

import pytest
import torch
import yaml
from datasets import load_dataset

import tokenmill
from tests.loaders.mixing import LENGTH, MIX, build_mixed, rows_of
from tests.loaders.samples import PROMPTED, SOURCES, build_sample, chat_sample, plain, sample
from tests.loaders.trainers import model_for
from tests.support.building import build, write_jsonl
from tests.support.exporting import documents_of, export
from tests.support.projects import project
from tests.support.running import in_process
from tokenmill.loaders.torch import dataset
from tokenmill.releases.exports import hf, hub

pytestmark = pytest.mark.filterwarnings("ignore")


def blended(ds, sizes, **blend):
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig

    tokenizer = SimpleNamespace(vocab_size=ds.tokenizer.vocab_size, eod=ds.tokenizer.eos_id, unique_identifiers={})
    plainly = dict.fromkeys(("reset_position_ids", "reset_attention_mask", "eod_mask_loss"), False)
    config = GPTDatasetConfig(0, 8, tokenizer=tokenizer, **plainly, **blend)
    return BlendedMegatronDatasetBuilder(GPTDataset, sizes, lambda: True, config).build()


def blend_of(data_path):
    from megatron.core.datasets.utils import get_blend_from_list

    return get_blend_from_list(list(map(str, data_path)))


@pytest.mark.parametrize("name", ["stream", "pack", "megatron"])
def test_megatron_blends_the_sources_by_weight_and_takes_a_validation_share(tmp_path, name):
    ds = build_sample(tmp_path, name, weights=(1, 3), part_size=1000)
    data_path = export(ds, "megatron", tmp_path / "to")["data_path"]["train"]
    assert data_path == [1, str(tmp_path / "to/train/0-web"), 3, str(tmp_path / "to/train/1-books")]
    train, valid, _ = blended(ds, [400, 20, 0], blend=blend_of(data_path), split="90,10,0")
    for source, own in zip(SOURCES, train.datasets, strict=True):
        assert [own.dataset[at].tolist() for at in range(len(own.dataset))] == documents_of(ds, source)
    assert Counter(int(train[at]["dataset_id"]) for at in range(400)) == {0: 100, 1: 300}
    assert {len(valid[at]["tokens"]) for at in range(20)} == {8}


def test_megatron_validates_on_our_split_and_without_weights_reads_sources_by_size(tmp_path):
    ds = build_sample(tmp_path, "stream", splits={"dev": 0.3})
    paths = export(ds, "megatron", tmp_path / "to")["data_path"]
    blends = [blend_of(paths["train"]), blend_of(paths["dev"]), None]
    train, valid, _ = blended(ds, [40, 20, 0], blend_per_split=blends)
    for split, built in (("train", train), ("dev", valid)):
        tokens = [int(own.dataset.sequence_lengths.sum()) for own in built.datasets]
        assert sum(tokens) == ds.manifest.splits[split].tokens
        assert paths[split][::2] == pytest.approx([count / sum(tokens) for count in tokens])


def test_megatron_gets_a_blend_and_a_number_of_samples_for_each_phase(tmp_path):
    ds = build_mixed(tmp_path, mix=MIX)
    made = export(ds, "megatron", tmp_path / "to")
    assert f"--seq-length {LENGTH} --train-samples 150" in made["usage"][1]
    expected = {"main": {0: 105, 1: 45}, "anneal": {0: 20, 1: 10, 2: 31}}
    for phase, (name, counts) in zip(made["phases"], expected.items(), strict=True):
        train, _, _ = blended(ds, [phase["samples"], 0, 0], blend=blend_of(phase["data_path"]), split="100,0,0")
        drawn = Counter(int(train[at]["dataset_id"]) for at in range(phase["samples"]))
        assert (phase["name"], phase["samples"]) == (name, sum(counts.values()))
        assert drawn == pytest.approx(counts, abs=1)


def test_hf_has_a_split_for_each_phase(tmp_path):
    ds = build_mixed(tmp_path, mix=MIX, splits={"val": 0.2})
    splits = loaded(ds, tmp_path)
    assert list(splits) == ["train.main", "train.anneal", "val"]
    for phase in ("main", "anneal"):
        rows = [row["input_ids"][: row["length"]].tolist() for row in tokenmill.open(tmp_path / "out", phase=phase)]
        assert list(splits[f"train.{phase}"]["input_ids"]) == rows


def loaded(ds, folder):
    export(ds, "hf", folder / "to")
    return load_dataset(str(folder / "to"), cache_dir=folder / "cache")


@pytest.mark.parametrize("name", ["stream", "windows", "lanes", "prompts", "chat", "buckets"])
def test_hf_has_the_ids_and_labels_of_dataset_without_padding(tmp_path, name):
    ds, wanted = sample(name), []
    for row, item in zip(ds, plain(dataset(ds)), strict=True):
        if length := row.get("length", 1000):
            wanted.append({key: item[key][:length] for key in ("input_ids", "labels")})
    assert loaded(ds, tmp_path)["train"].select_columns(["input_ids", "labels"]).to_list() == wanted


def test_hf_keeps_every_field_where_the_labels_are_not_plain(tmp_path):
    ds = sample("records")
    assert loaded(ds, tmp_path)["train"].to_list() == plain(ds)


def test_hf_has_every_split_in_several_files_and_a_card(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "_BYTES_IN_FILE", 1)
    monkeypatch.setattr(hf, "_TOKENS_IN_GROUP", 200)
    ds = build_sample(tmp_path, "pack", weights=(1, 2), splits={"held-out": 0.2, "all": 0.2})
    splits = loaded(ds, tmp_path)
    for theirs, ours in {"train": "train", "held_out": "held-out", "all_": "all"}.items():
        rows = tokenmill.open(tmp_path / "out", ours)
        order = rows_of(rows.batches(shuffle=ours == "train"))
        assert list(splits[theirs]["seq_lengths"]) == [rows[row]["document_lengths"].tolist() for row in order]
    assert len(list(tmp_path.glob("to/data/train-*"))) > 1
    card = (tmp_path / "to/README.md").read_text()
    assert yaml.safe_load(card.split("```yaml")[1].partition("```")[0])["splits"] == {"held-out": 0.2, "all": 0.2}
    assert ds.release in card
    assert "one epoch under the sources' weights" in (tmp_path / "to/export.json").read_text()


@pytest.mark.parametrize("kind", ["chat", "packed chat", "prompts", "packed prompts"])
def test_sft_trainer_has_the_loss_of_our_masks_with_each_document_alone(tmp_path, kind):
    from transformers import AutoTokenizer
    from trl import SFTConfig, SFTTrainer

    ds = {
        "chat": lambda: sample("chat"),
        "packed chat": lambda: chat_sample("pack"),
        "prompts": lambda: build_sample(tmp_path, "buckets", fields=PROMPTED | {"text": {"end_token": True}}),
        "packed prompts": lambda: sample("prompts"),
    }[kind]()
    rows, model, losses, learnt = loaded(ds, tmp_path)["train"], model_for("causal"), [], []
    with torch.no_grad():
        for row in rows:
            lengths = row.get("seq_lengths", [len(row["input_ids"])])
            documents = (torch.tensor(row[key]).split(lengths) for key in ("input_ids", "labels"))
            for ids, labels in zip(*documents, strict=True):
                each = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], labels[1:], reduction="none")
                losses.append(each[labels[1:] != -100])
                learnt.append(ds.tokenizer.decode(labels[labels != -100][:-1].tolist()))
    texts = [record["text"] for source in ["web", "books"][: 2 - ("chat" in kind)] for record in SOURCES[source]]
    assert sorted(learnt) == sorted(texts)

    options = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no", "max_length": None}
    settings = SFTConfig(tmp_path / "model", max_steps=1, per_device_train_batch_size=len(rows), **options)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "to/tokenizer")
    trained = SFTTrainer(model, settings, train_dataset=rows, processing_class=tokenizer).train()
    assert trained.training_loss == pytest.approx(float(torch.cat(losses).mean()), abs=1e-4)


@pytest.mark.parametrize("layout", [{"kind": "records"}, {"kind": "pack", "length": 2048}])
def test_hf_prints_the_setting_that_keeps_trl_from_cutting_a_row(tmp_path, layout):
    write_jsonl(tmp_path / "raw/a.jsonl", [{"prompt": "p" * 600, "text": "t" * 600}])
    fields = PROMPTED | {"text": {"end_token": True}}
    build(tmp_path, project(tmp_path, files=0, fields=fields, layout=layout))
    printed = in_process("export", tmp_path / "out", "--format", "hf", "--to", tmp_path / "to").stdout
    assert "SFTConfig(max_length=None)  # or it cuts rows of 1,201 tokens" in printed
