"""One id for each character, and an end token after the last. Characters that come later follow the end token."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.ragged import Array, Ragged, Texts, id_dtype, offsets_of
from tokenmill.tokenizers.base import (
    ANYWHERE,
    AddedToken,
    Files,
    Tally,
    Template,
    Tokenizer,
    checked_ids,
    code_points,
    slices,
    spaced,
)
from tokenmill.tokenizers.cuts import cut_at
from tokenmill.tokenizers.export import exported, split_step
from tokenmill.tokenizers.public import unknown_character
from tokenmill.tokenizers.saved import END_TOKENS, Header, json_bytes, read_header
from tokenmill.tokenizers.settings import CharSpec

TOKENS = "tokens.json"

_CODE_POINTS = 0x110000
_SLICE = 1 << 21


class Characters(Tokenizer):
    kind, cuts, keeps_characters = "char", ANYWHERE, True

    def __init__(self, header: Header, tokens: list[str]) -> None:
        self.vocab_size, self.eos_id = len(tokens), header.eos_id
        self._tokens = tokens
        self._ids = {token: number for number, token in enumerate(tokens)}

    @property
    def specials(self) -> Sequence[AddedToken]:
        return [AddedToken(self._tokens[self.eos_id], self.eos_id)]

    def encode_texts(self, texts: Texts) -> Ragged:
        done, encoded = 0, []
        for some in slices(texts, _SLICE):
            codes = code_points(some)
            ids = self._table[codes]
            offsets = offsets_of(some.values & 0xC0 != 0x80)[some.offsets]
            if ids.min(initial=0) < 0:
                at = int(ids.argmin())
                row = done + int(np.searchsorted(offsets, at, "right")) - 1
                raise RecordError(row, unknown_character(chr(codes[at])))
            encoded.append(Ragged(ids.astype(id_dtype(self.vocab_size)), offsets))
            done += len(some)
        return Ragged.join(encoded)

    def encode_words(self, words: Texts, first: Array) -> Ragged:
        return self.encode_texts(spaced(words, first) if " " in self._ids else words)

    def encode(self, text: str) -> list[int]:
        try:
            return list(map(self._ids.__getitem__, text))
        except KeyError as error:
            raise InputError(unknown_character(error.args[0])) from None

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(map(self._tokens.__getitem__, checked_ids(ids, self.vocab_size)))

    def token_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def template(self, pair: bool) -> Template:
        return Template((), (self.eos_id,) if pair else (), (self.eos_id,))

    @cached_property
    def _table(self) -> Array:
        table = np.full(_CODE_POINTS, -1, np.int32)
        for token, number in self._ids.items():
            if number != self.eos_id:
                table[ord(token)] = number
        return table


def load(header: Header, files: Files) -> Tokenizer:
    return Characters(header, json.loads(files[TOKENS])["tokens"])


def tally(spec: CharSpec, texts: Texts) -> Tally:
    seen = np.zeros(_CODE_POINTS, bool)
    for some in slices(cut_at(texts, ANYWHERE), _SLICE):
        seen[code_points(some)] = True
    return {"characters": np.flatnonzero(seen)}


def fit(spec: CharSpec, tallies: Iterable[Tally], previous: Files | None = None) -> Files:
    characters = {chr(code) for part in tallies for code in part["characters"].tolist()}
    if previous is None:
        return save(sorted(characters), spec.eos)
    old, eos_id = json.loads(bytes(previous[TOKENS]))["tokens"], read_header(previous).eos_id
    return save([*old[:eos_id], *old[eos_id + 1 :], *sorted(characters.difference(old))], spec.eos, eos_id)


def save(characters: Sequence[str], eos: str | None, eos_id: int | None = None) -> Files:
    eos = eos or END_TOKENS[0]
    if len(eos) == 1:
        raise InputError(f"tokenizer.eos: {eos!r} is a character, which text could spell. Choose a longer spelling.")
    eos_id = len(characters) if eos_id is None else eos_id
    tokens = [*characters[:eos_id], eos, *characters[eos_id:]]
    files = exported(
        tokens,
        {"eos": eos},
        {"type": "WordLevel", "unk_token": "<no unknown token>"},
        pre_tokenizer=split_step(r"[\s\S]"),
        decoder={"type": "Fuse"},
    )
    header = Header(kind="char", eos=eos, eos_id=eos_id, vocab_size=len(tokens))
    return header.beside({**files, TOKENS: json_bytes({"tokens": tokens})})
