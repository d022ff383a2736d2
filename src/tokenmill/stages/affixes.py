"""A text field as its tokenizer gets it: each cell between what the recipe writes before and after it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from tokenmill.core.errors import RecordError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.part import Part
from tokenmill.fields.composing import detail_of
from tokenmill.fields.template import own_tokens
from tokenmill.fields.text import TextField
from tokenmill.fields.words import with_spaces
from tokenmill.recipe.schema import Schema
from tokenmill.sources.readers.batch import BadRecord
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.runs import Span, TokenFinder, last_character
from tokenmill.tokenizers.stretches import NOTHING, SPECIAL, ending_of, spells_special


class AffixedText(Frozen):
    """A column of text, with its field's affixes. One that has tags has none, and is encoded `by_word`.

    `pieces` is for a text that a template made: which of it the recipe wrote.
    """

    column: TextColumn
    prefix: str = ""
    suffix: str = ""
    by_word: bool = False
    parse_special: bool = False
    pieces: TextColumn | None = None

    def read(self, store: Store) -> Texts:
        """As running text, for training and measuring."""
        cells = self.column.read(store)
        return with_spaces(cells) if self.by_word else self.around(cells)

    def read_lengths(self, store: Store) -> Array:
        """Of what `read` gives."""
        if self.by_word:
            return self.read(store).lengths
        return self.column.read_lengths(store) + len((self.prefix + self.suffix).encode())

    def around(self, cells: Texts) -> Texts:
        if not (self.prefix or self.suffix):
            return cells
        return Texts.of(self.prefix + cell + self.suffix for cell in cells.strings())

    def trusted(self, tokenizer: Tokenizer, cells: Texts, records: Array, store: Store) -> Iterator[Span]:
        """Where special tokens may be spelt in what `around` makes of these records' cells."""
        before, after = len(self.prefix.encode()), len(self.suffix.encode())
        if self.parse_special:
            yield from ((row, 0, before + length + after) for row, length in enumerate(cells.lengths.tolist()))
        elif self.pieces or spells_special(tokenizer, self.prefix) or spells_special(tokenizer, self.suffix):
            inner = self.written(TokenFinder(tokenizer.specials).pattern, cells, records, store)
            for row, (length, spans) in enumerate(zip(cells.lengths.tolist(), inner, strict=True)):
                yield row, 0, before
                yield from ((row, before + start, before + stop) for start, stop in spans)
                yield row, before + length, before + length + after

    def left_as_text(
        self, spelt: dict[str, int], tokenizer: Tokenizer, cells: Texts, records: Array, store: Store
    ) -> dict[str, int]:
        """The counts of the special tokens that cells spell, less those that got their ids."""
        if self.parse_special:
            return {}
        written = enumerate(self.written(TokenFinder(tokenizer.specials).pattern, cells, records, store))
        own = Counter(str(cells[row][start:stop].data, "utf-8") for row, spans in written for start, stop in spans)
        return dict(Counter(spelt) - own)

    def written(
        self, tokens: re.Pattern[bytes], cells: Texts, records: Array, store: Store
    ) -> Iterator[list[tuple[int, int]]]:
        """For each cell, those of these tokens that a template wrote."""
        pieces = self.pieces and self.pieces.read(store)
        for row, record in enumerate(records.tolist()):
            try:
                yield (
                    own_tokens(cells[row].tobytes(), msgspec.json.decode(pieces[record].data), tokens) if pieces else []
                )
            except BadRecord as error:
                raise RecordError(row, str(error)) from None

    def endings(self, tokenizer: Tokenizer, records: Array, store: Store) -> list[str]:
        """What a text that comes next would follow, in each of some records."""
        if self.suffix:
            return [ending_of(tokenizer, self.suffix)] * len(records)
        cells, of_empty = self.column.read(store), ending_of(tokenizer, self.prefix)
        endings = [last_character(cells[record].data) or of_empty for record in records.tolist()]
        if self.parse_special or self.pieces:
            texts = self.around(cells := cells.take(records))
            lengths = texts.lengths
            for gap in TokenFinder(tokenizer.specials).gaps(texts, self.trusted(tokenizer, cells, records, store)):
                if gap.stop == lengths[gap.row]:
                    endings[gap.row] = SPECIAL
        return endings


def preceding(earlier: Sequence[AffixedText], tokenizer: Tokenizer, records: Array, store: Store) -> list[str]:
    """What follows some fields in each record: the end of the last that is not empty."""
    found = np.full(len(records), NOTHING, object)
    for text in reversed(earlier):
        if len(open_rows := np.flatnonzero(found == NOTHING)):
            found[open_rows] = text.endings(tokenizer, records[open_rows], store)
    return list(found)


def affixed_texts(schema: Schema, part: Part, fields: Iterable[str]) -> dict[str, AffixedText]:
    """Some text fields' columns, by name."""
    schema, texts = schema.of_source(part.source), {}
    for name in fields:
        field = schema.recipe.token_fields[name]
        (prefix, suffix), has_template = field.affixes, isinstance(field, TextField) and field.template is not None
        for column in schema.columns_of(name):
            cells, by_word = part.column(column, TextColumn), name in schema.recipe.tagged_fields
            texts[column] = AffixedText(
                column=cells,
                prefix=prefix,
                suffix=suffix,
                by_word=by_word,
                parse_special=field.parse_special,
                pieces=part.column(detail_of(name), TextColumn) if has_template else None,
            )
    return texts
