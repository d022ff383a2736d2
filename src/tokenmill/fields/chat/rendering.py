"""From conversations to the text that transformers renders, with the assistant's turns and the special tokens in it."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate, chain, groupby, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged, Texts, offsets_of, positions_in
from tokenmill.fields.chat.marks import ESCAPE, Escaper, Marked, any_of, with_marks, with_thoughts_apart, without_marks
from tokenmill.fields.chat.messages import ASSISTANT, USER, Conversation
from tokenmill.fields.chat.outline import Outline, plain_roles, probe_of
from tokenmill.fields.chat.review import Reviewer
from tokenmill.fields.chat.stencil import Filled, Stencil
from tokenmill.fields.chat.template import USUAL_FORM, ChatTemplate, Form, other_forms_of
from tokenmill.fields.chat.turns import CALLING, Turn, Turns
from tokenmill.fields.masks import COUNTED
from tokenmill.fields.sandbox import LimitError, RenderError, limited, timed
from tokenmill.sources.readers.batch import BadRecord
from tokenmill.tokenizers.base import AddedToken
from tokenmill.tokenizers.chat_templates import is_markup
from tokenmill.tokenizers.runs import TokenFinder

BREAK = "\ufdd1"
"""In a rendered text, this noncharacter breaks the spelling of a control token that must stay text."""

_PROBE = Conversation([{"role": USER, "content": "ProbeAsked"}, {"role": ASSISTANT, "content": "ProbeAnswer"}])
_MOST_SETTINGS = _MOST_OUTLINES = 256
_PROBE_BYTES = 32  # for each message
_NOTHING = Filled(b"", [], [0] * len(COUNTED))
_decode = msgspec.json.Decoder(Conversation).decode
_TWO_THOUGHTS = re.compile(r"</?think>\s*<think>")


class Rules(Frozen):
    """All that decides a rendering. `added` are the tokenizer's added tokens that are not `special`.

    Those among them that are `control` tokens are known to be the template's.

    A field that trains on everything, and is never cut, does without `finds_turns`, so any template will do for it.
    """

    template: str
    tool_template: str | None = None
    variables: dict[str, Any] = {}
    special: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    control: tuple[str, ...] = ()
    stop: tuple[str, ...] | None = None
    parse_special: bool = False
    finds_turns: bool = True


class Rendered(NamedTuple):
    """Some conversations. Each has the start and stop of its `turns`, in bytes, and one more row of `counts`.

    Those that are `escaped` hold BREAK. Those that have `faults` are empty. `gaps` are the special tokens in all.
    """

    texts: Texts
    turns: Ragged
    counts: Array
    escaped: Array
    gaps: Array
    faults: dict[int, str]


class Renderer:
    """Renders with one template. It is made and used where the sandbox's limits hold."""

    def __init__(self, source: str, rules: Rules, split_at: Sequence[AddedToken]) -> None:
        self._rules, self._template, self._split_at = rules, ChatTemplate(source, rules.variables), split_at
        with timed(0):
            shown = self._probe()
            with suppress(RenderError):
                self._template.prints_arguments = "{'key': " in self._plain(CALLING, 0)[0]
        mentioned = [token for token in rules.added if token in rules.control or (is_markup(token) and token in shown)]
        self._reviewer = Reviewer(lambda conversation, size: self._plain(conversation, size)[0])
        self._control = (*rules.special, *mentioned)
        self._escaper = Escaper(rules.special, self._control)
        self._turns: dict[bytes, Turns] = {}
        # In a conversation's JSON, the JSON of its arguments may spell any character with \u.
        spellings = [msgspec.json.encode(token)[1:-1].decode() for token in self._control]
        self._suspects = _searches([*spellings, r"\\u"])
        self._outline = lru_cache(_MOST_OUTLINES)(self._learn_outline)
        self._stencil = lru_cache(_MOST_OUTLINES)(self._learn_stencil)
        if rules.finds_turns:
            with timed(0):
                self._turns_for({})

    def _probe(self) -> str:
        """A short conversation's rendering. If strings give none, contents are handed over as parts from now on."""
        try:
            return self._shown()
        except RenderError:
            self._template.as_parts = True
            with suppress(RenderError):
                return self._shown()
            raise

    def _shown(self) -> str:
        shown = self._plain(_PROBE, 0)[0]
        if any(message["content"] not in shown for message in _PROBE.messages):
            raise RenderError("it drops a message")
        return shown

    def render(self, detail: bytes) -> tuple[Filled, bool]:
        """The rendering with the turns that are trained, and whether it holds BREAK."""
        conversation, size = _decode(detail), len(detail)
        if not conversation.messages:
            return _NOTHING, False
        spells_token = self._spells_token(detail)
        is_suspect, thinks = spells_token and not self._rules.parse_special, b"think>" in detail
        try:
            with timed(size):
                plain, form = self._plain(conversation, size)
                if thinks and b"<think>" in detail and _TWO_THOUGHTS.search(plain):  # the template wrote a block too
                    conversation = with_thoughts_apart(conversation)
                    plain, form = self._plain(conversation, size)
                roles = None if is_suspect else plain_roles(conversation)
                stencil = self._stencil(roles) if roles and not (spells_token or thinks) else None
                if stencil and (filled := stencil.filled(plain, [one["content"] for one in conversation.messages])):
                    return filled, False
                outline = self._outline(roles) if roles else None
                marked = outline.places_in(plain, conversation) if outline else None
                marked = marked or self._marked(conversation, plain, form, size, is_suspect)
                turns, counts = self._reviewed(conversation, marked, size)
                return Filled(*_in_bytes(marked.text, turns), counts), ESCAPE in marked.text
        except RenderError as error:
            raise BadRecord(
                f"the chat template refuses this conversation: {error}. Set chat_template to another."
            ) from None

    def _spells_token(self, detail: bytes) -> bool:
        for start, search in self._suspects:  # noqa: SIM110 - a generator takes longer than the searches
            if start in detail and search(detail):
                return True
        return False

    def _reviewed(self, conversation: Conversation, marked: Marked, size: int) -> tuple[list[Turn], list[int]]:
        turns = self._turns_for(conversation.variables).find(marked) if self._rules.finds_turns else []
        return self._reviewer.review(conversation, marked, turns, size)

    def _plain(self, conversation: Conversation, size: int, *, prompt: bool = False) -> tuple[str, Form]:
        try:
            return self._template.render(conversation, USUAL_FORM, size, prompt=prompt), USUAL_FORM
        except RenderError:
            for form in other_forms_of(conversation):
                with suppress(RenderError):
                    return self._template.render(conversation, form, size, prompt=prompt), form
            raise

    def _marked(self, conversation: Conversation, plain: str, form: Form, size: int, is_suspect: bool) -> Marked:
        """The first way to mark the conversation that leaves its rendering as it is."""
        for given, system in _ways_to_mark(conversation):
            with_them, marks = with_marks(self._escaper.escaped(given) if is_suspect else given, system=system)
            marked = without_marks(self._template.render(with_them, form, size), marks)
            if marked.text.replace(ESCAPE, "") == plain:
                return marked
        raise BadRecord(
            "the chat template changes these messages' text, or acts on a control token that one spells, so their "
            "places cannot be told. Set chat_template to another template."
        )

    def _learn_outline(self, roles: tuple[str, ...]) -> Outline | None:
        probe, size = probe_of(roles), _PROBE_BYTES * len(roles)
        with suppress(RenderError, BadRecord):
            return Outline.of(self._marked(probe, *self._plain(probe, size), size, False), len(roles))
        return None

    def _learn_stencil(self, roles: tuple[str, ...]) -> Stencil | None:
        """None if finding the turns would look at the texts, as it does between two answers in a row."""
        probe, size = probe_of(roles), _PROBE_BYTES * len(roles)
        looks_at_texts = self._rules.finds_turns and self._turns_for({}).may_skip_text
        if looks_at_texts or (ASSISTANT, ASSISTANT) in pairwise(roles) or self._outline(roles) is None:
            return None
        with suppress(BadRecord, UnicodeEncodeError):
            marked = self._marked(probe, *self._plain(probe, size), size, False)
            return Stencil.of(marked, *self._reviewed(probe, marked, size), self._split_at)
        return None

    def _turns_for(self, variables: dict[str, Any]) -> Turns:
        def render(probe: Conversation, prompt: bool) -> str:
            return self._plain(Conversation(probe.messages, probe.tools, variables), 0, prompt=prompt)[0]

        if (key := msgspec.json.encode(variables)) not in self._turns:
            if len(self._turns) >= _MOST_SETTINGS:
                self._turns.clear()
            self._turns[key] = Turns(render, self._control, self._rules.stop)
        return self._turns[key]


def _searches(spellings: list[str]) -> list[tuple[bytes, Callable[[bytes], object]]]:
    """Each first character, with a search for the spellings that have it. One pattern for all is far slower."""
    groups = (list(group) for _, group in groupby(sorted(spellings), lambda spelling: spelling[0]))
    return [(group[0][0].encode(), re.compile(any_of(group).encode()).search) for group in groups]


def _ways_to_mark(conversation: Conversation) -> Iterator[tuple[Conversation, bool]]:
    yield conversation, True
    yield conversation, False
    if (apart := with_thoughts_apart(conversation)) != conversation:
        yield from ((apart, True), (apart, False))


@lru_cache(maxsize=8)
def _renderer(rules: str, split_at: tuple[AddedToken, ...], for_tools: bool) -> Renderer:
    parsed = Rules.model_validate_json(rules)
    try:
        return Renderer(
            parsed.tool_template if for_tools and parsed.tool_template else parsed.template, parsed, split_at
        )
    except RenderError as error:
        raise InputError(
            f"the chat template fails on a plain conversation: {error}. Set `variables` to what it needs, or "
            "chat_template to another template."
        ) from None


def render_conversations(rules: Rules, details: Texts, split_at: Sequence[AddedToken]) -> Rendered:
    """To be called through `in_process`. An error that is no record's own is raised, as InputError."""
    rows, faults, escaped = [_NOTHING] * len(details), {}, np.zeros(len(details), bool)
    renderer = partial(_renderer, rules.model_dump_json(), tuple(split_at))
    with limited():
        plain = renderer(False)
        for row, detail in enumerate(details.rows()):
            has_tools = rules.tool_template and _decode(detail).tools
            try:
                rows[row], escaped[row] = (renderer(True) if has_tools else plain).render(detail)
            except BadRecord as error:
                faults[row] = str(error)
            except LimitError as error:
                raise RecordError(row, str(error)) from None
    return Rendered(
        Texts.from_bytes([one.text for one in rows]),
        Ragged.from_rows([one.bounds for one in rows]),
        np.fromiter(chain.from_iterable([one.counts for one in rows]), np.int32).reshape(-1, len(COUNTED)),
        escaped,
        _all_gaps(rows, split_at),
        faults,
    )


def _all_gaps(rows: list[Filled], tokens: Sequence[AddedToken]) -> Array:
    """Only the texts whose gaps are not known are searched."""
    known = Ragged.from_rows([one.gaps or () for one in rows])
    others = np.flatnonzero([one.gaps is None for one in rows])
    found = _gaps([rows[row].text for row in others.tolist()], tokens)
    found[:, 0] = others[found[:, 0]]
    owners = np.repeat(np.arange(len(rows)), known.lengths // 3)
    gaps = np.concatenate([np.column_stack([owners, known.values.reshape(-1, 3)]), found])
    return gaps[np.argsort(gaps[:, 0], kind="stable")]


def _gaps(texts: list[bytes], tokens: Sequence[AddedToken]) -> Array:
    """What TokenFinder finds of tokens that strip nothing, with no Python run for each."""
    ids, split = {token.content.encode(): token.id for token in tokens}, TokenFinder(tokens).pattern.pattern
    pieces = list(map(re.compile(b"(%b)" % split).split, texts))
    counts = np.fromiter(map(len, pieces), np.int64, len(pieces))
    starts = offsets_of(np.fromiter(map(len, chain.from_iterable(pieces)), np.int64))
    rows, at = np.repeat(np.arange(len(texts)), counts // 2), 2 * positions_in(counts // 2) + 1
    first = offsets_of(counts)[rows]
    found = np.fromiter(map(ids.get, chain.from_iterable([some[1::2] for some in pieces])), np.int64)
    return np.column_stack([rows, starts[first + at] - starts[first], starts[first + at + 1] - starts[first], found])


def _in_bytes(text: str, turns: list[Turn]) -> tuple[bytes, list[int]]:
    bounds = [at for turn in turns for at in (turn.start, turn.stop)]
    if text.isascii():
        return text.encode(), bounds
    if ESCAPE in text and BREAK in text:
        raise BadRecord("it spells a control token, and also holds the noncharacter U+FDD1. Remove one of them.")
    text = text.replace(ESCAPE, BREAK)
    try:
        pieces = [text[start:stop].encode() for start, stop in pairwise([0, *bounds, len(text)])]
    except UnicodeEncodeError:
        raise BadRecord("the chat template writes a lone surrogate, which is not text. Use another.") from None
    return b"".join(pieces), list(accumulate(map(len, pieces[:-1])))
