"""One id for each word that was common enough, after four reserved ones."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Ragged, Texts, id_dtype
from tokenmill.tokenizers.base import AddedToken, Files, Tally, Template, Tokenizer, checked_ids, slices
from tokenmill.tokenizers.bpe.splits import SPACES
from tokenmill.tokenizers.cuts import cut_at
from tokenmill.tokenizers.export import exported, literal, split_step
from tokenmill.tokenizers.saved import Header, json_bytes
from tokenmill.tokenizers.segmenters import SEGMENTERS
from tokenmill.tokenizers.settings import WordSpec

WORDS = "words.json"
RESERVED = ("<pad>", "<unk>", "<s>", "</s>")
PAD, UNK, START, END = range(4)

_SLICE = 1 << 20


def number_words(
    counts: Mapping[str, int], min_count: int | None, max_count: int | None, max_features: int | None
) -> dict[str, int]:
    """The ids of the reserved tags, then of the words within the bounds. `counts` is in order of first appearance.

    Words are numbered in code-point order. With `max_features`, only that many of the commonest are kept, and they are
    numbered by rising count: {"a": 3, "b": 1, "c": 1} and 2 give c 4 and a 5.
    """
    words = [
        word
        for word, count in counts.items()
        if word not in RESERVED and count >= (min_count or 0) and (max_count is None or count <= max_count)
    ]
    if max_features is None:
        words.sort()
    else:
        words = sorted(words, key=counts.__getitem__)[max(len(words) - max_features, 0) :]
    return {word: number for number, word in enumerate([*RESERVED, *words])}


class Words(Tokenizer):
    kind, keeps_characters = "word", True
    pad_id, unk_id, bos_id, eos_id = PAD, UNK, START, END

    def __init__(self, header: Header, words: list[str]) -> None:
        self.vocab_size, self.note = len(words), header.note
        self._words, self._segmenter = words, SEGMENTERS[header.segmenter or "whitespace"]
        self._ids = {word: number for number, word in enumerate(words) if number > END}
        self.cuts = self._segmenter.between_words

    @property
    def specials(self) -> Sequence[AddedToken]:
        return [AddedToken(word, number) for number, word in enumerate(self._words[: END + 1])]

    def encode_texts(self, texts: Texts) -> Ragged:
        dtype = id_dtype(self.vocab_size)
        rows = (list(map(self.encode, some.strings())) for some in slices(texts, _SLICE))
        return Ragged.join([Ragged.from_rows(some, dtype) for some in rows])

    def encode_words(self, words: Texts, first: Array) -> Ragged:
        return self.encode_texts(words)

    def encode(self, text: str) -> list[int]:
        return list(map(self._ids.get, self._segmenter.cut(text), repeat(UNK)))

    def decode(self, ids: Iterable[int]) -> str:
        return self._segmenter.joiner.join(map(self._words.__getitem__, checked_ids(ids, self.vocab_size)))

    def token_id(self, token: str) -> int | None:
        return self._words.index(token) if token in self._words[: END + 1] else self._ids.get(token)

    def template(self, pair: bool) -> Template:
        return Template((START,), (END,) if pair else (), (END,))


def load(header: Header, files: Files) -> Tokenizer:
    return Words(header, json.loads(files[WORDS])["words"])


def tally(spec: WordSpec, texts: Texts) -> Tally:
    counts: Counter[str] = Counter()
    segmenter = SEGMENTERS[spec.segmenter]
    for some in slices(cut_at(texts, segmenter.between_words), _SLICE):
        counts.update(chain.from_iterable(map(segmenter.cut, some.strings())))
    words = Texts.of(counts)
    return {"words": words.values, "offsets": words.offsets, "counts": np.fromiter(counts.values(), np.int64)}


def fit(spec: WordSpec, tallies: Iterable[Tally]) -> Files:
    eos = spec.eos or RESERVED[END]
    if eos in RESERVED[:END]:
        raise InputError(f"tokenizer.eos: {eos!r} is reserved for something else. Choose another spelling.")
    counts: Counter[str] = Counter()
    for part in tallies:
        counts.update(dict(zip(Texts(part["words"], part["offsets"]).strings(), part["counts"].tolist(), strict=True)))
    counts.pop(eos, None)
    words = list(number_words(counts, spec.min_count, spec.max_count, spec.max_features))
    words[END] = eos
    files, note = {WORDS: json_bytes({"kind": "word", "words": words})}, None
    if SEGMENTERS[spec.segmenter].word is None:
        note = f"A tokenizer.json cannot hold the segmenter {spec.segmenter}, so only tokenmill loads this tokenizer."
    else:
        files |= _export(words, spec.segmenter)
    return Header(
        kind="word",
        eos=eos,
        eos_id=END,
        vocab_size=len(words),
        bos_id=START,
        pad_id=PAD,
        unk_id=UNK,
        segmenter=spec.segmenter,
        note=note,
    ).beside(files)


def _export(words: list[str], name: str) -> Files:
    segmenter = SEGMENTERS[name]
    # A reserved tag in the text is an unknown word, but the library's model would find it in the vocabulary.
    tags = "|".join(map(literal, words[: END + 1]))
    hide_tags = {"type": "Replace", "pattern": {"Regex": f"(?<![^{SPACES}])(?:{tags})(?![^{SPACES}])"}}
    return exported(
        words,
        dict(zip(["pad", "unk", "bos", "eos"], words, strict=False)),
        {"type": "WordLevel", "unk_token": words[UNK]},
        normalizer={**hide_tags, "content": words[UNK]} if segmenter.joiner else None,
        pre_tokenizer={**split_step(str(segmenter.word), "Removed"), "invert": True},
        decoder=None if segmenter.joiner else {"type": "Fuse"},
    )
