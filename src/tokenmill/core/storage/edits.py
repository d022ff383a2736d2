"""An edit: a column of texts, written as what it shares with the column that it was made from.

An operator mostly removes lines or replaces short spans, so nearly all of each new text is in the old one. An edit is a
list of spans, each of some `literal` bytes that are new, followed by some that are `copied` from the old column.

    old  Write to ann@example.org today.
    new  Write to <email> today.           copy 9; the literal "<email>", skip 15, copy 7

The texts are compared record by record. Where they part, a table of the old record's eight-byte words finds the place
at which they meet again.
"""

from collections.abc import Mapping

import numpy as np

from tokenmill.core.kernels import get, kernel, load64, put, read_only, trailing_zeros
from tokenmill.core.ragged import Array, Texts, copy_spans, offsets_of

_WORD = 8
_STRIDE = 4
"""The table has the word at every so many bytes."""
_SHORTEST_COPY = 12
_BYTES_PER_SPAN = 16
"""An edit with more spans than one for so many bytes saves too little."""
_MULTIPLIER = 0x9E3779B97F4A7C15 - (1 << 64)
_NEW_START, _OLD_START, _LENGTH, _FIELDS = 0, 1, 2, 3
"""A copy, as the kernel lists it."""


def find_edit(old: Texts, new: Texts) -> dict[str, Array] | None:
    """The arrays from which `apply_edit` makes the new values. None if less than half of them are in the old."""
    copies = np.empty(_FIELDS * (len(new.values) // _BYTES_PER_SPAN + 2), np.int64)
    table = np.full(2 << (int(old.lengths.max(initial=0)) // _STRIDE).bit_length(), -1, np.int64)
    old_values, new_values = (read_only(one.values, np.uint8) for one in (old, new))
    old_offsets, new_offsets = (read_only(one.offsets, np.int64) for one in (old, new))
    count = _find_copies(old_values, old_offsets, new_values, new_offsets, table, copies)
    new_starts, old_starts, lengths = copies[: _FIELDS * max(count, 0)].reshape(-1, _FIELDS).T
    if count <= 0 or 2 * lengths.sum() < len(new.values):
        return None
    literal_starts = np.append(0, new_starts + lengths)
    literal = np.append(new_starts, len(new.values)) - literal_starts
    skipped = old_starts - np.append(0, old_starts + lengths)[:-1]
    literals = Texts.from_spans(new.values, literal_starts, literal).values
    return {"literal": literal, "skipped": skipped, "copied": lengths, "literals": literals}


def apply_edit(old: Array, edit: Mapping[str, Array]) -> Array:
    """The bytes of the new column, from those of the old."""
    literal, copied = edit["literal"], edit["copied"]
    starts = offsets_of(literal + np.append(copied, 0))
    new = np.empty(starts[-1], np.uint8)
    copy_spans(edit["literals"], offsets_of(literal)[:-1], literal, new, starts[:-1])
    copy_spans(old, np.cumsum(edit["skipped"] + copied) - copied, copied, new, (starts[:-1] + literal)[:-1])
    return new


@kernel
def _find_copies(old: Array, old_offsets: Array, new: Array, new_offsets: Array, table: Array, copies: Array) -> int:
    """Lists the spans of `new` that are in the same record of `old`. Gives their count, or -1 if there are too many."""
    count = 0
    for record in range(len(new_offsets) - 1):
        old_start, old_stop = get(old_offsets, record), get(old_offsets, record + 1)
        at, stop = get(new_offsets, record), get(new_offsets, record + 1)
        source, bits = old_start, 0
        while at < stop:
            length = _common_length(old, source, old_stop, new, at, stop)
            count = _add_copy(copies, count, at, source, length)
            if count < 0:
                return -1
            if at + length == stop:
                break
            if not bits:
                bits = _index_words(old, source + length, old_stop, table)
            at, source = _next_match(old, old_start, old_stop, new, at + length, stop, table, bits)
    return count


@kernel
def _common_length(old: Array, source: int, old_stop: int, new: Array, at: int, stop: int) -> int:
    most, length = min(old_stop - source, stop - at), 0
    while length + _WORD <= most:
        differing = load64(old, source + length) ^ load64(new, at + length)
        if differing:
            return length + trailing_zeros(differing) // 8
        length += _WORD
    while length < most and get(old, source + length) == get(new, at + length):
        length += 1
    return length


@kernel
def _add_copy(copies: Array, count: int, at: int, source: int, length: int) -> int:
    """A copy that goes on from the last one, as an unchanged record does, only lengthens that."""
    last = _FIELDS * (count - 1)
    if count:
        before = get(copies, last + _LENGTH)
        if get(copies, last + _NEW_START) + before == at and get(copies, last + _OLD_START) + before == source:
            put(copies, last + _LENGTH, before + length)
            return count
    if length < _SHORTEST_COPY:
        return count
    if _FIELDS * (count + 1) > len(copies):
        return -1
    put(copies, _FIELDS * count + _NEW_START, at)
    put(copies, _FIELDS * count + _OLD_START, source)
    put(copies, _FIELDS * count + _LENGTH, length)
    return count + 1


@kernel
def _slot(data: Array, at: int, bits: int) -> int:
    return (load64(data, at) * _MULTIPLIER >> (64 - bits)) & ((1 << bits) - 1)


@kernel
def _index_words(old: Array, start: int, stop: int, table: Array) -> int:
    """Puts some bytes' words in as much of the table as they need, and gives the bits of a slot's number."""
    bits = 1
    while 1 << bits <= (stop - start) // _STRIDE:
        bits += 1
    for at in range(stop - _WORD, start - 1, -_STRIDE):  # backwards, so that the first of equal words stays
        put(table, _slot(old, at, bits), at)
    return bits


@kernel
def _next_match(
    old: Array, old_start: int, old_stop: int, new: Array, start: int, stop: int, table: Array, bits: int
) -> tuple[int, int]:
    """Where, from `start` on, the new record next has enough of the old one, and where that has it."""
    for at in range(start, stop - _WORD + 1):
        source = get(table, _slot(new, at, bits))
        if old_start <= source <= old_stop - _WORD and load64(old, source) == load64(new, at):  # or it is stale
            back = 0
            while back < min(at - start, source - old_start) and get(old, source - back - 1) == get(new, at - back - 1):
                back += 1
            if back + _common_length(old, source, old_stop, new, at, stop) >= _SHORTEST_COPY:
                return at - back, source - back
    return stop, old_stop
