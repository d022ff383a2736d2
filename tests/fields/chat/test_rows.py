"""Conversations in layouts, operators, the ledger, `inspect` and the report."""

import json
import random

import numpy as np
import pytest

import tokenmill
from tests.support.building import build
from tests.support.chats import CHATML, built, chat, chat_project, marked_rows, trained_in
from tests.support.running import in_process
from tokenmill import InputError


def conversations(count):
    rng = random.Random(0)
    return [
        chat(*(f"{number} " + "the sky " * rng.randrange(1, 6) for _ in range(rng.choice([2, 4]))))
        for number in range(count)
    ]


def apart(output):
    return sorted((row["messages"].tolist(), row["messages_loss_mask"].tolist()) for row in tokenmill.open(output))


def test_pack_never_splits_a_conversation_and_counts_those_that_are_too_long(tmp_path):
    recipe = chat_project(tmp_path, conversations(60), part_size=4000)
    build(tmp_path, recipe)
    fitting = [one for one in apart(tmp_path / "out") if len(one[0]) <= 60]
    summary = build(tmp_path, recipe | {"layout": {"kind": "pack", "length": 60}})
    assert summary["records"]["dropped"] == {"longer_than_row": 60 - len(fitting)}
    assert 0 < len(fitting) < 60
    dataset, packed = tokenmill.open(tmp_path / "out"), []
    for row in dataset:
        ids, masks = (np.split(row[key], np.cumsum(row["document_lengths"]))[:-1] for key in ("input_ids", "loss_mask"))
        packed += [(one.tolist(), mask.tolist()) for one, mask in zip(ids, masks, strict=True)]
    assert sorted(packed) == fitting
    batch = next(dataset.batches(1, shuffle=False))
    assert batch["labels"][0].tolist() == np.where(dataset[0]["loss_mask"], batch["input_ids"][0], -100).tolist()
    in_process("verify", tmp_path / "out")


def test_a_stream_has_the_same_ids_and_mask(tmp_path):
    recipe = chat_project(tmp_path, conversations(9))
    build(tmp_path, recipe)
    rows = list(tokenmill.open(tmp_path / "out"))
    build(tmp_path, recipe | {"layout": {"kind": "stream", "length": 32}})
    for joined, alone in {"input_ids": "messages", "loss_mask": "messages_loss_mask"}.items():
        found = [row[joined][: row["length"]] for row in tokenmill.open(tmp_path / "out")]
        assert np.concatenate(found).tolist() == np.concatenate([row[alone] for row in rows]).tolist()


def test_max_length_cuts_after_the_last_whole_turn_that_fits_and_encodes_nothing_again(tmp_path):
    records = [chat("A", "B", "C", "D" * 50), chat("A", "B" * 50), chat("A", "B")]
    whole = built(tmp_path, records)
    summary = build(tmp_path, chat_project(tmp_path, records, field={"max_length": 40}))
    assert marked_rows(tmp_path / "out") == [whole[2].removesuffix("\n"), whole[2]]
    assert summary["records"]["dropped"] == {"too_long": 1}
    assert summary["tokens"]["truncated"] > 50
    assert summary["steps"]["encode"]["ran"] == 0
    # An earlier answer is no stand-in for the last one.
    assert built(tmp_path, records, field={"max_length": 40, "loss": "last"}) == whole[2:]


def test_a_conversation_with_no_answer_is_dropped(tmp_path):
    summary = build(tmp_path, chat_project(tmp_path, [chat("A", "B"), chat("C"), [], chat("D", "E")]))
    assert summary["records"] == {"read": 4, "kept": 2, "dropped": {"empty": 1, "no_loss": 1}}


def test_operators_see_the_messages_text(tmp_path):
    records = [
        chat("Hello", "Hi"),
        [{"from": "human", "value": "Hello"}, {"from": "gpt", "value": "Hi"}],
        chat("Hello", "Hi, and more than thirty characters"),
        chat("user: a@b.org", "a@b.org"),
    ]
    process = ["dedup", {"kind": "length", "max": 30}, "pii", {"kind": "replace", "pattern": "^user", "with": "<s>"}]
    summary = build(tmp_path, chat_project(tmp_path, records, process=process))
    assert summary["records"]["dropped"] == {"dedup": 1, "length": 1}
    row = marked_rows(tmp_path / "out")[1]
    assert "‹<|im_start|>›user\n<s>: email@example.com‹" in row
    assert trained_in(row) == ["email@example.com<|im_end|>"]


def test_a_new_template_moves_no_conversation_between_splits(tmp_path):
    recipe = chat_project(tmp_path, conversations(40), splits={"dev": 0.3})

    def held_out(**keys):
        recipe["fields"]["messages"] |= keys
        build(tmp_path, recipe, refit=True)
        dev = tokenmill.open(tmp_path / "out", "dev")
        return [dev.trace(row)[0]["line"] for row in range(len(dev))]

    (tmp_path / "own.jinja").write_text("{% for message in messages %}{{ message.content }}</s>{% endfor %}")
    assert held_out() == held_out(chat_template="own.jinja") != []


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["records", "buckets"])
@pytest.mark.parametrize("format", ["npy", "parquet", "tfrecord"])
def test_a_preference_pair_is_two_fields(tmp_path, layout, format):
    records = [
        {"prompt": chat("A", "B", "C"), "chosen": "Good", "rejected": "Worse"},
        {"prompt": "A", "chosen": "Fine", "rejected": "Endless" * 20},
        {"prompt": "A", "chosen": "Yes", "rejected": "No"},
    ]
    fields = {
        name: {"kind": "chat", "columns": ["prompt", name], "loss": "last", "max_length": 60}
        for name in ("chosen", "rejected")
    }
    summary = build(tmp_path, chat_project(tmp_path, records, fields=fields, layout={"kind": layout}, formats=[format]))
    assert summary["records"]["dropped"] == {"too_long": 1}
    dataset, pairs = tokenmill.open(tmp_path / "out"), set()
    for batch in dataset.batches(2):
        for both in zip(batch["chosen_labels"], batch["rejected_labels"], strict=True):
            pairs.add(tuple(dataset.tokenizer.decode(labels[labels != -100][:-1]) for labels in both))
    assert pairs == {("Good", "Worse"), ("Yes", "No")}


def test_a_pair_is_not_joined_into_one_document(tmp_path):
    fields = {name: {"kind": "chat", "columns": ["prompt", name]} for name in ("chosen", "rejected")}
    recipe = chat_project(tmp_path, [{"prompt": "A", "chosen": "B", "rejected": "C"}], fields=fields)
    with pytest.raises(InputError, match="records or buckets"):
        build(tmp_path, recipe | {"layout": {"kind": "pack"}})


@pytest.mark.parametrize("layout", ["records", "pack"])
def test_inspect_and_the_report_show_the_mask(tmp_path, layout):
    records = [chat({"role": "system", "content": "⟦S⟧"}, "A", "<b>B", "C", "D")]
    build(tmp_path, chat_project(tmp_path, records, layout={"kind": layout}))
    shown = in_process("inspect", tmp_path / "out").stdout
    assert shown.count("⟦") == 3  # the legend, and the two turns
    assert "⟦<b>B<|im_end|>⟧" in shown
    assert "of the tokens are trained, 7 of" in shown
    assert "in 2 turns" in shown
    assert "1 system, 2 user, 2 assistant" in shown
    assert json.loads(in_process("inspect", tmp_path / "out", "--json").stdout)["loss"]["messages"]["trained"] == 7
    page = (tmp_path / "out/report.html").read_text()
    assert "<mark>⟦&lt;b&gt;B&lt;|im_end|&gt;⟧</mark>" in page
    assert "turns trained" in page


def test_slices_change_no_row_and_no_line(tmp_path, monkeypatch):
    records = conversations(30)
    records[17], records[25] = [{"role": "narrator"}], chat("A", "B", {"role": "tool", "content": "C"})
    recipe = chat_project(tmp_path, records, CHATML.replace("in messages", "in messages if message.role != 'tool'"))
    recipe["clean"] = {"bad_records": "skip"}
    whole = build(tmp_path, recipe)["release"]
    monkeypatch.setattr("tokenmill.stages.load.SLICE", 500)
    monkeypatch.setattr("tokenmill.stages.masked._SLICE", 700)
    assert build(tmp_path, recipe | {"output": "sliced"})["release"] == whole
    dropped = (tmp_path / "sliced/current/dropped.jsonl").read_text().splitlines()
    assert [json.loads(line)["line"] for line in dropped] == [18, 26]


@pytest.mark.slow
def test_the_bytes_do_not_depend_on_the_workers(tmp_path):
    recipe = chat_project(tmp_path, conversations(60), part_size=3000, layout={"kind": "pack", "length": 128})
    assert len({build(tmp_path, recipe | {"output": f"out{n}"}, workers=n)["release"] for n in (1, 3)}) == 1
