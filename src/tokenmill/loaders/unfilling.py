"""Undoing `fim`, so that a search sees a text in the order in which it was written.

Either order of fields/fim.py is `prefix S suffix M rest tail`, with P somewhere before S. So the suffix moves to just
before the tail, and the three tokens go. No token marks where the tail starts, but the field's settings say what it is.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tokenmill.core.ragged import Array, Ragged
from tokenmill.loaders.spelling import Speller
from tokenmill.tokenizers.base import Files
from tokenmill.tokenizers.export import DEFINITION


class Unfilling:
    """For one field with `fim`, as a stored recipe has it, and its tokenizer's `files`."""

    def __init__(self, field: Mapping[str, Any], speller: Speller, files: Files) -> None:
        tokenizer, suffix = speller.tokenizer, field.get("suffix") or ""
        self._ids = [tokenizer.token_id(token) for token in field["fim"]["tokens"]]
        self._speller, self._edge_tokens = speller, set[int]()
        end = b"" if tokenizer.eos_id is None else speller.tokens[tokenizer.eos_id].tobytes()
        spelt = suffix.encode(), speller.as_spelt(suffix).removeprefix(b" ")
        self._suffixes = {one.removesuffix(end) for one in spelt}
        if field.get("template") or field.get("parse_special"):
            added = json.loads(files.get(DEFINITION, "{}")).get("added_tokens", ())
            self._edge_tokens = {token.id for token in tokenizer.specials}
            self._edge_tokens |= {token["id"] for token in added if token["content"].strip()}

    def __call__(self, records: Ragged) -> Ragged:
        """Where `max_length` has taken the whole middle, S stays, since the prefix does not run on into the suffix."""
        ids, offsets = records.values.copy(), records.offsets
        prefixes, suffixes, middles = (np.flatnonzero(ids == id) for id in self._ids)
        record = offsets.searchsorted(middles, "right")
        starts = np.append(-1, suffixes)[suffixes.searchsorted(middles)]
        stops = np.minimum(offsets[record], np.append(prefixes, len(ids))[prefixes.searchsorted(middles)])
        is_whole = starts >= offsets[record - 1]
        for start, middle, stop in np.column_stack([starts, middles, stops])[is_whole].tolist():
            rest = ids[middle + 1 : stop]
            rest = rest[: self._tail_start(rest)]
            ids[start + 2 : middle + 1 + len(rest)] = np.concatenate([rest, ids[start + 1 : middle]])
        gone = np.sort(np.concatenate([prefixes, starts[is_whole], starts[is_whole] + 1]))
        return Ragged(np.delete(ids, gone), offsets - gone.searchsorted(offsets))

    def _tail_start(self, ids: Array) -> int:
        """The tail has the tokens with which a template ends, then the field's suffix, and then the end token."""
        stop = at = len(ids) - (len(ids) > 0 and int(ids[-1]) == self._speller.tokenizer.eos_id)
        text, longest = b"", max(map(len, self._suffixes))
        while at and len(text) < longest and text not in self._suffixes:
            at -= 1
            text = self._speller.tokens[ids[at]].tobytes() + text
        stop = at if text in self._suffixes else stop
        while stop and int(ids[stop - 1]) in self._edge_tokens:
            stop -= 1
        return stop
