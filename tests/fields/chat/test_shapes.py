"""Conversations are read in the shapes that people have, and what is none is a bad record."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.building import build
from tests.support.chats import built, chat, chat_project, marked_rows, trained_in
from tokenmill import InputError

ASKED = "‹<|im_start|>›user\nHello‹<|im_end|>›\n"
HEADER = "‹<|im_start|>›assistant\n"
HELLO = f"{ASKED}{HEADER}[[Hi‹<|im_end|>›]]\n"
CALL = {"name": "weather", "arguments": {"city": "Oslo"}}
CALLED = f"<tool_call>{json.dumps(CALL)}</tool_call><|im_end|>"


def test_every_shape_gives_the_same_row(tmp_path):
    shapes = [
        chat("Hello", "Hi"),
        [{"from": "human", "value": "Hello"}, {"from": "gpt", "value": "Hi"}],
        [{"role": "User", "content": "Hello", "name": None}, {"role": "ASSISTANT", "content": "Hi", "tool_calls": []}],
        [{"role": "user", "content": [{"type": "text", "text": "Hel"}, {"type": "text", "value": "lo"}]}, "Hi"],
        ["Hello", "Hi"],
        {"messages": json.dumps(chat("Hello", "Hi"))},
    ]
    assert built(tmp_path, shapes) == [HELLO] * len(shapes)


def test_every_shape_of_a_call_is_encoded_once(tmp_path):
    as_text = CALL | {"arguments": json.dumps(CALL["arguments"])}
    calls = [
        {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": CALL}]},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": as_text}]},
        {"role": "assistant", "tool_calls": json.dumps([CALL])},
        {"role": "assistant", "function_call": as_text},
        {"role": "assistant", "content": [{"type": "tool_call", "value": json.dumps(CALL)}]},
        {"from": "function_call", "value": json.dumps(CALL)},
    ]
    rows = built(tmp_path, [["Hello", call, {"from": "observation", "value": "sunny"}, "Hi"] for call in calls])
    assert [trained_in(row) for row in rows] == [[CALLED, "Hi<|im_end|>"]] * len(calls)


def test_every_shape_of_reasoning(tmp_path):
    answers = [{"content": "Hi", key: "Hm"} for key in ("reasoning_content", "thinking", "reasoning")]
    answers += [{"content": [{"type": "reasoning", "value": "Hm"}, "Hi"]}, {"content": "<think>Hm</think>Hi"}]
    rows = built(tmp_path, [["Hello", {"role": "assistant", **answer}] for answer in answers])
    assert set(rows) == {f"{ASKED}{HEADER}[[‹<think>›Hm‹</think>›Hi‹<|im_end|>›]]\n"}


def test_among_columns_a_string_is_in_the_role_whose_turn_it_is(tmp_path):
    records = [
        {"prompt": "Hello", "answer": "Hi"},
        {"prompt": chat("Hello"), "answer": "Hi"},
        {"prompt": "Hello", "answer": {"from": "gpt", "value": "Hi"}},
        {"prompt": [["A", "B"], "Hello"], "answer": [{"role": "assistant", "content": "Hi"}]},
    ]
    *same, longer = built(tmp_path, records, field={"columns": ["prompt", "answer"]})
    assert same == [HELLO] * 3
    assert trained_in(longer) == ["B<|im_end|>", "Hi<|im_end|>"]


def test_turns_keep_their_whitespace_and_leave_an_empty_system_message_out(tmp_path):
    turns = [
        {"system": "{{ rules or '' }}"},
        {"user": "{{ instruction }}{% if input %}\n{{ input }}\n{% endif %}"},
        {"assistant": "{{ output }}"},
    ]
    records = [
        {"instruction": "Hello", "output": "Hi", **more} for more in ({}, {"input": "there", "rules": "Be kind"})
    ]
    system = "‹<|im_start|>›system\nBe kind‹<|im_end|>›\n"
    assert built(tmp_path, records, field={"turns": turns}) == [
        HELLO,
        system + HELLO.replace("Hello", "Hello\nthere\n"),
    ]


def test_tools_and_a_system_message_come_from_columns(tmp_path):
    tools = [{"name": "weather"}]
    beside = [{"tools": tools, "rules": "Be kind"}, {"tools": json.dumps(tools), "rules": "Be kind"}, {"tools": "[]"}]
    records = [{"messages": chat("Hello", "Hi"), **more} for more in beside]
    start = f"‹<|im_start|>›tools\n{json.dumps(tools)}‹<|im_end|>›\n‹<|im_start|>›system\nBe kind‹<|im_end|>›\n"
    assert built(tmp_path, records, field={"tools": "tools", "system": "rules"}) == [start + HELLO] * 2 + [HELLO]


def test_tools_and_a_system_message_whose_columns_are_absent_are_noted(tmp_path):
    record = {"messages": chat("Hello", "Hi"), "tools": [{"name": "weather"}], "system": "Be kind"}
    notes = " ".join(build(tmp_path, chat_project(tmp_path, [record], field={"tools": "t", "system": "s"}))["notes"])
    assert "Check fields.messages.tools" in notes
    assert "Check fields.messages.system" in notes


def test_missing_answers_are_noted(tmp_path):
    records = [{"prompt": chat("Hello", "Hi"), "chosen": "Good"}]
    (note,) = build(tmp_path, chat_project(tmp_path, records, field={"columns": ["prompt", "chosen"]}))["notes"]
    assert "1 of the 1 conversation of messages end with a user's message" in note


def test_parquet_adds_no_null_to_a_call(tmp_path):
    """Its structs have every key that any record has."""
    others = CALL | {"arguments": {"day": 3}}
    records = [chat("Hello", {"role": "assistant", "tool_calls": [{"function": call}]}) for call in (CALL, others)]
    recipe = chat_project(tmp_path, records)
    build(tmp_path, recipe)
    from_json = marked_rows(tmp_path / "out")
    pq.write_table(pa.table({"messages": records}), tmp_path / "chats.parquet")
    build(tmp_path, recipe | {"sources": "chats.parquet"})
    assert marked_rows(tmp_path / "out") == from_json


BAD = [
    ([{"role": "narrator", "content": "Hello"}], "message 1 has the unknown role 'narrator'"),
    (["Hello", {"content": "Hi"}], "message 2 has no `role` or `from`"),
    (["Hello", {"role": "assistant", "text": "Hi"}], "message 2 has no `content`"),
    (["Hello", {"role": "assistant", "content": 7}], "holds 7 where text is due"),
    ([{"role": "user", "content": [{"type": "image"}, "What is it?"]}, "A cat"], "a part of the type 'image'"),
    ([{"role": "user", "content": "What is it?", "images": ["a.png"]}, "A cat"], "has 'images'"),
    (["Hello", {"from": "function_call", "value": "weather(Oslo)"}], "no JSON with a `name`"),
    (["Hello", {"role": "assistant", "content": None}], "message 2 has a null `content`"),
    (["Hello", 7], "message 2 is 7"),
    ({"messages": "Hello"}, "is a text, not a list of messages"),
    ({"messages": None}, "is null"),
    ({"conversations": chat("Hello", "Hi")}, "conversations"),
]


@pytest.mark.parametrize(("record", "cause"), BAD)
def test_a_bad_conversation_is_named(tmp_path, record, cause):
    with pytest.raises(InputError, match=f"chats.jsonl:2: .*{cause}"):
        built(tmp_path, [chat("Hello", "Hi"), record])


def test_bad_conversations_can_be_skipped(tmp_path):
    records = [chat("Hello", "Hi"), *(record for record, _ in BAD)]
    assert built(tmp_path, records, clean={"bad_records": "skip", "max_bad_share": 1}) == [HELLO]
    dropped = map(json.loads, (tmp_path / "out/current/dropped.jsonl").read_text().splitlines())
    for line, (entry, (_, cause)) in enumerate(zip(dropped, BAD, strict=True), 2):
        assert (entry["line"], entry["reason"]) == (line, "bad_record")
        assert cause in entry["detail"]


def test_a_column_that_repeats_the_prompt_is_refused(tmp_path):
    record = {"prompt": "Hello", "chosen": chat("Hello", "Hi")}
    with pytest.raises(InputError, match="Set column: chosen alone"):
        built(tmp_path, [record], field={"columns": ["prompt", "chosen"]})


@pytest.mark.parametrize(
    ("field", "problem"),
    [
        ({"column": "a", "columns": ["a"]}, "both column and columns"),
        ({"turns": [{"user": "Hello"}]}, "use no column"),
        ({"turns": [{"bot": "{{ a }}"}]}, "assistant"),
        ({"turns": [{"user": "{{ a "}]}, "not a valid template"),
        ({"end_token": True}, "takes no end_token"),
        ({"variables": {"today": "soon"}}, "not a date"),
        ({"chat_template": "absent.jinja"}, "cannot read .*absent.jinja"),
    ],
)
def test_a_wrong_key_is_named(tmp_path, field, problem):
    with pytest.raises(InputError, match=f"recipe.yaml:.*fields.messages.*{problem}"):
        built(tmp_path, [chat("Hello", "Hi")], field=field)
