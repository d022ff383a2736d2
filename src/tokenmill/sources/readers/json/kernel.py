"""A kernel that takes one string out of every line of ordinary JSONL, with the GIL released.

It checks all of a line's JSON and UTF-8, but explains nothing. It gives up on a block that holds anything else: a blank
line, a missing or repeated key, deep nesting. The general reader then decides what that means.

Every line ends in a line feed, which is invalid wherever JSON goes on, so no scan needs a bound. Strings are copied
eight bytes at a time, so the data is followed by PADDING bytes, and the output is as long as the data.
"""

import numpy as np

from tokenmill.core.kernels import get, inlined, kernel, load64, put, store64, trailing_zeros
from tokenmill.core.ragged import Array

PADDING = 8
GIVE_UP = -1

_DEEPEST = 60  # open brackets are the bits of one integer: 1 for an object
_LONGEST_NUMBER = 18
_PASSED = -2  # in place of the position in a list whose wanted item is behind
_QUOTE, _BACKSLASH, _LF, _COMMA, _COLON, _OBJECT, _ARRAY, _MINUS, _PLUS, _POINT, _ZERO, _E, _U = b'"\\\n,:{[-+.0eu'
_TO_CLOSING = 2  # from { to }, and from [ to ]
_TRUE, _FALSE, _NULL = (int.from_bytes(word, "little") for word in (b"true", b"false", b"null"))
_EACH_BYTE = 0x0101010101010101
_HIGH_BITS = 0x80 * _EACH_BYTE - 2**64


def _table(values: dict[int, int], default: int) -> Array:
    return np.array([values.get(byte, default) for byte in range(256)], np.int32)


_ESCAPED = _table(dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True)), 0)
_HEX = _table({ord(digit): int(digit, 16) for digit in "0123456789abcdefABCDEF"}, -1)


@inlined
def _skip_blanks(data: Array, at: int) -> int:
    while (get(data, at) == 0x20) | (get(data, at) == 0x09):
        at += 1
    return at


@inlined
def _hex4(data: Array, at: int) -> int:
    """Negative unless all four are hex digits."""
    code = 0
    for position in range(at, at + 4):
        code = code << 4 | get(_HEX, get(data, position))
    return code


@inlined
def _unicode_escape(data: Array, at: int, out: Array, end: int) -> tuple[int, int]:
    code, at = _hex4(data, at + 2), at + 6
    if code < 0:
        return GIVE_UP, end
    if code >> 11 == 0xD800 >> 11:
        low = _hex4(data, at + 2) if (get(data, at) == _BACKSLASH) & (get(data, at + 1) == _U) else -1
        if code >= 0xDC00 or low >> 10 != 0xDC00 >> 10:
            return GIVE_UP, end
        code, at = 0x10000 + ((code & 0x3FF) << 10 | low & 0x3FF), at + 6
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    put(out, end, (0xFF80 >> more | code >> 6 * more) if more else code)
    for byte in range(1, more + 1):
        put(out, end + byte, 0x80 | code >> 6 * (more - byte) & 0x3F)
    return at, end + 1 + more


@inlined
def _character_size(word: int) -> int:
    """Of the character that starts these bytes and is not ASCII, or 0 if it is no valid UTF-8."""
    if word & 0xC0C0F0 == 0x8080E0:
        top = (word & 0x0F) << 1 | word >> 13 & 1
        return 3 if (top != 0) & (top != 0xD800 >> 11) else 0
    if word & 0xC0E0 == 0x80C0:
        return 2 if word & 0x1E else 0
    plane = (word & 0x07) << 2 | word >> 12 & 3
    return 4 if (word & 0xC0C0C0F8 == 0x808080F0) & (plane >= 1) & (plane <= 16) else 0


@kernel
def _string(data: Array, at: int, out: Array, end: int) -> tuple[int, int]:
    """Append the string that opens at `at` to `out[:end]`. Gives the position after it, and the new end."""
    at += 1
    while at != GIVE_UP:
        word = load64(data, at)
        store64(out, end, word)
        # A high bit is set in the first byte that is a control, a quote, a backslash or not ASCII.
        quotes, backslashes = word ^ _QUOTE * _EACH_BYTE, word ^ _BACKSLASH * _EACH_BYTE
        special = (word | word - 0x20 * _EACH_BYTE | quotes - _EACH_BYTE | backslashes - _EACH_BYTE) & _HIGH_BITS
        if not special:
            at, end = at + 8, end + 8
            continue
        plain = trailing_zeros(special) >> 3
        at, end = at + plain, end + plain
        byte = get(data, at)
        if byte == _QUOTE:
            return at + 1, end
        if byte >= 0x80:
            while get(data, at) >= 0x80:
                word = load64(data, at)
                store64(out, end, word)
                size = _character_size(word)
                if not size:
                    return GIVE_UP, end
                at, end = at + size, end + size
        elif byte != _BACKSLASH:
            at = GIVE_UP
        elif get(data, at + 1) == _U:
            at, end = _unicode_escape(data, at, out, end)
        else:
            put(out, end, get(_ESCAPED, get(data, at + 1)))
            at, end = at + 2 if get(out, end) else GIVE_UP, end + 1
    return GIVE_UP, end


@inlined
def _digits(data: Array, at: int) -> int:
    start = at
    while 0 <= get(data, at) - _ZERO <= 9:
        at += 1
    return at if at > start else GIVE_UP


@inlined
def _scalar(data: Array, at: int) -> int:
    """The position after a literal, or after a number that cannot be out of any parser's range."""
    word = load64(data, at)
    if (word & 0xFFFFFFFF == _TRUE) | (word & 0xFFFFFFFF == _NULL):
        return at + 4
    if word & 0xFFFFFFFFFF == _FALSE:
        return at + 5
    start = at + (get(data, at) == _MINUS)
    at = start + 1 if get(data, start) == _ZERO else _digits(data, start)
    if at == GIVE_UP or at - start > _LONGEST_NUMBER:
        return GIVE_UP
    if get(data, at) == _POINT:
        at = _digits(data, at + 1)
    if at != GIVE_UP and get(data, at) | 0x20 == _E:
        start = at + 1 + ((get(data, at + 1) == _MINUS) | (get(data, at + 1) == _PLUS))
        at = _digits(data, start)
        return at if at - start <= 2 else GIVE_UP
    return at


@inlined
def _key(data: Array, at: int, out: Array, end: int) -> tuple[int, int]:
    """The position of a member's value, and the size of its key, which is left in the scratch space `out[end:]`."""
    if get(data, at) != _QUOTE:
        return GIVE_UP, 0
    after, stop = _string(data, at, out, end)
    if after == GIVE_UP or stop - end != after - at - 2:  # a key with an escape is left to the general reader
        return GIVE_UP, 0
    after = _skip_blanks(data, after)
    return (_skip_blanks(data, after + 1) if get(data, after) == _COLON else GIVE_UP), stop - end


@inlined
def _starts_with(out: Array, end: int, size: int, keys: Array, start: int, stop: int) -> bool:
    same = size >= stop - start
    for byte in range(stop - start if same else 0):
        same &= get(out, end + byte) == get(keys, start + byte)
    return same


@inlined
def _record(data: Array, at: int, keys: Array, bounds: Array, indexes: Array, out: Array, end: int) -> tuple[int, int]:
    """Append the wanted string of the object at `at`. Gives the position after the object, and the new end.

    The path has been followed for `step` keys, so the next is looked for at the depth `step + 1`. Once the container
    that had it is closed, the search goes on further out, but only to find a repeated key.
    """
    depth, brackets, step, item, matches, found = 0, 0, 0, 0, 0, False
    while at != GIVE_UP and depth <= _DEEPEST:
        wanted = False
        if brackets & 1:
            at, size = _key(data, at, out, end)
            if at == GIVE_UP:
                break
            if depth == step + 1:
                start, stop = get(bounds, step), get(bounds, step + 1)
                if _starts_with(out, end, size, keys, start, stop):
                    wanted = size == stop - start
                    if not wanted and step + 1 < len(indexes) and get(out, end + stop - start) == _POINT:
                        break  # a key that holds a dot may win
        elif depth == step + 1:
            wanted, item = item == get(indexes, step), item + (item >= 0)
        is_last, matches = step + 1 == len(indexes), matches + wanted
        byte = get(data, at)
        if byte == _QUOTE:
            at, stop = _string(data, at, out, end)
            if wanted & is_last:
                end, found = stop, True
        elif wanted & is_last:
            break
        elif (byte == _OBJECT) | (byte == _ARRAY):
            if wanted:
                step, item = step + 1, 0
            depth, brackets, at = depth + 1, brackets << 1 | (byte == _OBJECT), _skip_blanks(data, at + 1)
            if get(data, at) != byte + _TO_CLOSING:
                continue
        else:
            at = _scalar(data, at)
        if at == GIVE_UP:
            break
        at = _skip_blanks(data, at)
        while depth and get(data, at) == (_OBJECT if brackets & 1 else _ARRAY) + _TO_CLOSING:
            depth, brackets, at = depth - 1, brackets >> 1, _skip_blanks(data, at + 1)
            if 0 < depth == step:
                step, item = step - 1, _PASSED
        if not depth:
            return (at if found and matches == len(indexes) else GIVE_UP), end
        at = _skip_blanks(data, at + 1) if get(data, at) == _COMMA else GIVE_UP
    return GIVE_UP, end


@kernel
def extract(
    data: Array, keys: Array, bounds: Array, indexes: Array, out: Array, offsets: Array, line_offsets: Array
) -> int:
    """Put line i's string in `out[offsets[i]:offsets[i + 1]]`, and count the lines. Both offsets start at 0.

    Step s of the string's path is the key `keys[bounds[s]:bounds[s + 1]]`, or in a list the position `indexes[s]`.
    """
    at, end, lines = 0, 0, 0
    while at < len(data) - PADDING:
        at, end = _record(data, at, keys, bounds, indexes, out, end)
        if at == GIVE_UP or get(data, at) != _LF:
            return GIVE_UP
        at, lines = at + 1, lines + 1
        put(offsets, lines, end)
        put(line_offsets, lines, at)
    return lines
