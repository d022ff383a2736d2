"""Conversations as a release keeps them: in the shape that a source would give them in, with nothing of our own."""

from typing import Any

import msgspec

from tokenmill.core.storage.arrays import Buffer
from tokenmill.fields.chat.messages import PIECES, Conversation
from tokenmill.fields.chat.reading import VARIABLES

_decode = msgspec.json.Decoder(Conversation).decode


def kept_conversation(detail: Buffer, count: int | None = None) -> Conversation:
    """With all its messages, or the first `count`."""
    conversation = _decode(detail)
    for message in conversation.messages:
        message.pop(PIECES, None)
    return conversation.having(conversation.messages[:count])


def columns_beside(conversation: Conversation) -> dict[str, Any]:
    """What it has beside its messages, in the columns from which a chat field reads that by default."""
    return {"tools": conversation.tools, "documents": conversation.documents, VARIABLES: conversation.variables or None}
