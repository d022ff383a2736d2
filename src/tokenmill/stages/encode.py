"""Encode: a column of text becomes ids, keyed by the text and the tokenizer alone. Convert does the other fields."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from tokenmill.core.errors import RecordError
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.core.storage.columns import ArrayColumn, RaggedColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.dry_run import ScratchStore
from tokenmill.engine.group import Collection
from tokenmill.engine.masks import ALL_RECORDS, Select, Subset
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.fields.base import MaskedField
from tokenmill.fields.text import TextField
from tokenmill.fields.values import Names, Numbers
from tokenmill.fields.words import encode_by_word
from tokenmill.recipe.schema import Schema
from tokenmill.stages.affixes import AffixedText, affixed_texts, preceding
from tokenmill.stages.build import Build
from tokenmill.stages.conceal import conceal
from tokenmill.stages.infilling import Infilling
from tokenmill.stages.load import Ahead
from tokenmill.stages.masked import masked_step
from tokenmill.stages.parts import Encoded, EncodedPart, LoadedPart
from tokenmill.stages.quality import measure_quality
from tokenmill.stages.tokenizer import open_tokenizer
from tokenmill.stages.vocabulary import Vocabulary, frame_fields
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.stretches import encode_stretches


class Encode(Step[Encoded]):
    """The ids of a column of text, which in a row may `follow` others with no token between.

    The records outside the `subset` get no ids. Nor do those that the tokenizer cannot take, which are listed.
    """

    stage = "encode"
    version = 5
    result = Encoded

    text: AffixedText
    tokenizer: dict[str, File]
    subset: Subset = ALL_RECORDS
    follows: tuple[AffixedText, ...] = ()
    infilling: Infilling | None = Field(None, exclude_if=lambda infilling: infilling is None)

    def run(self, store: Store) -> Encoded:
        tokenizer, text, every = open_tokenizer(self.tokenizer, store), self.text, self.text.column.read(store)

        def encode(cells: Texts, records: Array) -> tuple[Ragged, Array | None]:
            if text.by_word:
                return encode_by_word(tokenizer, cells)
            before = preceding(self.follows, tokenizer, records, store) if self.follows else None
            if self.infilling:
                return self.infilling.encode(text, self.tokenizer, cells, records, before, store), None
            trusted = text.trusted(tokenizer, cells, records, store)
            return encode_stretches(tokenizer, text.around(cells), trusted, before), None

        records, faults = self.subset.rows(len(every), store), None
        cells = every if len(records) == len(every) else every.take(records)
        try:
            ids, word_starts = encode(cells, records)
        except RecordError:
            causes = dict(_find_faults(cells, records, encode))
            faults = store.put_json([(int(records[row]), cause) for row, cause in causes.items()])
            records = np.delete(records, list(causes))
            ids, word_starts = encode(cells := every.take(records), records)
        quality = measure_quality(tokenizer, cells, ids, store, affixes=text.prefix + text.suffix, by_word=text.by_word)
        if quality.spelt and (text.parse_special or text.pieces):
            quality = quality.model_copy(
                update={"spelt": text.left_as_text(quality.spelt, tokenizer, cells, records, store)}
            )
        numbers = RaggedColumn.put(ids.spread(records, len(every)), store, word_starts)
        sizes = ArrayColumn(file=store.put_arrays(values=every.lengths + len((text.prefix + text.suffix).encode())))
        return Encoded(numbers=numbers, sizes=sizes, quality=quality, faults=faults)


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
    """The numbers of a column that is not text. A label that only dropped records have is listed as a fault."""

    stage = "convert"
    version = 3
    result = Encoded
    cheap = True

    cells: TextColumn
    values: Names | Numbers

    def run(self, store: Store) -> Encoded:
        numbers, problems = self.values.convert(self.cells.read(store))
        faults = store.put_json(list(problems.items())) if problems else None
        return Encoded(numbers=RaggedColumn.put(numbers, store), faults=faults)


def encode(
    run: Runner, schema: Schema, parts: Collection[LoadedPart], vocabulary: Vocabulary
) -> Collection[EncodedPart]:
    return run.map("encode", encode_part, parts, schema, vocabulary)


def encode_part(run: StepRunner, part: LoadedPart, schema: Schema, vocabulary: Vocabulary) -> EncodedPart:
    """The part, with a column of ids or numbers for each column of cells."""
    part, subset = conceal(run, part, schema), ALL_RECORDS
    if masks := tuple(mask for mask in part.masks if mask.skips_work):
        subset = run.cached(Select(**part.about(), masks=masks, records=part.records))
    return part.extended(
        EncodedPart,
        encoded={column: run.cached(step) for column, step in encode_steps(schema, part, vocabulary, subset)},
        frames=vocabulary.of_source(part.source).frames,
        label_fields=tuple(vocabulary.labels),
        row_columns=schema.row_columns(vocabulary.tokenizers),
    )


@dataclass(frozen=True)
class EncodeAhead(Ahead):
    """Takes a part that no operator will change from its file to its ids in one task."""

    vocabulary: Vocabulary

    def work_on(self, run: StepRunner, part: LoadedPart, schema: Schema) -> None:
        if schema.has_operators_for(part.source) or isinstance(run.store, ScratchStore):
            return
        uncounted = StepRunner(run.store, run.processes, run_id=run.run_id)
        for _, step in encode_steps(schema, part, self.vocabulary, ALL_RECORDS):
            if step.stage == "encode":
                uncounted.cached(step)


def encode_ahead(run: Runner, build: Build) -> Ahead:
    """What loading can encode: nothing, unless the build has all its tokenizers already."""
    has_all = build.tokenizers.keys() == build.recipe.tokenizers.keys()
    return EncodeAhead(frame_fields(run, build, build.tokenizers)) if has_all else Ahead()


def encode_steps(
    schema: Schema, part: LoadedPart, vocabulary: Vocabulary, subset: Subset
) -> Iterator[tuple[str, Step[Encoded]]]:
    """The name of each column of cells, and the step that turns it into numbers."""
    reserved_by = vocabulary.reserved_by
    schema, vocabulary = schema.of_source(part.source), vocabulary.of_source(part.source)
    recipe = schema.recipe
    for name in recipe.fields:
        about = part.about(name if len(recipe.fields) > 1 else "")
        if converter := schema.converters.get(name):
            if labels := vocabulary.labels.get(name):
                converter = Names(**dict(converter) | {"names": labels.names, "integers": labels.integers})
            yield name, Convert(**about, cells=part.column(name, TextColumn), values=converter)
            continue
        tokenizer = recipe.field_tokenizers[name]
        saved, reserved = vocabulary.tokenizers[tokenizer], reserved_by(recipe.fields_of(tokenizer))
        if isinstance(recipe.fields[name], MaskedField):
            yield name, masked_step(schema, part, name, saved, reserved, **about, subset=subset)
            continue
        for column, text in affixed_texts(schema, part, [name]).items():
            step = Encode(
                **about,
                libraries=kinds.libraries(recipe.tokenizers[tokenizer]),
                text=text,
                tokenizer=saved.files,
                subset=subset,
                follows=tuple(affixed_texts(schema, part, _fields_before(vocabulary, name)).values()),
                infilling=_infilling(schema, name, reserved),
            )
            yield column, step


def _infilling(schema: Schema, name: str, reserved: tuple[str, ...]) -> Infilling | None:
    field = schema.recipe.fields[name]
    fim = field.fim if isinstance(field, TextField) and field.fim and field.fim.rate else None
    return Infilling(fim=fim, seed=schema.recipe.seed if fim else 0, reserved=reserved) if fim or reserved else None


def _fields_before(vocabulary: Vocabulary, name: str) -> list[str]:
    """The fields whose text runs on into this one's in a row, if that makes a difference to its tokenizer."""
    if not vocabulary.framings[name].changes_edges:
        return []
    names, frames = list(vocabulary.framings), vocabulary.frames
    start = stop = names.index(name)
    while start and not (frames[names[start]].head or frames[names[start - 1]].tail):
        start -= 1
    return names[start:stop]
