"""Every chat template that TRL ships gives transformers' text and the right mask, or says what to set."""

import re
from datetime import datetime
from types import SimpleNamespace

import pytest
from transformers.utils import chat_template_utils
from transformers.utils.chat_template_utils import render_jinja_template

from tests.support.chats import chat, marked, outcomes, published_templates, save_tokenizer, trained_in, with_tools
from tokenmill import InputError

TEMPLATES = published_templates()


@pytest.fixture(autouse=True)
def _on_our_date(monkeypatch):
    monkeypatch.setattr(chat_template_utils, "datetime", SimpleNamespace(now=lambda: datetime(2025, 1, 1)))


def says(content, *cities, thought=None):
    calls = [{"name": "weather", "arguments": {"city": city}} for city in cities]
    keys = {"tool_calls": [{"type": "function", "id": f"call0000{n}", "function": c} for n, c in enumerate(calls)]}
    thoughts = dict.fromkeys(["reasoning_content", "thinking", "reasoning"] if thought else [], thought)
    return {"role": "assistant", "content": content, **thoughts, **(keys if calls else {})}


def result(content, call=0):
    return {"role": "tool", "name": "weather", "tool_call_id": f"call0000{call}", "content": content}


# Only the assistant says OURS. A template may leave out what is MAYBE, and no more.
CONVERSATIONS = {
    "plain": chat("THEIRS1", "OURS1"),
    "turns": chat("THEIRS1 é水", "OURS1 é水\nOURS2", "THEIRS2", "OURS3", "THEIRS3", "OURS4"),
    "system": chat({"role": "system", "content": "THEIRS0"}, "THEIRS1", "OURS1"),
    "spaces": chat(" THEIRS1 \n", "\n OURS1 \n", "\nTHEIRS2 ", " OURS2\n\n"),
    "echo": chat("THEIRS1 assistant: user", "OURS1", "THEIRS1 assistant: user", "OURS1"),
    "unanswered": chat("THEIRS1", "OURS1", "THEIRS2"),
    "in a row": chat("THEIRS1", "OURS1", says("OURS2"), "THEIRS2", {"role": "user", "content": "THEIRS3"}, "OURS3"),
    "reasoning": chat("THEIRS1", says("OURS1", thought="MAYBE1"), "THEIRS2", says("OURS2", thought="MAYBE2")),
    "inline": chat("THEIRS1", "<think>\nMAYBE1\n</think>\n\nOURS1", "THEIRS2", "<think>\nMAYBE2\n</think>\n\nOURS2"),
    "call": chat("THEIRS1", says("MAYBE1", "OURS1")),
    "result": chat("THEIRS1", says("", "OURS1"), result("THEIRS2"), "OURS2", "THEIRS3", "OURS3"),
    "calls": chat("THEIRS1", says("", "OURS1", "OURS2"), result("THEIRS2"), result("THEIRS3", 1), "OURS3"),
}
ANSWER_ENDS = re.compile(
    r"‹(</s>|</assistant>|<\|(im_end|end|eot|eot_id|return|call|user|observation)\|>|<\|tool_response>|<turn\|>"
    r"|<end_of_(turn|utterance)>|<\|(END_OF_TURN_TOKEN|content_model_end_sampling)\|>|<｜end▁of▁sentence｜>)›$"
)
HEADER = re.compile(
    r"(?<![/=])(assistant|chatbot|model(?!_end)|system|user)|INST|tool.?(response\b(?!>$)|output|result)", re.I
)
WRITTEN_IN_A_TURN = re.compile(r"<\|(end|eom)\|><\|start\|>assistant|<\|end_message\|><\|message_model\|>|<\|user\|>$")
"""Some models write a header themselves, between reasoning and answer. GLM's stop token is the next role."""


def as_parts(messages):
    return [message | {"content": [{"type": "text", "text": message["content"]}]} for message in messages]


def as_strings(messages):
    def call(given):
        function = given["function"]
        return given | {"function": function | {"arguments": f'{{"city": "{function["arguments"]["city"]}"}}'}}

    return [
        one | ({"tool_calls": list(map(call, one["tool_calls"]))} if "tool_calls" in one else {}) for one in messages
    ]


def by_transformers(name, messages):
    """Its text, with the spans of its `generation` blocks. It is None if the template raises."""
    template, tagged = TEMPLATES[name], bool(re.search(r"\{%-?\s*generation", TEMPLATES[name]))
    variables = {"bos_token": "<s>", "eos_token": "</s>"}
    for given in [as_parts(messages)] if re.match("idefics|smolvlm|llava", name) else [messages, as_strings(messages)]:
        try:
            texts, spans = render_jinja_template([given], with_tools(messages), None, template, tagged, **variables)
        except Exception:
            continue
        return texts[0], spans[0] if tagged else None
    return None, None


def words(text, kinds):
    return re.findall(rf"(?:{kinds})\d", text)


def check(name, library, messages, outcome):
    text, spans = by_transformers(name, messages)
    if re.search(r"</?think>\s*<think>", text or ""):  # the template's own block comes first, so ours goes inside it
        text, spans = by_transformers(name, CONVERSATIONS["reasoning"])
    if outcome.fault:
        assert re.search("Set (chat_template|`stop`)", outcome.fault)
        assert ("refuses" in outcome.fault) == (text is None)
        if "drops" in outcome.fault:
            assert not set(words(str(messages), "OURS|THEIRS")) <= set(words(text, "OURS|THEIRS"))
        return
    assert outcome.ids == library.encode(text, add_special_tokens=False).ids
    assert set(words(str(messages), "OURS|THEIRS")) <= set(words(text, "OURS|THEIRS"))
    row = marked(library, outcome.ids, outcome.mask)
    turns = trained_in(row)
    # An answer is not trained if the template took its reasoning away, and keeps the last answer's.
    is_stripped = "MAYBE2" in text and "MAYBE1" not in text
    untrained = ["OURS1"] if is_stripped else []
    assert untrained + words("".join(turns), "OURS|MAYBE|THEIRS") == words(text, "OURS|MAYBE"), row
    assert [turn for turn in turns if HEADER.search(WRITTEN_IN_A_TURN.sub("", turn))] == []
    ends = [stretch.rpartition("[[")[2] for stretch in row.split("]]")[:-1]]
    is_open = name.startswith("glm") and not name.endswith("training") and row.endswith("]]")
    assert all(map(ANSWER_ENDS.search, ends[: -1 if is_open else None])), row
    if spans is not None:
        tagged = words("".join(text[start:stop] for start, stop in spans), "OURS")
        assert set(tagged) <= {*untrained, *words(str(turns), "OURS")}


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_is_right_or_says_what_to_set(tmp_path, name):
    library, keys = save_tokenizer(tmp_path, TEMPLATES[name]), {}
    if name.startswith("glm") and not name.endswith("training"):  # nothing ends its last turn
        with pytest.raises(InputError, match=r"Before a user's message it has <\|user\|>. Set `stop`"):
            list(outcomes(tmp_path, []))
        keys = {"stop": ["<|user|>", "<|observation|>"]}
    found = dict(zip(CONVERSATIONS, outcomes(tmp_path, CONVERSATIONS.values(), **keys), strict=True))
    for kind, outcome in found.items():
        check(name, library, CONVERSATIONS[kind], outcome)
    assert {
        found[kind].fault for kind in ("plain", "turns", "spaces", "echo", "unanswered", "reasoning", "inline")
    } == {None}


@pytest.mark.parametrize("name", ["mistral", "mistral_v3", "phi3", "gemma3", "llava_next", "qwen3"])
@pytest.mark.parametrize("rstrip", [False, True])
def test_a_metaspace_tokenizer(tmp_path, name, rstrip):
    library = save_tokenizer(tmp_path, TEMPLATES[name], "metaspace", rstrip=rstrip)
    found = list(outcomes(tmp_path, CONVERSATIONS.values()))
    assert sum(outcome.fault is None for outcome in found) >= 7
    for messages, outcome in zip(CONVERSATIONS.values(), found, strict=True):
        check(name, library, messages, outcome)


def test_there_are_over_two_hundred():
    assert len(TEMPLATES) > 200
