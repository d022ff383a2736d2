"""Finding e-mail addresses, IP addresses and telephone numbers in UTF-8.

Each kind has a cheap test, over a whole column at once, for the few places where one can be. A pattern is tried only
there, and only on a bounded stretch, so no text makes it slow. `lookalikes` tells addresses from what has their shape.
"""

import ipaddress
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, TypeAlias

import numpy as np

from tokenmill.core.ragged import Array, Texts, offsets_of
from tokenmill.operators.rewrites.lookalikes import email_around, is_version

Kind: TypeAlias = Literal["email", "ip", "phone"]
Span: TypeAlias = tuple[int, int, bytes]
"""Where something starts and stops, and its stand-in."""

# All are reserved for examples.
EMAIL, IPV4, IPV6, PHONE = b"email@example.com", b"192.0.2.1", b"2001:db8::1", b"202-555-0100"

_BYTES_AT_ONCE = 1 << 18
_REACH = 255
_AFTER_NO = rb"(?:(?<!%s)|(?<=\\[nrtbf])|(?<=\\u00[0-3][0-9A-Fa-f])|(?<=%%[023][0-9A-Fa-f]))"
"""A place after none of some characters, unless that is the end of an escape such as `\\n`."""
_IPV4 = re.compile(_AFTER_NO % rb"\w" + rb"(?<!\d\.)(?:\d{1,3}\.){3}\d{1,3}(?![A-Za-z0-9]|\.\d)")
_IPV6 = re.compile(_AFTER_NO % rb"[A-Za-z0-9]" + rb"[23][0-9A-Fa-f]{3}(?:::?[0-9A-Fa-f]{1,4}){1,7}(?![\w])")
_PHONE = re.compile(
    _AFTER_NO % rb"[\w+/]" + rb"(?<!\d[-.])(?:"
    rb"\+[1-9](?:[-. ]?(?:\(\d{1,4}\)|\d)){7,14}"
    rb"|(?:1[-. ]?)?(?:\([2-9]\d\d\)[-. ]?|[2-9]\d\d[-. ])\d{3}[-. ]\d{4}"
    rb")(?!\w|[-.]\d)"
)


def mask_addresses(texts: Texts, kinds: Iterable[Kind]) -> tuple[Texts, Array]:
    """The texts with stand-ins, and which of them changed."""
    data, offsets = texts.values.data, texts.offsets
    spans = sorted((span for kind in kinds for span in _FINDERS[kind](texts)), key=lambda span: (span[0], -span[1]))
    pieces: list[memoryview | bytes] = []
    starts, growth, copied, covered = [], [], 0, 0
    for start, stop, stand_in in spans:
        if start >= covered and data[start:stop] != stand_in:
            pieces += [data[copied:start], stand_in]
            starts.append(start)
            growth.append(len(stand_in) - (stop - start))
            copied = stop
        covered = max(covered, stop)
    records, lengths = np.searchsorted(offsets, starts, "right") - 1, texts.lengths
    np.add.at(lengths, records, np.array(growth, np.int64))
    masked = Texts(np.frombuffer(b"".join([*pieces, data[copied:]]), np.uint8), offsets_of(lengths))
    return masked, np.bincount(records, minlength=len(texts)) > 0


def _places(values: Array, character: str) -> Array:
    """In blocks that stay in the processor's cache."""
    blocks = range(0, len(values), _BYTES_AT_ONCE)
    found = (at + np.flatnonzero(values[at : at + _BYTES_AT_ONCE] == ord(character)) for at in blocks)
    return np.concatenate([np.empty(0, np.int64), *found])


def _are_digits(values: Array, places: Array) -> Array:
    digits: Array = values.take(places, mode="clip") - np.uint8(ord("0")) < 10
    return digits


def _surroundings(texts: Texts, places: Array, reach: int) -> Iterator[tuple[int, int, int]]:
    """Each place, between the ends of a stretch of its own record."""
    records = np.searchsorted(texts.offsets, places, "right") - 1
    starts = np.maximum(places - reach, texts.offsets[records])
    stops = np.minimum(places + reach, texts.offsets[records + 1])
    return zip(starts.tolist(), places.tolist(), stops.tolist(), strict=True)


def _matches(pattern: re.Pattern[bytes], texts: Texts, places: Array) -> Iterator[tuple[int, int, bytes]]:
    """The matches that hold one of the places, none of which is over 50 bytes long."""
    data, end = texts.values.data, 0
    for start, place, stop in _surroundings(texts, places, 64):
        if place >= end:
            for found in pattern.finditer(data[start:stop]):
                if found.start() <= place - start < found.end():
                    end = start + found.end()
                    yield start + found.start(), end, bytes(found[0])


def _decoded(stretch: Array) -> str:
    """It may have part of a character at its far end."""
    return str(stretch.data, "utf-8", "ignore")


def _emails(texts: Texts) -> Iterator[Span]:
    values, signs = texts.values, _places(texts.values, "@")
    is_joined = (values.take(signs - 1, mode="clip") > ord(" ")) & (values.take(signs + 1, mode="clip") > ord(" "))
    for start, at, stop in _surroundings(texts, signs[is_joined], _REACH):
        if found := email_around(_decoded(values[start:at]), _decoded(values[at + 1 : stop])):
            name, domain = found
            yield at - len(name.encode()), at + 1 + len(domain.encode()), EMAIL


def _ips(texts: Texts) -> Iterator[Span]:
    """Public ones only: a private address names nobody, and manuals are full of them."""
    values, dots, colons = texts.values, _places(texts.values, "."), _places(texts.values, ":")
    dots = dots[_are_digits(values, dots - 1) & _are_digits(values, dots + 1)]
    for start, stop, found in _matches(_IPV4, texts, dots[:-2][dots[2:] - dots[:-2] <= 8]):
        numbers = list(map(int, found.split(b".")))
        if max(numbers) < 256 and ipaddress.IPv4Address(bytes(numbers)).is_global:
            record = np.searchsorted(texts.offsets, start, "right") - 1
            first, last = max(start - _REACH, texts.offsets[record]), min(stop + _REACH, texts.offsets[record + 1])
            if not is_version(_decoded(values[first:start]), numbers, _decoded(values[stop:last])):
                yield start, stop, IPV4
    colons = colons[:-1][(np.diff(colons) <= 5) & _are_digits(values, colons[:-1] - 4)]
    for start, stop, found in _matches(_IPV6, texts, colons):
        try:
            if ipaddress.IPv6Address(found.decode()).is_global:
                yield start, stop, IPV6
        except ValueError:
            continue


def _phones(texts: Texts) -> Iterator[Span]:
    """North American numbers that are written in groups, and any number with a + and a country's code."""
    values, pluses = texts.values, _places(texts.values, "+")
    gaps = np.concatenate([_places(values, gap) for gap in "-. "])
    for step in (-1, 1, 4, -3):
        gaps = gaps[_are_digits(values, gaps + step)]
    places = np.sort(np.concatenate([gaps, pluses[_are_digits(values, pluses + 1)]]))
    return ((start, stop, PHONE) for start, stop, _ in _matches(_PHONE, texts, places))


_FINDERS: dict[Kind, Callable[[Texts], Iterator[Span]]] = {"email": _emails, "ip": _ips, "phone": _phones}
