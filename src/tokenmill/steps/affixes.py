"""A text field as its tokenizer gets it: each cell between what the recipe writes before and after it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tokenmill.engine.part import Part
from tokenmill.fields.words import with_spaces
from tokenmill.frozen import Frozen
from tokenmill.ragged import Array, Texts
from tokenmill.steps.build import Setup
from tokenmill.storage.columns import TextColumn
from tokenmill.storage.store import Store
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.runs import Span, last_character
from tokenmill.tokenizers.stretches import NOTHING, ending_of, spells_special


class AffixedText(Frozen):
    """A column of text, with its field's affixes. One that has tags has none, and is encoded `by_word`."""

    column: TextColumn
    prefix: str = ""
    suffix: str = ""
    by_word: bool = False

    def read(self, store: Store) -> Texts:
        """As running text, for training and measuring."""
        cells = self.column.read(store)
        return with_spaces(cells) if self.by_word else self.around(cells)

    def around(self, cells: Texts) -> Texts:
        if not (self.prefix or self.suffix):
            return cells
        return Texts.of(self.prefix + cell + self.suffix for cell in cells.strings())

    def trusted(self, tokenizer: Tokenizer, texts: Texts) -> Iterator[Span]:
        """Where the affixes are in what `around` gave, if they spell a special token."""
        if spells_special(tokenizer, self.prefix) or spells_special(tokenizer, self.suffix):
            before, after = len(self.prefix.encode()), len(self.suffix.encode())
            for row, length in enumerate(texts.lengths.tolist()):
                yield from ((row, 0, before), (row, length - after, length))

    def endings(self, tokenizer: Tokenizer, records: Array, store: Store) -> list[str]:
        """What a text that comes next would follow, in each of some records."""
        if self.suffix:
            return [ending_of(tokenizer, self.suffix)] * len(records)
        cells, of_empty = self.column.read(store), ending_of(tokenizer, self.prefix)
        return [last_character(cells[record].data) or of_empty for record in records.tolist()]


def preceding(earlier: Sequence[AffixedText], tokenizer: Tokenizer, records: Array, store: Store) -> list[str]:
    """What follows some fields in each record: the end of the last that is not empty."""
    found = np.full(len(records), NOTHING, object)
    for text in reversed(earlier):
        if len(open_rows := np.flatnonzero(found == NOTHING)):
            found[open_rows] = text.endings(tokenizer, records[open_rows], store)
    return list(found)


def affixed_texts(setup: Setup, part: Part, fields: Iterable[str]) -> dict[str, AffixedText]:
    """Some text fields' columns, by name."""
    texts = {}
    for name in fields:
        prefix, suffix = setup.recipe.token_fields[name].affixes
        for column in setup.schema.columns_of(name):
            cells, by_word = part.column(column, TextColumn), name in setup.recipe.tagged_fields
            texts[column] = AffixedText(column=cells, prefix=prefix, suffix=suffix, by_word=by_word)
    return texts
