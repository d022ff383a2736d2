"""A rule set with `languages`. Each record is measured and judged by the entry for its `language` column.

Two helpers do that. The first measures, and no threshold is in its key. The second is cheap, and holds each measure
against its record's own bound.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from pydantic import InstanceOf

from tokenmill.core.blocks import Block, Fold, Quoted, Table
from tokenmill.core.display import plural, share, shorten
from tokenmill.core.ragged import Array, Texts
from tokenmill.engine.keys import key_of, library_version
from tokenmill.operators.base import Operator
from tokenmill.operators.cells import each_cell
from tokenmill.operators.columns import TEXT, Batch, Cell, ColumnName, Columns, Rule
from tokenmill.operators.evidence import COST, Evidence, Passage, Tally
from tokenmill.operators.quality.codes import Tag, best_match, tag_of
from tokenmill.operators.quality.splitters import ENGLISH, Splitter, splitter_for_script
from tokenmill.operators.sections import dropped_samples

LANGUAGE = Cell("language", required=True, key="languages")
NO_RULES = Rule(".no_rules", max=0, name="no_rules", shows_value=False)
_UNBROKEN = -1
"""A rule's column has the measure of each record that breaks it, and this for the others. No measure is negative."""
_GIVEN, _DROPPED = "given in ", "dropped in "
_MOST_SHOWN = 20


class Rules(Protocol):
    """A rule set without `languages`."""

    def rules(self) -> Sequence[Rule]: ...
    def all_rules(self) -> Sequence[Rule]: ...
    def measured(self) -> Sequence[str]: ...
    def keyed(self) -> dict[str, Any]: ...
    def columns_of(self, fields: Sequence[Texts], splitter: Splitter) -> Columns: ...
    def rewritten(self, fields: Sequence[Texts], splitter: Splitter) -> Sequence[Texts]: ...


class Entry(NamedTuple):
    tag: Tag
    rules: Rules

    @property
    def splitter(self) -> Splitter:
        return ENGLISH if self.tag.is_english else splitter_for_script(self.tag.likely_script)


class Rulebook(NamedTuple):
    """The entries by their codes. What depends on all is worked out once, since there can be two thousand."""

    entries: Mapping[str, Entry]
    columns: tuple[str, ...]
    rule_names: tuple[str, ...]
    measures_key: str
    bounds_key: str

    @classmethod
    def of(cls, entries: Mapping[str, Entry]) -> Self:
        entries = dict(sorted(entries.items()))
        libraries = sorted({"langcodes", *filter(None, (entry.splitter.library for entry in entries.values()))})
        versions = list(map(library_version, libraries))
        measures = {code: entry.rules.keyed() for code, entry in entries.items()}
        bounds = {code: [(r.name, r.min, r.max) for r in entry.rules.rules()] for code, entry in entries.items()}
        in_use = {name for rules in bounds.values() for name, _, _ in rules}
        names = dict.fromkeys(rule.name for entry in entries.values() for rule in entry.rules.all_rules())
        columns = dict.fromkeys(column for entry in entries.values() for column in entry.rules.measured())
        rule_names = tuple(name for name in names if name in in_use)
        return cls(entries, tuple(columns), rule_names, key_of(measures, versions), key_of(bounds, versions))

    def rules(self) -> list[Rule]:
        return [NO_RULES, *(Rule(_verdict(name), max=_UNBROKEN, name=name) for name in self.rule_names)]

    def code_for(self, language: object) -> str | None:
        """The code of the entry for a cell of the column."""
        if not isinstance(language, str) or (tag := tag_of(language)) is None:
            return None
        if language in self.entries:
            return language
        return best_match(tag, ((code, entry.tag) for code, entry in self.entries.items()))

    def groups(self, languages: Texts) -> Iterator[tuple[Entry, Array]]:
        """Each entry that some of these records have, and their rows."""
        codes = list(self.entries)
        numbers = each_cell(languages, lambda cell: codes.index(code) if (code := self.code_for(cell)) else -1, int)
        for number in np.unique(numbers[numbers >= 0]).tolist():
            yield self.entries[codes[number]], np.flatnonzero(numbers == number)

    def rewritten(self, fields: Sequence[Texts], languages: Texts) -> list[Texts]:
        """The fields as each record's entry leaves them."""
        places, filled, pieces = np.arange(len(languages)), len(languages), [fields]
        for entry, rows in self.groups(languages):
            pieces.append(entry.rules.rewritten([texts.take(rows) for texts in fields], entry.splitter))
            places[rows], filled = filled + np.arange(len(rows)), filled + len(rows)
        return [Texts.join(field).take(places) for field in zip(*pieces, strict=True)]


def _verdict(rule_name: str) -> str:
    return f".breaks_{rule_name}"


class _Helper(Operator):
    book: InstanceOf[Rulebook]

    def key(self) -> str:
        return key_of(type(self).__name__, self.keyed())


class MeasureByLanguage(_Helper):
    version = 1

    def keyed(self) -> dict[str, Any]:
        return {"version": self.version, "entries": self.book.measures_key}

    def reads(self) -> list[ColumnName]:
        return [TEXT, LANGUAGE]

    def writes(self) -> tuple[str, ...]:
        return self.book.columns

    def compute(self, batch: Batch) -> Columns:
        columns = {name: np.zeros(len(batch)) for name in self.book.columns}
        for entry, rows in self.book.groups(batch[LANGUAGE]):
            fields = batch.fields if len(rows) == len(batch) else [texts.take(rows) for texts in batch.fields]
            measured = entry.rules.columns_of(fields, entry.splitter)
            for name in entry.rules.measured():
                columns[name][rows] = np.asarray(measured[name])
        return columns


class JudgeByLanguage(_Helper):
    version = 1
    stage = "select"
    cheap = True

    def keyed(self) -> dict[str, Any]:
        return {"version": self.version, "entries": self.book.bounds_key}

    def reads(self) -> list[ColumnName]:
        return [LANGUAGE, *self.book.columns]

    def writes(self) -> list[str]:
        return [rule.column for rule in self.book.rules()]

    def compute(self, batch: Batch) -> Columns:
        measured = {name: batch[name] for name in self.book.columns}
        columns = {_verdict(name): np.full(len(batch), _UNBROKEN, np.float64) for name in self.book.rule_names}
        no_rules = np.ones(len(batch), np.uint8)
        for entry, rows in self.book.groups(batch[LANGUAGE]):
            no_rules[rows] = 0
            for rule in entry.rules.rules():
                values = measured[rule.column][rows]
                broken = (values < (rule.min or 0)) | (values > (np.inf if rule.max is None else rule.max))
                columns[_verdict(rule.name)][rows[broken]] = values[broken]
        return {**columns, NO_RULES.column: no_rules}


def tally_languages(passage: Passage) -> Tally:
    names = each_cell(passage.read(LANGUAGE), lambda cell: shorten(cell, 30) if isinstance(cell, str) else "", object)
    dropped = [passage.dropped(mask.reason) for mask in passage.part.masks[passage.visit.first_mask :]]
    return Tally(_GIVEN + names[passage.reaching()]) + Tally(_DROPPED + names[np.concatenate(dropped)])


def language_blocks(book: Rulebook, evidence: Evidence) -> Iterator[Block]:
    """What each rule dropped, what each language lost, and some of the records."""
    counts = {rule.name: evidence.dropped(reason) for reason, rule in evidence.rules.items()}
    caption = f"{evidence.kind} was given {plural(evidence.given, 'record')}. Each goes for the first rule it breaks."
    by_rule = [(Quoted(rule.name), *evidence.cost(reason)) for reason, rule in evidence.rules.items()]
    yield Table(["Rule", *COST], by_rule, caption)
    given = {key.removeprefix(_GIVEN): count for key, count in evidence.tally.items() if key.startswith(_GIVEN)}
    rows = []
    for name in sorted(given, key=lambda name: (-given[name], name))[:_MOST_SHOWN]:
        lost, entry = evidence.tally[_DROPPED + name], book.code_for(name) or "none"
        rows.append((Quoted(name or "null"), Quoted(entry), given[name], lost, share(lost, given[name])))
    others = f"The {_MOST_SHOWN} commonest of {len(given):,}." if len(given) > _MOST_SHOWN else ""
    yield Table(["Language", "entry", "records", "dropped", "share"], rows, others)
    for reason, rule in evidence.rules.items():
        if (samples := dropped_samples(evidence.for_chart(), reason)).texts:
            yield Fold(f"{rule.name}: {counts[rule.name]:,} dropped", [samples])
