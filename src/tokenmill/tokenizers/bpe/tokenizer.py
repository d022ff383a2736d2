"""Our byte BPE as a dataset's tokenizer: the merges, then an end token, then any other special tokens."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Ragged, Texts, id_dtype, offsets_of
from tokenmill.tokenizers.base import (
    AFTER_WORD,
    BEFORE_BLANK_OR_SIGN,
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
from tokenmill.tokenizers.bpe.byte_level import BYTE_LEVEL, pre_tokenizer, visible
from tokenmill.tokenizers.bpe.merges import Merges
from tokenmill.tokenizers.bpe.splits import STAGES, stages_of
from tokenmill.tokenizers.cuts import cut_at
from tokenmill.tokenizers.export import exported
from tokenmill.tokenizers.saved import END_TOKENS, VERSION, Header, json_bytes
from tokenmill.tokenizers.settings import BpeSpec

MERGES = "bpe.json"
DEFAULT_SIZE = 32_000

_BETWEEN_PRETOKENS = {"gpt2": AFTER_WORD, "whitespace": BEFORE_SPACE}  # later splits join a newline to a sign
_KERNEL_FROM = 20_000  # bytes; less is encoded before numba has loaded


class Bpe(Tokenizer):
    kind, keeps_characters = "byte BPE", True

    def __init__(self, header: Header, merges: Merges) -> None:
        self.vocab_size, self.eos_id, self.note = header.vocab_size, header.eos_id, header.note
        self._merges, self._specials = merges, [header.eos, *(header.special_tokens or ())]
        self.cuts = _BETWEEN_PRETOKENS.get(merges.split, BEFORE_BLANK_OR_SIGN)

    @property
    def specials(self) -> Sequence[AddedToken]:
        return [AddedToken(token, number) for number, token in enumerate(self._specials, self.eos_id)]

    def encode_texts(self, texts: Texts) -> Ragged:
        dtype = id_dtype(self.vocab_size)
        if len(texts.values) + len(texts) < _KERNEL_FROM:
            return Ragged.from_rows([self._merges.encode_plainly(text) for text in texts.strings()], dtype)
        return self._merges.encoder.encode_texts(texts)

    def encode_words(self, words: Texts, first: Array) -> Ragged:
        return self.encode_texts(spaced(words, first))

    def encode(self, text: str) -> list[int]:
        utf8(text)
        return self._merges.encode_plainly(text)

    def decode(self, ids: Iterable[int]) -> str:
        return b"".join(map(self._spellings.__getitem__, checked_ids(ids, self.vocab_size))).decode(errors="replace")

    def token_id(self, token: str) -> int | None:
        if token in self._specials:
            return self.eos_id + self._specials.index(token)
        return self._spellings.index(spelling) if (spelling := utf8(token)) in self._spellings else None

    def template(self, pair: bool) -> Template:
        return Template((), (self.eos_id,) if pair else (), (self.eos_id,))

    def spellings(self) -> list[bytes]:
        return self._spellings

    def warm(self) -> None:
        self._merges.encoder.encode_texts(Texts.of([""]))

    @cached_property
    def _spellings(self) -> list[bytes]:
        return [*self._merges.spellings, *map(str.encode, self._specials)]


def load(header: Header, files: Files) -> Tokenizer:
    pairs, specials = json.loads(files[MERGES])["merges"], 1 + len(header.special_tokens or ())
    merges = Merges(pairs, header.split or "whitespace", split_digits=bool(header.split_digits), more_ids=specials)
    if (header.eos_id, header.vocab_size) != (256 + len(pairs), 256 + len(pairs) + specials):
        raise InputError(f"{MERGES} does not belong with the files beside it. Use an intact copy of the tokenizer.")
    return Bpe(header, merges)


def tally(spec: BpeSpec, texts: Texts) -> Tally:
    from tokenmill.tokenizers.bpe.kernels.count import PretokenCounter

    counter = PretokenCounter()
    texts = cut_at(texts, _BETWEEN_PRETOKENS.get(spec.split, BEFORE_BLANK_OR_SIGN))
    counter.add_texts(texts, stages_of(spec.split, spec.split_digits))
    pretokens, counts = counter.result()
    return {"pretokens": pretokens.values.copy(), "lengths": _narrow(pretokens.lengths), "counts": _narrow(counts)}


def fit(spec: BpeSpec, tallies: Iterable[Tally]) -> Files:
    from tokenmill.tokenizers.bpe.kernels.train import learn_merges

    unmerged = 256 + len({spec.eos or END_TOKENS[0], *spec.special_tokens})
    pairs = learn_merges(*_total(tallies), max((spec.vocab_size or DEFAULT_SIZE) - unmerged, 0))
    if spec.vocab_size is not None and spec.vocab_size != unmerged + len(pairs):
        raise size_error(spec.vocab_size, unmerged + len(pairs))
    return save(Merges(pairs.tolist(), spec.split, split_digits=spec.split_digits), spec.eos, spec.special_tokens)


def save(merges: Merges, eos: str | None, special_tokens: Sequence[str] = ()) -> Files:
    eos = eos or END_TOKENS[0]
    others = tuple(token for token in special_tokens if token != eos)
    tokens = [*map(visible, merges.spellings), eos, *others]
    files, note = {MERGES: json_bytes({"kind": _kind(merges.split, merges.split_digits), "merges": merges.pairs})}, None
    if len(set(tokens)) == len(tokens):
        model = {"type": "BPE", "merges": [[tokens[left], tokens[right]] for left, right in merges.pairs]}
        files |= exported(
            tokens, {"eos": eos}, model, others, pre_tokenizer=pre_tokenizer(merges.stages), decoder=BYTE_LEVEL
        )
    elif taken := set(others).intersection(tokens[: len(merges.spellings)]):
        raise InputError(
            f"the special token {min(taken)!r} is also a token that was learnt from the text. Choose a spelling like "
            "<|pad|>, which the split cuts apart."
        )
    else:
        note = (
            "Two ids spell the same bytes, which a tokenizer.json cannot hold, so only tokenmill loads this tokenizer."
        )
    return Header(
        version=VERSION if others or merges.split_digits or merges.split not in ("gpt2", "whitespace") else 1,
        kind="bpe",
        eos=eos,
        eos_id=len(merges.spellings),
        vocab_size=len(tokens),
        split=merges.split,
        split_digits=merges.split_digits or None,
        special_tokens=others or None,
        note=note,
    ).beside(files)


def adopt(kind: str, pairs: list[Any], eos: str | None) -> Files:
    """The saved form of a `bpe.json`."""
    for split, digits in product(STAGES, (False, True)):
        if kind == _kind(split, digits):
            return save(Merges(pairs, split, split_digits=digits), eos)
    raise InputError(f"its kind is {kind!r:.60}, which this tokenmill does not know. Upgrade, or give another file.")


def _kind(split: str, split_digits: bool) -> str:
    """The split is part of the kind, so that `ByteBPE.load` refuses merges that it would apply to other pretokens."""
    return f"bpe-{split}{'-digits' * split_digits}".removesuffix("-whitespace")


def _total(tallies: Iterable[Tally]) -> tuple[Texts, Array]:
    from tokenmill.tokenizers.bpe.kernels.count import PretokenCounter

    counter = PretokenCounter()
    for part in tallies:
        counter.add_pretokens(Texts(part["pretokens"], offsets_of(part["lengths"])), part["counts"])
    return counter.result()


def _narrow(numbers: Array) -> Array:
    return numbers.astype(np.min_scalar_type(int(numbers.max(initial=0))))
