"""Encode: a column of text becomes ids, keyed by the text and the tokenizer alone. Convert does the other fields."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.errors import InputError, RecordError
from tokenmill.fields.values import Names, Numbers
from tokenmill.fields.words import encode_by_word
from tokenmill.frozen import Frozen
from tokenmill.manifest import LabelMap, SavedTokenizer
from tokenmill.ragged import Array, Ragged, Texts
from tokenmill.steps.job import Job
from tokenmill.steps.load import Part, Places
from tokenmill.steps.sample import Cell, text_cells
from tokenmill.steps.tokenizer import open_tokenizer
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.base import Tokenizer

_ROUND_TRIP_TEXTS = 200
_ROUND_TRIP_TOKENS = 8_000
_IDS_AT_ONCE = 1 << 16


class Items(Frozen):
    """A ragged column in the store. Its offsets are apart, since a layout needs nothing else."""

    values: File
    offsets: File
    word_starts: File | None = None

    @classmethod
    def keep(cls, column: Ragged, store: Store, word_starts: Array | None = None) -> "Items":
        return cls(
            values=store.keep_arrays(values=column.values),
            offsets=store.keep_arrays(offsets=column.offsets),
            word_starts=None if word_starts is None else store.keep_arrays(starts=word_starts),
        )

    def lengths(self, store: Store) -> Array:
        return np.diff(store.read_arrays(self.offsets)["offsets"])

    def read(self, store: Store) -> Ragged:
        return Ragged(**store.read_arrays(self.values), **store.read_arrays(self.offsets))


class Quality(Frozen):
    """How a tokenizer did on a part. `exact` of the `sampled` texts decoded back; `used` has a bit for each id."""

    size: int
    tokens: int
    unknown: int
    sampled: int
    exact: int
    engine: str
    used: File


class Encoded(Frozen):
    items: Items
    quality: Quality | None = None


class Encode(Step[Encoded]):
    stage = "encode"
    version = 1
    result = Encoded
    unkeyed = frozenset({"places"})

    cell: Cell
    tokenizer: dict[str, File]
    by_word: bool = False
    places: Places

    def run(self, store: Store) -> Encoded:
        tokenizer, texts = open_tokenizer(self.tokenizer, store), self.cell.read(store)
        try:
            ids, starts = encode_by_word(tokenizer, texts) if self.by_word else (tokenizer.encode_texts(texts), None)
        except RecordError as error:
            raise InputError(f"{self.places.of(error.row, store)}: {error.cause}") from None
        quality = measure(tokenizer, texts, ids, store, by_word=self.by_word)
        return Encoded(items=Items.keep(ids, store, starts), quality=quality)

    def guess(self, store: Store) -> Encoded:
        return Encoded(items=Items(values=self.unknown_file("values"), offsets=self.unknown_file("offsets")))


def measure(tokenizer: Tokenizer, texts: Texts, ids: Ragged, store: Store, *, by_word: bool = False) -> Quality:
    counts = np.zeros(tokenizer.vocab_size, np.int64)
    step = max(_IDS_AT_ONCE, 4 * tokenizer.vocab_size)
    for start in range(0, len(ids.values), step):
        counts += np.bincount(ids.values[start : start + step], minlength=len(counts))
    rows = _round_trip_rows(ids.lengths)
    expected = (" ".join(texts.string(row).split()) if by_word else texts.string(row) for row in rows)
    return Quality(
        size=len(texts.values),
        tokens=len(ids.values),
        unknown=0 if tokenizer.unk_id is None else counts[tokenizer.unk_id],
        sampled=len(rows),
        exact=sum(tokenizer.decode(ids[row]) == text for row, text in zip(rows, expected, strict=True)),
        engine=tokenizer.engine,
        used=store.keep_arrays(bits=np.packbits(counts > 0)),
    )


def _round_trip_rows(lengths: Array) -> list[int]:
    """Texts from all over a part, as many as a budget of tokens allows, and at least one."""
    rows = np.unique(np.linspace(0, len(lengths) - 1, min(len(lengths), _ROUND_TRIP_TEXTS)).astype(np.int64))
    rows = rows[np.random.default_rng(0).permutation(len(rows))]
    within = int(np.searchsorted(np.cumsum(lengths[rows]), _ROUND_TRIP_TOKENS, "right"))
    chosen: list[int] = rows[: max(within, 1)].tolist()
    return chosen


class Convert(Step[Encoded]):
    stage = "convert"
    version = 1
    result = Encoded
    cheap = True

    cell: File
    values: Names | Numbers

    def run(self, store: Store) -> Encoded:
        return Encoded(items=Items.keep(self.values.convert(store.read_texts(self.cell)), store))


@dataclass(frozen=True)
class EncodedPart:
    """`cells` follows the part's cells."""

    part: Part
    cells: list[Encoded]


def encode_parts(
    job: Job,
    parts: Iterable[Part],
    tokenizers: Mapping[str, SavedTokenizer],
    labels: Mapping[str, LabelMap],
    run: Runner,
) -> Iterator[EncodedPart]:
    recipe = job.recipe
    values = {check.field: check.values for check in job.schema.checks}
    for name, names in labels.items():
        values[name] = Names(**dict(values[name]) | {"names": names.names, "integers": names.integers})

    def steps(part: Part) -> Iterator[Step[Encoded]]:
        for name in recipe.fields:
            about = part.about | ({"label": f"{name} of {part.label}"} if len(recipe.fields) > 1 else {})
            if name in values:
                yield Convert(**about, cell=part.stored.cells[job.schema.cells_of(name)[0]], values=values[name])
                continue
            tokenizer = recipe.field_tokenizers[name]
            for cell in text_cells(job, part, [name]):
                yield Encode(
                    **about,
                    libraries=kinds.libraries(recipe.tokenizers[tokenizer]),
                    cell=cell,
                    tokenizer=tokenizers[tokenizer].files,
                    by_word=name in job.schema.tagged,
                    places=part.places,
                )

    return (EncodedPart(part, cells) for part, cells in run.each(parts, steps))
