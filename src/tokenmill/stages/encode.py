"""Encode: a column of text becomes ids, keyed by the text and the tokenizer alone. Convert does the other fields."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tokenmill.core.errors import RecordError
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.core.storage.columns import RaggedColumn, TextColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Part
from tokenmill.engine.results import Encoded, Vocabulary
from tokenmill.engine.step import Step
from tokenmill.engine.subset import Select, Subset
from tokenmill.fields.base import MaskedField
from tokenmill.fields.values import Names, Numbers
from tokenmill.fields.words import encode_by_word
from tokenmill.stages.affixes import AffixedText, affixed_texts, preceding
from tokenmill.stages.build import Setup
from tokenmill.stages.masked import masked_step
from tokenmill.stages.quality import measure_quality
from tokenmill.stages.tokenizer import open_tokenizer
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.stretches import encode_stretches


class Encode(Step[Encoded]):
    """The ids of a column of text, which in a row may `follow` others with no token between.

    The records outside the `subset` get no ids. Nor do those that the tokenizer cannot take, which are listed.
    """

    stage = "encode"
    version = 4
    result = Encoded

    text: AffixedText
    tokenizer: dict[str, File]
    subset: Subset = Subset()
    follows: tuple[AffixedText, ...] = ()

    def run(self, store: Store) -> Encoded:
        tokenizer, text, every = open_tokenizer(self.tokenizer, store), self.text, self.text.column.read(store)

        def encode(cells: Texts, records: Array) -> tuple[Ragged, Array | None]:
            if text.by_word:
                return encode_by_word(tokenizer, cells)
            texts, before = (
                text.around(cells),
                preceding(self.follows, tokenizer, records, store) if self.follows else None,
            )
            return encode_stretches(tokenizer, texts, text.trusted(tokenizer, cells, records, store), before), None

        cells, records, faults = self.subset.take(every, store), self.subset.numbers(len(every), store), None
        try:
            ids, word_starts = encode(cells, records)
        except RecordError:
            causes = dict(_find_faults(cells, records, encode))
            faults = store.keep_json([(int(records[row]), cause) for row, cause in causes.items()])
            records = np.delete(records, list(causes))
            ids, word_starts = encode(cells := every.take(records), records)
        quality = measure_quality(tokenizer, cells, ids, store, affixes=text.prefix + text.suffix, by_word=text.by_word)
        if quality.spelt and (text.parse_special or text.pieces):
            quality = quality.model_copy(
                update={"spelt": text.left_as_text(quality.spelt, tokenizer, cells, records, store)}
            )
        numbers = RaggedColumn.keep(ids.spread(records, len(every)), store, word_starts)
        return Encoded(numbers=numbers, quality=quality, faults=faults)

    def guess(self, store: Store) -> Encoded:
        return Encoded(numbers=RaggedColumn(values=self.unknown_file("values"), offsets=self.unknown_file("offsets")))


def _find_faults(texts: Texts, records: Array, encode: Callable[[Texts, Array], object]) -> Iterator[tuple[int, str]]:
    """Each text that fails, with the cause. They are tried in runs that double until one fails, so it is linear."""
    start, count = 0, 1
    while start < len(texts):
        try:
            encode(texts.slice(start, min(start + count, len(texts))), records[start : start + count])
            start, count = start + count, 2 * count
        except RecordError as error:
            if count == 1:
                yield start, error.cause
                start += 1
            count = 1


class Convert(Step[Encoded]):
    """The numbers of a column that is not text."""

    stage = "convert"
    version = 2
    result = Encoded
    cheap = True

    cells: TextColumn
    values: Names | Numbers

    def run(self, store: Store) -> Encoded:
        return Encoded(numbers=RaggedColumn.keep(self.values.convert(self.cells.read(store)), store))


def encode_part(setup: Setup, part: Part, vocabulary: Vocabulary) -> Part:
    """The part, with a column of ids or numbers for each column of cells.

    What `process` has dropped is skipped, unless other parts had a say in it: an edit must encode only its own parts.
    """
    subset = Subset()
    if masks := tuple(mask for mask in part.masks if mask.phase == "process" and mask.local):
        subset = setup.performer.perform(Select(**part.about(), masks=masks, records=part.records))
    steps = encode_steps(setup, part, vocabulary, subset)
    encoded = part.with_columns({f"ids/{column}": setup.performer.perform(step) for column, step in steps})
    return replace(encoded, vocabulary=replace(vocabulary, outcomes=frozenset()), accounts=None, shards={})


def encode_steps(
    setup: Setup, part: Part, vocabulary: Vocabulary, subset: Subset
) -> Iterator[tuple[str, Step[Encoded]]]:
    recipe = setup.recipe
    for name in recipe.fields:
        about = part.about(name if len(recipe.fields) > 1 else "") | {"after": part.made_by | vocabulary.made_by}
        if converter := setup.schema.converters.get(name):
            if labels := vocabulary.labels.get(name):
                converter = Names(**dict(converter) | {"names": labels.names, "integers": labels.integers})
            yield name, Convert(**about, cells=part.column(name, TextColumn), values=converter)
            continue
        tokenizer = recipe.field_tokenizers[name]
        if isinstance(recipe.fields[name], MaskedField):
            yield name, masked_step(setup, part, name, vocabulary.tokenizers[tokenizer], **about, subset=subset)
            continue
        for column, text in affixed_texts(setup, part, [name]).items():
            step = Encode(
                **about,
                libraries=kinds.libraries(recipe.tokenizers[tokenizer]),
                text=text,
                tokenizer=vocabulary.tokenizers[tokenizer].files,
                subset=subset,
                follows=tuple(affixed_texts(setup, part, _fields_before(setup, vocabulary, name)).values()),
            )
            yield column, step


def _fields_before(setup: Setup, vocabulary: Vocabulary, name: str) -> list[str]:
    """The fields whose text runs on into this one's in a row, if that makes a difference to its tokenizer."""
    names, frames = list(setup.recipe.token_fields), vocabulary.frames
    start = stop = names.index(name)
    while setup.recipe.layout.row_length and start and not (frames[names[start]].head or frames[names[start - 1]].tail):
        start -= 1
    files = vocabulary.tokenizers[setup.recipe.field_tokenizers[name]].files
    guessed = any(file.size < 0 for file in files.values())
    return (
        names[start:stop] if start < stop and not guessed and open_tokenizer(files, setup.store).changes_edges else []
    )
