"""A first recipe, drafted from a glance at the data. It is a guess, so its comments say what was chosen, and why."""

import json
import re
from collections.abc import Iterator, Sequence
from statistics import mean
from typing import Any

import yaml

from tokenmill.core.display import some
from tokenmill.core.errors import InputError
from tokenmill.sources.glance import Glance
from tokenmill.sources.readers.paths import find, paths_in

_CHAT_MODEL = "Qwen/Qwen3-0.6B"
_LABEL_NAMES = ("label", "labels", "class", "category", "intent", "sentiment", "topic", "target")
_PROMPTS_AND_ANSWERS = (("prompt", "completion"), ("prompt", "response"), ("question", "answer"))
_MOST_LABELS = 100

Columns = dict[str | int, list[Any]]


def draft(paths: Sequence[str], output: str, name: str, seen: Glance, format: str | None) -> str:
    """The recipe's text. `name` is the file that was `seen`, and `format` the one that the user gave."""
    lines = [f"output: {_yaml(output)}", "sources:", f"  - path: {_yaml(paths[0] if len(paths) == 1 else list(paths))}"]
    if format:
        lines.append(f"    format: {format}")
    elif seen.format == "paragraphs":
        lines.append(_noted("    format: paragraphs", "it looks like prose; `lines` makes each line a record"))
    lines.append(_noted("splits: {dev: 0.01}", "holds out one record in a hundred"))
    return "\n".join([*lines, *_body(name, seen), ""])


def _body(name: str, seen: Glance) -> Iterator[str]:
    if not seen.records:
        return _pretraining()
    columns: Columns = {path: [find(record, path) for record in seen.records] for path in paths_in(seen.records[0])}
    if {"chosen", "rejected"} <= columns.keys():
        return _preferences("prompt" in columns)
    for column, values in columns.items():
        if _mostly(map(_is_conversation, values)):
            return _conversations({"column": column} | {key: key for key in ("system", "tools") if key in columns})
    for pair in _PROMPTS_AND_ANSWERS:
        if set(pair) <= columns.keys():
            return _conversations({"columns": list(pair)})
    texts = {column: values for column, values in columns.items() if _mostly(isinstance(one, str) for one in values)}
    if not texts:
        raise InputError(
            f"{name}: no column holds text; they are {some([repr(column) for column in columns]) or 'none'}. "
            "Write this recipe by hand: docs/recipe.md has the keys."
        )
    text = max(texts, key=lambda column: (str(column).lower() == "text", mean(len(str(one)) for one in texts[column])))
    others = {column: values for column, values in columns.items() if column != text and "." not in str(column)}
    label = next((column for column in others if str(column).lower() in _LABEL_NAMES), None)
    if label is None and seen.format in ("csv", "tsv"):
        label = next((column for column, values in others.items() if _repeats(values)), None)
    if label is not None and any(isinstance(value, list | dict) for value in others[label]):
        label = None
    unused = [repr(column) for column in others if column != label]
    fields = ["fields:", _noted(f"  text: {_yaml({'column': text})}", f"not read: {some(unused)}" if unused else "")]
    return _pretraining(fields) if label is None else _classification(fields, label)


def _pretraining(fields: Sequence[str] = ()) -> Iterator[str]:
    yield _noted("clean: {dedup: true}", "drops exact copies; `process` adds filters")
    yield from fields
    yield _noted("tokenizer: {kind: bpe}", "trained on this text; or {pretrained: openai-community/gpt2}")
    yield _noted("layout: {kind: stream, length: 1024}", "the documents, joined and cut into rows")


def _classification(fields: Sequence[str], label: str | int) -> Iterator[str]:
    yield from fields
    yield _noted(f"  label: {_yaml({'kind': 'label', 'column': label})}", "remove it to train on the text alone")
    yield _noted("tokenizer: {kind: bpe}", "trained on this text; or {pretrained: YOUR/MODEL}")
    yield _noted("layout: {kind: buckets}", "a record in each row, and batches of like lengths")


def _conversations(keys: dict[str, Any]) -> Iterator[str]:
    yield "fields:"
    yield _noted(f"  messages: {_yaml({'kind': 'chat', **keys})}", "only the assistant's turns are trained")
    yield _chat_tokenizer()
    yield _noted("layout: {kind: pack, length: 8192}", "whole conversations; a longer one is dropped, and counted")


def _preferences(has_prompt: bool) -> Iterator[str]:
    yield "fields:"
    for name in ("chosen", "rejected"):
        yield f"  {name}: {_yaml({'kind': 'chat', 'columns': ['prompt'] * has_prompt + [name], 'loss': 'last'})}"
    yield _chat_tokenizer()
    yield _noted("layout: {kind: records}", "a pair in each row")


def _chat_tokenizer() -> str:
    return _noted(f"tokenizer: {{pretrained: {_CHAT_MODEL}}}", "name the model that you will train")


def _is_conversation(value: object) -> bool:
    """A table holds a list as its JSON."""
    if isinstance(value, str):
        return bool(re.match(r'\s*\[\s*\{.*"(role|from)"\s*:', value[:1000], re.DOTALL))
    return isinstance(value, list) and any(isinstance(one, dict) and one.keys() & {"role", "from"} for one in value)


def _mostly(flags: Iterator[bool]) -> bool:
    return mean(map(int, flags)) > 0.5


def _repeats(values: Sequence[object]) -> bool:
    return 2 <= len(set(map(str, values))) <= min(_MOST_LABELS, len(values) // 3)


def _noted(line: str, comment: str) -> str:
    return f"{line:<38}  # {comment}" if comment else line


def _yaml(value: object) -> str:
    """On one line. A name that YAML would have to fold is written as JSON, which YAML reads too."""
    text = yaml.safe_dump([value], default_flow_style=True, width=1 << 30, allow_unicode=True, sort_keys=False).strip()
    return text[1:-1] if text.isprintable() else json.dumps(value)
