"""SentencePiece's normaliser, but that its output has plain spaces for U+2581.

A model's rules are a double-array trie of 32-bit *units*, then the replacements, each ended by a zero byte. At each
place the longest rule applies, unless a user-defined piece starts there. For an ASCII character that becomes one byte
whatever follows the next, the answer is remembered by those two bytes, and nearly all English takes that path.
"""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np

from tokenmill.core.kernels import get, inlined, kernel, put, read_only, unlikely
from tokenmill.core.ragged import Array, Texts
from tokenmill.tokenizers.kernels.pretokens import character
from tokenmill.tokenizers.kernels.trie import Spellings, longest_at, spellings_of

_BLANK = ord(" ")
_MARK = 0xE29681
_HAS_LEAF, _LABEL, _VALUE = 1 << 8, 1 << 31 | 0xFF, (1 << 31) - 1
_FULL = -1


class Prefix(IntEnum):
    """When a space is put before a text that is not empty."""

    NEVER = 0
    ALWAYS = 1
    UNLESS_THERE = 2


_ALWAYS, _UNLESS_THERE = int(Prefix.ALWAYS), int(Prefix.UNLESS_THERE)


class Normalizer:
    """With `squeeze`, a run of spaces becomes one, and those at a text's ends go. `kept` spellings are not changed."""

    def __init__(
        self, prefix: Prefix, *, squeeze: bool = False, rules: bytes = b"", kept: Iterable[bytes] = ()
    ) -> None:
        size = int.from_bytes(rules[:4], "little")
        units = np.frombuffer(rules[4 : 4 + size], "<u4").copy()
        replacements = read_only(np.frombuffer(rules[4 + size :] + b"\0", np.uint8), np.uint8)
        known = np.zeros(1 << 16, np.uint8)
        self._settings = int(prefix), int(squeeze), units, replacements, spellings_of(dict.fromkeys(kept, 0)), known

    def __call__(self, texts: Texts) -> Texts:
        data, offsets = read_only(texts.values, np.uint8), read_only(texts.offsets, np.int64)
        ends, room = np.empty(len(offsets), np.int64), len(data) * 9 // 8 + len(offsets) + 8
        while (size := _normalize(data, offsets, out := np.empty(room, np.uint8), ends, *self._settings)) == _FULL:
            room *= 2
        return Texts(out[:size], ends)


@inlined
def _offset(unit: int) -> int:
    return unit >> 10 << ((unit & 1 << 9) >> 6)


@inlined
def _longest_rule(units: Array, data: Array, start: int, stop: int) -> tuple[int, int, int]:
    """Where its replacement is, where its match ends, and the byte at which the search ended."""
    replacement, end, at = 0, start, start
    node = _offset(get(units, 0)) if len(units) else 0
    while at < stop:
        node ^= get(data, at)
        if node >= len(units) or get(units, node) & _LABEL != get(data, at):
            break
        unit, at = get(units, node), at + 1
        node ^= _offset(unit)
        if unit & _HAS_LEAF and node < len(units):
            replacement, end = get(units, node) & _VALUE, at
    return replacement, end, at


@inlined
def _is_mark(text: Array, at: int, stop: int) -> bool:
    return at + 3 <= stop and get(text, at) << 16 | get(text, at + 1) << 8 | get(text, at + 2) == _MARK


@inlined
def _append(text: Array, at: int, stop: int, out: Array, end: int, skipping: int) -> tuple[int, int]:
    """Copy some bytes, without their first spaces if `skipping`. Returns the end, and whether a space came last."""
    while skipping and at < stop and get(text, at) == _BLANK:
        at += 1
    if at < stop:
        skipping = get(text, stop - 1) == _BLANK
    while at < stop:
        size = 3 if _is_mark(text, at, stop) else 1
        put(out, end, _BLANK if size > 1 else get(text, at))
        at, end = at + size, end + 1
    return end, skipping


@inlined
def _copy_known(
    data: Array, at: int, stop: int, out: Array, end: int, squeeze: int, skipping: int, known: Array
) -> tuple[int, int, int]:
    while at + 1 < stop:
        byte = get(known, get(data, at) << 8 | get(data, at + 1))
        if unlikely(byte == 0):
            break
        put(out, end, byte)
        is_space = squeeze & (byte == _BLANK)
        at, end, skipping = at + 1, end + 1 - (skipping & is_space), is_space
    return at, end, skipping


@kernel
def _normalize(
    data: Array, offsets: Array, out: Array, ends: Array,
    prefix: int, squeeze: int, units: Array, replacements: Array, kept: Spellings, known: Array,
) -> int:  # fmt: skip
    """Returns the size of the output, or FULL. There is always room for the rest to be copied, with its prefixes."""
    end, room = 0, len(out) - len(data) - len(offsets)
    put(ends, 0, 0)
    for row in range(len(offsets) - 1):
        at, stop, skipping = get(offsets, row), get(offsets, row + 1), squeeze
        if at < stop:
            there = get(data, at) == _BLANK or _is_mark(data, at, stop)
            put(out, end, _BLANK)
            end += prefix == _ALWAYS or (prefix == _UNLESS_THERE and not there)
        while at < stop:
            at, end, skipping = _copy_known(data, at, stop, out, end, squeeze, skipping, known)
            pair = get(data, at) << 8 | (get(data, at + 1) if at + 1 < stop else 0)
            may_be_kept = len(kept[0]) > 0 and (at + 1 == stop or get(kept[0], pair) != 0)
            after = longest_at(kept, data, at, stop)[1] if may_be_kept else at
            replacement, ruled, searched = _longest_rule(units, data, at, stop)
            text, first, last = data, at, after
            if after == at and ruled > at and replacement < len(replacements) - 1:
                text, first, last, after = replacements, replacement, replacement, ruled
                while get(text, last):
                    last += 1
            elif after == at:
                last = after = at + character(data, at, stop)[1]
            if after == at + 1 < stop and searched <= after and last == first + 1 and not may_be_kept:
                put(known, pair, get(text, first))
            if end + last - first - after - row > room:
                return _FULL
            end, skipping = _append(text, first, last, out, end, skipping)
            at, skipping = after, skipping & squeeze
        while squeeze and end > get(ends, row) and get(out, end - 1) == _BLANK:
            end -= 1
        put(ends, row + 1, end)
    return end
