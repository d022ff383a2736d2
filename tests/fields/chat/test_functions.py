"""A chat field's `function`, its `history`, and recipes that mix sets of different shapes."""

import csv
import json
import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.building import build, plan, write_jsonl
from tests.support.chats import built, chat, chat_project, marked_rows, save_tokenizer, trained_in
from tests.support.projects import dropped_in, ran, refusal
from tests.test_docs import ROOT, blocks

ASK = "def ask(record):\n    return [record['q'], {'role': 'assistant', 'content': record['a'].upper()}]\n"
RECORDS = [{"q": "Who?", "a": "me", "n": 1}, {"q": 'Why, "é"?', "a": "so", "n": 2}]
ALPACA = [{"user": "{{ instruction }}{% if input %}\n{{ input }}{% endif %}"}, {"assistant": "{{ output }}"}]


def with_function(folder, source=ASK, records=RECORDS, **keys):
    (folder / "shapes.py").write_text(source)
    return chat_project(folder, records, field={"function": "shapes.py:ask"}, **keys)


def answers(folder, field="messages"):
    return [[turn.removesuffix("<|im_end|>") for turn in trained_in(row)] for row in marked_rows(folder / "out", field)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["chats.jsonl", "a.json", "a.csv", "a.parquet"])
def test_a_function_gets_the_whole_record_in_any_format(tmp_path, name):
    (tmp_path / "a.json").write_text(json.dumps(RECORDS))
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([RECORDS[0], *(record.values() for record in RECORDS)])
    build(tmp_path, with_function(tmp_path, sources=name))
    assert answers(tmp_path) == [["ME"], ["SO"]]
    assert RECORDS[1]["q"] in marked_rows(tmp_path / "out")[1]


def test_only_an_edit_of_the_function_loads_again_and_plan_names_it(tmp_path):
    build(tmp_path, recipe := with_function(tmp_path))
    assert ran(build(tmp_path, recipe)) == {}
    with_function(tmp_path, ASK.replace("upper", "title"))
    assert "fields.messages.contents.function" in str(plan(tmp_path, recipe))
    build(tmp_path, recipe)
    assert answers(tmp_path) == [["Me"], ["So"]]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            "return record['q'] if record['n'] == 2 else []",
            r"chats.jsonl:2: .*shapes.py:ask returned .*a list of messages",
        ),
        ("return record['absent']", r"chats.jsonl:1: .*KeyError.*shapes.py:2. A function is given the record"),
        ("return [{'role': 'bot', 'content': 'Hi'}]", "chats.jsonl:1: .*unknown role"),
        ("return [{'role': 'user', 'content': ask}]", "chats.jsonl:1: .*only what JSON can"),
        ("return [{'role': 'assistant', 'content': 'Hi'}]", "chats.jsonl:1: .*no prompt"),
    ],
)
def test_a_wrong_function_is_named_with_its_record(tmp_path, body, cause):
    assert re.search(cause, refusal(tmp_path, with_function(tmp_path, f"def ask(record):\n    {body}\n")))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"function": "shapes.py:asks"}, "Did you mean ask"),
        ({"function": "ask"}, "names no function"),
        ({"function": "shapes.py:ask", "column": "a"}, "both column and function"),
    ],
)
def test_a_wrong_key_is_refused_with_its_line(tmp_path, keys, cause):
    recipe = with_function(tmp_path) | {"fields": {"messages": {"kind": "chat", **keys}}}
    assert re.search(rf"recipe.yaml:\d+.*{cause}", refusal(tmp_path, recipe))


def test_an_empty_list_drops_the_record(tmp_path):
    build(tmp_path, with_function(tmp_path, ASK.replace("]\n", "] * (record['n'] == 2)\n")))
    assert [(one["line"], one["reason"]) for one in dropped_in(tmp_path / "out")] == [(1, "empty")]


def test_history_comes_between_the_system_message_and_the_instruction(tmp_path):
    record = {"instruction": "C", "output": "D"}
    records = [record | {"history": [["A", "B"]], "system": "S"}, record, record | {"history": "of Rome"}]
    rows = built(tmp_path, records, field={"turns": ALPACA})
    assert [re.findall(r"\n(?:\[\[)?([A-Z])‹", row) for row in rows] == [list("SABCD"), list("CD"), list("CD")]
    named = chat_project(tmp_path, records, field={"turns": ALPACA, "history": "history"})
    assert re.search("chats.jsonl:3: .*'history' is .*pairs", refusal(tmp_path, named))


def test_an_opening_answer_is_not_trained_and_is_a_bad_record_if_there_is_no_other(tmp_path):
    hello = {"role": "assistant", "content": "Hello"}
    built(tmp_path, [chat(hello, "A", "B"), chat(hello, hello, "A", "C"), [{"role": "system", "content": "S"}, hello]])
    assert answers(tmp_path) == [["B"], ["C"], ["Hello"]]
    for loss in ("assistant", "last", "all"):
        for messages in ([hello], chat(hello, "A"), [hello, hello]):
            recipe = chat_project(tmp_path, [chat("A", "B"), messages], field={"loss": loss})
            assert re.search("chats.jsonl:2: .*no prompt", refusal(tmp_path, recipe))


def test_under_loss_false_a_source_is_kept_and_nothing_of_it_is_trained(tmp_path):
    sources = ["chats.jsonl", {"path": "chats.jsonl", "name": "prompts", "fields": {"messages": {"loss": False}}}]
    built(tmp_path, [chat("A", "B")], sources=sources)
    assert answers(tmp_path) == [["B"], []]


def documented(folder, recipe):
    """Build a recipe beside the guide's functions."""
    (folder / "shapes.py").write_text(dict(blocks(ROOT / "docs/chat.md"))["python"])
    (folder / "recipe.yaml").write_text(recipe)
    save_tokenizer(folder / "tokenizer")
    build(folder, folder / "recipe.yaml", "output=out", "tokenizer={path: tokenizer}", "layout={kind: records}")


def blended(folder):
    write_jsonl(folder / "alpaca.jsonl", [{"instruction": f"Q{n}", "input": "", "output": "A"} for n in range(5)])
    write_jsonl(folder / "sharegpt.jsonl", [{"conversations": ["Q", {"from": "gpt", "value": "B"}]}])
    (recipe,) = (text for _, text in blocks(ROOT / "docs/chat.md") if text.startswith("output: data/blend"))
    documented(folder, recipe)
    return answers(folder)


def test_sources_of_three_shapes_share_one_field(tmp_path):
    replies = [{"role": "assistant", "text": text, "rank": rank} for text, rank in (("X", None), ("C", 0), ("Y", 1))]
    write_jsonl(tmp_path / "trees.jsonl", [{"prompt": {"role": "prompter", "text": "Q", "replies": replies}}])
    assert blended(tmp_path) == [["A"], ["A"], ["B"], ["C"]]


def test_the_guides_function_reads_openassistants_trees(tmp_path, public):
    path = shutil.copy(public / "data/chat/oasst_trees.jsonl", tmp_path / "trees.jsonl")
    prompts = [json.loads(line)["prompt"] for line in path.read_bytes().splitlines()]
    best = [next(reply["text"] for reply in prompt["replies"] if reply.get("rank") == 0) for prompt in prompts]
    assert [turns[0] for turns in blended(tmp_path)[3:]] == best
    assert all(prompt["text"] in row for prompt, row in zip(prompts, marked_rows(tmp_path / "out")[3:], strict=True))


def test_the_guides_functions_read_transcripts(tmp_path):
    start = "\n\nHuman: Who?\n\nAssistant: Me.\n\nHuman: Why?\n\nAssistant: "
    write_jsonl(tmp_path / "transcripts.jsonl", [{"chosen": f"{start}So.", "rejected": f"{start}No."}])
    sides = {name: {"kind": "chat", "function": f"shapes.py:{name}", "loss": "last"} for name in ("chosen", "rejected")}
    documented(tmp_path, json.dumps({"output": "out", "sources": "transcripts.jsonl", "fields": sides}))
    assert [answers(tmp_path, name) for name in ("chosen", "rejected")] == [[["So."]], [["No."]]]
    assert "\nWho?‹<|im_end|>›\n‹<|im_start|>›assistant\nMe.‹" in marked_rows(tmp_path / "out", "chosen")[0]
