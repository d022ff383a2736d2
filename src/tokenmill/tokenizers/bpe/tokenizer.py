"""Our byte BPE as a dataset's tokenizer: the merges, and an end token after their last id."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from tokenmill.errors import InputError
from tokenmill.ragged import Array, Ragged, Texts, id_dtype, offsets_of
from tokenmill.tokenizers.base import (
    AFTER_WORD,
    BEFORE_SPACE,
    AddedToken,
    Files,
    Tally,
    Template,
    Tokenizer,
    checked_ids,
    size_error,
    spaced,
    utf8,
)
from tokenmill.tokenizers.bpe.merges import Merges
from tokenmill.tokenizers.bpe.splits import PATTERNS
from tokenmill.tokenizers.cuts import cut_at
from tokenmill.tokenizers.export import exported, split_step
from tokenmill.tokenizers.saved import END_TOKENS, Header, json_bytes
from tokenmill.tokenizers.settings import BpeSpec

MERGES = "bpe.json"
DEFAULT_SIZE = 32_000

_UNMERGED = 257  # the bytes and the end token
_BETWEEN_PRETOKENS = {"gpt2": AFTER_WORD, "whitespace": BEFORE_SPACE}
_KERNEL_FROM = 20_000  # bytes; less is encoded before numba has loaded

# A tokenizer.json spells each byte as a visible character: itself if it is one, else the next from U+0100 on.
_INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_VISIBLE = {byte: 0x100 + number for number, byte in enumerate(_INVISIBLE)}


class Bpe(Tokenizer):
    kind, engine = "byte BPE", "tokenmill"

    def __init__(self, header: Header, merges: Merges) -> None:
        self.vocab_size, self.eos_id, self.note = header.vocab_size, header.eos_id, header.note
        self._merges, self._eos = merges, header.eos
        self.cuts = _BETWEEN_PRETOKENS[merges.split]

    @property
    def specials(self) -> Sequence[AddedToken]:
        return [AddedToken(self._eos, self.eos_id)]

    def encode_texts(self, texts: Texts) -> Ragged:
        dtype = id_dtype(self.vocab_size)
        if len(texts.values) + len(texts) < _KERNEL_FROM:
            return Ragged.from_rows([self._merges.encode_plainly(text) for text in texts.strings()], dtype)
        return self._merges.encoder.encode_texts(texts, dtype)

    def encode_words(self, words: Texts, first: Array) -> Ragged:
        return self.encode_texts(spaced(words, first))

    def encode(self, text: str) -> list[int]:
        utf8(text)
        return self._merges.encode_plainly(text)

    def decode(self, ids: Iterable[int]) -> str:
        return b"".join(map(self._spellings.__getitem__, checked_ids(ids, self.vocab_size))).decode(errors="replace")

    def token_id(self, token: str) -> int | None:
        if token == self._eos:
            return self.eos_id
        return self._spellings.index(spelling) if (spelling := utf8(token)) in self._spellings else None

    def template(self, pair: bool) -> Template:
        return Template((), (self.eos_id,) if pair else (), (self.eos_id,))

    def warm(self) -> None:
        self._merges.encoder.encode_texts(Texts.of([""]), id_dtype(self.vocab_size))

    @cached_property
    def _spellings(self) -> list[bytes]:
        return [*self._merges.spellings, self._eos.encode()]


def load(header: Header, files: Files) -> Tokenizer:
    merges = Merges(json.loads(files[MERGES])["merges"], header.split or "whitespace")
    if (header.eos_id, header.vocab_size) != (256 + len(merges.pairs), _UNMERGED + len(merges.pairs)):
        raise InputError(f"{MERGES} does not belong with the files beside it. Use an intact copy of the tokenizer.")
    return Bpe(header, merges)


def tally(spec: BpeSpec, texts: Texts) -> Tally:
    from tokenmill.tokenizers.bpe.kernels.count import PretokenCounter

    counter = PretokenCounter()
    counter.add_texts(cut_at(texts, _BETWEEN_PRETOKENS[spec.split]), spec.split)
    pretokens, counts = counter.result()
    return {"pretokens": pretokens.values.copy(), "lengths": _narrow(pretokens.lengths), "counts": _narrow(counts)}


def fit(spec: BpeSpec, tallies: Iterable[Tally]) -> Files:
    from tokenmill.tokenizers.bpe.kernels.train import learn_merges

    pairs = learn_merges(*_total(tallies), (spec.vocab_size or DEFAULT_SIZE) - _UNMERGED)
    if spec.vocab_size is not None and spec.vocab_size > _UNMERGED + len(pairs):
        raise size_error(spec.vocab_size, _UNMERGED + len(pairs))
    return save(Merges(pairs.tolist(), spec.split), spec.eos)


def save(merges: Merges, eos: str | None) -> Files:
    eos = eos or END_TOKENS[0]
    tokens = [*(spelling.decode("latin-1").translate(_VISIBLE) for spelling in merges.spellings), eos]
    # The split is part of the kind, so that `ByteBPE.load` refuses merges that it would apply to other pretokens.
    kind = "bpe" if merges.split == "whitespace" else f"bpe-{merges.split}"
    files, note = {MERGES: json_bytes({"kind": kind, "merges": merges.pairs})}, None
    if len(set(tokens)) == len(tokens):
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
        runs = [split_step(PATTERNS[merges.split]), {**byte_level, "use_regex": False}]
        files |= exported(
            tokens,
            {"eos": eos},
            {"type": "BPE", "merges": [[tokens[left], tokens[right]] for left, right in merges.pairs]},
            pre_tokenizer=byte_level if merges.split == "gpt2" else {"type": "Sequence", "pretokenizers": runs},
            decoder=byte_level,
        )
    else:
        note = (
            "Two ids spell the same bytes, which a tokenizer.json cannot hold, so only tokenmill loads this tokenizer."
        )
    size = len(tokens)
    return Header(kind="bpe", eos=eos, eos_id=size - 1, vocab_size=size, split=merges.split, note=note).beside(files)


def _total(tallies: Iterable[Tally]) -> tuple[Texts, Array]:
    from tokenmill.tokenizers.bpe.kernels.count import PretokenCounter

    counter = PretokenCounter()
    for part in tallies:
        counter.add_pretokens(Texts(part["pretokens"], offsets_of(part["lengths"])), part["counts"])
    return counter.result()


def _narrow(numbers: Array) -> Array:
    return numbers.astype(np.min_scalar_type(int(numbers.max(initial=0))))
