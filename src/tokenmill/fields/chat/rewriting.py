"""Rewriting conversations, and other values that hold strings, with an operator that knows only columns of texts."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np

from tokenmill.core.ragged import Array, Texts
from tokenmill.fields.chat.messages import Conversation
from tokenmill.fields.composing import Edit
from tokenmill.tokenizers.runs import blaming

T = TypeVar("T")

Rewrite = Callable[[Texts], tuple[Texts, Array]]
"""Gives the new texts, and True for each that has changed."""


def rewrite_within(
    cells: Texts, kind: type[T], edited: Callable[[T, Edit], T], rewrite: Rewrite
) -> Iterator[tuple[int, T]]:
    """Each row whose value changes, with the new one. The cells are JSON, and `edited` edits some of a value's strings.

    A first pass collects those strings, so that `rewrite` is called once, and gets each distinct one once.
    """
    decode, first_row = msgspec.json.Decoder(kind).decode, dict[str, int]()

    def collect(row: int, text: str) -> str:
        first_row.setdefault(text, row)
        return text

    for row in range(len(cells)):
        edited(decode(cells[row].data), partial(collect, row))
    before = list(first_row)
    with blaming(np.fromiter(first_row.values(), np.int64)):
        after, is_changed = rewrite(Texts.of(before))
    edits = {before[at]: after.string(at) for at in np.flatnonzero(is_changed).tolist()}
    for row in range(len(cells) if edits else 0):
        if (new := edited(old := decode(cells[row].data), lambda text: edits.get(text, text))) != old:
            yield row, new


def _edited(conversation: Conversation, edit: Edit) -> Conversation:
    """The prose that a template prints: its messages, its documents, and the descriptions of its tools."""

    def within(value: Any, only: str | None, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: within(item, only, name) for name, item in value.items()}
        if isinstance(value, list):
            return [within(item, only, key) for item in value]
        return edit(value) if isinstance(value, str) and only in (None, key) else value

    tools, documents = within(conversation.tools, "description"), within(conversation.documents, None)
    return msgspec.structs.replace(conversation.edited(edit), tools=tools, documents=documents)


def rewrite_conversations(texts: Texts, details: Texts, rewrite: Rewrite) -> tuple[Texts, Texts, Array]:
    """A chat field's two columns, with each message's texts rewritten apart, and True for each record that changed."""
    new_texts, new_details, changed = texts.strings(), details.strings(), np.zeros(len(texts), bool)
    for row, conversation in rewrite_within(details, Conversation, _edited, rewrite):
        new_texts[row], new_details[row] = conversation.text(), msgspec.json.encode(conversation).decode()
        changed[row] = True
    return Texts.of(new_texts), Texts.of(new_details), changed
