"""What the sets of quality rules share. One pass measures a text for all the rules, and each rule bounds a column."""

import unicodedata
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, ValidationError, model_validator

from tokenmill.core.blocks import Block, Fold, Quoted, Section, Table
from tokenmill.core.display import plural, share
from tokenmill.core.errors import InputError, nearest, require
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.settings import Location
from tokenmill.core.storage.urls import redact
from tokenmill.engine.keys import key_of, library_version
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import TEXT, Batch, ColumnName, Columns, Rule, joined
from tokenmill.operators.evidence import COST, Evidence, Passage, Tally
from tokenmill.operators.quality.by_language import (
    LANGUAGE,
    Entry,
    JudgeByLanguage,
    MeasureByLanguage,
    Rulebook,
    language_blocks,
    tally_languages,
)
from tokenmill.operators.quality.codes import Tag, tag_of
from tokenmill.operators.quality.english import foreign_weights
from tokenmill.operators.quality.fineweb2 import Published, read_folder
from tokenmill.operators.quality.splitters import ENGLISH, Splitter
from tokenmill.operators.sections import Measured, dropped_samples, histogram

Limit = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)] | None
Share = Annotated[float, Field(ge=0, le=1, strict=True)] | None
"""Thresholds. None turns a rule off."""

FOREIGN = ".not_english"
"""Each record's `foreign_weights`."""
_FOREIGN_SHARE = 0.05
"""Lists and tables pass for another language too, and they are fewer than this in English web text."""


@dataclass(frozen=True, kw_only=True)
class QualityRule(Rule):
    """A rule whose `name` is the reason that datatrove gives."""

    setting: str | None = None
    """The key that sets its bound. A rule that only asks whether something is there has none."""
    log: bool = False
    """Whether its chart has a logarithmic axis."""
    needs_english: bool = False
    """Whether good text in some other languages breaks it."""

    def describe(self) -> str:
        """What it keeps, such as `≤ 0.3 (dup_line_frac)`."""
        if self.setting is None:
            return "texts without it" if self.min is None else "texts that are not"
        bound = f"≤ {self.max:g}" if self.min is None else f"≥ {self.min:g}"
        return f"{bound} ({self.setting})"


class RuleSet(Operator):
    """An operator that drops a record for the first of several rules that it breaks.

    With `languages`, helpers do its work, with a copy of it for each language. See `by_language.py`.
    """

    fineweb2: ClassVar[Published]

    languages: dict[str, dict[str, Any] | None] | Location | None = None
    _book: Rulebook | None = None

    @abstractmethod
    def all_rules(self) -> Sequence[QualityRule]:
        """Its rules in order, with those that are turned off by having no bound."""

    def measure(self, texts: Texts, splitter: Splitter = ENGLISH) -> dict[str, Array]:
        """The columns that the rules name, without the dot."""
        raise NotImplementedError

    def measured(self) -> list[str]:
        """The names of the columns of numbers that `columns_of` gives."""
        return list(dict.fromkeys(rule.column for rule in self.all_rules()))

    def columns_of(self, fields: Sequence[Texts], splitter: Splitter) -> Columns:
        return {f".{name}": values for name, values in self.measure(joined(fields), splitter).items()}

    def rewritten(self, fields: Sequence[Texts], splitter: Splitter) -> Sequence[Texts]:
        return fields

    @property
    def splitter(self) -> Splitter:
        """The one that it uses without `languages`."""
        return ENGLISH

    def check_beyond_english(self) -> None:
        """Raises a ValueError if no text in another language could pass with these keys."""

    @model_validator(mode="after")
    def _has_valid_entries(self) -> Self:
        if self.languages is not None and not self.languages:
            raise ValueError("languages is empty. Give keys for each language, or a folder of FineWeb-2's files")
        if isinstance(self.languages, dict):
            for code, keys in self.languages.items():
                try:
                    self._with(keys or {})
                except ValueError as error:
                    raise ValueError(f"languages.{code}: {error}") from None
        return self

    def _with(self, keys: Mapping[str, Any]) -> Self:
        """The rule set for one language: its own keys, under those of the entry."""
        own = {key: value for key, value in self if key not in {*Operator.model_fields, "kind", "languages"}}
        if (unknown := next((key for key in keys if key not in own), None)) is not None:
            hint = f"Did you mean {meant}?" if (meant := nearest(unknown, own)) else f"It has {', '.join(own)}"
            raise ValueError(f"{unknown} is no key of an entry of {self.kind_name}. {hint}")
        try:
            return self.model_validate({**own, **keys})
        except ValidationError as error:
            first = error.errors()[0]
            problem = first["msg"].removeprefix("Value error, ")
            raise ValueError(": ".join([*map(str, first["loc"][:1]), problem])) from None

    def resolve(self, context: Context) -> Self:
        resolved, splitters = self.model_copy(), [self.splitter]
        if self.languages is not None:
            require("language", "langcodes", purpose="The key languages")
            entries = self._entries(context.base)
            splitters = [entry.splitter for entry in entries.values()]
        for library in sorted({splitter.library for splitter in splitters if splitter.library}):
            require("language", library, purpose="Splitting a script that has no spaces")
        if self.languages is not None:
            resolved._book = Rulebook.of(entries)
        return resolved

    def _entries(self, base: str) -> dict[str, Entry]:
        if isinstance(self.languages, str):
            given = list(read_folder(self.languages, base, self.fineweb2))
        else:
            given = [(f"languages.{code}", code, keys or {}) for code, keys in (self.languages or {}).items()]
        entries: dict[str, Entry] = {}
        for place, code, keys in given:
            try:
                if (tag := tag_of(code)) is None:
                    raise ValueError(f"{code!r:.40} is no language's code. Give one such as de or deu_Latn")
                entries[code] = Entry(tag, rules := self._with(keys))
                if not tag.is_english:
                    rules.check_beyond_english()
            except ValueError as error:
                raise InputError(f"{place}: {error}") from None
        if not any(entry.tag.is_english for entry in entries.values()):
            entries["en"] = Entry(Tag("en", None, "Latn"), self._with({}))
        return entries

    def contents(self) -> dict[str, str]:
        if self._book and isinstance(self.languages, str):
            return {redact(self.languages): key_of(self._book.measures_key, self._book.bounds_key)}
        return {}

    def helpers(self) -> list[Operator]:
        return [MeasureByLanguage(book=self._book), JudgeByLanguage(book=self._book)] if self._book else []

    def reads(self) -> list[ColumnName]:
        return [TEXT] if self.languages is None else [TEXT, LANGUAGE]

    def writes(self) -> list[str]:
        return [*self.measured(), FOREIGN] if self.languages is None else []

    def compute(self, batch: Batch) -> Columns:
        return {**self.columns_of(batch.fields, self.splitter), FOREIGN: foreign_weights(batch.fields)}

    def rules(self) -> Sequence[Rule]:
        return self._book.rules() if self._book else self._own_rules()

    def _own_rules(self) -> list[QualityRule]:
        return [rule for rule in self.all_rules() if (rule.min, rule.max) != (None, None)]

    def keyed(self) -> dict[str, Any]:
        keyed = super().keyed() | {"unicode": unicodedata.unidata_version}
        del keyed["languages"]
        if self._book:
            return keyed | {"entries": self._book.measures_key}
        return keyed | ({"splitter": library_version(library)} if (library := self.splitter.library) else {})

    def tally(self, passage: Passage) -> Tally:
        if self._book:
            return tally_languages(passage)
        if not self.splitter.is_english:
            return Tally()
        return Tally({FOREIGN: int(passage.read(FOREIGN)[passage.reaching()].clip(0).sum())})

    def notes(self, evidence: Evidence) -> Iterator[str]:
        given = evidence.given
        if (foreign := min(evidence.tally[FOREIGN], given)) > _FOREIGN_SHARE * given:
            yield (
                f"The rules of {evidence.name} are meant for English, but about {foreign:,} of its "
                f"{plural(given, 'record')} ({share(foreign, given)}) look like other text, which they "
                f"misjudge. Put a `language` operator before {evidence.recipe_key}, or give it `sources`. With "
                "`languages`, it has rules for each language."
            )

    def section(self, evidence: Evidence) -> Section:
        if self._book:
            return Section(evidence.section_key, f"Rules: {evidence.name}", list(language_blocks(self._book, evidence)))
        rows, folds = [], []
        for rule in self._own_rules():
            count, *_ = cost = evidence.cost(rule.reason(evidence.name))
            rows.append((Quoted(rule.name), Quoted(rule.describe()), *cost))
            if blocks := list(_blocks_of(rule, evidence)):
                folds.append(Fold(f"{rule.name}: {count:,} dropped", blocks, minor=not count))
        caption = (
            f"{evidence.kind} was given {plural(evidence.given, 'record')}. Each goes for the first rule it breaks."
        )
        table = Table(["Rule", "keeps", *COST], rows, caption)
        return Section(evidence.section_key, f"Rules: {evidence.name}", [table, *folds])


def _blocks_of(rule: QualityRule, evidence: Evidence) -> Iterator[Block]:
    reason = rule.reason(evidence.name)
    if rule.setting is None:
        if (samples := dropped_samples(evidence.for_chart(), reason)).texts:
            yield samples
        return
    measured = []
    for passage in evidence.for_chart():
        rows = passage.reaching(reason)
        measured.append(Measured(passage, rows, passage.read(rule.column)[rows]))
    caption = evidence.scope_of_chart(sum(len(some.rows) for some in measured))
    yield from histogram(measured, rule, rule.column.removeprefix(".").replace("_", " "), caption, log=rule.log)
