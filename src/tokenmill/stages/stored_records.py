"""What the stores hold of the records that a release was built from, for `forget` to look through.

That is each part as it was loaded. Where its text was not kept, the store still has its ids, which are decoded.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from pydantic import ValidationError

from tokenmill.core.errors import DamagedError
from tokenmill.core.hashing import hash_records
from tokenmill.core.ragged import Texts
from tokenmill.core.storage.columns import RaggedColumn
from tokenmill.core.storage.folder import File, Folder
from tokenmill.core.storage.store import RECEIPTS, Store
from tokenmill.core.threads import in_threads
from tokenmill.loaders.spelling import Speller
from tokenmill.operators.forgotten import Traces
from tokenmill.recipe.schema import Schema
from tokenmill.releases.gc import needed_by_steps
from tokenmill.releases.holdings import Batch, Holdings
from tokenmill.releases.listing import read_published
from tokenmill.shards.manifest import read_manifest
from tokenmill.stages.encode import Encode
from tokenmill.stages.load import Loaded, StoredPart, View
from tokenmill.stages.parts import Encoded

T = TypeVar("T")


class StoredRecords:
    """Those of any output's release. The `schema` is that of the recipe which forgets, and may not be its own."""

    def __init__(self, output: Folder, release: str, stores: Sequence[Folder], schema: Schema) -> None:
        self._output, self._release, self._schema = output, release, schema
        self._parts: list[tuple[Store, StoredPart]] = []
        self._ids: list[tuple[Store, RaggedColumn]] = []
        self._is_of_other_version = False
        for store in (Store(folder, output) for folder in stores):
            for path in needed_by_steps(store, read_published(output, release).steps):
                receipt = store.receipt(path.rpartition("/")[2]) if path.startswith(RECEIPTS) else None
                try:
                    if receipt and isinstance(receipt.result, dict) and "parts" in receipt.result:
                        self._parts += [(store, part) for part in Loaded.model_validate(receipt.result).parts]
                    elif receipt and receipt.stage == Encode.stage:
                        self._ids.append((store, Encoded.model_validate(receipt.result).numbers))
                except ValidationError:
                    self._is_of_other_version = True

    @property
    def is_searchable(self) -> bool:
        """Whether a record that is there would be found. Ids must give back each whole record, just as it was."""
        if self._is_of_other_version:
            return False
        unkept = [sum(not column.files for column in part.columns) for _, part in self._parts]
        return not any(unkept) or (max(unkept) == 1 and self._holdings.spells_exactly)

    @property
    def count(self) -> int:
        """The records of those parts that are still there."""
        whole = (part for store, part in self._parts if all(store.has(f) for one in part.columns for f in one.files))
        return sum(part.records + part.rejects.total for part in whole)

    def has_any(self, listed: Traces, text: str | None) -> bool:
        return any(self.scan(lambda one: bool(listed.matches(one.records).any() or (text and one.holds(text).any()))))

    def scan(self, look: Callable[[Batch], T], *, beside: "StoredRecords | None" = None) -> Iterator[T]:
        """The result for each batch. It passes by the files that are gone, and those that `beside` has too."""
        known = beside._names() if beside else set()
        readers: list[Callable[[], Batch | None]]
        readers = [partial(self._loaded, store, part) for store, part in self._parts if part.facts not in known]
        if not all(part.is_kept for _, part in self._parts):
            new = [(store, ids) for store, ids in self._ids if ids.values not in known]
            spellers = self._holdings.search.spellers.values() if new else ()
            readers += [partial(self._decoded, *one, speller) for one in new for speller in spellers]

        def of_batch(read: Callable[[], Batch | None]) -> list[T]:
            with suppress(DamagedError):
                return [look(batch)] if (batch := read()) else []
            return []

        return (result for results in in_threads(of_batch, readers) for result in results)

    def _names(self) -> set[File]:
        return {part.facts for _, part in self._parts} | {ids.values for _, ids in self._ids}

    def _loaded(self, store: Store, part: StoredPart) -> Batch:
        """The recipe that loaded it is not known. Its hashes tell whether it has the columns of one of ours."""
        columns = [column.read(store) if column.files else Texts.of([""] * part.records) for column in part.columns]
        hashes, view = store.read_arrays(part.facts)["hashes"], View()
        for own in map(self._schema.of_source, range(len(self._schema.recipe.sources))):
            if len(own.cells) == len(columns) and part.records:
                firsts = [columns[at].slice(0, 1) for at in View.of(own).texts]
                view = View.of(own) if np.array_equal(hash_records(firsts), hashes[:1]) else view
        return _batch(view, columns)

    @cached_property
    def _holdings(self) -> Holdings:
        return Holdings(self._output, read_manifest(self._output, self._release))

    def _decoded(self, store: Store, column: RaggedColumn, speller: Speller) -> Batch | None:
        """A receipt does not say which of the release's tokenizers made the ids, so each is tried."""
        ids = column.read(store)
        if ids.values.max(initial=0) >= len(speller.tokens):
            return None
        decoded = (str(speller.spell(ids[row]), "utf-8", "ignore") for row in range(len(ids)))
        batch = _batch(View(), [Texts.of(map(self._holdings.without_affixes, decoded))])
        return replace(batch, records=replace(batch.records, has_near_copies=not self._holdings.shares_words))


def _batch(view: View, columns: Sequence[Texts]) -> Batch:
    return Batch(view.records(columns, np.zeros((len(columns[0]), 3), np.uint64)), columns, None)
