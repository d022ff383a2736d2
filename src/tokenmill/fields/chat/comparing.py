"""What the operators that look for copies compare of conversations. Each function takes a chat field's details."""

from collections.abc import Iterator
from typing import Any

import msgspec

from tokenmill.core.ragged import Texts
from tokenmill.fields.chat.messages import CALLS, REASONING, SYSTEM, Conversation, Message, parsed, role_of

_DECODER = msgspec.json.Decoder(Conversation)
_ENCODER = msgspec.json.Encoder(order="sorted")


def identities(details: Texts) -> Texts:
    """Texts that are equal for conversations which teach the same. Ids, times and the order of keys do not count."""
    return Texts.from_bytes(
        [
            _ENCODER.encode([list(map(_identity, one.messages)), one.tools, one.variables, one.documents])
            for one in _conversations(details)
        ]
    )


def dialogues(details: Texts) -> Texts:
    """Each conversation's text without its system messages, unless those are all that it has."""
    return Texts.of(
        Conversation([message for message in one.messages if role_of(message) != SYSTEM]).text() or one.text()
        for one in _conversations(details)
    )


def _conversations(details: Texts) -> Iterator[Conversation]:
    return (_DECODER.decode(details[row].data) for row in range(len(details)))


def _identity(message: Message) -> list[Any]:
    calls = [[call["function"]["name"], parsed(call["function"]["arguments"])] for call in message.get(CALLS, ())]
    said = [message.get(key, "") for key in ("role", "name", "content", REASONING)]
    return [*said, calls, message.get("weight", 1) != 0]
