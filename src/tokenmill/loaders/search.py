"""Finding records in a release, by their text or by a carried column. It reads every shard, and builds no index."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tokenmill.core.display import excerpt, shorten
from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Ragged, offsets_of
from tokenmill.core.storage.arrays import unpack
from tokenmill.core.threads import in_threads
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.spelling import Pattern, Speller
from tokenmill.loaders.unfilling import Unfilling
from tokenmill.shards.index import Shard, carried_in
from tokenmill.shards.layouts.plan import Plan
from tokenmill.shards.release_folders import Located
from tokenmill.tokenizers.base import Files, utf8
from tokenmill.tokenizers.kinds import load_tokenizer

_AROUND = 60
"""The characters of context on each side of a match."""


@dataclass(frozen=True, eq=False)
class Stretches:
    """One column's ids as runs of consecutive tokens, each of one of a shard's `documents`.

    A document is one run, unless rows in its middle were left out for having no loss.
    """

    tokenizer: str
    ids: Ragged
    documents: Array


@dataclass(frozen=True, eq=False)
class ShardRecords:
    """The records of one shard, which are numbered as its plan's documents. Files are read when they are needed."""

    shards: Shards
    shard: Shard
    first_row: int
    search: "Search"

    @cached_property
    def _plan(self) -> Plan:
        return Plan.from_arrays(unpack(self.shards.checked(self.shard.plan)))

    @cached_property
    def _origins(self) -> dict[str, Array]:
        return unpack(self.shards.checked(self.shard.origins))

    @cached_property
    def _span_rows(self) -> Array:
        return np.repeat(np.arange(len(self._plan)), np.diff(self._plan.offsets))

    @cached_property
    def _spans(self) -> tuple[Array, Array]:
        """The plan's spans in the order of documents and tokens, and the document of each."""
        order = np.lexsort((self._plan.start, self._plan.document))
        return order, self._plan.document[order]

    def __len__(self) -> int:
        return len(self._origins["line"])

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """For each record, the number of its file in the list of inputs, and its line."""
        origins, first = self._origins, self.shard.part
        later = origins.get("part", np.zeros(1, np.int64)).astype(np.int64)  # only a merged shard has any
        parts = self.search.inputs["parts"][first : first + int(later.max()) + 1]
        pieces = offsets_of(np.array([len(part) for part in parts]))[later] + origins["piece"]
        files, first_lines = np.array([piece for part in parts for piece in part])[pieces].T
        return files, first_lines + origins["line"].astype(np.int64)

    def rows(self, document: int) -> list[int]:
        order, documents = self._spans
        start, stop = documents.searchsorted([document, document + 1])
        return sorted(set((self.first_row + self._span_rows[order[start:stop]]).tolist()))

    @cached_property
    def carried(self) -> Callable[[int], dict[str, Any]]:
        return carried_in(self._origins)

    @cached_property
    def stretches(self) -> list[Stretches]:
        manifest, rows = self.shards.manifest, self.shards.whole(self.shard)
        tokenizers = manifest.field_tokenizers
        if manifest.layout.row_length and tokenizers:
            joined = self._joined(next(iter(tokenizers.values())), np.asarray(rows["input_ids"]))
            return [self._unfilled(joined, reversed(tokenizers))]
        return [
            self._unfilled(Stretches(tokenizer, ids, self._plan.document), [field])
            for field, tokenizer in tokenizers.items()
            if isinstance(ids := rows[field], Ragged)
        ]

    def _unfilled(self, stretches: Stretches, fields: Iterable[str]) -> Stretches:
        for field in fields:
            if unfilling := self.search.unfillings.get((self.shard.source, field)):
                stretches = replace(stretches, ids=unfilling(stretches.ids))
        return stretches

    def _joined(self, tokenizer: str, table: Array) -> Stretches:
        """Undo the layout: put each document's spans in order, without the tokens that windows repeat."""
        plan, (order, documents) = self._plan, self._spans
        before = offsets_of(plan.length)
        places = self._span_rows * table.shape[1] + before[:-1] - before[plan.offsets[self._span_rows]]
        places, starts, lengths = places[order], plan.start[order], plan.length[order]
        overlaps = np.append(-1, np.where(np.diff(documents) == 0, (starts + lengths)[:-1] - starts[1:], -1))
        repeated = np.clip(overlaps, 0, lengths)
        places, lengths = places + repeated, lengths - repeated
        offsets = offsets_of(lengths)
        # Spans that are neighbours in the table move as one, so a stream is a single copy.
        runs = np.flatnonzero(np.append(True, np.diff(places) != lengths[:-1]))
        ids = Ragged.from_spans(table.reshape(-1), places[runs], np.diff(offsets[runs], append=offsets[-1])).values
        firsts = np.flatnonzero(overlaps < 0)
        return Stretches(tokenizer, Ragged(ids, np.append(offsets[firsts], len(ids))), documents[firsts])

    def texts(self, document: int) -> list[bytes]:
        """A record's text in each field, as the rows spell it."""
        return [
            self.search.spellers[some.tokenizer].spell(some.ids[number])
            for some in self.stretches
            for number in range(*some.documents.searchsorted([document, document + 1]))
        ]

    def holding(self, patterns: Mapping[str, Pattern]) -> dict[int, str]:
        """The documents that hold a text, each with the words around its first match."""
        found: dict[int, str] = {}
        for some in self.stretches:
            pattern = patterns[some.tokenizer]
            for number, text in pattern.matches(some.ids):
                found.setdefault(int(some.documents[number]), _context(text, text.index(pattern.text), pattern.text))
        return dict(sorted(found.items()))


def _context(text: bytes, at: int, match: bytes = b"") -> str:
    reach = 16 * _AROUND  # bytes, so that a long record is not decoded whole
    before, rest = (
        str(some, "utf-8", "ignore") for some in (text[max(at - reach, 0) : at], text[at:][: len(match) + reach])
    )
    length = len(str(match, "utf-8", "ignore")) + min(len(before), _AROUND) + _AROUND
    return excerpt(before + rest, max(len(before) - _AROUND, 0), length)


class Search:
    """The records of all the splits of one release."""

    def __init__(self, release: Located) -> None:
        self.folder, self.manifest = release.folder, release.manifest
        self._splits = [Shards(self.folder, self.manifest, name) for name in self.manifest.splits]
        self.inputs = json.loads(bytes(self._splits[0].checked(self.manifest.inputs)))

    @cached_property
    def spellers(self) -> dict[str, Speller]:
        """By the name of each tokenizer."""
        return {name: Speller(load_tokenizer(self._files_of(name))) for name in self.manifest.tokenizers}

    def _files_of(self, tokenizer: str) -> Files:
        files = self.manifest.tokenizers[tokenizer].files
        return {suffix: bytes(self._splits[0].checked(file)) for suffix, file in files.items()}

    @cached_property
    def unfillings(self) -> dict[tuple[int, str], Unfilling]:
        """For each field with `fim`, by the number of a source and its name."""
        recipe, found = self.manifest.recipe, {}
        for number, source in enumerate(recipe.get("sources", ())):
            for name, tokenizer in self.manifest.field_tokenizers.items():
                field = recipe["fields"].get(name, {}) | (source.get("fields") or {}).get(name, {})
                if field.get("fim"):
                    found[number, name] = Unfilling(field, self.spellers[tokenizer], self._files_of(tokenizer))
        return found

    def shards(self) -> Iterator[ShardRecords]:
        for shards in self._splits:
            first_row = 0
            for shard in shards.split.shards:
                yield ShardRecords(shards, shard, first_row, self)
                first_row += shard.rows

    def as_loaded(self, text: str) -> str:
        """The text in the Unicode form that loading gave the records."""
        form = self.manifest.recipe.get("clean", {}).get("normalize")
        return unicodedata.normalize(form, text) if form else text

    def patterns(self, text: str) -> dict[str, Pattern]:
        return {name: Pattern.of(self.as_loaded(text), speller) for name, speller in self.spellers.items()}

    def is_exact(self, text: str) -> bool:
        """Whether only this very text is matched. Otherwise so is any other that a tokenizer spells alike."""
        return all(one.is_exact and one.keeps(self.as_loaded(text)) for one in self.spellers.values())

    def notes(self, text: str) -> list[str]:
        if self.is_exact(text):
            return []
        texts = (str(one.text, "utf-8", "replace") for one in self.patterns(text).values())
        spelt = dict.fromkeys(repr(shorten(one, 2 * _AROUND)) for one in texts)
        return [
            "this dataset's tokenizer does not decode exactly, so texts were compared as it spells them. "
            f"It spells this one as {' and '.join(spelt)}."
        ]

    def find(self, text: str | None, where: Mapping[str, object] = {}) -> Iterator[dict[str, Any]]:
        """The kept records that hold the text, if one is given, and have all the values of `where`."""
        self._check(text, where)
        patterns = None if text is None else self.patterns(text)
        if patterns and not any(pattern.text for pattern in patterns.values()):
            raise InputError(f"This dataset's tokenizer leaves nothing of {text!r:.80}. Give a text with more in it.")

        def search(records: ShardRecords) -> list[dict[str, Any]]:
            def is_wanted(document: int) -> bool:
                return not where or _has_values(records.carried(document), where)

            if patterns is None:
                wanted = filter(is_wanted, range(len(records)))
                found = {one: _context(b"\n".join(records.texts(one)), 0) for one in wanted}
            else:
                found = {one: context for one, context in records.holding(patterns).items() if is_wanted(one)}
            return [self._described(records, document, context) for document, context in found.items()]

        return (record for some in in_threads(search, self.shards()) for record in some)

    def _check(self, text: str | None, where: Mapping[str, object]) -> None:
        if text is None and not where:
            raise InputError("There is nothing to look for. Give a text, or --where COLUMN=VALUE.")
        if text is not None and not utf8(text):
            raise InputError("The text is empty, so every record holds it. Give the text to look for.")
        carried = list(map(str, self.manifest.recipe.get("carry") or ()))
        if absent := [column for column in where if column not in carried]:
            has = f"It carries {', '.join(carried)}" if carried else "It carries none"
            raise InputError(
                f"{self.folder}: its records have no column {absent[0]!r}. {has}. "
                "Add the column to the recipe's `carry`, and run again."
            )

    def _described(self, records: ShardRecords, document: int, context: str) -> dict[str, Any]:
        file, line = (int(column[document]) for column in records.places)
        name = self.inputs["files"][file]["name"]
        own = {"file": name, "line": line, "split": records.shards.name, "rows": records.rows(document)}
        return own | records.carried(document) | {"context": context}


def _has_values(carried: Mapping[str, Any], where: Mapping[str, object]) -> bool:
    return all(_equals(carried[column], wanted) for column, wanted in where.items())


def _equals(value: object, wanted: object) -> bool:
    """A command line gives only strings, so "3" is also the number, and "true" the boolean. A list has its items."""
    if isinstance(value, list) and any(_equals(item, wanted) for item in value):
        return True
    if isinstance(wanted, str) and not isinstance(value, str):
        try:
            wanted = json.loads(wanted)
        except (ValueError, RecursionError):
            return False
    return value == wanted and isinstance(value, bool) == isinstance(wanted, bool)
