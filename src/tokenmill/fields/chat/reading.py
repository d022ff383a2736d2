"""Composing a conversation from a record's columns."""

from typing import Any

from tokenmill.core.settings import SourceColumn
from tokenmill.fields.chat.messages import (
    ASSISTANT,
    PIECES,
    SYSTEM,
    Conversation,
    Message,
    append_messages,
    count_unprompted,
    objects_in,
    parsed,
    role_of,
)
from tokenmill.fields.composing import Compose, Composer, Edit
from tokenmill.fields.sandbox import to_json
from tokenmill.fields.template import RecordTemplate, inputs_of
from tokenmill.sources import Wanted
from tokenmill.sources.readers.batch import BadRecord
from tokenmill.sources.readers.paths import WHOLE

VARIABLES = "chat_template_kwargs"
"""The column of a record's own variables for the chat template."""

_SHAPES = {SYSTEM: "a string", "history": "a list of messages, or of [question, answer] pairs"}


class ChatComposer(Composer):
    """The messages are in one column that holds them `whole`, in several `columns`, or are made by `turns`.

    `beside` has the columns of the history, the tools, the system message and the documents. A value of another
    shape makes a bad record if its key is among those that the recipe has `named`, and is otherwise passed over.
    """

    version: int = 2
    columns: tuple[SourceColumn, ...]
    whole: bool
    turns: tuple[tuple[str, str], ...]
    beside: dict[str, SourceColumn]
    named: tuple[str, ...]

    def inputs(self) -> list[Wanted]:
        wanted = [Wanted.any_value(column) for column in (*self.beside.values(), VARIABLES)]
        wanted += [Wanted.any_value(column, required=column != WHOLE) for column in self.columns]
        return wanted + inputs_of([source for _, source in self.turns])

    def start(self, normalize: Edit) -> Compose:
        templates = [(role, RecordTemplate(source)) for role, source in self.turns]
        count = len(self.beside)
        names = [str(want.column) for want in self.inputs()[count + 1 :]]

        def one(values: list[Any], size: int) -> tuple[str, object]:
            variables, *cells = values[count:]
            if templates:
                messages = _rendered(templates, dict(zip(names, cells, strict=True)), size)
            else:
                messages = self._joined(cells)
            conversation = Conversation(messages, variables=_variables_in(variables) if variables else {})
            for key, value in zip(self.beside, values, strict=False):
                if value and not _add(conversation, key, value) and key in self.named:
                    shape = _SHAPES.get(key, "a list of objects, or its JSON")
                    raise BadRecord(f"column {self.beside[key]!r} is {to_json(value):.40}, not {shape}. Correct it")
            if messages and messages[0]["role"] == ASSISTANT:
                _refuse_unprompted(messages)
            if normalize is not str:
                conversation = conversation.edited(normalize)
            return conversation.text(), conversation

        return one

    def _joined(self, cells: list[Any]) -> list[Message]:
        messages: list[Message] = []
        for column, cell in zip(self.columns, cells, strict=True):
            if cell is None:
                raise BadRecord(f"column {column!r} is null. Fill it in")
            if self.whole and isinstance(cell := parsed(cell), str):
                raise BadRecord(f"column {column!r} is a text, not a list of messages. Use `columns` or `turns`")
            before = len(messages)
            append_messages(messages, cell)
            if (
                before
                and isinstance(cell, list)
                and len(cell) > before
                and messages[before : 2 * before] == messages[:before]
            ):
                raise BadRecord(f"column {column!r} starts with the messages before it. Set column: {column} alone")
        return messages


def _rendered(templates: list[tuple[str, RecordTemplate]], columns: dict[str, Any], size: int) -> list[Message]:
    """A system message that comes out empty is left out."""
    messages = []
    for role, template in templates:
        pieces = template.pieces(columns, size)
        if (content := "".join(pieces)) or role != SYSTEM:
            messages.append({"role": role, "content": content, **({PIECES: pieces} if len(pieces) > 1 else {})})
    return messages


def _refuse_unprompted(messages: list[Message]) -> None:
    if all(message["role"] != ASSISTANT for message in messages[count_unprompted(messages) :]):
        raise BadRecord(
            "its only answer has no prompt: nothing comes before the assistant's message. If the prompt is in another "
            "column, set `columns` to both"
        )


def _variables_in(cell: Any) -> dict[str, Any]:
    if not isinstance(variables := parsed(cell), dict):
        raise BadRecord(f"column {VARIABLES!r} is not an object. Correct it")
    return {name: value for name, value in variables.items() if value is not None}


def _add(conversation: Conversation, key: str, value: Any) -> bool:
    """Give a conversation what a column `beside` it holds, unless it has that already. False for another shape."""
    messages = conversation.messages
    if key == "history":
        return _add_history(messages, parsed(value))
    if key == SYSTEM:
        if isinstance(value, str) and value.strip() and messages and role_of(messages[0]) != SYSTEM:
            messages.insert(0, {"role": SYSTEM, "content": value})
        return isinstance(value, str)
    if objects := objects_in(value):  # none stay None, since some templates write a preamble even for an empty list
        if key == "documents":
            conversation.documents = objects
        elif not conversation.tools:
            conversation.tools = objects
    return objects is not None


def _add_history(messages: list[Message], history: Any) -> bool:
    """The earlier turns go after a system message."""

    def is_turn(item: Any) -> bool:
        return isinstance(item, dict) or (isinstance(item, list) and list(map(type, item)) == [str, str])

    if not (isinstance(history, list) and all(map(is_turn, history))):
        return False
    append_messages(earlier := list[Message](), history)
    at = int(bool(messages) and role_of(messages[0]) == SYSTEM)
    if messages[at : at + len(earlier)] != earlier:
        messages[at:at] = earlier
    return True
