"""The recipes of docs/chat.md, on small files of our own, and on public ones beside transformers."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import tokenmill
from tests.support.building import build
from tests.support.chats import CHATML, chat, marked, published_templates, save_tokenizer, trained_in
from tests.support.running import in_process

PAGE = (Path(__file__).parents[3] / "docs/chat.md").read_text("utf-8")
RECIPES = {
    text.split()[1].removeprefix("data/"): text for text in re.findall(r"^```yaml\n(.*?)^```", PAGE, re.S | re.M)
}
RECIPES |= {
    name: f"output: data/{name}\nsources: {name}.jsonl\nfields: {fields}\nlayout: {{kind: pack, length: 8192}}\n"
    for name, fields in (
        ("chats", "{messages: {kind: chat}}"),
        ("ids", "{ids: {kind: tokens, column: input_ids, loss_mask: assistant_masks}}"),
    )
}
ASKED, GOOD, BAD = {"from": "human", "value": "A"}, {"from": "gpt", "value": "B"}, {"from": "gpt", "value": "C"}
ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}


def built(folder, name, source, *overrides):
    """Build one of the page's recipes with the folder's tokenizer, from a public file or from one record."""
    assert len(RECIPES[name].splitlines()) <= 10
    target = folder / re.search(rf"{name}\.jsonl?", RECIPES[name])[0]
    if isinstance(source, Path):
        shutil.copy(source, target)
    else:
        target.write_text(json.dumps(source))
    (folder / "recipe.yaml").write_text(RECIPES[name])
    tokenizer = "tokenizer={path: tokenizer/tokenizer.json}"
    summary = build(folder, folder / "recipe.yaml", tokenizer, *overrides)
    assert summary["records"]["dropped"] == {}
    return tokenmill.open(folder / "data" / name)


def documents(dataset):
    """The ids and mask of each packed record, in the file's order."""
    found = []
    for index, row in enumerate(dataset):
        for span in dataset.trace(index):
            place = slice(span["start"], span["start"] + span["length"])
            mask = row.get("loss_mask", np.ones_like(row["input_ids"]))
            found.append((span["line"], row["input_ids"][place].tolist(), mask[place].tolist()))
    return [(ids, mask) for _, ids, mask in sorted(found)]


OWN = {
    "chats": ({"messages": chat("A", "B")}, "B<|im_end|>"),
    "sharegpt": ({"conversations": [ASKED, GOOD], "tools": "[]"}, "B<|im_end|>"),
    "alpaca": ({"instruction": "A", "input": "", "output": "B"}, "B<|im_end|>"),
    "pairs": ({"conversations": [ASKED], "chosen": GOOD, "rejected": BAD}, "B<|im_end|>C<|im_end|>"),
    "squad": (
        {"data": [{"paragraphs": [{"context": "A", "qas": [{"question": "B", "answers": [{"text": "C"}]}]}]}]},
        "\nQ: B\nA: C</s>",  # nothing predicts a document's first token
    ),
    "ids": ({"input_ids": [40, 41, 33], "assistant_masks": [0, 0, 1]}, "B"),
}


def test_the_pages_export(tmp_path):
    save_tokenizer(tmp_path / "tokenizer", CHATML)
    built(tmp_path, "pairs", OWN["pairs"][0])
    (command,) = re.findall(r"^tokenmill (export .*)", PAGE, re.M)
    assert "trl.DPOTrainer" in in_process(*command.split(), cwd=tmp_path).stdout


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "blend"])  # test_functions.py has that
def test_every_recipe_trains_what_it_should(tmp_path, name):
    library, (record, expected) = save_tokenizer(tmp_path / "tokenizer", CHATML), OWN[name]
    batch = next(built(tmp_path, name, record).batches(1))
    labels = np.concatenate([values[0] for key, values in batch.items() if key.endswith("labels")])
    assert library.decode(labels[labels != -100].tolist(), skip_special_tokens=False) == expected


def from_sharegpt(messages):
    return [
        {"role": "assistant", "content": "", "tool_calls": [{"function": json.loads(message["value"])}]}
        if message["from"] == "function_call"
        else {"role": ROLES.get(message["from"], message["from"]), "content": message["value"]}
        for message in messages
    ]


def from_parts(messages):
    def values(message, kind):
        return [part["value"] for part in message["content"] if part["type"] == kind]

    return [
        {
            "role": message["role"],
            "content": "".join(values(message, "text")),
            "reasoning_content": "".join(values(message, "reasoning")) or None,
            "tool_calls": [{"function": json.loads(call)} for call in values(message, "tool_call")] or None,
        }
        for message in messages
    ]


def from_alpaca(record):
    return chat("\n".join(filter(None, [record["instruction"], record["input"]])), record["output"])


def records_in(path):
    text = path.read_text("utf-8")
    return [json.loads(line) for line in text.split("\n") if line] if path.suffix == ".jsonl" else json.loads(text)


def by_transformers(tokenizer, messages, tools=None, template=None):
    """The ids, and the mask of a template with `generation` blocks, less the newline after each turn."""
    keys = {"tools": tools, "return_dict": True}
    ids = tokenizer.apply_chat_template(messages, **keys)["input_ids"]
    tagged = tokenizer.apply_chat_template(messages, chat_template=template, return_assistant_tokens_mask=True, **keys)
    assert tagged["input_ids"] == ids
    end = tokenizer.convert_tokens_to_ids("<|im_end|>")
    return ids, [
        int(mark and before != end) for mark, before in zip(tagged["assistant_masks"], [0, *ids], strict=False)
    ]


def qwen(folder, name="qwen2_5"):
    templates = published_templates()
    save_tokenizer(folder / "tokenizer", templates[name])
    file = str(folder / "tokenizer/tokenizer.json")
    return PreTrainedTokenizerFast(tokenizer_file=file, chat_template=templates[name]), templates[f"{name}_training"]


@pytest.mark.parametrize(
    ("name", "file", "read", "count"),
    [
        ("alpaca", "alpaca_en_demo.json", from_alpaca, 999),
        ("sharegpt", "glaive_toolcall_en_demo.json", lambda record: from_sharegpt(record["conversations"]), 300),
    ],
)
def test_ids_and_masks_of_public_conversations_are_transformers(tmp_path, public, name, file, read, count):
    tokenizer, tagged = qwen(tmp_path)
    found = documents(built(tmp_path, name, public / "data/chat" / file, "layout.length=32768"))
    assert len(found) == count
    for ours, record in zip(found, records_in(public / "data/chat" / file), strict=True):
        assert ours == by_transformers(tokenizer, read(record), json.loads(record.get("tools", "[]")) or None, tagged)


def test_public_reasoning_in_parts(tmp_path, public):
    (tokenizer, _), file = qwen(tmp_path, "qwen3"), public / "data/chat/reason_tool_use_demo_50.jsonl"
    found = documents(built(tmp_path, "chats", file, "layout.length=32768"))
    assert len(found) == 50
    for (ids, mask), record in zip(found, records_in(file), strict=True):
        tools = json.loads(record["tools"]) or None
        text = tokenizer.apply_chat_template(from_parts(record["messages"]), tools=tools, tokenize=False)
        assert ids == tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids
        turns = re.findall(r"<\|im_start\|>assistant\n(.*?<\|im_end\|>)", text, re.S)
        answers = [message for message in from_parts(record["messages"]) if message["role"] == "assistant"]
        thoughts = [answer.get("reasoning_content", "").strip() for answer in answers]
        turns = [turn for turn, thought in zip(turns, thoughts, strict=True) if thought in turn]
        trained = [token for token, mark in zip(ids, mask, strict=True) if mark]
        assert tokenizer.backend_tokenizer.decode(trained, skip_special_tokens=False) == "".join(turns)


def test_public_preference_pairs(tmp_path, public):
    (tokenizer, tagged), file = qwen(tmp_path), public / "data/chat/dpo_zh_demo.json"
    dataset = built(tmp_path, "pairs", file)
    rows = [dataset[index] for index in sorted(range(len(dataset)), key=lambda at: dataset.trace(at)[0]["line"])]
    assert len(rows) == 300
    for row, record in zip(rows, records_in(file), strict=True):
        for side in ("chosen", "rejected"):
            messages = from_sharegpt([*record["conversations"], record[side]])
            ids, mask = row[side], row[f"{side}_loss_mask"]
            assert ids.tolist() == by_transformers(tokenizer, messages, None, tagged)[0]
            answer = tokenizer.backend_tokenizer.decode(ids[mask > 0].tolist(), skip_special_tokens=False)
            assert answer.lstrip("\n") == record[side]["value"].lstrip("\n") + "<|im_end|>"


def test_xquad(tmp_path, public):
    library, file = save_tokenizer(tmp_path / "tokenizer"), public / "data/nested/xquad.en.json"
    paragraphs = [paragraph for article in records_in(file)["data"] for paragraph in article["paragraphs"]]
    texts = [
        one["context"] + "".join(f"\nQ: {qa['question']}\nA: {qa['answers'][0]['text']}" for qa in one["qas"])
        for one in paragraphs
    ]
    assert len(texts) == 240
    found = [ids for ids, _ in documents(built(tmp_path, "squad", file))]
    assert found == [library.encode(f"{text}</s>").ids for text in texts]


@pytest.mark.services
def test_a_published_tokenizer_and_the_copy_in_the_release(tmp_path):
    name, messages = "HuggingFaceTB/SmolLM2-135M-Instruct", chat("What does a cow say?", "Moo.", "Why?", "\n水 🙂 ")
    dataset = built(tmp_path, "chats", {"messages": messages}, f"tokenizer={{pretrained: {name}}}")
    ((ids, mask),) = documents(dataset)
    for place in (name, tmp_path / "data/chats/current/tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(place)
        assert ids == tokenizer.apply_chat_template(messages, return_dict=True)["input_ids"]
    assert trained_in(marked(tokenizer.backend_tokenizer, ids, mask)) == ["Moo.<|im_end|>", "\n水 🙂 <|im_end|>"]
