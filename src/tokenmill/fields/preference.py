"""A preference pair's prompt. It decides the pair's split, since a dataset often has several pairs for one prompt."""

import os
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Self

import msgspec

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Texts
from tokenmill.fields.chat.messages import ASSISTANT, Conversation, Message

_ANSWER_WORDS = ("chosen", "rejected")
_TRANSCRIPT_MARK = "\n\nAssistant:"


class PreferencePair(Frozen):
    """Where a pair's columns are among those of a part. The `answers` of a pair of chats are their details."""

    answers: tuple[int, ...]
    are_chats: bool
    others: tuple[int, ...]
    """Any other text, such as a field for the prompt."""

    @classmethod
    def among(cls, texts: Mapping[str, int], chats: Mapping[str, int], known_as: Mapping[str, str]) -> Self | None:
        """A record is a pair if it has several chats, or fields that are known as `chosen` and `rejected`.

        The arguments have, by field, the position of its text, that of a chat's detail, and all that names it.
        """
        named = [[name for name in texts if word in known_as[name].lower()] for word in _ANSWER_WORDS]
        are_chats = len(chats) > 1
        if not (are_chats or all(named)):
            return None
        answers = chats if are_chats else {name: texts[name] for names in named for name in names}
        others = tuple(position for name, position in texts.items() if name not in answers)
        return cls(answers=tuple(answers.values()), are_chats=are_chats, others=others)

    def prompts(self, columns: Sequence[Texts]) -> Texts:
        """Each record's prompt: its other texts, and what all its answers start with. It is empty if there is none."""
        shared = _shared_messages if self.are_chats else _shared_transcript
        starts = map(shared, zip(*(columns[at].strings() for at in self.answers), strict=True))
        texts = zip(*(columns[at].strings() for at in self.others), starts, strict=True)
        return Texts.of("\n".join(filter(None, some)) for some in texts)


def _shared_messages(details: Sequence[str]) -> str:
    """The text of the messages before the first that differs, or before the last answer."""
    sides = [_before_answer(msgspec.json.decode(detail, type=Conversation).messages) for detail in details]
    same = takewhile(lambda messages: messages.count(messages[0]) == len(messages), zip(*sides, strict=False))
    return Conversation([messages[0] for messages in same]).text()


def _before_answer(messages: list[Message]) -> list[Message]:
    return messages[:-1] if messages and messages[-1]["role"] == ASSISTANT else messages


def _shared_transcript(texts: Sequence[str]) -> str:
    """Plain texts show where their prompt ends only if they are transcripts. Answers may begin alike too."""
    return os.path.commonprefix(list(texts)).rpartition(_TRANSCRIPT_MARK)[0]  # noqa: RUF071 - not paths
