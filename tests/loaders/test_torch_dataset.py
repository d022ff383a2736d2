"""`dataset` gives what transformers' models take, under their names."""

import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import tokenmill
from tests.loaders.mixing import MIX, build_mixed
from tests.loaders.samples import SOURCES, build_sample, chat_sample, plain, record_at, sample, sources_of_rows
from tests.loaders.trainers import model_for
from tests.operators.models.tiny import DEVICES
from tokenmill import InputError
from tokenmill.loaders.torch import dataset
from tokenmill.loaders.torch_dataset import mixed_counts

RECORDS = [record for records in SOURCES.values() for record in records]


def whole(rows):
    return next(iter(DataLoader(rows, len(rows), collate_fn=rows.collate)))


@pytest.mark.parametrize("name", ["stream", "windows", "lanes", "pack", "prompts"])
def test_rows_of_one_length_have_the_ids_and_labels_of_the_loader(name):
    ds = sample(name)
    batch, ours = whole(dataset(ds)), plain(ds.batches(shuffle=False))
    for key in ("input_ids", "labels"):
        assert batch[key].dtype == torch.int64
        assert batch[key].tolist() == [row for one in ours for row in one[key]]
    if name in ("pack", "prompts"):
        assert "attention_mask" not in batch
        assert batch["use_cache"] is False
        assert batch["cu_seq_lens_q"].tolist() == next(ds.batches(len(ds), shuffle=False))["cu_seq_lens_q"].tolist()
    else:
        assert batch.keys() == {"input_ids", "labels", "attention_mask"}
        assert batch["attention_mask"].sum(1).tolist() == [max(row["length"], 1) for row in ds]
        assert (batch["labels"][batch["attention_mask"] == 0] == -100).all()


@pytest.mark.parametrize("name", ["stream", "pack"])
def test_a_collator_of_ones_own_may_change_the_rows_before_it_calls_ours(name):
    rows = dataset(sample(name))

    def collate(items):
        for item in items:
            item["labels"] = item["labels"] + 1
        return rows.collate(items)

    batch, ours = next(iter(DataLoader(rows, len(rows), collate_fn=collate))), whole(rows)
    assert plain([batch]) == plain([ours | {"labels": ours["labels"] + 1}])


def test_only_answers_are_learnt():
    ds = sample("prompts")
    for number, item in enumerate(dataset(ds)):
        learnt = [token for token in item["labels"].tolist() if token not in (-100, ds.tokenizer.eos_id)]
        assert ds.tokenizer.decode(learnt) == "".join(record_at(stretch)["text"] for stretch in ds.trace(number))


@pytest.mark.parametrize("layout", ["records", "pack"])
def test_only_the_assistants_turns_are_learnt(layout):
    ds = chat_sample(layout)
    labels = whole(dataset(ds))["labels"]
    learnt = ds.tokenizer.decode(labels[labels != -100].tolist()).split("<|im_end|>")
    assert sorted(learnt) == sorted(["", *(record["text"] for record in SOURCES["web"])])


@pytest.mark.parametrize(
    ("name", "choice", "inputs", "labels"),
    [
        ("megatron", {}, "text", "text"),
        ("buckets", {}, "prompt", "text"),
        ("buckets", {"inputs": "text"}, "text", "prompt"),
        ("records", {"labels": "slots"}, "text", "slots"),
        ("records", {"inputs": "pair", "labels": "intent"}, "pair", "intent"),
        ("records", {"labels": "stars"}, "text", "stars"),
    ],
)
def test_records_are_padded_and_their_labels_with_minus_100(name, choice, inputs, labels):
    ds = sample(name)
    batch = whole(dataset(ds, **choice))
    assert batch.keys() == {"input_ids", "attention_mask", "labels", *["token_type_ids"] * (inputs == "pair")}
    assert batch["labels"].dtype == (torch.float32 if labels == "stars" else torch.int64)
    for number, row in enumerate(ds):
        real = batch["attention_mask"][number].bool()
        assert batch["input_ids"][number, real].tolist() == row[inputs].tolist()
        wanted = row[labels]
        if np.ndim(wanted):
            wanted = wanted.tolist() + [-100] * (batch["labels"].shape[1] - len(wanted))
        assert batch["labels"][number].tolist() == wanted
        if inputs == "pair":
            assert batch["token_type_ids"][number, real].tolist() == row["pair_segment_ids"].tolist()


def test_the_one_label_field_is_the_default_before_a_second_text(tmp_path):
    ds = build_sample(tmp_path, "records", fields={"text": {}, "prompt": {}, "intent": {"kind": "label"}})
    assert [ds.labels["intent"][label] for label in whole(dataset(ds))["labels"]] == [one["intent"] for one in RECORDS]


@pytest.mark.parametrize(
    ("name", "choice", "message"),
    [
        ("records", {}, "could be any of intent, slots. Choose one with labels="),
        ("records", {"inputs": "intent"}, "names no text field. Choose from text, pair"),
        ("records", {"labels": "nothing"}, "names no field"),
        ("records", {"inputs": "pair", "labels": "slots"}, "Set inputs='text'"),
        ("pack", {"labels": "text"}, "has joined the fields"),
    ],
)
def test_a_choice_of_fields_that_cannot_be_meant_is_refused(name, choice, message):
    with pytest.raises(InputError, match=message):
        dataset(sample(name), **choice)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("layout", ["pack", "stream"])
def test_packed_documents_do_not_attend_to_each_other(layout, family, attention):
    from transformers import AutoConfig, AutoModelForCausalLM

    ds, rows = sample(layout), dataset(sample(layout), position_ids=layout == "stream")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model(family, vocab_size=ds.tokenizer.vocab_size, initializer_range=0.2, **sizes)
    model = AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval().requires_grad_(False)
    numbers = [number for number in range(len(ds)) if len(ds.trace(number)) > 1][:4]
    batch = rows.collate([rows[number] for number in numbers])
    for logits, ids, number in zip(model(**batch).logits, batch["input_ids"], numbers, strict=True):
        for stretch in ds.trace(number):
            places = slice(stretch["start"], stretch["start"] + stretch["length"])
            torch.testing.assert_close(logits[places], model(ids[None, places]).logits[0], atol=1e-4, rtol=1e-4)
    ours = next(ds.batches(len(ds), shuffle=False, position_ids=True))
    assert all(ours[key][numbers].tolist() == batch[key].tolist() for key in ("position_ids", "labels"))
    assert not torch.allclose(model(**batch).logits, model(batch["input_ids"]).logits, atol=1e-2)


def test_a_mix_is_given_one_phase_at_a_time(tmp_path):
    ds = build_mixed(tmp_path, mix=MIX)
    with pytest.raises(InputError, match="phases main, anneal, which a trainer's shuffle would blend"):
        dataset(ds)
    ids = [row.tolist() for batch in ds.batches() for row in batch["input_ids"]]
    phases = [pickle.loads(pickle.dumps(dataset(tokenmill.open(tmp_path / "out", phase=one["name"])))) for one in MIX]
    assert [row for rows in phases for row in whole(rows)["input_ids"].tolist()] == ids
    assert whole(dataset(build_mixed(tmp_path, mix=MIX[0])))["input_ids"].tolist() == ids[:150]


def test_a_model_that_cannot_keep_packed_documents_apart_is_refused(tmp_path):
    from transformers import BloomConfig, BloomForCausalLM, Trainer, TrainingArguments

    rows, model = dataset(sample("pack")), BloomForCausalLM(BloomConfig(vocab_size=300, hidden_size=16, n_layer=1))
    settings = TrainingArguments(tmp_path, use_cpu=True, report_to="none")
    with pytest.raises(InputError, match="takes no position_ids"):
        Trainer(model, settings, train_dataset=rows, data_collator=rows.collate).train()


@DEVICES
@pytest.mark.parametrize(
    ("family", "layers"),
    [
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
        ("minimax", {"layer_types": ["linear_attention", "full_attention"], "num_local_experts": 2}),
    ],
)
def test_a_model_whose_layers_run_along_a_packed_row_is_stopped(tmp_path, family, layers, device):
    from transformers import AutoConfig, AutoModelForCausalLM, Trainer, TrainingArguments

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = AutoConfig.for_model(family, vocab_size=300, num_hidden_layers=2, **sizes, **layers)
    rows, model = dataset(sample("pack")), AutoModelForCausalLM.from_config(config)
    with pytest.raises(InputError, match="documents of a packed row would see each other"):
        model(**rows.collate([rows[0]]))
    settings = TrainingArguments(tmp_path, use_cpu=device == "cpu", report_to="none", max_steps=1, save_strategy="no")
    with pytest.raises(InputError, match="kind: records"):
        Trainer(model, settings, train_dataset=rows, data_collator=rows.collate).train()
    rows = dataset(sample("stream"))
    Trainer(model, settings, train_dataset=rows, data_collator=rows.collate).train()


def test_the_first_model_that_keeps_documents_apart_ends_the_watch():
    rows = dataset(sample("pack"))
    assert torch.nn.modules.module._global_forward_hooks
    model_for("packed")(**rows.collate([rows[0]]))
    assert not torch.nn.modules.module._global_forward_hooks


def test_with_weights_every_row_appears_and_the_smaller_source_repeats_evenly(tmp_path):
    ds = build_sample(tmp_path, "megatron", weights=(1, 1))
    numbers = {row["text"].astype(np.int64).tobytes(): number for number, row in enumerate(ds)}
    times = Counter(numbers[item["input_ids"].numpy().tobytes()] for item in dataset(ds))
    assert np.bincount(sources_of_rows(ds)[list(times.elements())]).tolist() == [70, 70]
    assert {times[number] for number in range(70)} == {1}
    assert {times[number] for number in range(70, 93)} == {3, 4}


@given(st.lists(st.tuples(st.integers(1, 500), st.sampled_from([0.1, 0.25, 0.3, 1, 7])), min_size=1, max_size=5))
def test_a_mixture_is_the_least_that_holds_every_source_in_its_share(sources):
    sizes, weights = map(np.array, zip(*sources, strict=True))
    counts, shares = np.array(mixed_counts(sizes.tolist(), weights.tolist())), weights / weights.sum()
    assert (counts >= sizes).all()
    assert (abs(counts - counts.sum() * shares) < 1).all()
    assert ((counts.sum() - 1) * shares < sizes - 1e-9).any()


def test_it_is_a_sequence_that_other_processes_can_read():
    rows = dataset(sample("buckets"))
    assert plain([rows[-1], rows[np.int64(3)]]) == plain([rows[len(rows) - 1], pickle.loads(pickle.dumps(rows))[3]])
    with pytest.raises(IndexError):
        rows[len(rows)]
    by_workers, here = (plain(DataLoader(rows, 16, collate_fn=rows.collate, num_workers=count)) for count in (2, 0))
    assert by_workers == here
