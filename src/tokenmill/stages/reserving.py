"""Finding the records of a sized split again, in a corpus that may have changed since they were chosen.

The split's *pin* is a table with an *entry* for each record. It holds no text, only these numbers:

    text      the hash of the record's text as it was loaded
    value     the hash that decides its split: of its `split_by`, or of its prompt, or else of its text
    file      the hash of its file's name; 0 once that file is known to have it no longer
    content   the hash of that file's content and format
    line      the hash of its line, of its position on that, and of how many records that has
    source    its source's number
    reading   the hash of the recipe's keys that made its text
    found     1 if the release has found the record, and else 0

A record is *claimed* by an entry with its text. Where there are more copies than entries, those that are nearest to
where the entries were win, so a new copy never takes a record's place. If the recipe now makes another text of it, a
record is claimed by its line, in any file that has the same content. If the file has changed too, the record may be
anywhere in it, and the build is refused. Each release pins the entries as it found them.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self, TypeAlias

import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill.core.display import plural
from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, positions_in
from tokenmill.core.settings import TRAIN
from tokenmill.core.storage import arrays
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store, digest_of_json
from tokenmill.engine.group import Collection
from tokenmill.engine.masks import Mask
from tokenmill.engine.part import Origins
from tokenmill.engine.runner import Runner
from tokenmill.engine.splits import Reserved
from tokenmill.engine.stats import Stats
from tokenmill.engine.step_runner import StepRunner
from tokenmill.operators.hash_text import LOADED_HASHES
from tokenmill.recipe.own_fields import ORIGIN_KEYS
from tokenmill.recipe.schema import Schema
from tokenmill.shards.ledger import HELD_OUT
from tokenmill.stages.build import Build
from tokenmill.stages.parts import LoadedPart
from tokenmill.stages.rank import RankStep, place_of

MOST_PINNED = 2_000_000
"""Records in a sized split. The work on each part reads the whole pin."""
_ENTRY = ("text", "value", "file", "content", "line", "source", "reading", "found")
_FILE = ("file", "content", "reading")
"""A file as a source reads it."""
_NOT_READING = {"path", "files", "split", "name", "weight", "take", "fields"}
_OF_TEXT = {*ORIGIN_KEYS, "history", "tools", "functions", "system", "documents"}
_CLAIM = (*_ENTRY, "place", "pinned_text", "distance")
"""A record, with the text of the entries that could claim it, and how far it is from those."""
_NEARNESS = (("file", "line", "source"), ("line",), ("file",), ("file", "line"))
"""What a record may have in common with an entry of its text. Each counts for more than all those before it."""
_ODD = np.uint64(0x9E3779B97F4A7C15)
_UNTRACEABLE = (
    "{} cannot be told from train's, since the recipe now reads other text from files whose content or format has "
    "changed too. After an edit, first build with the keys that were pinned (for a variant, build its base), and then "
    "change them. Or choose the split anew: with another size, or with --refit"
)

Table: TypeAlias = dict[str, Array]


def _only(table: Table, rows: Array) -> Table:
    return {name: column[rows] for name, column in table.items()}


def _joined(tables: Sequence[Table], names: Sequence[str]) -> Table:
    return {name: np.concatenate([np.empty(0, np.uint64), *(table[name] for table in tables)]) for name in names}


def _hashed(table: Table, names: Iterable[str]) -> Array:
    """One number for each row, which is equal where these columns are."""
    mixed = np.zeros(len(next(iter(table.values()))), np.uint64)
    for name in names:
        mixed = (mixed ^ table[name]) * _ODD
        mixed ^= mixed >> np.uint64(32)
    return mixed


def _count_in(rising: Array, values: Array) -> Array:
    counts: Array = np.searchsorted(rising, values, "right") - np.searchsorted(rising, values)
    return counts


def _turns(rising: Array) -> Array:
    """For each value, how many equal ones come before it."""
    return positions_in(np.unique(rising, return_counts=True)[1])


def _lookup(table: Table, name: str, by: Sequence[str], wanted: Table) -> tuple[Array, Array]:
    """The rows of `wanted` that match one of the table's in the columns `by`, and each match's value of `name`."""
    keys, first = np.unique(_hashed(table, by), return_index=True)
    rows = np.flatnonzero(np.isin(own := _hashed(wanted, by), keys))
    return rows, table[name][first[np.searchsorted(keys, own[rows])]]


def _reading_of(schema: Schema, source: int) -> int:
    """Defaults are left out, so that a key added by a later version changes nothing."""
    own = schema.of_source(source)
    keys: list[object] = [
        own.recipe.sources[source].model_dump(mode="json", exclude=_NOT_READING, exclude_defaults=True),
        own.recipe.clean.normalize,
        [function.code for function in own.functions.values()],
    ]
    for name, field in own.recipe.token_fields.items():
        keys.append([name, dict(field)["kind"], field.model_dump(mode="json", include=_OF_TEXT, exclude_defaults=True)])
    return int(digest_of_json(keys)[:16], 16)


class Identities(Frozen):
    """What makes an entry of each record of a part."""

    texts: ArrayColumn
    values: ArrayColumn
    origins: Origins
    contents: tuple[int, ...]
    source: int
    reading: int
    place: int

    @classmethod
    def of(cls, part: LoadedPart, schema: Schema) -> Self:
        return cls(
            texts=part.column(LOADED_HASHES, ArrayColumn),
            values=part.hashes,
            origins=part.origins,
            contents=part.contents,
            source=part.source,
            reading=_reading_of(schema, part.source),
            place=place_of(part),
        )

    def files(self) -> Table:
        """A row for each piece."""
        names = [xxh3_64_intdigest(name.encode(errors="replace")) for name, _ in self.origins.pieces]
        columns = (names, self.contents, [self.reading] * len(names))
        return {name: np.array(column, np.uint64) for name, column in zip(_FILE, columns, strict=True)}

    def read(self, store: Store) -> Table:
        """It also has each record's `place` in the corpus."""
        rows = np.arange(len(texts := self.texts.read(store)))
        pieces, lines = self.origins.places(rows, store)
        starts_line = (np.diff(lines, prepend=-1) != 0) | (np.diff(pieces.astype(np.int64), prepend=-1) != 0)
        counts = np.diff(np.flatnonzero(starts_line), append=len(rows))
        on_line = {"line": lines, "position": positions_in(counts), "among": np.repeat(counts, counts)}
        return {
            "text": texts[:, 0],
            "value": self.values.read(store)[:, 0],
            **_only(self.files(), pieces),
            "line": _hashed({name: one.astype(np.uint64) for name, one in on_line.items()}, on_line),
            "source": np.full(len(rows), self.source, np.uint64),
            "place": rows.astype(np.uint64) + np.uint64(self.place),
            "found": np.ones(len(rows), np.uint64),
        }


def _as_pin(tables: Sequence[Table]) -> Table:
    entries = _joined(tables, _ENTRY)
    return _only(entries, np.lexsort([entries[name] for name in reversed(_ENTRY)]))


class ListEntries(RankStep[File]):
    """The entries of the records of a part that are not `outranked`."""

    version = 2
    result = File

    identities: Identities
    outranked: ArrayColumn

    def run(self, store: Store) -> File:
        return store.put_arrays(**_as_pin([_only(self.identities.read(store), self.outranked.read(store) == 0)]))


class JoinEntries(RankStep[File]):
    version = 1
    result = File

    lists: tuple[File, ...]

    def run(self, store: Store) -> File:
        lists, count = list[Table](), 0
        for file in self.lists:
            lists.append(arrays.unpack(bytes(store.read(file))))
            if (count := count + len(lists[-1]["text"])) > MOST_PINNED:
                raise InputError(f"it needs more than {MOST_PINNED:,} records, the most that can be pinned")
        return store.put_arrays(**_as_pin(lists))


class Entries(Stats):
    lists: tuple[File, ...] = ()

    def compact(self, run: StepRunner) -> Self:
        if len(self.lists) < 2:
            return self
        return type(self)(lists=(run.cached(JoinEntries(label="entries", lists=self.lists)),))


def _nearest(claims: Table, pin: Table) -> Table:
    """For each pinned text, as many records as it has entries. Of equally near ones, the first win."""
    claims = _only(claims, np.lexsort((claims["distance"], claims["pinned_text"])))
    return _only(claims, _turns(claims["pinned_text"]) < _count_in(pin["text"], claims["pinned_text"]))


def _put_claims(claims: Sequence[Table], files: Sequence[Array], pin: Table, store: Store) -> File:
    joined = np.unique(np.concatenate([np.empty((0, len(_FILE)), np.uint64), *files]), axis=0)
    return store.put_arrays(**_nearest(_joined(claims, _CLAIM), pin), files=joined)


class FindClaims(RankStep[File]):
    """The records of a part that a pin could claim, and the part's `files` that have the name of a pinned one."""

    version = 2
    result = File

    identities: Identities
    pin: File

    def run(self, store: Store) -> File:
        records, files, pin = self.identities.read(store), self.identities.files(), store.read_arrays(self.pin)
        nearby, pinned_text = _only(pin, np.isin(pin["content"], files["content"])), records["text"].copy()
        for by in (("content", "line"), ("content", "line", "source")):  # two sources may read one file
            rows, texts = _lookup(nearby, "text", by, records)
            pinned_text[rows] = texts
        has_text = _count_in(pin["text"], records["text"]) > 0
        records["pinned_text"] = np.where(has_text, records["text"], pinned_text)

        claims = _only(records, _count_in(pin["text"], records["pinned_text"]) > 0)
        entries = _only(pin, np.isin(pin["text"], claims["pinned_text"]))
        claims["distance"] = np.zeros_like(claims["text"])
        for power, names in enumerate(_NEARNESS):
            own = _hashed(claims, ("pinned_text", *names))
            claims["distance"][~np.isin(own, _hashed(entries, ("text", *names)))] += np.uint64(1 << power)
        claims["distance"][claims["text"] != claims["pinned_text"]] += np.uint64(1 << len(_NEARNESS))
        named = np.column_stack(list(files.values()))[np.isin(files["file"], pin["file"])]
        return _put_claims([claims], [named], pin, store)


class JoinClaims(RankStep[File]):
    version = 2
    result = File

    pin: File
    lists: tuple[File, ...]

    def run(self, store: Store) -> File:
        """A text may have copies in every part, so the far ones are let go as they come."""
        pin, held, files, rows = store.read_arrays(self.pin), list[Table](), list[Array](), 0
        for file in self.lists:
            held.append(arrays.unpack(bytes(store.read(file))))
            files.append(held[-1]["files"].copy())
            if (rows := rows + len(held[-1]["text"])) > len(pin["text"]):
                held, rows = [_nearest(_joined(held, _CLAIM), pin)], 0
        return _put_claims(held, files, pin, store)


class Claims(Stats):
    pin: str | None = None
    """Its reference as JSON, which adds up to itself."""
    lists: tuple[File, ...] = ()

    def compact(self, run: StepRunner) -> Self:
        if self.pin is None or len(self.lists) < 2:
            return self
        step = JoinClaims(label="claims", pin=File.model_validate_json(self.pin), lists=self.lists)
        return type(self)(pin=self.pin, lists=(run.cached(step),))


class Repinned(Frozen):
    """The `pin` in the output, the store's `spare` copy, from which a run can mend that, and the claimed `places`."""

    pin: File
    spare: File
    places: File
    untraceable: int = 0
    """The entries whose file is still read, but has another content and another reading."""


class Repin(RankStep[Repinned]):
    """The pin as this release has it. An entry that claims nothing stays, since its file may come back."""

    version = 2
    result = Repinned

    pin: File
    claims: File

    def run(self, store: Store) -> Repinned:
        pin, claims = store.read_arrays(self.pin), store.read_arrays(self.claims)
        lost = _only(pin, _turns(pin["text"]) >= _count_in(claims["pinned_text"], pin["text"]))
        files = dict(zip(_FILE, claims["files"].T, strict=True))
        is_read, is_unchanged, is_read_alike = (
            np.isin(_hashed(lost, by), _hashed(files, by))
            for by in (("file",), ("file", "content"), ("file", "reading"))
        )
        lost["found"][:], lost["file"][is_read] = 0, 0
        content = arrays.pack(_as_pin([claims, lost]))
        return Repinned(
            pin=store.publish_one("pin", content),
            spare=store.put(content),
            places=store.put_arrays(values=np.sort(claims["place"])),
            untraceable=int((is_read & ~is_unchanged & ~is_read_alike).sum()),
        )


class Marked(Frozen):
    """Each column is absent if it would have only zeros."""

    reserved: File | None
    shut_out: File | None


class MarkReserved(RankStep[Marked]):
    """The column of `Reserved`, and 1 for each other record that has one of the pins' `values`.

    So has one with the text of an entry that was not found, as a record of a source that is all train may.
    """

    version = 2
    result = Marked

    place: int
    records: int
    pins: tuple[Repinned, ...]
    texts: ArrayColumn
    values: ArrayColumn | None

    def run(self, store: Store) -> Marked:
        numbers, shut_out = np.zeros((2, self.records), np.uint8)
        for number, one in enumerate(self.pins, 1):
            places = store.read_arrays(one.places)["values"]
            start, stop = np.searchsorted(places, np.array([self.place, self.place + self.records], np.uint64))
            numbers[places[start:stop] - np.uint64(self.place)] = number
            pin = store.read_arrays(one.spare)
            shut_out |= np.isin(self.texts.read(store)[:, 0], pin["text"][pin["found"] == 0])
            if self.values:
                shut_out |= np.isin(self.values.read(store)[:, 0], pin["value"])
        shut_out[numbers > 0] = 0
        reserved, others = (store.put_arrays(values=one) if one.any() else None for one in (numbers, shut_out))
        return Marked(reserved=reserved, shut_out=others)


def reserve(
    run: Runner, build: Build, parts: Collection[LoadedPart], pins: Mapping[str, File]
) -> tuple[Collection[LoadedPart], dict[str, File]]:
    """The parts with the records of these sized splits reserved, and the pins that the release is to have."""
    if not pins:
        return parts, {}
    found = {}
    for name, pin in sorted(pins.items()):
        about = f"splits.{name}"
        lists = run.reduce("process", _claims_of, parts, build.schema, pin, about=about, light=True).lists
        claims = run.cached(JoinClaims(label=about, pin=pin, lists=lists))
        found[name] = run.cached(Repin(label=about, pin=pin, claims=claims))
        if count := found[name].untraceable:
            raise build.origin.error(about, _UNTRACEABLE.format(plural(count, "pinned record")))
    reserved = run.map("process", _reserve_in, parts, build.schema, found, about="sized splits", light=True)
    return reserved, {name: one.pin for name, one in found.items()}


def _claims_of(run: StepRunner, part: LoadedPart, schema: Schema, pin: File) -> Claims:
    if schema.recipe.sources[part.source].split:
        return Claims()
    step = FindClaims(**part.about("pin"), identities=Identities.of(part, schema), pin=pin)
    return Claims(pin=pin.model_dump_json(), lists=(run.cached(step),))


def _reserve_in(run: StepRunner, part: LoadedPart, schema: Schema, pins: dict[str, Repinned]) -> LoadedPart:
    """A record that shares a held-out value can go neither to that split, which is fixed, nor to any other."""
    if part.splitting.rest != TRAIN:
        return part
    step = MarkReserved(
        **part.about("pin"),
        place=place_of(part),
        records=part.records,
        pins=tuple(pins.values()),
        texts=part.column(LOADED_HASHES, ArrayColumn),
        values=part.hashes if schema.splits_by_value else None,
    )
    marked = run.cached(step)
    if marked.reserved:
        reserved = Reserved(splits=tuple(pins), column=ArrayColumn(file=marked.reserved))
        part = part.model_copy(update={"splitting": part.splitting.model_copy(update={"reserved": reserved})})
    if marked.shut_out:
        part = part.with_masks(Mask(reason=HELD_OUT, column=ArrayColumn(file=marked.shut_out), max=0))
    return part
