"""Composing a conversation from a record's columns."""

from collections.abc import Callable
from typing import Any

from tokenmill.core.settings import SourceColumn
from tokenmill.fields.chat.messages import (
    PIECES,
    SYSTEM,
    Conversation,
    Message,
    append_messages,
    parsed,
    role_of,
    tools_of,
)
from tokenmill.fields.composing import Compose, Composer, Edit
from tokenmill.fields.template import RecordTemplate, inputs_of
from tokenmill.sources import Note, Wanted
from tokenmill.sources.readers.batch import BadRecord

_VARIABLES = "chat_template_kwargs"


class ChatComposer(Composer):
    """The messages are in one column that holds them `whole`, in several `columns`, or are made by `turns`.

    Columns named `tools` and `system` are read even if the field does not use them, so that this can be noted.
    """

    columns: tuple[SourceColumn, ...]
    whole: bool
    turns: tuple[tuple[str, str], ...]
    tools: SourceColumn | None
    system: SourceColumn | None

    def inputs(self) -> list[Wanted]:
        beside = ["tools" if self.tools is None else self.tools, SYSTEM if self.system is None else self.system]
        wanted = [Wanted.any_value(column) for column in (*beside, _VARIABLES)]
        wanted += [Wanted.any_value(column, required=True) for column in self.columns]
        return wanted + inputs_of([source for _, source in self.turns])

    def start(self, normalize: Edit, note: Callable[[Note], object]) -> Compose:
        templates = [(role, RecordTemplate(source)) for role, source in self.turns]
        names = [want.column for want in self.inputs()[3:]]

        def one(values: list[Any], size: int) -> tuple[str, object]:
            tools, system, variables, *cells = values
            if templates:
                messages = _rendered(templates, dict(zip(map(str, names), cells, strict=True)), size)
            else:
                messages = self._joined(cells)
            if system and self.system is not None:
                _put_first(messages, system)
            elif isinstance(system, str) and system and not _has_system(messages) and SYSTEM not in names:
                note(Note.UNREAD_SYSTEM)
            if tools and self.tools is None and parsed(tools) and "tools" not in names:
                note(Note.UNREAD_TOOLS)
            given = _variables_in(variables) if variables else {}
            conversation = Conversation(messages, None if self.tools is None else tools_of(tools), given)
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


def _variables_in(cell: Any) -> dict[str, Any]:
    if not isinstance(variables := parsed(cell), dict):
        raise BadRecord(f"column {_VARIABLES!r} is not an object. Correct it")
    return {name: value for name, value in variables.items() if value is not None}


def _has_system(messages: list[Message]) -> bool:
    return bool(messages) and role_of(messages[0]) == SYSTEM


def _put_first(messages: list[Message], system: Any) -> None:
    if not isinstance(system, str):
        raise BadRecord("its system message is not a string. Correct it")
    if not _has_system(messages):
        messages.insert(0, {"role": SYSTEM, "content": system})
    elif messages[0].get("content") != system:
        raise BadRecord("it has one system message among its messages, and another in a column. Remove `system`")
