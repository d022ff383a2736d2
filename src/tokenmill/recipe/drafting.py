"""The text of a first recipe. Its comments say what was chosen and why, and what is left unread."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import yaml

from tokenmill.core.settings import SourceColumn
from tokenmill.recipe.shapes import PRETRAINING, Keys
from tokenmill.recipe.survey import Group

_MOST_CARRIED = 4
_WIDTH = 110


@dataclass(frozen=True)
class Draft:
    """Each of the `groups` is a source, with its `paths`. `format` is the one that the user gave."""

    output: str
    groups: Sequence[Group]
    paths: Sequence[Sequence[str]]
    format: str | None
    left_out: Sequence[str]
    bad_records: str | None = None
    """Why some records are to be skipped, if any are."""

    def text(self) -> str:
        return "".join(f"{line}\n" for line in self._lines())

    def _lines(self) -> Iterator[str]:
        task, fields = self.groups[0].reading.task, [group.reading.fields for group in self.groups]
        ids = (column for group in self.groups for finding in group.findings for column in finding.to_carry)
        carried = list(dict.fromkeys(ids))[:_MOST_CARRIED]
        are_alike = fields.count(fields[0]) == len(fields)
        yield f"output: {_yaml(self.output)}"
        yield "sources:"
        for group, paths in zip(self.groups, self.paths, strict=True):
            yield from self._source(group, paths, {} if are_alike else group.reading.fields, carried)
        yield from _comment("  ", "left out, for having no text", self.left_out)
        if not self.groups[0].split:
            yield _noted("splits: {dev: 0.01}", "holds out one record in a hundred")
        if carried:
            yield _noted(f"carry: {_yaml(carried)}", "kept with each record, for `trace` and `find`")
        if self.bad_records:
            yield from _comment("", "bad records are dropped, and listed", [self.bad_records])
            yield "clean: {bad_records: skip}"
        if task is PRETRAINING:
            yield _noted("process: [dedup]", "drops exact copies; filters go here too")
        shared = {name: keys | (fields[0][name] if are_alike else {}) for name, (keys, _) in task.fields.items()}
        if shared != {"text": {}}:
            yield "fields:"
            for name, (_, comment) in task.fields.items():
                yield from _field("  ", name, shared[name], comment)
        for key, (value, comment) in (("tokenizer", task.tokenizer), ("layout", task.layout)):
            yield _noted(f"{key}: {_yaml(value)}", comment)

    def _source(
        self, group: Group, paths: Sequence[str], fields: dict[str, Keys], carried: Sequence[SourceColumn]
    ) -> Iterator[str]:
        yield f"  - path: {_yaml(paths[0] if len(paths) == 1 else list(paths))}"
        keys = {"split": group.split, "format": self.format, **group.findings[0].options}
        yield from (f"    {key}: {_yaml(value)}" for key, value in keys.items() if value is not None)
        if not self.format and all(finding.is_prose for finding in group.findings):
            yield _noted("    format: paragraphs", "it looks like prose; `lines` makes each line a record")
        if any(fields.values()):
            yield "    fields:"
            yield from (line for name, own in fields.items() if own for line in _field("      ", name, own))
        unread = dict.fromkeys(column for finding in group.findings for column in finding.unread(carried))
        yield from _comment("    ", "not read", list(map(repr, unread)))


def _field(indent: str, name: str, keys: Keys, comment: str = "") -> Iterator[str]:
    """On one line, unless it has turns."""
    if "turns" not in keys:
        yield _noted(f"{indent}{name}: {_yaml(keys)}", comment)
        return
    yield _noted(f"{indent}{name}:", comment)
    yield from (f"{indent}  {key}: {_yaml(value)}" for key, value in keys.items() if key != "turns")
    yield f"{indent}  turns:"
    yield from (f"{indent}    - {role}: {json.dumps(text)}" for turn in keys["turns"] for role, text in turn.items())


def _comment(indent: str, title: str, items: Sequence[str]) -> list[str]:
    """No name of a file or a column can end it."""
    text = ", ".join(item if item.isprintable() else repr(item) for item in items)
    lines = textwrap.wrap(f"{title}: {text}", _WIDTH, break_long_words=False, break_on_hyphens=False) if items else []
    return [f"{indent}# {line}" for line in lines]


def _noted(line: str, comment: str) -> str:
    return f"{line:<38}  # {comment}" if comment else line


def _yaml(value: object) -> str:
    """On one line. A name that YAML would have to fold is written as JSON, which YAML reads too."""
    text = yaml.safe_dump([value], default_flow_style=True, width=1 << 30, allow_unicode=True, sort_keys=False).strip()
    return text[1:-1] if text.isprintable() else json.dumps(value)
