"""From rendered conversations to the ids that the `tokenizers` library gives, and from spans of bytes to spans of ids.

A byte-level BPE takes the quick way: the text between special tokens goes to the tokenizer's own engine, and each id
stands for a known number of bytes. Where those do not add up to the text, and for any other kind of tokenizer, the
library encodes the text and gives the offsets. A token that overlaps a span is in it.
"""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tokenmill.core.ragged import Array, Ragged, id_dtype
from tokenmill.fields.chat.kernels import spans_among_ids
from tokenmill.fields.chat.rendering import BREAK, Rendered
from tokenmill.tokenizers.base import AddedToken, Tokenizer
from tokenmill.tokenizers.chat_templates import is_markup
from tokenmill.tokenizers.definition.adopting import open_definition
from tokenmill.tokenizers.definition.config import added_token_of
from tokenmill.tokenizers.definition.steps import every_step, sequence, steps_of
from tokenmill.tokenizers.runs import encode_around
from tokenmill.tokenizers.saved import json_bytes
from tokenmill.tokenizers.stretches import encode_stretches

_KEEP_BYTES = {"ByteLevel", "Split", "Digits", "NFC"}
LONGEST_FOR_LIBRARY = 4 << 20
"""In bytes. To give offsets, the library needs some 200 times a text's size in memory."""
_TOO_LONG = f"this conversation is over {LONGEST_FOR_LIBRARY >> 20} MiB, the most that can be encoded here. Split it."


class _Outline(msgspec.Struct):
    added_tokens: list[dict[str, Any]] = []


def added_tokens(definition: bytes) -> list[AddedToken]:
    return [added_token_of(entry) for entry in msgspec.json.decode(definition, type=_Outline).added_tokens]


class EncodedChats(NamedTuple):
    """Each conversation's ids, and the start and stop of its turns among them. One with a fault has neither."""

    ids: Ragged
    turns: Ragged
    faults: dict[int, str]


class ChatEncoder:
    """Threads may share it."""

    def __init__(self, tokenizer: Tokenizer, definition: bytes) -> None:
        self._tokenizer, self._definition, self._dtype = tokenizer, definition, id_dtype(tokenizer.vocab_size)
        self._added = added_tokens(definition)
        self._sizes = _sizes_of_ids(json.loads(definition), self._added, tokenizer)

    @property
    def split_at(self) -> Sequence[AddedToken]:
        """The tokens whose places the quick way needs."""
        return () if self._sizes is None else self._tokenizer.specials

    def encode(self, rendered: Rendered) -> EncodedChats:
        texts, turns = rendered.texts, rendered.turns
        if self._sizes is None:
            return self._exactly(rendered, np.arange(len(texts)))
        ids = encode_around(texts, rendered.gaps, lambda runs, _: encode_stretches(self._tokenizer, runs))
        bounds, sizes = spans_among_ids(ids, self._sizes, turns)
        quick = EncodedChats(ids, Ragged(bounds, turns.offsets), {})
        if not len(others := np.flatnonzero(rendered.escaped | (sizes != texts.lengths))):
            return quick
        exact, order = self._exactly(rendered, others), np.arange(len(texts))
        order[others] = len(texts) + np.arange(len(others))
        ids, turns = (Ragged.join(both).take(order) for both in ([ids, exact.ids], [quick.turns, exact.turns]))
        return EncodedChats(ids, turns, exact.faults)

    def _exactly(self, rendered: Rendered, rows: Array) -> EncodedChats:
        ids, turns, faults = [], [], {}
        for row in rows.tolist():
            library, text = (
                self._mending_library if rendered.escaped[row] else self._library,
                rendered.texts.string(row),
            )
            if len(rendered.texts[row]) > LONGEST_FOR_LIBRARY:
                faults[row], text = _TOO_LONG, ""
            try:  # a batch of one releases the GIL
                (encoding,) = library.encode_batch([text], add_special_tokens=False)
            except Exception as error:  # the library has no narrower type
                faults[row] = f"the tokenizer cannot encode this text ({error}). Use one that has an unknown token."
                encoding = library.encode("")
            ids.append(found := encoding.ids)
            spans = rendered.turns[row]
            turns.append(
                self._spans(found, encoding.offsets, rendered.texts[row], spans) if found else [0] * len(spans)
            )
        return EncodedChats(Ragged.from_rows(ids, self._dtype), Ragged.from_rows(turns), faults)

    def _spans(self, ids: list[int], offsets: list[tuple[int, int]], text: Array, turns: Array) -> list[int]:
        starts, stops = np.array(offsets).T
        in_characters = np.searchsorted(np.flatnonzero(text.view(np.int8) >= -64), turns)
        bounds = []
        for start, stop in in_characters.reshape(-1, 2).tolist():
            first = int(np.searchsorted(stops, start, "right"))
            # A header's token may strip the whitespace that the turn starts with.
            first += first < len(ids) and starts[first] < start and ids[first] in self._stripping
            bounds += [int(first), max(int(np.searchsorted(starts, stop)), int(first))]
        return bounds

    @cached_property
    def _stripping(self) -> set[int]:
        return {token.id for token in self._added if token.rstrip}

    @cached_property
    def _library(self) -> Any:
        return _open(json.loads(self._definition))

    @cached_property
    def _mending_library(self) -> Any:
        """It finds added tokens first, so that BREAK hides one, and then takes BREAK out."""
        definition = json.loads(self._definition)
        mend = {"type": "Replace", "pattern": {"String": BREAK}, "content": ""}
        definition["normalizer"] = sequence("normalizer", [mend, *steps_of(definition, "normalizer")])
        for entry in definition["added_tokens"]:
            entry["normalized"] &= not (entry["special"] or is_markup(entry["content"]))
        return _open(definition)


def _open(definition: dict[str, Any]) -> Any:
    library = open_definition(json_bytes(definition | {"post_processor": None}))  # which could trim the offsets
    library.encode_special_tokens = False
    return library


def _sizes_of_ids(definition: dict[str, Any], added: list[AddedToken], tokenizer: Tokenizer) -> Array | None:
    """The bytes that each id stands for, if the quick way is sure to give the library's ids."""
    steps = {step["type"] for step in every_step(definition)}
    specials = {token.content for token in tokenizer.specials}
    others = {token.content for token in added} - specials
    if (
        "ByteLevel" not in steps
        or steps - _KEEP_BYTES
        or tokenizer.changes_edges
        or "merges" not in definition["model"]
        or any(token.lstrip or token.rstrip or token.single_word for token in tokenizer.specials)
        or any(special in other for special in specials for other in others)
    ):
        return None
    sizes, vocab = np.zeros(tokenizer.vocab_size, np.int32), definition["model"]["vocab"]
    sizes[list(vocab.values())] = list(map(len, vocab))
    for token in added:
        sizes[token.id] = len(token.content.encode())
    return sizes
