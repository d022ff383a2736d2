"""Encode, for a text field with `fim`, and for the texts that must not give its tokens."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.fields import fim
from tokenmill.fields.chat.encoding import added_tokens
from tokenmill.fields.fim import Arrangement, Fim, Stretch
from tokenmill.stages.affixes import AffixedText
from tokenmill.stages.tokenizer import open_tokenizer
from tokenmill.tokenizers.base import AddedToken
from tokenmill.tokenizers.export import DEFINITION
from tokenmill.tokenizers.runs import TokenFinder


class Infilling(Frozen):
    """A field's `fim`, if it has one.

    `reserved` has the recipe's tokens for `fim` that the tokenizer does not count as special, as Qwen's does not. It
    would find those in any text, so the corpus's spellings of them are encoded in two halves.
    """

    fim: Fim | None
    seed: int
    reserved: tuple[str, ...]

    def encode(
        self,
        text: AffixedText,
        files: dict[str, File],
        cells: Texts,
        records: Array,
        before: Sequence[str] | None,
        store: Store,
    ) -> Ragged:
        tokenizer, texts = open_tokenizer(files, store), text.around(cells)
        head, tail, arrangements = len(text.prefix.encode()), len(text.suffix.encode()), dict[int, Arrangement]()
        if self.fim:
            added = added_tokens(bytes(store.read(files[DEFINITION]))) if DEFINITION in files else []
            ids, unbroken = self.fim.ids(tokenizer), _finder([*tokenizer.specials, *added], text)
            for row, suffix_first, *shares in self.fim.draws(cells, self.seed):
                whole = texts[row].tobytes()
                inner = _without_edge_tokens(whole, Stretch(head, len(whole) - tail), unbroken)
                cuts = fim.cut(whole, inner, shares, unbroken)
                arrangements[row] = fim.arranged(len(whole), inner, cuts, ids, suffix_first=suffix_first)
        for row, places in self._spellings(text, cells, records, store):
            arrangement = arrangements.get(row) or [Stretch(0, len(texts[row]))]
            arrangements[row] = fim.broken_at(arrangement, [head + place for place in places])
        trusted = list(text.trusted(tokenizer, cells, records, store))
        return fim.encode_arranged(tokenizer, texts, arrangements, trusted, before)

    def _spellings(
        self, text: AffixedText, cells: Texts, records: Array, store: Store
    ) -> Iterator[tuple[int, list[int]]]:
        """Each cell in which the corpus spells a reserved token, with the place after the first character of each."""
        if not self.reserved or text.parse_special:
            return
        pattern = TokenFinder(AddedToken(token, 0) for token in self.reserved).pattern
        starts = [found.start() for found in pattern.finditer(cells.values.data)]
        rows = np.unique(np.searchsorted(cells.offsets, starts, "right") - 1)
        for row, written in zip(
            rows.tolist(), text.written(pattern, cells.take(rows), records[rows], store), strict=True
        ):
            spelt = (found for found in pattern.finditer(cells[row].data) if found.span() not in written)
            yield row, [found.start() + len(found[0].decode()[0].encode()) for found in spelt]


def _finder(tokens: Sequence[AddedToken], text: AffixedText) -> re.Pattern[bytes]:
    """The tokens that a cell may have been given on purpose. Runs of white space are added tokens too, but no marks."""
    is_trusted = text.pieces is not None or text.parse_special
    return TokenFinder(token for token in tokens if is_trusted and token.content.strip()).pattern


def _without_edge_tokens(text: bytes, cell: Stretch, tokens: re.Pattern[bytes]) -> Stretch:
    """The tokens with which a template starts or ends a cell stay there, as a field's prefix and suffix do."""
    start, stop = cell
    spans = [found.span() for found in tokens.finditer(text, start, stop)]
    while spans and spans[0][0] == start:
        start = spans.pop(0)[1]
    while spans and spans[-1][1] == stop:
        stop = spans.pop()[0]
    return Stretch(start, stop)
