"""The rules of byte BPE as plainly as they can be said, and text that is hard on tokenizers."""

import random
import unicodedata
from collections import Counter
from functools import cache
from itertools import pairwise

import regex
from hypothesis import strategies as st

from tokenmill.core.ragged import Texts
from tokenmill.tokenizers import kinds

PATTERNS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "whitespace": r"[\s\x1c-\x1f]+|[^\s\x1c-\x1f]+",
}
SCRAPS = [
    *["a", "a", "b", "aaaa", "the", "The", "s", "re", "ll", "'", "'s", "'ve", "'LL", "1", "23", ".", "--", "##", "\0"],
    *[" ", " ", " ", "  ", "\n", "\r\n", "\t", "\x0b", "\x1c", "\x85", "\xa0", "\u2028", "\u3000", "\u200b", "\ufeff"],
    *["é", "e\u0301", "ß", "İ", "Σ", "ΟΣ", "²", "٣", "中", "文", "中文", "，", "か", "한", "🙂", "𠀀", "\ufffd", "ﬁ"],
    *["<|endoftext|>", "</s>", "<s>", "<pad>", "<unk>", "<mask>", "[SEP]", "[UNK]", "<extra_id_7>", "＜/s＞"],
]
texts = st.lists(st.sampled_from(SCRAPS), max_size=30).map("".join)
corpora = st.lists(texts, max_size=8)


def awkward(count, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(SCRAPS, k=rng.randrange(30))) for _ in range(count)]


@cache
def _kinds_of_scrap():
    codes = [*range(0xD800), *range(0xE000, 0x20000)]

    def of_category(*names):
        return [character for character in map(chr, codes) if unicodedata.category(character) in names]

    composed = [chr(code) for code in codes if unicodedata.decomposition(chr(code))[:1] not in ("", "<")]
    endings = ["s", "t", "re", "ve", "m", "ll", "d", "S", "T", "RE", "Re", "vE", "M", "lL", "LL", "D", "ſ", "K"]
    return [
        of_category("Mn", "Mc", "Me"),
        [*"\u0301\u0323\u07fd\u0315\u0338\u1161\u11a8"],
        [*composed, *(unicodedata.normalize("NFD", character) for character in composed), "\u1100"],
        [*of_category("Zs", "Zl", "Zp"), *"\t\n\v\f\r\x1c\x1f\x85\u180e\u200b\u2581"],
        [" ", " ", "  ", "   ", " " * 30, "\n", "\n\n", "\r\n", " \n "],
        of_category("Nd", "Nl", "No"),
        ["1", "23", "456", "7890", "3.14"],
        [quote + ending for quote in "'''’" for ending in endings],
        ["a", "I", "it", "The", "HTTP", "camelCase", "ǅ", "ʰ", "中文", "かな", "カ", "한", "я", "Я"],
        [*map(chr, range(128)), "/", "//", "...", "。"],
        list(map(chr, codes)),
        SCRAPS,
    ]


def hard(count, seed=0):
    """Strings of combining marks, odd spaces, digits of all scripts, contractions in any case, and any character."""
    rng = random.Random(seed)
    return ["".join(map(rng.choice, rng.choices(_kinds_of_scrap(), k=rng.randrange(14)))) for _ in range(count)]


def prose(count, seed=0):
    """Documents of invented words, a few of them common and most of them rare."""
    rng = random.Random(seed)
    words = ["".join(rng.choices("etaoinshrdluT中文字", k=rng.randint(1, 9))) for _ in range(3000)]
    weights = [1 / rank for rank in range(1, 3001)]
    return [" ".join(rng.choices(words, weights, k=rng.randint(5, 60))) + ".\n" for _ in range(count)]


def trained(spec, *parts, previous=None):
    return kinds.fit(spec, [kinds.tally(spec, Texts.of(part)) for part in parts], previous)


def write(files, folder):
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def pretokens(text, split):
    return [pretoken.encode() for pretoken in regex.findall(PATTERNS[split], text)]


def replace(ids, pair, token):
    merged, at = [], 0
    while at < len(ids):
        found = tuple(ids[at : at + 2]) == pair
        merged.append(token if found else ids[at])
        at += 1 + found
    return merged


def train(documents, count, split):
    runs = [list(pretoken) for document in documents for pretoken in pretokens(document, split)]
    merges = []
    while len(merges) < count and (counts := Counter(pair for run in runs for pair in pairwise(run))):
        pair = min(counts, key=lambda pair: (-counts[pair], pair))
        runs = [replace(run, pair, 256 + len(merges)) for run in runs]
        merges.append(pair)
    return merges


def encode(text, merges, split):
    ids = []
    for run in map(list, pretokens(text, split)):
        for token, pair in enumerate(merges, 256):
            if pair[0] in run:
                run = replace(run, pair, token)
        ids += run
    return ids
