"""The shapes of data that `init` knows, and how a recipe reads each.

A shape is known by the names of its columns and by what they hold. Where those leave a doubt that would change what
is trained, the answer is UnknownShape, never a guess.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tokenmill.core.settings import as_list
from tokenmill.recipe.columns import Column, Holds, mostly

Keys = dict[str, Any]


class UnknownShape(Exception):
    """Why some records cannot be read with confidence, as a clause, and then a sentence of advice."""


@dataclass(frozen=True, eq=False)
class Task:
    """What a recipe is for. Sources can share one only if their task is the same.

    `fields` has the keys that all its sources share. That of a field, `tokenizer` and `layout` each have a comment.
    """

    title: str
    fields: dict[str, tuple[Keys, str]]
    tokenizer: tuple[Keys, str]
    layout: tuple[Keys, str]


_MODEL = {"pretrained": "Qwen/Qwen3-0.6B"}, "name the model that you will train"
_TRAINED = {"kind": "bpe"}, "trained on this text; or {pretrained: openai-community/gpt2}"
_RECORDS = {"kind": "records"}, "a record in each row"
_LAST = {"kind": "chat", "loss": "last"}, "only the last answer is trained"
_ENDED = {"end_token": True}, "the prompt and the answer, as one text"

PRETRAINING = Task(
    "plain text",
    {"text": ({}, "")},
    _TRAINED,
    ({"kind": "stream", "length": 1024}, "the documents, joined and cut into rows"),
)
CLASSIFYING = Task(
    "labelled text",
    {"text": ({}, ""), "label": ({"kind": "label"}, "remove it to train on the text alone")},
    _TRAINED,
    ({"kind": "buckets"}, "a record in each row, and batches of like lengths"),
)
CHATTING = Task(
    "conversations",
    {"messages": ({"kind": "chat"}, "only the assistant's turns are trained")},
    _MODEL,
    ({"kind": "pack", "length": 8192}, "whole conversations; a longer one is dropped, and counted"),
)
PREFERRING = Task("preference pairs", {"chosen": _LAST, "rejected": _LAST}, _MODEL, _RECORDS)
PREFERRING_TEXT = Task("preference pairs of plain text", {"chosen": _ENDED, "rejected": _ENDED}, _MODEL, _RECORDS)
JUDGING = Task(
    "good and bad answers",
    {"messages": _LAST, "label": ({"kind": "label"}, "true or 1 marks a good answer")},
    _MODEL,
    _RECORDS,
)
PROMPTING = Task(
    "prompts without answers", {"prompt": ({"kind": "chat", "loss": False}, "nothing is trained")}, _MODEL, _RECORDS
)


@dataclass(frozen=True)
class Shape:
    """Records that have one of these sets of `answers`: a column for each chat field of the task, in its order.

    Those columns must hold one of the `kinds`. The shape may need one of the `labels` too. `*` is any name.
    """

    task: Task | str
    """Or why no recipe can be written for it, with a place for the label's name."""
    answers: tuple[tuple[str, ...], ...]
    kinds: Collection[Holds] = (Holds.TEXT, Holds.REPLY, Holds.DIALOGUE)
    labels: tuple[str, ...] = ()


def _each(*names: str) -> tuple[tuple[str, ...], ...]:
    return tuple((name,) for name in names)


_REPLIES = ("completion", "response", "output")
_SOLUTIONS = ("answer", "solution")
"""Beside a prompt of messages, a text of this name is for a reward function to check against. It is no reply."""
REFERENCES = (*_SOLUTIONS, "reference_answer", "ground_truth")
_ANSWERS = (*_REPLIES, *_SOLUTIONS)
_VERDICTS = ("label", "kto_tag")
_RATINGS = ("helpfulness", "rating", "reward", "correct", "is_correct", "is_safe")
_CHATS = ("messages", "conversations", "conversation")
_ASKING = ("prompt", "question", "instruction", "query", "problem")
_PROMPTS = (*_ASKING, *_CHATS, "input.messages", "input")
_SIDES = [(f"chosen{end}", f"rejected{end}") for end in ("", "_messages", "_response")]
_STEPS = (
    "{!r} has a label for each step of an answer (stepwise supervision), which no kind of field holds. "
    "To train on the good steps, use a chat field's `function`"
)
_RATED = "{!r} rates its answers, so some may be bad. Write the `fields` by hand, and keep the good ones with `where`"

SHAPES = (
    Shape(_STEPS, _each("completions"), (Holds.OTHER,), labels=("labels",)),
    Shape(PREFERRING, (*_SIDES, ("preferred_output", "non_preferred_output"), ("response", "rejected_response"))),
    Shape(JUDGING, _each(*_CHATS), (Holds.DIALOGUE,), labels=_VERDICTS),
    Shape(JUDGING, _each(*_ANSWERS), labels=_VERDICTS),
    Shape(_RATED, _each(*_CHATS), (Holds.DIALOGUE,), labels=_RATINGS),
    Shape(_RATED, _each(*_REPLIES), labels=_RATINGS),
    Shape(CHATTING, _each(*_CHATS), (Holds.DIALOGUE,)),
    Shape(CHATTING, _each(*_REPLIES)),
    Shape(CHATTING, _each(*_SOLUTIONS), (Holds.REPLY, Holds.DIALOGUE)),
    Shape(PROMPTING, _each(*_ASKING), (Holds.REQUEST, Holds.UNFINISHED)),
    Shape(CHATTING, _each("*"), (Holds.DIALOGUE,)),
    Shape(PROMPTING, _each(*_CHATS), (Holds.REQUEST,)),
    Shape(CHATTING, _each(*_SOLUTIONS)),
    Shape(CHATTING, _each("*"), (Holds.UNFINISHED,)),
    Shape(PROMPTING, _each("prompt", "question", "instruction"), (Holds.TEXT,)),
)
"""The first that fits counts. Records that fit none may still be plain or labelled text."""

_BESIDE = {
    "system": ("system", "system_prompt", "system_message"),
    "history": ("history",),
    "tools": ("tools", "input.tools", "functions"),
    "documents": ("documents",),
}
_READ_UNASKED = ("system", "tools", "functions", "documents", "chat_template_kwargs")
_CONTEXTS = ("input", "context", "passage")
_CHOICES = ("choices", "options")
_TEXTS = ("text", "content", "raw_content", "body", "document", "article", "code")
_ABOUT_TEXT = ("title", "name", "author", "source", "subject", "headline", "date", "license", "keywords", "tags")
_LABELS = ("label", "labels", "class", "category", "intent", "sentiment", "topic", "target")
_TRANSCRIPT = re.compile(r"(^|\n)[# ]*Human:.*(^|\n)[# ]*Assistant:", re.DOTALL)
_SHORTEST_PROMPT = 8  # bytes
_USE_FUNCTION = "A chat field's `function` reads any shape: see docs/chat.md"


@dataclass
class Reading:
    """How a recipe reads some records: the keys of each field of the task, and the columns that they `use`."""

    task: Task
    fields: dict[str, Keys] = field(default_factory=dict)
    used: list[Column] = field(default_factory=list)


def reading_for(columns: Sequence[Column], *, is_table: bool) -> Reading | None:
    """None if no column holds text. It raises UnknownShape."""
    if _is_tree(columns):
        raise UnknownShape(f"it looks like a tree of replies, which has many conversations. {_USE_FUNCTION}")
    for shape in SHAPES:
        label = _named(columns, shape.labels)
        answers = next(_answers_among(columns, shape), None)
        if answers and (label or not shape.labels):
            if isinstance(shape.task, str):
                raise UnknownShape(shape.task.format(label and label.path))
            if reading := _chat_reading(shape.task, answers, label, columns):
                return reading
    return _text_reading(columns, is_table)


def _named(columns: Sequence[Column], names: Sequence[str], fits: Callable[[Column], object] = bool) -> Column | None:
    return next((one for name in names for one in columns if one.name == name and one.filled and fits(one)), None)


def _answers_among(columns: Sequence[Column], shape: Shape) -> Iterator[list[Column]]:
    fitting = [column for column in columns if column.holds in shape.kinds and not column.is_in_list]
    for names in shape.answers:
        found = [column for name in names for column in fitting if name in (column.name, "*")]
        if len(found) > len(names):
            raise UnknownShape(f"{' and '.join(repr(one.path) for one in found)} could each be the one to train on")
        if len(found) == len(names):
            yield found


def _is_tree(columns: Sequence[Column]) -> bool:
    """Its texts have lists of more of their kind, or each record is one message and names its parent."""
    names = {column.name for column in columns}
    for column in (column for column in columns if column.is_prose):
        if (nested := re.fullmatch(r"(.*\.)?[^.]+\.0\.([^.]+)", column.name)) and "".join(nested.groups("")) in names:
            return any(word in column.name for word in ("repl", "child", "comment"))
    return {"parent_id", "role"} <= names


def _chat_reading(task: Task, answers: list[Column], label: Column | None, columns: Sequence[Column]) -> Reading | None:
    """None if these are no conversations after all."""
    reading, others = Reading(task, used=[*answers]), [column for column in columns if column not in answers]
    if task is PROMPTING:
        (prompt,) = answers
        if prompt.holds is Holds.TEXT and (_named(others, _LABELS) or _prose_among(others)):
            return None
        reading.fields["prompt"] = {"columns": [prompt.path]} if prompt.holds is Holds.TEXT else {"column": prompt.path}
    elif answers[0].holds is Holds.UNFINISHED or all(_has_its_prompt(answer, others) for answer in answers):
        reading.fields = {name: {"column": one.path} for name, one in zip(task.fields, answers, strict=False)}
    elif prompt_apart := _named(others, _PROMPTS, _can_ask):
        reading.used.append(prompt_apart)
        for name, answer in zip(task.fields, answers, strict=False):
            reading.fields[name] = _joined(prompt_apart, answer, others, reading)
    elif task is PREFERRING:
        return _text_pair(answers, others)
    else:
        raise UnknownShape(f"{answers[0].path!r} holds answers, and no column is known as their prompt")
    _add_beside(reading, others)
    if label:
        if not {str(value).lower() for value in label.filled} <= {"true", "false", "0", "1"}:
            raise UnknownShape(f"{label.path!r} may tell good answers from bad, but it is not true or false")
        reading.fields["label"] = {"column": label.path}
        reading.used.append(label)
    return reading


def _can_ask(column: Column) -> bool:
    return column.holds in (Holds.TEXT, Holds.REQUEST, Holds.UNFINISHED)


def _has_its_prompt(answer: Column, others: Sequence[Column]) -> bool:
    """A prompt apart may be no more than a system message, or earlier turns. Then the answer does not start with it."""
    if answer.holds is not Holds.DIALOGUE:
        return False
    prompt = _named(others, _ASKING, lambda one: one.holds not in (Holds.TEXT, Holds.OTHER) and not one.is_spelt)
    return prompt is None or _repeats(answer, prompt)


def _repeats(answer: Column, prompt: Column) -> bool:
    pairs = ((asked, said) for asked, said in zip(prompt.values, answer.values, strict=True) if asked and said)
    return mostly(
        type(asked) is type(said) and isinstance(said, str | list) and said[: len(asked)] == asked
        for asked, said in pairs
    )


def _joined(prompt: Column, answer: Column, others: Sequence[Column], reading: Reading) -> Keys:
    """The keys of a chat field that puts an answer after its prompt."""
    contexts = [one for one in others if one.name in _CONTEXTS and not f"{prompt.name}.".startswith(f"{one.name}.")]
    is_text = all(one.holds is Holds.TEXT and str(one.path).isidentifier() for one in (prompt, answer))
    if not is_text:
        contexts = [one for one in contexts if one.filled]
    elif prompt.path == "instruction" and all(one.name != "input" for one in contexts):
        contexts.append(Column("input", ()))  # in Alpaca's sets, only some records may have one
    if choices := _named(others, _CHOICES):
        raise UnknownShape(f"{choices.path!r} may belong in the prompt. Write it there with a chat field's `turns`")
    if prompt.holds is Holds.TEXT and mostly(_TRANSCRIPT.search(str(text)) for text in prompt.filled):
        raise UnknownShape(f"{prompt.path!r} holds transcripts of several turns. {_USE_FUNCTION}")
    if prompt.is_spelt or answer.is_spelt:
        raise UnknownShape(f"its messages are strings of JSON, in several columns. {_USE_FUNCTION}")
    is_repeated = _repeats(answer, prompt)
    if not (contexts or is_repeated):
        return {"columns": [prompt.path, answer.path]} | (_loss(prompt, answer) if reading.task is CHATTING else {})
    if not is_text or any(one.filled and one.holds is not Holds.TEXT for one in contexts):
        raise UnknownShape(f"its prompt is in several columns, which are not all text. {_USE_FUNCTION}")
    reading.used += contexts
    asked = f"{{{{ {prompt.path} }}}}" + "".join(
        f"{{% if {c.path} %}}\n{{{{ {c.path} }}}}{{% endif %}}" for c in contexts
    )
    said = f"{answer.path}.removeprefix({prompt.path}).lstrip()" if is_repeated else answer.path
    return {"turns": [{"user": asked}, {"assistant": f"{{{{ {said} }}}}"}]}


def _loss(prompt: Column, answer: Column) -> Keys:
    """The earlier answers in a prompt are not to be trained."""
    if answer.most_answers <= 1 and answer.holds is not Holds.DIALOGUE:
        return {} if prompt.holds is Holds.TEXT else {"loss": "last"}
    if prompt.most_answers:
        raise UnknownShape(f"{prompt.path!r} has answers not to train, and {answer.path!r} several. {_USE_FUNCTION}")
    return {}


def _add_beside(reading: Reading, others: Sequence[Column]) -> None:
    """The system message, tools and the like. A field is told of those that it would not read unasked."""
    reading.used += [column for column in others if column.path in _READ_UNASKED and _is_usable(column)]
    for key, names in _BESIDE.items():
        column = _named(others, names, _is_usable) or next(
            (c for c in others if c.name in names and not c.filled), None
        )
        for keys in reading.fields.values():
            if column and column.path not in _READ_UNASKED and not (key == "history" and "column" in keys):
                keys[key] = column.path
                reading.used.append(column)


def _is_usable(column: Column) -> bool:
    """A system message is a string. All else beside a conversation is a list or an object, or its JSON."""
    if column.name in _BESIDE["system"]:
        return column.holds is Holds.TEXT or not column.filled
    return all(isinstance(one, list | dict) or str(one).lstrip()[:1] in ("[", "{") for one in column.filled)


def _text_pair(answers: list[Column], others: Sequence[Column]) -> Reading:
    """Two strings that start alike are TRL's pair with an implicit prompt."""
    pairs = zip(*(one.values for one in answers), strict=True)
    starts = (os.path.commonprefix([str(one).encode() for one in pair]) for pair in pairs)  # noqa: RUF071 - not paths
    is_text = all(one.holds is Holds.TEXT for one in answers)
    if not (is_text and mostly(len(start) >= _SHORTEST_PROMPT for start in starts)) or _prose_among(others):
        raise UnknownShape("it holds pairs of answers, and no column is known as their prompt")
    fields = {name: {"column": one.path} for name, one in zip(PREFERRING_TEXT.fields, answers, strict=True)}
    return Reading(PREFERRING_TEXT, fields, answers)


def _prose_among(columns: Sequence[Column]) -> list[Column]:
    """Those that hold a record's own words. A list of strings is among them, and its first item is not."""
    names = (*_ABOUT_TEXT, *_LABELS, *_BESIDE["system"])
    own = (one for one in columns if one.last_step not in names and not one.name.startswith("meta"))
    return [one for one in own if one.is_prose and not one.name.endswith(".0")]


def _text_reading(columns: Sequence[Column], is_table: bool) -> Reading | None:
    def is_text(column: Column) -> bool:
        return mostly(isinstance(as_list(value)[0], str) for value in column.filled)

    prose, text = _prose_among(columns), _named(columns, _TEXTS, is_text)
    if messages := next((one for one in columns if one.holds not in (Holds.TEXT, Holds.OTHER)), None):
        raise UnknownShape(f"{messages.path!r} holds messages, in no shape that is known. {_USE_FUNCTION}")
    if text is None or _named(prose, _ASKING):
        prose = prose or [one for one in columns if one.is_prose and one.last_step in ("title", "headline")]
        if nested := next((one for one in prose if one.is_in_list), None):
            path = str(nested.path).rpartition(".0")[0].replace(".0.", ".*.")
            raise UnknownShape(f"its text is in lists. If their items are the records, set `records: {path}.*`")
        if len(prose) > 1:
            raise UnknownShape(f"{' and '.join(repr(one.path) for one in prose)} each hold text")
        if not (text := text or next(iter(prose), None)):
            return None
    others = [one for one in columns if one is not text and "." not in one.name and one.filled]
    label = _named(others, _LABELS) or next((one for one in others if is_table and _has_classes(one)), None)
    if label is None or any(isinstance(value, list | dict) for value in label.values):
        return Reading(PRETRAINING, {"text": {"column": text.path}}, [text])
    return Reading(CLASSIFYING, {"text": {"column": text.path}, "label": {"column": label.path}}, [text, label])


def _has_classes(column: Column) -> bool:
    return column.repeats and len(set(map(str, column.filled))) > 1
