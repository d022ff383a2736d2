"""Rewriting conversations with an operator that knows only texts: it is given each message's texts apart."""

from collections.abc import Callable

import msgspec
import numpy as np

from tokenmill.core.ragged import Array, Texts
from tokenmill.fields.chat.messages import Conversation
from tokenmill.tokenizers.runs import blaming


def rewrite_conversations(
    texts: Texts, details: Texts, rewrite: Callable[[Texts], tuple[Texts, Array]]
) -> tuple[Texts, Texts, Array]:
    """A chat field's two columns, rewritten, and True for each record that has changed."""

    def read(record: int) -> Conversation:
        return msgspec.json.decode(details[record].data, type=Conversation)

    by_record = [_texts_in(read(record)) for record in range(len(texts))]
    owners = np.repeat(np.arange(len(texts)), list(map(len, by_record)))
    before = [text for some in by_record for text in some]
    with blaming(owners):
        after, edited = rewrite(Texts.of(before))
    edits = {before[at]: after.string(at) for at in np.flatnonzero(edited).tolist()}
    changed = np.isin(np.arange(len(texts)), owners[edited])
    new_texts, new_details = texts.strings(), details.strings()
    for record in np.flatnonzero(changed).tolist():
        conversation = read(record).edited(lambda text: edits.get(text, text))
        new_texts[record], new_details[record] = conversation.text(), msgspec.json.encode(conversation).decode()
    return Texts.of(new_texts), Texts.of(new_details), changed


def _texts_in(conversation: Conversation) -> list[str]:
    found: list[str] = []

    def note(text: str) -> str:
        found.append(text)
        return text

    conversation.edited(note)
    return found
