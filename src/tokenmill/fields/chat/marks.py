"""Finding where a template has put each message: every text gets a numbered mark at its end, and is rendered with it.

A mark goes inside a text's outer whitespace, so that trimming still works. Marks are made of lone surrogates, which no
input can hold. So is ESCAPE, which goes inside the spelling of a control token that must stay text.
"""

import re
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import msgspec

from tokenmill.fields.chat.messages import (
    ASSISTANT,
    CALLS,
    PIECES,
    REASONING,
    SYSTEM,
    Conversation,
    Message,
    edited_message,
    edited_strings,
    role_of,
    thought_and_answer,
    with_function,
)
from tokenmill.fields.template import own_tokens

ESCAPE = "\ud802"
_MARK = re.compile("\ud800([0-9]+)\ud801")


class Mark(msgspec.Struct, gc=False):
    """The end of a `text` of message number `message`. A template must print those that are `required`."""

    message: int
    role: str
    key: str
    text: str
    required: bool


class Place(msgspec.Struct, gc=False):
    """Where a marked text is in a rendering. If the template has changed the text, only its `stop` is known."""

    start: int
    stop: int
    mark: Mark


class Marked(NamedTuple):
    """A rendering without its marks, and where each of them was."""

    text: str
    places: list[Place]
    missing: list[Mark]


def any_of(spellings: Collection[str]) -> str:
    """A pattern that finds the longest."""
    return "|".join(map(re.escape, sorted(spellings, key=lambda text: (-len(text), text)))) or "(?!)"


class Escaper:
    """Keeps the corpus from spelling control tokens. An assistant may spell those that are not special."""

    def __init__(self, special: Collection[str], control: Collection[str]) -> None:
        self._special, self._control = re.compile(any_of(special)), re.compile(any_of(control))

    def escaped(self, conversation: Conversation) -> Conversation:
        escape = partial(_escaped, self._control, own=())
        beside = edited_strings([conversation.tools, conversation.variables, conversation.documents], escape)
        return Conversation(list(map(self._message, conversation.messages)), *beside)

    def _message(self, message: Message) -> Message:
        tokens = self._special if message["role"] == ASSISTANT else self._control
        escape = partial(_escaped, tokens, own=())
        if PIECES in message:
            content, data = message["content"], message["content"].encode()
            spans = own_tokens(data, message[PIECES], re.compile(tokens.pattern.encode()))
            return message | {"content": _escaped(tokens, content, {len(data[:at].decode()) for at, _ in spans})}
        if len(message) == 2 and "content" in message:
            return {"role": message["role"], "content": escape(message["content"])}
        # Arguments come first, since their JSON may spell a token with escapes of its own.
        escaped: Message = edited_strings(edited_message(message, escape), escape)
        return escaped | {"role": message["role"]}


def _escaped(tokens: re.Pattern[str], text: str, own: Collection[int]) -> str:
    """`own` has the starts of the tokens that are left as they are."""
    pieces, done, at = [], 0, 0
    while found := tokens.search(text, at):
        if (at := found.start() + 1) - 1 in own:
            at = found.end()
        elif len(found[0]) > 1:
            pieces.append(text[done:at])
            done = at
    return ESCAPE.join([*pieces, text[done:]])


def with_thoughts_apart(conversation: Conversation) -> Conversation:
    """With each `<think>` block that starts an assistant's content as that message's reasoning."""

    def apart(message: Message) -> Message:
        thought, answer = thought_and_answer(message) if message["role"] == ASSISTANT else (None, "")
        return message if thought is None else message | {REASONING: thought, "content": answer}

    return conversation.having(list(map(apart, conversation.messages)))


def with_marks(conversation: Conversation, *, system: bool = True) -> tuple[Conversation, list[Mark]]:
    """A template may look for a word at the end of a `system` message, or remove one, and then that takes no mark."""
    marks: list[Mark] = []

    def marked(text: str, key: str, required: bool) -> str:
        end = len(text.rstrip())
        marks.append(Mark(len(messages), role, key, text.strip(), required))
        return f"{text[:end]}\ud800{len(marks) - 1}\ud801{text[end:]}"

    messages: list[Message] = []
    for given in conversation.messages:
        message, role, content = given.copy(), role_of(given), given.get("content", "")
        if message.get(REASONING, "").strip():
            message[REASONING] = marked(message[REASONING], REASONING, required=False)
        # An empty text takes a mark only where nothing else would show the message's place.
        if (system and content.strip()) if role == SYSTEM else (content.strip() or CALLS not in message):
            message["content"] = marked(content, "content", required=CALLS not in message)
        if CALLS in message:
            names = [marked(call["function"]["name"], CALLS, required=True) for call in message[CALLS]]
            message[CALLS] = [with_function(call, name=name) for call, name in zip(message[CALLS], names, strict=True)]
        messages.append(message)
    return conversation.having(messages), marks


def without_marks(rendering: str, marks: list[Mark]) -> Marked:
    """An assistant's mark counts where it is first printed: a tool's result may have the call's name in its header."""
    pieces = _MARK.split(rendering)
    places, seen, at = [], set(), 0
    for piece, number in zip(pieces[::2], map(int, pieces[1::2]), strict=False):
        at += len(piece)
        if number < len(marks) and ((mark := marks[number]).role != ASSISTANT or number not in seen):
            places.append(Place(at - len(mark.text) if piece.endswith(mark.text) else at, at, mark))
            seen.add(number)
    missing = [mark for number, mark in enumerate(marks) if number not in seen]
    return Marked("".join(pieces[::2]), places, missing)
