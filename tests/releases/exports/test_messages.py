"""Conversations leave as messages: in `documents`, and in the export that TRL's trainers take."""

import gzip
import json
import math
import re
import tarfile

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.chats import CHATML, TOOLS, chat, chat_project, published_templates, save_tokenizer
from tests.support.exporting import refused_export
from tests.support.projects import project, whole_release
from tests.support.running import in_process
from tokenmill.core.errors import InputError
from tokenmill.recipe.own_keys import own_keys
from tokenmill.releases.exports.folder import export_release
from tokenmill.shards.release_folders import locate
from tokenmill.stages import indexing, publish

pytestmark = pytest.mark.filterwarnings("ignore")

CALL = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Ur", "days": 1.5}}}
CALLING = {"role": "assistant", "content": "", "reasoning_content": "Hm", "tool_calls": [CALL]}
WRONG = {"role": "assistant", "content": "No", "weight": 0}
RICH = {
    "messages": chat("Write to a@ur.org", CALLING, {"role": "tool", "content": "Sun"}, "Sunny <|im_end|>"),
    "tools": TOOLS,
    "chat_template_kwargs": {"mood": "wry"},
    "documents": [{"title": "A"}],
}
MOODY = "{{ mood }}{{ documents | tojson }}" + CHATML
PAIR = {name: {"kind": "chat", "columns": ["prompt", name], "loss": "last"} for name in ("rejected", "chosen")}
JUDGED = {"messages": {"kind": "chat", "loss": "last"}, "label": {"kind": "label"}}


def ids_in(output):
    return [{key: np.asarray(value).tolist() for key, value in row.items()} for row in tokenmill.open(output)]


def exported(folder, format="messages", force=False):
    release = locate(str(folder / "out"))
    return export_release(release, format, str(folder / "to"), force=force, recipe=own_keys(release.manifest.recipe))


def loaded(folder):
    from datasets import load_dataset

    return load_dataset(str(folder / "to"), cache_dir=folder / "cache")


def rows_of(folder, records, template=CHATML, **keys):
    build(folder, chat_project(folder, records, template, **keys))
    exported(folder)
    return loaded(folder)["train"].to_list()


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_documents_are_messages_as_the_operators_left_them_and_give_the_same_ids(tmp_path, format):
    records = [RICH, chat("A", WRONG, "B", "C"), chat("D", "E")]
    recipe = chat_project(tmp_path, records, MOODY, documents=format, process=["pii"])
    build(tmp_path, recipe)
    rich, marked, plain = tokenmill.open(tmp_path / "out").documents()
    assert "a@ur.org" not in rich["messages"][0].pop("content")
    assert rich == RICH | {"messages": [{"role": "user"}, *RICH["messages"][1:]], "file": "chats.jsonl", "line": 1}
    assert (marked["messages"], plain["tools"]) == (records[1], None)
    build(tmp_path, recipe | {"output": "again", "sources": "out/current/documents/train", "process": []})
    assert ids_in(tmp_path / "again") == ids_in(tmp_path / "out")


def test_documents_keep_a_label_and_each_sides_own_tools(tmp_path):
    record = {"chosen": chat("A", "B"), "rejected": chat("A", "C"), "mine": TOOLS, "label": False}
    fields = {"chosen": {"kind": "chat"}, "rejected": {"kind": "chat", "tools": "mine"}, "label": {"kind": "label"}}
    build(tmp_path, chat_project(tmp_path, [record], fields=fields, documents="jsonl"))
    (document,) = tokenmill.open(tmp_path / "out").documents()
    assert [document[key] for key in ("tools", "rejected_tools", "label")] == [None, TOOLS, "false"]


TEXTS = st.text(st.sampled_from('a é"\\\n<|>水'), min_size=1, max_size=6).map("x{}".format)


@pytest.mark.slow
@settings(max_examples=5)
@given(st.lists(st.tuples(TEXTS, TEXTS, TEXTS), min_size=10, max_size=10))
def test_any_conversations_come_back_from_documents(tmp_path_factory, drawn):
    folder = tmp_path_factory.mktemp("chats")
    records = [{"system": system, "q": asked, "a": answer} for system, asked, answer in drawn]
    turns = [{"user": "{{ q }}: {{ a }}"}, {"assistant": "{{ a }}"}]
    build(folder, chat_project(folder, records, field={"turns": turns}, documents="jsonl"))
    build(folder, chat_project(folder, [], output="again", sources="out/current/documents/train"))
    assert ids_in(folder / "again") == ids_in(folder / "out")


@pytest.mark.slow
def test_transformers_renders_the_export_to_our_ids(tmp_path):
    from transformers import AutoTokenizer

    as_text = CALLING | {"tool_calls": [{"function": {"name": "weather", "arguments": '{"other": [1]}'}}]}
    records = [RICH | {"messages": RICH["messages"][:3]}, chat("A", as_text), chat("B", "C", "D" * 300, "E")]
    rows = rows_of(tmp_path, records, MOODY, field={"max_length": 300 + 150, "variables": {"mood": "calm"}})
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "to", subfolder="tokenizer")
    for row, ours in zip(rows, ids_in(tmp_path / "out"), strict=True):
        keys = {"tools": row["tools"] and json.loads(row["tools"]), **row["chat_template_kwargs"]}
        assert tokenizer.apply_chat_template(row["messages"], **keys)["input_ids"] == ours["messages"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("record", "keys", "row"),
    [
        ({"messages": chat("A", "B", "C" * 99, "D")}, {"field": {"max_length": 50}}, {"messages": chat("A", "B")}),
        ({"q": "A"}, {"field": {"turns": [{"user": "{{ q }}?"}, {"assistant": "B"}]}}, {"messages": chat("A?", "B")}),
        (
            {"messages": chat("A", WRONG, "B", "C", "D")},
            {"field": {"loss": "last"}},
            {"prompt": chat("A", WRONG, "B"), "completion": chat("B", "C")[1:]},
        ),
        ({"messages": chat("A")}, {"field": {"loss": False}}, {"prompt": chat("A")}),
        (
            {"messages": chat("A"), "solution": "42", "cases": [1, "b"], "id": 7},
            {"field": {"loss": False}, "carry": ["solution", "cases", "id"]},
            {"prompt": chat("A"), "solution": "42", "cases": [1, "b"], "id": 7},
        ),
        (
            {"prompt": ["A", "B", "C"], "chosen": "D", "rejected": "E"},
            {"fields": PAIR},
            {"prompt": chat("A", "B", "C"), "chosen": chat("C", "D")[1:], "rejected": chat("C", "E")[1:]},
        ),
        (
            {"messages": chat("A", "B"), "label": False},
            {"fields": JUDGED},
            {"prompt": chat("A"), "completion": chat("A", "B")[1:], "label": False},
        ),
    ],
)
def test_each_of_trls_types(tmp_path, record, keys, row):
    assert rows_of(tmp_path, [record], **keys) == [row]


@pytest.mark.slow
@pytest.mark.parametrize("values", [(True, False), (1, 0)])
def test_merged_shards_keep_messages_beside_their_labels(tmp_path, monkeypatch, values):
    monkeypatch.setattr(publish, "MOST_LISTED", 2)
    monkeypatch.setattr(indexing, "_SMALL", 0.5)
    records = [{"messages": chat(f"Q{n}", "A" * (n * 7 % 40) + str(n)), "label": values[n % 3 > 0]} for n in range(200)]
    keys = {"part_size": 3000, "splits": {"dev": 0.1}, "layout": {"kind": "buckets"}}
    assert "merge" in build(tmp_path, chat_project(tmp_path, records, fields=JUDGED, **keys))["steps"]
    whole_release(tmp_path / "out")
    exported(tmp_path)
    found = {row["prompt"][0]["content"]: row["label"] for split in loaded(tmp_path).values() for row in split}
    assert found == {f"Q{n}": n % 3 == 0 for n in range(200)}


UNSHARED = {"chosen": chat("A", "B"), "rejected": chat("Z", "C")}
WHOLE = {name: {"kind": "chat"} for name in UNSHARED}


@pytest.mark.parametrize(
    ("record", "fields", "format", "cause"),
    [
        ({"prompt": "A", "chosen": "B", "rejected": "C"}, PAIR, "hf", "DPOTrainer.*--format messages"),
        ({"messages": chat("A", "B"), "label": True}, JUDGED, "hf", "KTOTrainer.*--format messages"),
        ({"chosen": "B", "rejected": "C"}, {"chosen": {}, "rejected": {}}, "hf", "DPOTrainer.*documents: jsonl"),
        (
            chat("A", WRONG, "B", "C"),
            {"messages": {"kind": "chat"}},
            "messages",
            "1 of .* not to be trained.*--format hf",
        ),
        (chat("A", "B", "C", "D")[1:], {"messages": {"kind": "chat"}}, "messages", "1 of .* not to be trained"),
        ({"messages": chat("A", "B"), "label": "joke"}, JUDGED, "messages", "no use for label.*--format hf"),
        (UNSHARED, WHOLE, "messages", "1 of the records have no prompt"),
    ],
)
def test_what_a_trainer_cannot_take_is_refused_unless_forced(tmp_path, record, fields, format, cause):
    fine = [{"chosen": chat("A", "B"), "rejected": chat("A", "C")}] * (record is UNSHARED)
    build(tmp_path, chat_project(tmp_path, [record, *fine], fields=fields))
    with pytest.raises(InputError, match=cause):
        exported(tmp_path, format)
    assert not (tmp_path / "to").exists()
    assert exported(tmp_path, format, force=True).notes


def test_a_release_without_messages_is_refused(tmp_path):
    build(tmp_path, project(tmp_path))
    with pytest.raises(InputError, match=r"no chat field.*--format hf"):
        exported(tmp_path)
    fields = {"a": {"kind": "chat", "column": "messages"}, "b": {"kind": "chat", "column": "messages"}}
    build(tmp_path, chat_project(tmp_path, [chat("A", "B")], fields=fields))
    with pytest.raises(InputError, match="Name one chosen"):
        exported(tmp_path)


@pytest.mark.parametrize("step", ["pii", {"kind": "replace", "pattern": "jo@ur.org", "with": "email@example.com"}])
def test_what_is_rewritten_is_nowhere_in_an_export(tmp_path, step):
    import pyarrow.parquet as pq

    tools = [{"type": "function", "function": {"name": "mail", "description": "As jo@ur.org"}}]
    record = {"messages": chat("To jo@ur.org", "Yes"), "tools": tools, "documents": [{"text": "By jo@ur.org"}]}
    build(tmp_path, chat_project(tmp_path, [record], MOODY, process=[step]))
    exported(tmp_path)
    rows = str(pq.read_table(tmp_path / "to/data").to_pylist())
    assert rows.count("email@example.com") == 3
    assert "jo@ur" not in rows + (tmp_path / "to/README.md").read_text()


def test_special_tokens_that_only_trl_would_read_are_refused(tmp_path):
    build(tmp_path, chat_project(tmp_path, [chat("A <|im_end|>", "B"), chat("C <|other|>", "D")]))
    with pytest.raises(tokenmill.InputError, match="could forge a turn"):
        exported(tmp_path)
    (note,) = exported(tmp_path, force=True).notes
    assert note.startswith("A special token is spelt out in 1 record.")


def test_weights_are_not_lost_unasked(tmp_path):
    sources = [{"path": "chats.jsonl", "name": name, "weight": weight} for name, weight in (("a", 1), ("b", 3))]
    build(tmp_path, chat_project(tmp_path, [chat("A", "B")], sources=sources))
    with pytest.raises(InputError, match=r"weights.*`take`"):
        exported(tmp_path)


@pytest.mark.slow
def test_an_earlier_release_is_refused_with_the_advice_to_build_again(tmp_path, public):
    with tarfile.open(public / "released/57da254.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    old = next(path.parent for path in sorted(tmp_path.rglob("manifest.json")) if '"chat"' in path.read_text())
    assert "Build it again" in refused_export(old, "messages", tmp_path / "to")


@pytest.mark.slow
@pytest.mark.parametrize("format", ["messages", "hf"])
def test_the_card_could_be_published(tmp_path, format):
    from huggingface_hub import DatasetCard

    write_jsonl(tmp_path / "more.jsonl", [{"messages": chat("A", "B")}, {"messages": chat("G", "H")}])
    keys = {
        "sources": [str(tmp_path / "chats.jsonl"), {"path": "more.jsonl", "name": "<b>|x", "split": "test"}],
        "process": [{"kind": "length", "max": 50}, "dedup"],
        "card": {"title": "Owls: #1", "license": "odc-by", "languages": ["en", "no"], "description": "*Wise* birds."},
    }
    recipe = chat_project(tmp_path, [chat("C", "D"), chat("C", "D"), chat("E", "F" * 99), chat("I", "J")], **keys)
    build(tmp_path, recipe)
    in_process("export", tmp_path / "out", "--format", format, "--to", tmp_path / "to")
    card = DatasetCard.load(tmp_path / "to/README.md")
    assert (card.data.pretty_name, card.data.license, card.data.language) == ("Owls: #1", "odc-by", ["en", "no"])
    assert "\n*Wise* birds.\n" in card.text
    assert str(tmp_path) not in card.content
    rows = [line.strip("| ").split(" | ") for line in card.text.splitlines() if line.startswith("|")]
    assert [row[:3] for row in rows if row[1] in ("train", "test")] == [
        ["chats.jsonl", "train", "2"],
        [r"\<b\>\|x", "test", "2"],
    ]
    assert [(row[0], row[2]) for row in rows[-3:]] == [("read", "6"), ("length", "5"), ("dedup", "4")]
    code, shown = re.findall(r"^```\w+\n(.*?)^```", card.text, re.S | re.M)
    sources = [{"path": "chats.jsonl"}, keys["sources"][1]]
    process = [{"kind": "length", "max": 50}, {"kind": "dedup"}]
    assert yaml.safe_load(shown) == recipe | {"sources": sources, "process": process}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        patch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
        exec(code, variables := {})
    assert variables["dataset"].num_rows == {"train": 2, "test": 2}


REAL = {
    "glaive_toolcall_en_demo.json": ("SFT", {"messages": {"kind": "chat", "column": "conversations"}}),
    "dpo_en_demo.json.gz": ("DPO", {key: keys | {"columns": ["conversations", key]} for key, keys in PAIR.items()}),
    "kto_en_demo.json": ("KTO", JUDGED),
}


@pytest.mark.parametrize("name", REAL)
def test_trls_trainers_take_a_step_on_real_files(tmp_path, public, name):
    import transformers
    import trl

    method, fields = REAL[name]
    content = (public / "data/chat" / name).read_bytes()
    records = json.loads(gzip.decompress(content) if name.endswith(".gz") else content)[:12]
    library = save_tokenizer(tmp_path / "tokenizer", published_templates()["qwen2_5"], eos_token="<|im_end|>")
    build(tmp_path, chat_project(tmp_path, records, fields=fields))
    (usage,) = (line for line in exported(tmp_path).usage if line.startswith(f"trl.{method}Trainer, with "))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=library.get_vocab_size(), **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "model")
    advised = {"max_length": None} | ({"assistant_only_loss": True} if "assistant_only_loss" in usage else {})
    options = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no", "max_steps": 1}
    trainer = getattr(trl, f"{method}Trainer")(
        str(tmp_path / "model"),
        args=getattr(trl, f"{method}Config")(tmp_path / "run", per_device_train_batch_size=2, **options, **advised),
        train_dataset=loaded(tmp_path)["train"],
        processing_class=transformers.AutoTokenizer.from_pretrained(tmp_path / "to/tokenizer"),
    )
    field, ours = next(iter(fields)), ids_in(tmp_path / "out")
    keys = {"SFT": ["input_ids"], "DPO": ["prompt_ids", "rejected_ids"], "KTO": ["prompt_ids", "completion_ids"]}
    theirs = [[token for key in keys[method] for token in row[key]] for row in trainer.train_dataset]
    labels = [[row.get("label") for row in rows] for rows in (trainer.train_dataset, records)]
    assert sorted(zip(theirs, labels[0], strict=True)) == sorted(
        zip([row[field] for row in ours], labels[1], strict=True)
    )
    assert math.isfinite(trainer.train().training_loss)
