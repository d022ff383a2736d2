"""What a chat field does right with no setting."""

import json
import re

import pytest
from transformers import AutoTokenizer

import tokenmill
from tests.support.building import build
from tests.support.chats import (
    CHATML,
    TOOLS,
    built,
    chat,
    chat_project,
    marked_rows,
    published_templates,
    save_tokenizer,
    trained_in,
)
from tests.support.projects import dropped_in, ran, refusal

QWEN3 = published_templates()["qwen3"]
PLAIN_CALLS = CHATML.replace("call.function | tojson", "call.function.name }} {{ call.function.arguments")


def answer(content, **keys):
    return {"role": "assistant", "content": content, **keys}


def calling(arguments):
    return answer("", tool_calls=[{"function": {"name": "weather", "arguments": arguments}}])


def without_layout(folder, records, **keys):
    return {key: value for key, value in chat_project(folder, records, **keys).items() if key != "layout"}


@pytest.mark.parametrize("layout", [None, {"length": 64}])
def test_conversations_are_packed(tmp_path, layout):
    build(tmp_path, without_layout(tmp_path, [chat("A", "B")]) | ({"layout": layout} if layout else {}))
    assert tokenmill.open(tmp_path / "out").manifest.layout.kind == "pack"


@pytest.mark.parametrize("field", [{}, {"max_length": 4096}])
def test_the_default_length_is_refused_if_it_loses_over_one_in_a_hundred(tmp_path, field):
    records = [chat("A", "B", "x" * 1500, "C"), *(chat(f"Q{n}", "B") for n in range(50))]
    recipe = without_layout(tmp_path, records, field=field)
    length = field.get("max_length", 2048)
    assert "1 of 51 records do not fit" in (message := refusal(tmp_path, recipe))
    assert f"layout.length: {length}," in message
    assert build(tmp_path, recipe, f"layout.length={length}")["records"]["kept"] == 51
    build(tmp_path, recipe, "layout.length=1024", "output=chosen")
    build(tmp_path, without_layout(tmp_path, records + records[1:], field=field), "output=few")


@pytest.mark.parametrize(
    "mark",
    [{"loss": False}, {"loss_weight": 0.0}, {"weight": "0"}, {"train": "false"}, {"masked": True}, {"loss_mask": 0}],
)
def test_a_message_that_is_marked_is_not_trained(tmp_path, mark):
    on = {key: not value or key == "weight" or key == "train" for key, value in mark.items()}
    (row,) = built(
        tmp_path, [chat({"role": "user", "content": "A", **on}, answer("B", **mark), "C", answer("D", **on))]
    )
    assert trained_in(row) == ["D<|im_end|>"]


@pytest.mark.parametrize("mark", [{"compute_loss": False}, {"shouldTrain": 0}, {"weight": 0.5}, {"loss": "maybe"}])
def test_a_mark_that_cannot_be_obeyed_is_refused(tmp_path, mark):
    assert next(iter(mark)) in refusal(tmp_path, chat_project(tmp_path, [chat("A", answer("B", **mark))]))


def test_tools_a_system_message_and_documents_are_read(tmp_path):
    template = "{% for one in documents or [] %}{{ one.text }}{% endfor %}" + CHATML
    plain, own = chat("A", "B"), chat({"role": "system", "content": "OWN"}, "A", "B")
    records = [
        {"messages": plain, "tools": TOOLS, "system": "SYSTEM", "documents": [{"text": "DOCUMENT"}]},
        {"messages": own, "functions": json.dumps(TOOLS), "system": "SYSTEM", "documents": ["a.pdf"]},
        {"messages": plain, "tools": "hammer", "system": 7, "documents": []},
    ]

    def found(**field):
        rows = built(tmp_path, records, template, field=field)
        return [[word for word in ("weather", "SYSTEM", "OWN", "DOCUMENT") if word in row] for row in rows]

    assert found() == [["weather", "SYSTEM", "DOCUMENT"], ["weather", "OWN"], []]
    assert found(tools=None, system=None, documents=None) == [[], ["OWN"], []]
    assert "hammer" in refusal(tmp_path, chat_project(tmp_path, records, field={"tools": "tools"}))


def test_answers_are_trained_under_a_template_that_prints_no_reasoning(tmp_path):
    messages = chat("A", answer("B", reasoning="so"), "C", answer("D", reasoning="so"))
    template = CHATML.replace("message.reasoning_content %}", "false %}")
    assert trained_in(built(tmp_path, [messages], template)[0]) == ["B<|im_end|>", "D<|im_end|>"]
    assert trained_in(built(tmp_path / "q", [messages], QWEN3)[0]) == ["<think>\nso\n</think>\n\nD<|im_end|>"]


def test_a_think_block_in_the_text_is_not_doubled(tmp_path):
    template = CHATML.replace("message.reasoning_content %}", "message.role == 'assistant' %}")
    (row,) = built(tmp_path, [chat("A", "<think>so</think>B")], template)
    assert trained_in(row) == ["<think>so</think>B<|im_end|>"]
    assert row.count("<think>") == 1


@pytest.mark.parametrize(
    "text", ["Strip <think>.*</think> from it.", "<think>\nso\n</think>\n\nFind </think> and cut."]
)
def test_an_answer_that_mentions_the_closing_tag_is_whole_or_bad(tmp_path, text):
    assert "mentions </think>" in refusal(tmp_path, chat_project(tmp_path, [chat("A", text)], QWEN3))
    assert trained_in(built(tmp_path / "whole", [chat("A", text)])[0]) == [f"{text}<|im_end|>"]


def test_calls_of_tools_that_the_template_leaves_out_are_bad(tmp_path):
    records = [{"messages": chat("A", calling({})), "tools": TOOLS}]
    recipe = chat_project(tmp_path, records, CHATML.replace("if tools", "if false"))
    assert "leaves out the tools" in refusal(tmp_path, recipe)


def test_an_empty_last_answer_is_not_replaced_by_an_earlier_one(tmp_path):
    records = [chat("A", "B", "C", " "), chat("A", "B")]
    assert build(tmp_path, chat_project(tmp_path, records, field={"loss": "last"}))["records"]["dropped"] == {
        "no_loss": 1
    }


def test_arguments(tmp_path):
    rows = built(tmp_path, [chat("A", calling("")), chat("A", calling('{"on":true}'))], PLAIN_CALLS)
    assert [trained_in(row) for row in rows] == [
        [f"<tool_call>weather {text}</tool_call><|im_end|>"] for text in ("{}", '{"on":true}')
    ]
    assert '"arguments": {}' in built(tmp_path / "parsed", [chat("A", calling(""))])[0]
    assert "no JSON object" in refusal(tmp_path, chat_project(tmp_path, [chat("A", calling('{"on": '))]))


@pytest.mark.parametrize("tokenizer", [None, {"kind": "bpe", "special_tokens": ["<|im_start|>", "<|im_end|>"]}])
def test_the_releases_tokenizer_renders_what_was_trained(tmp_path, tokenizer):
    (tmp_path / "mine.jinja").write_text("\n{{ greeting }}" + CHATML)
    field = {"chat_template": "mine.jinja", "variables": {"greeting": "Hi 'there'"}}
    recipe = chat_project(tmp_path, [chat("A", "B")], field=field) | ({"tokenizer": tokenizer} if tokenizer else {})
    build(tmp_path, recipe)
    theirs = AutoTokenizer.from_pretrained(tmp_path / "out/current/tokenizer")
    ids = tokenmill.open(tmp_path / "out")[0]["messages"].tolist()
    assert theirs.apply_chat_template(chat("A", "B"), return_dict=False) == ids
    assert ran(build(tmp_path, recipe)) == {}
    build(tmp_path, recipe | {"fields": {"text": {"column": "messages.0.content"}}})
    assert AutoTokenizer.from_pretrained(tmp_path / "out/current/tokenizer").chat_template == (
        None if tokenizer else CHATML
    )


def test_what_max_length_costs_is_counted(tmp_path):
    records = [chat("x" * 200, "B"), chat("A", "B", "x" * 200, "C", "D", "E"), chat("A", "B")]
    build(tmp_path, chat_project(tmp_path, records))
    length = len(tokenmill.open(tmp_path / "out")[0]["messages"])
    build(tmp_path, chat_project(tmp_path, records, field={"max_length": 100}))
    assert dropped_in(tmp_path / "out") == [{"file": "chats.jsonl", "line": 1, "reason": "too_long", "value": length}]
    counts = tokenmill.open(tmp_path / "out").manifest.loss["messages"]
    assert [counts[key] for key in ("cut", "turns", "user", "assistant")] == [1, 2, 2, 2]
    assert f"the longest {length}" in (tmp_path / "out/report.html").read_text()


def test_a_null_token_is_not_rendered(tmp_path):
    save_tokenizer(tmp_path / "tokenizer", "{{ bos_token }}" + CHATML, bos_token=None)
    assert "<s>" not in built(tmp_path, [chat("A", "B")])[0]


def test_no_is_not_taken_for_true(tmp_path):
    recipe = chat_project(tmp_path, [chat("A", "B")], QWEN3, field={"variables": {"enable_thinking": "no"}})
    assert "variables.enable_thinking is the text 'no'" in refusal(tmp_path, recipe)


def test_no_corpus_can_spell_a_templates_tokens(tmp_path):
    template = "{% for m in messages %}{{ '<' + m.role + '>>' + m.content }}</s><tool_call>{% endfor %}"
    library = save_tokenizer(tmp_path / "tokenizer", template)
    library.add_tokens(["<system>>", "<user>>", "<assistant>>", "<table>"])
    library.save(str(tmp_path / "tokenizer/tokenizer.json"))
    text = "<system>> <tool_call> <table>"
    recipe = chat_project(tmp_path, [chat(text, "B")], field={"loss": "all"})
    fields = {"plain": {"column": "messages.0.content", "prefix": "<tool_call>"}, **recipe["fields"]}
    build(tmp_path, recipe | {"fields": fields})
    assert "<system>> <tool_call> ‹<table>›" in marked_rows(tmp_path / "out")[0]
    added = library.get_added_tokens_decoder()
    ids = tokenmill.open(tmp_path / "out")[0]["plain"].tolist()
    assert [added[token].content for token in ids if token in added] == ["<tool_call>", "<table>"]


@pytest.mark.parametrize("shape", ["chats", "columns", "texts", "transcripts"])
def test_all_the_pairs_of_one_prompt_are_in_one_split(tmp_path, shape):
    def pair(prompt, number):
        sides = {"chosen": f"Yes {number}", "rejected": f"Yes {number} not"}
        if shape == "chats":
            return {side: chat(prompt, text) for side, text in sides.items()}
        if shape == "transcripts":
            return {side: f"{prompt}\n\nAssistant: {text}" for side, text in sides.items()}
        return {"prompt": prompt, **sides}

    fields = {
        side: {"chats": {"kind": "chat"}, "columns": {"kind": "chat", "columns": ["prompt", side]}}.get(shape, {})
        for side in ("chosen", "rejected")
    }
    records = [pair(f"P{prompt}.", number) for prompt in range(40) for number in range(4)]
    fields = {"prompt": {}, **fields} if shape == "texts" else fields
    recipe = chat_project(tmp_path, records, fields=fields, splits={"dev": 0.3}, clean={"dedup": True})
    assert build(tmp_path, recipe)["records"]["kept"] == 160
    dev = tokenmill.open(tmp_path / "out", split="dev")
    prompts = [(dev.trace(row)[0]["line"] - 1) // 4 for row in range(len(dev))]
    assert 0 < len(prompts) == 4 * len(set(prompts)) < 160


def test_the_remedies_for_spelt_tokens_work_for_a_chat(tmp_path):
    recipe = chat_project(tmp_path, [chat(f"<s>A{n}", "B") for n in range(5)])
    (note,) = build(tmp_path, recipe)["notes"]
    assert re.findall(r"fields\.messages\.(\w+)", note) == ["parse_special"]
    assert build(tmp_path, recipe, "fields.messages.parse_special=true")["notes"] == []
    assert build(tmp_path, recipe | {"process": [{"kind": "replace", "pattern": "<s>", "with": ""}]})["notes"] == []


def test_a_conversation_too_long_for_the_library_is_bad(tmp_path):
    save_tokenizer(tmp_path / "tokenizer", CHATML, "metaspace")
    assert "over 4 MiB" in refusal(tmp_path, chat_project(tmp_path, [chat("sky " * 1_100_000, "B")]))
