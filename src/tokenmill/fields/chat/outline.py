"""A short cut for conversations of plain texts, which saves rendering each a second time with marks.

Most templates write the same around any texts that have the same roles. That *outline* is learnt from one marked probe.
If a conversation's own rendering is exactly the outline filled with its texts, then their places are known.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tokenmill.fields.chat.marks import Mark, Marked, Place
from tokenmill.fields.chat.messages import Conversation


def plain_roles(conversation: Conversation) -> tuple[str, ...] | None:
    """The roles, if a role and a text for each message is all that it has."""
    roles = tuple([one["role"] for one in conversation.messages if len(one) == 2 and "content" in one])
    has_more = conversation.tools or conversation.variables or conversation.documents
    is_plain = len(roles) == len(conversation.messages) and not has_more
    return roles if is_plain else None


def probe_of(roles: Sequence[str]) -> Conversation:
    return Conversation([{"role": role, "content": f"Probe{number}Text"} for number, role in enumerate(roles)])


@dataclass(frozen=True)
class Outline:
    """The `start` of a rendering, and each message's role with what follows its text."""

    start: str
    messages: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, probe: Marked, count: int) -> Self | None:
        """None unless the template has printed each of `count` texts once, whole and in order."""
        text, places, _ = probe
        if [place.mark.message for place in places if place.start < place.stop] != list(range(count)):
            return None
        ends = [*(place.start for place in places[1:]), len(text)]
        after = tuple((place.mark.role, text[place.stop : end]) for place, end in zip(places, ends, strict=True))
        return cls(text[: places[0].start], after) if len(places) == count else None

    def places_in(self, text: str, conversation: Conversation) -> Marked | None:
        """A template may trim a text, or not."""
        places, at = [], len(self.start)
        for number, (role, after) in enumerate(self.messages):
            content = conversation.messages[number]["content"]
            if not (core := content.strip()):
                return None
            if core is not content and text.startswith(content + after, at):
                start, at = at + len(content) - len(content.lstrip()), at + len(content)
            elif text.startswith(core, at):
                start, at = at, at + len(core)
            else:
                return None
            if not text.startswith(after, at):
                return None
            places.append(Place(start, start + len(core), Mark(number, role, "content", core, True)))
            at += len(after)
        return Marked(text, places, []) if at == len(text) and text.startswith(self.start) else None
