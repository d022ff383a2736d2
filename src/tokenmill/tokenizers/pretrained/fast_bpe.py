"""The shapes of `tokenizer.json` for which our BPE kernel is exact: byte BPE, and what SentencePiece's BPE becomes.

Every step and setting is either understood or a reason to leave the tokenizer to the library. Single texts are left to
it too, where they hold what the kernel does not model: a byte that the vocabulary lacks, or an added token with rules
of its own.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from tokenizers import Regex, pre_tokenizers

from tokenmill.core.ragged import Array, Texts, id_dtype
from tokenmill.tokenizers.base import OWN_ENGINE, AddedToken
from tokenmill.tokenizers.bpe.byte_level import ALPHABET, bytes_of
from tokenmill.tokenizers.bpe.kernels.encode import BpeEncoder
from tokenmill.tokenizers.bpe.model import MOST_IDS, BpeModel
from tokenmill.tokenizers.bpe.splits import DIGIT, DIGITS, STAGES, Stages, known_stages
from tokenmill.tokenizers.definition.steps import Step, prepends, steps_of
from tokenmill.tokenizers.guard import Engine, Screen, Unsupported, no_doubts
from tokenmill.tokenizers.kernels.trie import rows_holding, spellings_of
from tokenmill.tokenizers.pretrained.nfc import in_nfc, is_nfc
from tokenmill.tokenizers.sentencepiece.kernels.normalize import Normalizer, Prefix
from tokenmill.tokenizers.sentencepiece.words import SPACE, WORDS, joins_words

_NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
_ADD_SPACE = {"type": "Prepend", "prepend": SPACE}
_BEFORE_EACH_SPACE = (" [^ ]*|[^ ]+",)
_MOST_JOINING = 20


def bpe_engine(definition: Mapping[str, Any], added: Sequence[AddedToken]) -> Engine:
    model = definition["model"]
    for key in ("continuing_subword_prefix", "end_of_word_suffix", "dropout"):
        if model.get(key):
            raise Unsupported(f"its BPE has a {key}")
    normalizers, splitters = steps_of(definition, "normalizer"), steps_of(definition, "pre_tokenizer")
    is_byte_level = any(step["type"] == "ByteLevel" for step in splitters)
    return (_of_bytes if is_byte_level else _of_characters)(model, normalizers, splitters, added)


def _of_bytes(model: Step, normalizers: list[Step], splitters: list[Step], added: Sequence[AddedToken]) -> Engine:
    _allow(normalizers, [{"type": "NFC"}])
    if normalizers and not all(is_nfc(token.content) for token in added):
        raise Unsupported("NFC changes one of its added tokens")
    stages, (tokens, merges) = _stages(splitters), _read(model)
    byte_ids, lacking = _byte_ids(model["vocab"], ALPHABET, len(tokens) - 1)
    found, unusual = _sort_added(added, [])
    if splitters[0]["type"] == "Digits":
        unusual += _disputed_numerals()
    bpe = BpeModel(stages, bytes_of(tokens), merges, byte_ids, {}, bool(model.get("ignore_merges")), found)
    found_first = [token.content for token in added if not (token.normalized or token.special)]
    screen = _screen([*lacking, *unusual], found_first if normalizers else None)
    return Engine(OWN_ENGINE, _encoder(bpe, added).encode_texts, screen, keeps_characters=not lacking)


def _stages(splitters: list[Step]) -> Stages:
    *early, last = splitters
    if last["type"] != "ByteLevel" or prepends(last) != "never":
        raise Unsupported("it puts a space before each text, or cuts text again after ByteLevel")
    patterns = [*map(_pattern, early), *(STAGES["gpt2"] if last.get("use_regex", True) else ())]
    if (stages := known_stages(patterns)) is None:
        raise Unsupported("its split pattern is not one of those that tokenmill knows")
    return stages


def _pattern(step: Step) -> str:
    if step["type"] == "Digits":
        return DIGIT if step["individual_digits"] else DIGITS
    if step["type"] == "Split" and (pattern := step["pattern"].get("Regex")):
        how = step["behavior"], step["invert"]
        # To remove all else is to isolate the matches, if the pattern matches everything.
        if how == ("Isolated", False) or (how == ("Removed", True) and known_stages([pattern])):
            return str(pattern)
    raise Unsupported(f"it has a {step['type']} step of a kind that tokenmill does not know")


@cache
def _disputed_numerals() -> list[bytes]:
    """The library's Digits step and its patterns have Unicode tables of different ages."""
    others = [character for character in map(chr, range(0x10000, 0x20000)) if not character.isalpha()]
    blocks = ["aa".join(others[first : first + 1000]) for first in range(0, len(others), 1000)]
    by_step, by_pattern = (
        {piece for block in blocks for piece, _ in splitter.pre_tokenize_str(block) if len(piece) == 1}
        for splitter in (pre_tokenizers.Digits(True), pre_tokenizers.Split(Regex(DIGIT), "isolated"))
    )
    return [character.encode() for character in by_step ^ by_pattern]


def _of_characters(model: Step, normalizers: list[Step], splitters: list[Step], added: Sequence[AddedToken]) -> Engine:
    """The kernel is given spaces where the library has U+2581."""
    if not model.get("byte_fallback") or model.get("ignore_merges") or SPACE not in model["vocab"]:
        raise Unsupported("it is neither a byte BPE nor SentencePiece's with byte fallback")
    prefix, stages = _spacing(normalizers, splitters)
    tokens, merges = _read(model)
    spellings = [token.replace(SPACE, " ") for token in tokens]
    characters = {spellings[number]: number for token, number in model["vocab"].items() if len(token) == 1}
    names = [f"<0x{byte:02X}>" for byte in range(256)]
    byte_ids, lacking = _byte_ids(model["vocab"], names, len(tokens) - 1)
    if " " in model["vocab"] or np.isin(merges, byte_ids)[:, :2].any():
        raise Unsupported("it has a token for a plain space, or merges bytes")
    lacking = [byte for byte in lacking if not (byte.isascii() and byte.decode() in characters)]

    joining = {spellings[made] for made in set(merges[:, -1].tolist()) if joins_words(spellings[made])}
    spaced = [token for token in added if {" ", SPACE} & set(token.content)]
    if any(token.normalized for token in spaced) or (stages == WORDS and len(joining) > _MOST_JOINING):
        raise Unsupported("it has tokens with spaces inside them")
    found, unusual = _sort_added(added, spaced if prefix is Prefix.NEVER else added)
    if stages == WORDS and joining:
        unusual += [SPACE.encode(), *(spelling.lstrip(" ").encode() for spelling in joining)]
    encoder = _encoder(BpeModel(stages, Texts.of(spellings), merges, byte_ids, characters, added=found), added)
    normalize = Normalizer(prefix)
    return Engine(OWN_ENGINE, lambda texts: encoder.encode_texts(normalize(texts)), _screen([*lacking, *unusual]))


def _spacing(normalizers: list[Step], splitters: list[Step]) -> tuple[Prefix, Stages]:
    """When a space is put before a text, and where merges stop."""
    if len(splitters) == 1 and (step := splitters[0])["type"] == "Metaspace" and step["replacement"] == SPACE:
        _allow(normalizers, [_MARK_SPACES])
        prefix = Prefix.NEVER if prepends(step) == "never" else Prefix.UNLESS_THERE
        return prefix, _BEFORE_EACH_SPACE if step.get("split", True) else WORDS
    _allow(normalizers, [_MARK_SPACES, _ADD_SPACE])
    # Gemma's cuts at spaces, when none is left.
    _allow(
        splitters, [{"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}]
    )
    if _MARK_SPACES not in normalizers or normalizers.count(_ADD_SPACE) > 1:
        raise Unsupported("it does not treat spaces as SentencePiece does")
    return Prefix.ALWAYS if _ADD_SPACE in normalizers else Prefix.NEVER, WORDS


def _allow(steps: Iterable[Step], known: Collection[Step]) -> None:
    for step in steps:
        if step not in known:
            raise Unsupported(f"it has a {step['type']} step")


def _read(model: Step) -> tuple[list[str], Array]:
    """Each id's token, and an empty one after the last. Then the merges, of which the last for a pair counts."""
    vocab, listed = model["vocab"], model["merges"]
    size = max(vocab.values(), default=0) + 2
    if max(size, len(listed)) > MOST_IDS or len(set(vocab.values())) < len(vocab):
        raise Unsupported(f"two of its tokens have one id, or it has more than {MOST_IDS:,}")
    tokens = [""] * size
    for token, number in vocab.items():
        tokens[number] = token
    if listed and isinstance(listed[0], str):
        listed = [line.split(" ") for line in listed if not line.startswith("#version")]
    pairs = np.fromiter(map(vocab.__getitem__, chain.from_iterable(listed)), np.int64).reshape(-1, 2)
    made = np.fromiter(map(vocab.__getitem__, map("".join, listed)), np.int64)
    merges = np.column_stack([pairs, np.arange(len(listed)), made])
    return tokens, merges[::-1][np.unique(merges[::-1, 0] * size + merges[::-1, 1], return_index=True)[1]]


def _byte_ids(vocab: Mapping[str, int], names: Sequence[str], spare: int) -> tuple[Array, list[bytes]]:
    """Each byte's id, and the bytes that text can hold but the vocabulary lacks."""
    lacking = [bytes([byte]) for byte, name in enumerate(names) if name not in vocab and byte not in _NEVER_IN_UTF8]
    return np.array([vocab.get(name, spare) for name in names]), lacking


def _encoder(model: BpeModel, added: Sequence[AddedToken]) -> BpeEncoder:
    return BpeEncoder(model, id_dtype(max([len(model.spellings) - 1, *(token.id + 1 for token in added)])))


def _sort_added(added: Sequence[AddedToken], unusual: Iterable[AddedToken]) -> tuple[dict[bytes, int], list[bytes]]:
    """The added tokens that the kernel can find, and the spellings that send a text to the library.

    The library looks for tokens in two rounds, and a special token hides those that overlap it although it stays text.
    One round gives the same, as long as no token of one kind overlaps a token of another.
    """
    kinds = defaultdict(set)
    for token in added:
        kinds[token.special, token.normalized].add(token.content)
    ordinary = [token for token in added if token.content and not token.special]
    left = {token.content for token in unusual if not token.special}
    left |= {token.content for token in ordinary if token.lstrip or token.rstrip or token.single_word}
    for kind, contents in kinds.items() if ordinary else ():
        left |= _overlapping(contents, {content for other in kinds if other != kind for content in kinds[other]})
    found = {token.content.encode(): token.id for token in ordinary if token.content not in left}
    return found, [content.encode() for content in left if content]


def _overlapping(contents: Iterable[str], others: Collection[str]) -> set[str]:
    """Those that can hold one of the others, or share some characters with one."""
    starts = {other[:size] for other in others for size in range(1, len(other))}
    ends = {other[size:] for other in others for size in range(1, len(other))}
    holds = re.compile("|".join(map(re.escape, others)) or "(?!)").search
    return {
        content
        for content in contents
        if holds(content) or any(content[at:] in starts or content[:at] in ends for at in range(1, len(content)))
    }


def _screen(doubtful: Iterable[bytes], nfc_after: Sequence[str] | None = None) -> Screen:
    """With `nfc_after`, texts are normalised once those added tokens have been looked for."""
    spellings = spellings_of(dict.fromkeys(doubtful, 0))

    def screen(texts: Texts) -> tuple[Texts, Array]:
        texts, left = no_doubts(texts) if nfc_after is None else in_nfc(texts, nfc_after)
        return texts, left | rows_holding(spellings, texts)

    return screen
