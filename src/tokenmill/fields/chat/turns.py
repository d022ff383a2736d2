"""Where an assistant's turns start and end in a rendering. Both are learnt from the template, by rendering probes.

    …Hello.<|im_end|>\\n<|im_start|>assistant\\nHi!<|im_end|>\\n
           └──────────── lead ─────────────┘└─ turn ───┘

A turn is what a model would have to write. It starts after the *lead*, which is what follows the message before it when
the template is asked for a generation prompt. It ends with the first *stop token* after the message's own texts.
"""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

import msgspec

from tokenmill.core.errors import InputError
from tokenmill.fields.chat.marks import Marked, Place, any_of
from tokenmill.fields.chat.messages import ASSISTANT, CALLS, REASONING, SYSTEM, TOOL, USER, Conversation, Message
from tokenmill.fields.sandbox import RenderError
from tokenmill.sources.readers.batch import BadRecord

_ASKED, _AGAIN, _ANSWER, _RESULT, _ARGUMENT = (
    f"Probe{word}" for word in ("Asked", "Again", "Answer", "Result", "Value")
)
_ASK, _ASK_AGAIN = ({"role": USER, "content": text} for text in (_ASKED, _AGAIN))
_SAY = {"role": ASSISTANT, "content": _ANSWER}
_THINK = _SAY | {REASONING: "ProbeThought"}
_FUNCTION = {"name": "probe", "arguments": {"key": _ARGUMENT}}
_CALL = {"role": ASSISTANT, "content": "", CALLS: [{"type": "function", "id": "probe0001", "function": _FUNCTION}]}
_RETURN = {"role": TOOL, "name": "probe", "tool_call_id": "probe0001", "content": _RESULT}
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}, "required": []}
_TOOLS = [{"type": "function", "function": {"name": "probe", "description": "A probe.", "parameters": _PARAMETERS}}]

CALLING = Conversation([_ASK, _CALL], _TOOLS)
"""A probe that ends with a tool call."""

_ROLE_WORD = re.compile("assistant|chatbot|model", re.IGNORECASE)
_ELSE = "Set chat_template to another template, or loss: all."

Render = Callable[[Conversation, bool], str]
"""Renders a probe, with or without the generation prompt."""


class Turn(msgspec.Struct, gc=False):
    """The characters of one message of the assistant's."""

    start: int
    stop: int
    message: int


@dataclass(frozen=True)
class _Lead:
    """`always` comes before every turn, and `anchor` is its end. A turn may also follow some of `maybe`, in order.

    `maybe` is what only a prompt is sure to have, such as an opening `<think>`.
    """

    always: str
    anchor: str
    maybe: tuple[str, ...]

    def skip(self, text: str, after: int, first: int, before: int) -> int | None:
        """The end of the lead, `after` the message before. The turn's first text runs from `first` to `before`."""
        at = after
        while at < before and text[at].isspace():
            at += 1
        if text.startswith(self.always, at, before):
            at += len(self.always)
        elif self.anchor and (at := text.rfind(self.anchor, after, first)) >= 0:
            at += len(self.anchor)
        else:
            return None
        for unit in self.maybe:
            if not text.startswith(unit, at, before):
                break
            at += len(unit)
        return at


class Turns:
    """What one template does around turns, given its variables. `stops` are the recipe's, if it names any."""

    def __init__(self, render: Render, control: Collection[str], stops: Sequence[str] | None) -> None:
        self._render, self._control = render, re.compile(any_of(control))
        self._unit = re.compile(rf"{any_of(control)}|<[^<>\s]*>|\w+|.", re.DOTALL)
        self._leads = {USER: self._lead_after([_ASK], _ASKED)}
        with suppress(RenderError, InputError):
            self._leads[TOOL] = self._lead_after([_ASK, _CALL, _RETURN], _RESULT)
        self._stops_are_given = stops is not None
        self._stop = re.compile(any_of(self._learn_stops() if stops is None else stops))

    @property
    def may_skip_text(self) -> bool:
        """Whether the start of an answer's own text may count as its lead."""
        return any(lead.maybe for lead in self._leads.values())

    def find(self, marked: Marked) -> list[Turn]:
        text, places, turns = marked.text, marked.places, []
        after, role, at = 0, SYSTEM, 0
        while at < len(places):
            place = places[at]
            end, mark = place.stop, place.mark
            at += 1
            if mark.role != ASSISTANT:
                after, role = end, mark.role
            elif end > after or role != ASSISTANT:  # else the template has joined it to the one before
                start = self._start(text, after, place, role)
                while at < len(places) and places[at].mark.message == mark.message:
                    end, at = places[at].stop, at + 1
                other = at
                while other < len(places) and places[other].mark.role == ASSISTANT:
                    other += 1
                limit = places[other].start if other < len(places) else None
                after, role = self._end(text, end, limit, mark.message), ASSISTANT
                turns.append(Turn(start, after, mark.message))
            elif (header := self._leads[USER].anchor) and header in text[places[at - 2].stop : place.start]:
                raise _unended(turns[-1].message)
        return turns

    def _start(self, text: str, after: int, first: Place, role: str) -> int:
        message = first.mark.message
        start = self._leads.get(role, self._leads[USER]).skip(text, after, first.start, first.stop)
        if start is None and role == ASSISTANT and not _ROLE_WORD.search(text, after, first.start):
            start = after + text.startswith("\n", after, first.start)  # a second turn in a row, which has no header
        if start is None:
            raise BadRecord(f"the chat template does not start message {message + 1} as it starts an answer. {_ELSE}")
        return start

    def _end(self, text: str, after: int, limit: int | None, message: int) -> int:
        if found := self._stop.search(text, after, len(text) if limit is None else limit):
            return found.end()
        if limit is None and self._stops_are_given:
            return max(len(text.rstrip()), after)
        raise _unended(message)

    def _after(self, messages: list[Message], text: str, *, prompt: bool = False) -> str:
        """What follows a text in the rendering of some messages."""
        has_tools = any(CALLS in message for message in messages)
        _, found, rest = self._render(Conversation(messages, _TOOLS if has_tools else None), prompt).rpartition(text)
        if not found:
            raise RenderError("it leaves a message out")
        return rest

    def _lead_after(self, messages: list[Message], text: str) -> _Lead:
        earlier, last = ([*messages, _SAY, *more] for more in ([_ASK_AGAIN, _SAY | {"content": "Yes"}], []))
        gaps = [self._before(_ANSWER, self._after(probe, text)) for probe in (earlier, last)]
        others = []
        for message in (_THINK, _CALL):
            with suppress(RenderError):
                others.append(self._after([*messages, message], text).lstrip())
        prompt = self._after(messages, text, prompt=True).lstrip()
        if prompt == self._after(messages, text).lstrip():  # it writes no prompt, so any header is what answers share
            shared = "".join(self._shared([*gaps, *others])).rstrip(" ")
            prompt = prompt if prompt.startswith(shared) else shared
        always = self._shared([prompt, *gaps, *others])
        last_token = max((at for at, unit in enumerate(always) if self._control.fullmatch(unit)), default=0)
        lead = _Lead("".join(always), "".join(always[last_token:]), tuple(self._unit.findall(prompt)[len(always) :]))
        for gap in gaps:
            if _ROLE_WORD.search(gap, lead.skip(gap, 0, len(gap), len(gap)) or 0):
                raise InputError(f"the chat template's generation prompt is not how it starts an answer. {_ELSE}")
        return lead

    @staticmethod
    def _before(text: str, rendering: str) -> str:
        if text not in rendering:
            raise RenderError("it leaves a message out")
        return rendering.partition(text)[0].lstrip()

    def _shared(self, texts: list[str]) -> list[str]:
        """The start that some texts have in common, in whole tokens and words."""
        return _common_start([self._unit.findall(text) for text in texts])

    def _learn_stops(self) -> set[str]:
        """The last token, not a header's, that follows an earlier answer and a final one. Else each one's first."""
        header = self._control.findall(self._leads[USER].always)[1:]
        last = self._control.findall(self._after([_ASK, _SAY], _ANSWER))
        earlier = self._control.findall(self._before(_AGAIN, self._after([_ASK, _SAY, _ASK_AGAIN], _ANSWER)))
        if not (last and earlier):
            seen = f"Before a user's message it has {earlier[0]}. " if earlier else ""
            raise InputError(
                f"the chat template does not end every answer with an added token of this tokenizer. {seen}Set `stop` "
                "to the tokens or texts that end a turn, or use the tokenizer that the template was written for."
            )
        closing = list(takewhile(lambda token: token not in header, _common_start([last, earlier])))
        stops = set(closing[-1:] or (last[0], earlier[0]))
        with suppress(RenderError):
            if (called := self._control.findall(self._after([_ASK, _CALL], _ARGUMENT))) and stops.isdisjoint(called):
                stops.add(called[-1])
        return stops


def _unended(message: int) -> BadRecord:
    return BadRecord(f"no stop token follows message {message + 1}. Set `stop` to all the tokens that end a turn.")


def _common_start(lists: list[list[str]]) -> list[str]:
    return [same[0] for same in takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))]
