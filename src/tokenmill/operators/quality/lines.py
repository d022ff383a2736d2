"""The kernel of `c4`: it copies the lines that pass, without their citations, and notes what spoils a whole text."""

from typing import NamedTuple

import numpy as np

from tokenmill.core.kernels import get, inlined, kernel, load64, put
from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.quality.characters import (
    DIGIT,
    KIND,
    NEWLINE,
    SPACE,
    TERMINAL,
    character_at,
    character_before,
    character_table,
    next_line,
    stripped,
)

LOREM_IPSUM, JAVASCRIPT, CURLY_BRACKET, POLICY = 1, 2, 4, 8
POLICIES = ("terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies")

_LONG_WORD, _FEW_WORDS, _CITATIONS, _NO_END, _JAVASCRIPT, _POLICY = _LINE_RULES = range(6)
"""The rules that take text out, in the order of `LINE_RULES` in c4.py."""
_PHRASES = {"lorem ipsum": LOREM_IPSUM, "javascript": JAVASCRIPT, **dict.fromkeys(POLICIES, POLICY)}
_SPELT = np.array([list(phrase.encode().ljust(16, b"\0")) for phrase in _PHRASES], np.uint8)
_SIGNS = np.array([list(sign) for sign in (b"ipsu", b"vasc", b"f us", b"vacy", b"okie")], np.uint8)
"""Every phrase has one of these."""
_MEANINGS = np.array(list(_PHRASES.values()))
_LOWER_CASE = 0x20
_EACH_BYTE, _LOW_BITS = 0x0101010101010101, 0x7F7F7F7F7F7F7F7F
_EDIT, _NEEDED = (np.frombuffer(citation, np.uint8) for citation in (b"[edit]", b"[citation needed]"))
_OPEN, _CLOSE, _CURLY, _DOT, _BANG, _ASK, _QUOTE, _SINGLE, _RIGHT, _RIGHT_SINGLE = map(ord, "[]{.!?\"'”’")
_CLOSERS = np.array(list(map(ord, "\"'”’“‘»«」』")))
_FIRST_UNSPACED = 0xE00


class LineRules(NamedTuple):
    """`phrases` has the bits of those that count. With `any_script`, a sentence can end as it does in any language.

    If the script `is_unspaced`, each of its characters counts as a word.
    """

    longest_word: int
    fewest_words: int
    remove_citations: bool
    needs_end: bool
    phrases: int
    any_script: bool
    is_unspaced: bool


class KeptLines(NamedTuple):
    """The new texts; their sentences; what each first met of LOREM_IPSUM and CURLY_BRACKET, or else 0; and for each a
    row with the bytes that each line rule has removed."""

    texts: Texts
    sentences: Array
    spoilt: Array
    removed: Array


def keep_lines(texts: Texts, rules: LineRules) -> KeptLines:
    kept, offsets = np.empty(len(texts.values) + len(texts) + 8, np.uint8), np.zeros(len(texts) + 1, np.int64)
    sentences, spoilt = np.zeros(len(texts), np.int64), np.zeros(len(texts), np.uint8)
    removed = np.zeros((len(texts), len(_LINE_RULES)), np.int64)
    _keep(texts.values, texts.offsets, character_table(), rules, kept, offsets, sentences, spoilt, removed)
    return KeptLines(Texts(kept[: offsets[-1]], offsets), sentences, spoilt, removed)


@kernel
def _keep(
    data: Array, offsets: Array, table: Array, rules: LineRules, kept: Array, ends: Array, sentences: Array,
    spoilt: Array, removed: Array,
) -> None:  # fmt: skip
    for record in range(len(offsets) - 1):
        at, stop, filled = offsets[record], offsets[record + 1], ends[record]
        while at < stop:
            end, following = next_line(data, at, stop, table)
            start, end = stripped(data, at, end, table)
            at = following
            enough = rules.fewest_words if end - start <= rules.longest_word else end - start
            words, longest = _count_words(data, start, end, table, enough, rules.is_unspaced)
            if longest > rules.longest_word or words < rules.fewest_words:
                removed[record, _LONG_WORD if longest > rules.longest_word else _FEW_WORDS] += end - start
                continue
            last = _copy_line(data, start, end, table, rules.remove_citations, kept, filled)
            has_end = _has_end(kept, filled, last) or (rules.any_script and _has_other_end(kept, filled, last, table))
            if rules.needs_end and not has_end:
                removed[record, _NO_END] += end - start
                continue
            found = _find_phrases(kept, filled, last) & rules.phrases
            spoils = LOREM_IPSUM if found & LOREM_IPSUM else 0 if found & JAVASCRIPT else found & CURLY_BRACKET
            spoilt[record] = spoilt[record] or spoils
            if found:
                removed[record, _JAVASCRIPT if found & JAVASCRIPT else _POLICY] += 0 if spoils else end - start
            else:
                removed[record, _CITATIONS] += end - start - (last - filled)
                sentences[record] += _count_sentences(kept, filled, last, table)
                if rules.any_script:
                    sentences[record] += _count_other_ends(kept, filled, last, table)
                put(kept, last, NEWLINE)
                filled = last + 1
        start, end = stripped(kept, ends[record], filled, table)
        if start > ends[record]:
            _copy_line(kept, start, end, table, False, kept, ends[record])
        ends[record + 1] = ends[record] + end - start


@inlined
def _count_words(data: Array, at: int, stop: int, table: Array, enough: int, is_unspaced: bool) -> tuple[int, int]:
    """The words between whitespace, and the characters of the longest. It stops once there are `enough`."""
    words = length = longest = 0
    while at < stop and words < enough:
        code, size = character_at(data, at)
        length *= not (is_unspaced and code >= _FIRST_UNSPACED)
        length = (length + 1) * (get(table, code) & KIND != SPACE)
        words, longest, at = words + (length == 1), max(longest, length), at + size
    return words, longest


@inlined
def _spells(data: Array, at: int, stop: int, phrase: Array) -> bool:
    matched = 0
    while matched < len(phrase) and at + matched < stop and get(data, at + matched) == get(phrase, matched):
        matched += 1
    return matched == len(phrase)


@kernel
def _citation_end(data: Array, start: int, stop: int, table: Array) -> int:
    """Where the citation ends that starts with this bracket. If it is none, that is `start`."""
    if _spells(data, start, stop, _EDIT):
        return start + len(_EDIT)
    if _spells(data, start, stop, _NEEDED):
        return start + len(_NEEDED)
    at = start + 1
    while at < stop:
        code, size = character_at(data, at)
        if not get(table, code) & DIGIT:
            return at + 1 if code == _CLOSE else start
        at += size
    return start


@kernel
def _copy_line(data: Array, at: int, stop: int, table: Array, remove_citations: bool, kept: Array, filled: int) -> int:
    has_bracket = False
    for place in range(at, stop):
        has_bracket |= get(data, place) == _OPEN
    if not (has_bracket and remove_citations):
        for place in range(stop - at):
            put(kept, filled + place, get(data, at + place))
        return filled + stop - at
    while at < stop:
        byte = get(data, at)
        end = _citation_end(data, at, stop, table) if byte == _OPEN and remove_citations else at
        if end > at:
            at = end
        else:
            put(kept, filled, byte)
            at, filled = at + 1, filled + 1
    return filled


@inlined
def _is_stop(code: int) -> bool:
    return (code == _DOT) | (code == _BANG) | (code == _ASK)


@inlined
def _has_stop(word: int) -> bool:
    """Whether one of eight bytes is a stop. Taking 1 from each byte borrows only from one that is 0."""
    dots, bangs, asks = word ^ _DOT * _EACH_BYTE, word ^ _BANG * _EACH_BYTE, word ^ _ASK * _EACH_BYTE
    return (dots - _EACH_BYTE & ~dots | bangs - _EACH_BYTE & ~bangs | asks - _EACH_BYTE & ~asks) & ~_LOW_BITS != 0


@inlined
def _has_end(line: Array, start: int, stop: int) -> bool:
    last = get(line, stop - 1) if start < stop else 0
    ellipsis = stop - start >= 3 and last == get(line, stop - 2) == get(line, stop - 3) == _DOT
    return (_is_stop(last) | (last == _QUOTE) | (last == _SINGLE)) and not ellipsis


@inlined
def _is_closer(code: int) -> bool:
    found = False
    for index in range(len(_CLOSERS)):
        found |= code == get(_CLOSERS, index)
    return found


@kernel
def _has_other_end(line: Array, start: int, stop: int, table: Array) -> bool:
    """Whether it ends in a stop or a closing quote that is beyond ASCII."""
    last = character_before(line, stop)[0] if start < stop else 0
    return last >= 0x80 and (get(table, last) & TERMINAL != 0 or _is_closer(last))


@kernel
def _count_other_ends(line: Array, at: int, stop: int, table: Array) -> int:
    """How often text goes on after a stop that is beyond ASCII. Such a stop needs no space after it."""
    count, has_ended = 0, False
    while at < stop:
        code, size = character_at(line, at)
        if get(table, code) & TERMINAL:
            has_ended = code >= 0x80
        elif has_ended and get(table, code) & KIND != SPACE and not _is_closer(code):
            count, has_ended = count + 1, False
        at += size
    return count


@kernel
def _find_phrases(line: Array, start: int, stop: int) -> int:
    """The bits of the phrases in a line, in any case. The first loop needs no branch, and clears most lines."""
    found, suspect = 0, False
    for at in range(start, stop):
        found |= CURLY_BRACKET * (get(line, at) == _CURLY)
        for index in range(len(_SIGNS)):
            is_sign = True
            for place in range(_SIGNS.shape[1]):
                is_sign &= get(line, at + place) | _LOWER_CASE == _SIGNS[index, place]
            suspect |= is_sign
    for at in range(start, stop if suspect else start):
        for index in range(len(_SPELT)):
            place = 0
            while _SPELT[index, place] and at + place < stop and _lowered(line[at + place]) == _SPELT[index, place]:
                place += 1
            found |= 0 if _SPELT[index, place] else get(_MEANINGS, index)
    return found


@inlined
def _lowered(byte: int) -> int:
    return byte + 0x20 * (0x41 <= byte <= 0x5A)


@kernel
def _count_sentences(line: Array, at: int, stop: int, table: Array) -> int:
    """One, and one more wherever text goes on after `.`, `!` or `?`, any closing quotes, and whitespace."""
    at, stop = stripped(line, at, stop, table)
    sentences = 1
    while at < stop:
        while at + 8 < stop and not _has_stop(load64(line, at)):
            at += 8
        at += 1
        while at < stop and not _is_stop(get(line, at - 1)):
            at += 1
        if _is_stop(get(line, at - 1)):
            while at < stop:
                code, size = character_at(line, at)
                if not (code == _QUOTE) | (code == _SINGLE) | (code == _RIGHT) | (code == _RIGHT_SINGLE):
                    sentences += get(table, code) & KIND == SPACE
                    break
                at += size
    return sentences
