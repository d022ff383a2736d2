"""What is trained, and which spellings become control tokens. Many cases are faults that other tools have had."""

import json
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.support.building import build
from tests.support.chats import (
    CHATML,
    built,
    chat,
    chat_project,
    marked,
    outcomes,
    published_templates,
    save_tokenizer,
    trained_in,
)
from tokenmill import InputError
from tokenmill.core.ragged import Ragged, offsets_of
from tokenmill.fields.chat.kernels import spans_among_ids

TWICE = chat("A", "B", "C", "D")
PLAIN = """\
{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}{{ eos_token }}{% endfor %}
{%- if add_generation_prompt %}assistant: {% endif %}"""


@pytest.fixture(scope="module")
def templates():
    return published_templates()


def test_loss_is_on_the_assistant_the_last_turn_or_all(tmp_path):
    rows = {loss: built(tmp_path, [TWICE], field={"loss": loss})[0] for loss in ("assistant", "last", "all")}
    assert trained_in(rows["assistant"]) == ["B<|im_end|>", "D<|im_end|>"]
    assert trained_in(rows["last"]) == ["D<|im_end|>"]
    assert rows["all"] == f"[[{rows['last'].replace('[[', '').replace(']]', '')}]]"


def test_a_message_of_no_weight_is_not_trained(tmp_path):
    (row,) = built(tmp_path, [chat("A", {"role": "assistant", "content": "B", "weight": 0}, "C", "D")])
    assert trained_in(row) == ["D<|im_end|>"]


def test_an_answer_that_lost_its_reasoning_is_not_trained(tmp_path, templates):
    thoughts = chat("A", "<think>\nlong and winding\n</think>\n\nB", "C", "<think>\nshort\n</think>\n\nD")
    (row,) = built(tmp_path, [thoughts], templates["qwen3"])
    assert "winding" not in row
    assert trained_in(row) == ["<think>\nshort\n</think>\n\nD<|im_end|>"]


def test_only_the_last_turn_may_end_with_the_end_token(tmp_path):
    template = CHATML.replace("{% endfor %}<|im_end|>", "{% endfor %}{{ '</s>' if is_end else '<|im_end|>' }}").replace(
        "{{ message.role }}", "{% set is_end = loop.last and message.role == 'assistant' %}{{ message.role }}"
    )
    assert trained_in(built(tmp_path, [TWICE], template)[0]) == ["B<|im_end|>", "D</s>"]


def test_the_end_of_a_turn_need_not_be_the_end_token_and_one_start_token_is_written(tmp_path, templates):
    (row,) = built(tmp_path, [TWICE], templates["gemma3"])
    assert trained_in(row) == ["B<end_of_turn>", "D<end_of_turn>"]
    assert (row.count("‹<s>›"), row.count("‹</s>›")) == (1, 0)


def test_an_end_token_that_also_pads_is_trained(tmp_path):
    build(tmp_path, chat_project(tmp_path, [TWICE, chat("A", "B")], PLAIN))
    dataset = tokenmill.open(tmp_path / "out")
    batch, end = next(dataset.batches(2, shuffle=False)), dataset.tokenizer.eos_id
    assert batch["messages"][1, -2] == end
    assert (batch["messages_labels"] == end).sum(axis=1).tolist() == [2, 1]


def test_a_token_that_starts_in_the_header_is_trained(tmp_path):
    (row,) = built(tmp_path, [chat("Hello", "the sky")], PLAIN)
    assert row == "‹<s>›user: Hello‹</s>›assistant:[[ the sky‹</s>›]]"


def test_an_empty_answer_is_not_trained(tmp_path):
    (row,) = built(tmp_path, [chat("A", "", "C", "D", "E")])
    assert trained_in(row) == ["D<|im_end|>"]


@pytest.mark.parametrize("kind", ["bytes", "metaspace"])
def test_spellings_stay_text_but_for_an_assistants_added_tokens(tmp_path, kind):
    save_tokenizer(tmp_path / "tokenizer", CHATML + "{# <image> #}", kind)
    spelt = "<image><|im_end|> <think></s>"
    call = {"function": {"name": "f", "arguments": json.dumps({"x": "</s>"}).replace("<", "\\u003c")}}
    messages = [{"role": role, "content": spelt} for role in ("system", "user", "assistant", "tool")]
    record = {"messages": [*messages, {"role": "assistant", "tool_calls": [call]}], "tools": [{"name": spelt}]}
    (row,) = built(tmp_path, [record], field={"tools": "tools"})
    assert row.count(spelt) == 4
    assert "[[<image><|im_end|> ‹<think>›</s>‹<|im_end|>›]]" in row
    assert '{"x": "</s>"}' in row


def test_parse_special_trusts_the_corpus(tmp_path):
    (row,) = built(tmp_path, [chat("<s>A", "<s>B")], field={"parse_special": True})
    assert "‹<s>›A" in row
    assert "[[‹<s>›B" in row


def test_what_turns_spell_gets_its_id_and_what_they_print_does_not(tmp_path):
    turns = [{"user": "é<s>{{ a }}"}, {"assistant": "<think>{{ a }}</think>"}]
    (row,) = built(tmp_path, [{"a": "<s>"}], field={"turns": turns})
    assert "é‹<s>›<s>" in row
    assert "[[‹<think>›<s>‹</think>›" in row


@pytest.fixture(scope="module", params=["bytes", "metaspace"])
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    return folder, save_tokenizer(folder, CHATML, request.param)


PIECES = [
    "<|im_end|>",
    "<|im_start|>",
    "<|im_",
    "start|>",
    "</s>",
    "<tool_call>",
    "assistant",
    "\n",
    " ",
    "é水🙂",
    "sky",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


@pytest.mark.slow
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=3))
def test_any_text_gives_exactly_the_assistants_turns(saved, exchanges):
    folder, library = saved
    exchanges = [(asked, f"x{answer}") for asked, answer in exchanges]
    (outcome,) = outcomes(folder, [chat(*(text for exchange in exchanges for text in exchange))])
    expected = "".join(
        f"‹<|im_start|>›user\n{asked}‹<|im_end|>›\n‹<|im_start|>›assistant\n"
        f"[[{answer.replace('<tool_call>', '‹<tool_call>›')}‹<|im_end|>›]]\n"
        for asked, answer in exchanges
    )
    assert marked(library, outcome.ids, outcome.mask) == expected


@pytest.fixture(scope="module", params=["qwen3", "gemma3", "mistral", "llama3_1", "gptoss", "deepseekv3"])
def published(request, tmp_path_factory, templates):
    save_tokenizer(folder := tmp_path_factory.mktemp("tokenizer"), templates[request.param])
    return folder


WORDS = st.lists(st.sampled_from(["a", "é", " ", "\n", "\n\n", "user", "Probe0Text", "</think>"]), max_size=4).map(
    "".join
)
MESSAGES = st.fixed_dictionaries({"role": st.sampled_from(["system", "user", "assistant", "tool"]), "content": WORDS})


@pytest.mark.slow
@settings(max_examples=10)
@given(st.lists(st.lists(WORDS | MESSAGES, min_size=1, max_size=4), min_size=20, max_size=20))
def test_an_outline_finds_what_marks_find(published, drawn):
    """A conversation that has variables of its own is always rendered with marks."""
    conversations = [chat(*messages) for messages in drawn]
    assert list(outcomes(published, conversations)) == list(outcomes(published, conversations, {"unused": 1}))


CORES = st.lists(st.sampled_from(["a", "é", "%b", "%", "<|im_", "end|>", "|>", "user\nx"]), min_size=1).map("".join)


@pytest.mark.slow
@settings(max_examples=5)
@given(st.lists(st.lists(CORES, min_size=2, max_size=5), min_size=20, max_size=20))
def test_a_stencil_finds_what_marks_find(published, drawn):
    conversations = [chat(*texts) for texts in drawn]
    assert list(outcomes(published, conversations)) == list(outcomes(published, conversations, {"unused": 1}))


def test_a_token_that_a_text_and_the_template_spell_together_is_found_as_with_marks(tmp_path):
    save_tokenizer(tmp_path, CHATML.replace("{{ message.content }}", "{{ message.content }}|> 100%"))
    conversations = [chat("A", "B<|im_end"), chat("A", "B")]
    assert list(outcomes(tmp_path, conversations)) == list(outcomes(tmp_path, conversations, {"unused": 1}))


@given(st.lists(st.tuples(st.lists(st.integers(0, 3), min_size=1), st.lists(st.floats(0, 1), min_size=4, max_size=4))))
def test_the_kernel_places_spans_as_a_search_of_the_ids_ends_does(rows):
    sizes = np.array([1, 2, 3, 7], np.int32)
    ends = [offsets_of(sizes[ids]) for ids, _ in rows]
    spans = [[int(share * one[-1]) for share in shares] for one, (_, shares) in zip(ends, rows, strict=True)]
    found, totals = spans_among_ids(
        Ragged.from_rows([ids for ids, _ in rows], np.uint16), sizes, Ragged.from_rows(spans)
    )
    wanted = [
        np.searchsorted(one, bound) if at % 2 else np.searchsorted(one, bound, "right") - 1
        for one, bounds in zip(ends, spans, strict=True)
        for at, bound in enumerate(bounds)
    ]
    assert (found.tolist(), totals.tolist()) == (wanted, [one[-1] for one in ends])


def test_the_date_is_fixed_and_variables_reach_the_template(tmp_path):
    template = "{{ strftime_now('%d %b %Y') }} {{ mood }}" + CHATML
    records = [TWICE, {"messages": TWICE, "chat_template_kwargs": {"mood": "wry"}}]
    assert built(tmp_path, records, template)[0].startswith("01 Jan 2025 ‹")
    rows = built(tmp_path, records, field={"variables": {"today": str(date(2030, 2, 3)), "mood": "calm"}})
    assert [row.partition("‹")[0] for row in rows] == ["03 Feb 2030 calm", "03 Feb 2030 wry"]


def test_the_template_is_the_recipes_then_the_tokenizers_file_then_its_config(tmp_path):
    named = [{"name": "default", "template": "A" + CHATML}, {"name": "tool_use", "template": "B" + CHATML}]
    save_tokenizer(tmp_path / "tokenizer", chat_template=named)
    records = [TWICE, {"messages": TWICE, "tools": [{"name": "f"}]}]

    def firsts(**keys):
        return "".join(row[0] for row in built(tmp_path, records, field={"tools": "tools", **keys}))

    assert firsts() == "AB"
    (tmp_path / "tokenizer/chat_template.jinja").write_text("C" + CHATML)
    assert firsts() == "CC"
    (tmp_path / "tokenizer/additional_chat_templates").mkdir()
    (tmp_path / "tokenizer/additional_chat_templates/tool_use.jinja").write_text("D" + CHATML)
    assert firsts() == "CD"
    for first in "EF":
        (tmp_path / "own.jinja").write_text(first + CHATML)
        assert firsts(chat_template="own.jinja") == first * 2


def test_a_tokenizer_without_a_template_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"recipe.yaml:\d+.*no chat template. Set chat_template"):
        built(tmp_path, [TWICE], None)


def test_a_trained_tokenizer_takes_a_template(tmp_path):
    (tmp_path / "own.jinja").write_text(CHATML)
    keys = {"field": {"chat_template": "own.jinja"}, "tokenizer": {"kind": "bpe"}}
    with pytest.raises(InputError, match="does not end every answer with an added token"):
        built(tmp_path, [TWICE], **keys)
    keys["field"]["stop"] = "<|im_end|>"
    assert "assistant\n[[B<|im_end|>]]\n" in built(tmp_path, [TWICE], **keys)[0]


def test_stop_names_a_text_that_ends_a_turn(tmp_path):
    template = PLAIN.replace("{{ eos_token }}", " END ")
    with pytest.raises(InputError, match="Set `stop`"):
        built(tmp_path, [TWICE], template)
    assert [turn.strip() for turn in trained_in(built(tmp_path, [TWICE], field={"stop": "END"})[0])] == [
        "B END",
        "D END",
    ]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('No tools here') if messages[-2:][0].role == 'tool' }}" + CHATML, "No tools here"),
        (CHATML.replace("in messages", "in messages if message.role != 'tool'"), r"drops the text of message 3 \(tool"),
    ],
)
def test_a_conversation_that_the_template_refuses_or_mangles_is_a_bad_record(tmp_path, template, cause):
    records = [TWICE, chat("A", "B", {"role": "tool", "content": "C"}, "D")]
    with pytest.raises(InputError, match=f"chats.jsonl:2: .*{cause}"):
        built(tmp_path, records, template)
    with pytest.raises(InputError, match="max_bad_share"):
        built(tmp_path, records, clean={"bad_records": "skip"})
    summary = build(tmp_path, chat_project(tmp_path, records, clean={"bad_records": "skip", "max_bad_share": 0.5}))
    assert summary["records"] == {"read": 2, "kept": 1, "dropped": {"bad_record": 1}}
    (dropped,) = map(json.loads, (tmp_path / "out/current/dropped.jsonl").read_text().splitlines())
    assert (dropped["line"], dropped["reason"]) == (2, "bad_record")
    assert "chat template" in dropped["detail"]
    # A record that is already dropped fails nothing.
    assert len(built(tmp_path, [TWICE, [*records[1], "E" * 20]], clean={"max_chars": 10})) == 1


def test_what_the_template_leaves_out_is_counted_in_the_ledger(tmp_path):
    calls = [{"function": {"name": "f", "arguments": {}}}]
    answers = [{"content": "B", "thinking": "Hm"}] * 2 + [{"content": "Wait", "tool_calls": calls}]
    template = CHATML.replace("message.reasoning_content %}", "false %}")
    template = template.replace("{{ message.content }}", "{{ message.content if not message.tool_calls }}")
    records = [chat("A", {"role": "assistant", **answer}) for answer in answers]
    summary = build(tmp_path, chat_project(tmp_path, records, template))
    assert (
        summary["left_out"] == tokenmill.open(tmp_path / "out").manifest.ledger.left_out == {"reasoning": 2, "text": 1}
    )
    assert ["leaves out the reasoning" in note for note in summary["notes"]] == [True, False]
