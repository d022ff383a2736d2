"""Comparing a conversation with its rendering: what the template has lost, and so which turns are fit to train on."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import msgspec

from tokenmill.fields.chat.marks import ESCAPE, Marked
from tokenmill.fields.chat.messages import (
    ASSISTANT,
    CALLS,
    REASONING,
    USER,
    WEIGHT,
    Conversation,
    count_unprompted,
    role_of,
    thought_and_answer,
)
from tokenmill.fields.chat.turns import Turn
from tokenmill.fields.masks import COUNTED
from tokenmill.fields.sandbox import RenderError
from tokenmill.sources.readers.batch import BadRecord

_REMEDY = "Set chat_template to one that prints it."
_THOUGHT = "ProbeThought"
_MOST_SETTINGS = 256


class Reviewer:
    """Reviews the renderings of one template. `render` gives the text of a conversation of about some size."""

    def __init__(self, render: Callable[[Conversation, int], str]) -> None:
        self._render = render
        self._prints_last_thought = lru_cache(_MOST_SETTINGS)(self._probe_last_thought)

    def review(
        self, conversation: Conversation, marked: Marked, turns: list[Turn], size: int
    ) -> tuple[list[Turn], list[int]]:
        """The turns to train, and COUNTED for the messages up to each and for the rest. It raises BadRecord for a loss.

        An empty last answer is an empty turn, so that `loss: last` does not take an earlier one for it.
        """
        _refuse_dropped_messages(marked)
        text, messages = marked.text.replace(ESCAPE, ""), conversation.messages
        turn_of = {turn.message: turn for turn in turns}
        left_out = {mark.message for mark in marked.missing if mark.key == "content" and mark.role == ASSISTANT}
        learnt, rows, counts = [], list[int](), dict.fromkeys(COUNTED, 0)
        counts["tools"] = int(self._has_tools(conversation, text, size)) if conversation.tools else 0
        unprompted = count_unprompted(messages)
        for number, message in enumerate(messages):
            counts[role_of(message)] += 1
            if message["role"] != ASSISTANT:
                continue
            turn, (thought, answer) = turn_of.get(number), thought_and_answer(message)
            if "</think>" in answer and answer.strip() not in text:
                raise BadRecord(f"the chat template cuts message {number + 1} where it mentions </think>. {_REMEDY}")
            is_fit = WEIGHT not in message and number >= unprompted
            says_something = CALLS in message or bool(answer.strip())
            if thought := (thought or "").strip():
                is_printed = thought in (marked.text[turn.start : turn.stop].replace(ESCAPE, "") if turn else text)
                counts["reasoning" if is_printed else "reasoning_left_out"] += 1
                says_something |= is_printed
                # Such a turn would teach a model that thinks to answer without thinking.
                if not is_printed and self._prints_last_thought(_settings_of(conversation), REASONING in message):
                    is_fit = False
            counts["tool_calls"] += len(message.get(CALLS, ()))
            counts["text_left_out"] += number in left_out
            counts["empty_answers"] += not says_something
            if turn and is_fit and (says_something or turn is turns[-1]):
                learnt.append(turn if says_something else Turn(len(marked.text), len(marked.text), number))
                rows += counts.values()
                counts = dict.fromkeys(COUNTED, 0)
        counts["unanswered"] = int(messages[-1]["role"] == USER)
        return learnt, [*rows, *counts.values()]

    def _has_tools(self, conversation: Conversation, text: str, size: int) -> bool:
        """Whether the tools are in the text. They must be if any is called, or a model would learn to make them up."""
        assert conversation.tools
        tool = conversation.tools[0]
        function = tool["function"] if isinstance(tool.get("function"), dict) else tool
        if not any(CALLS in message for message in conversation.messages):
            return str(function.get("name", "")) in text
        if (
            isinstance(description := function.get("description"), str)
            and len(description) > 20
            and description in text
        ):
            return True
        with suppress(RenderError):
            if self._render(msgspec.structs.replace(conversation, tools=None), size) == text:
                raise BadRecord("the chat template leaves out the tools that it calls. Set chat_template to another.")
        return True

    def _probe_last_thought(self, settings: bytes, is_apart: bool) -> bool:
        """Whether the template prints the reasoning of a last answer, given as a key or in the text."""
        content = "ProbeAnswer" if is_apart else f"<think>\n{_THOUGHT}\n</think>\n\nProbeAnswer"
        answer = {"role": ASSISTANT, "content": content, **({REASONING: _THOUGHT} if is_apart else {})}
        messages = [{"role": USER, "content": "ProbeAsked"}, answer]
        with suppress(RenderError):
            return _THOUGHT in self._render(Conversation(messages, variables=msgspec.json.decode(settings)), 0)
        return False


def _settings_of(conversation: Conversation) -> bytes:
    return msgspec.json.encode(conversation.variables)


def _refuse_dropped_messages(marked: Marked) -> None:
    if dropped := next((mark for mark in marked.missing if mark.required), None):
        what = "a tool call of" if dropped.key == CALLS else "the text of"
        raise BadRecord(f"the chat template drops {what} message {dropped.message + 1} ({dropped.role}). {_REMEDY}")
