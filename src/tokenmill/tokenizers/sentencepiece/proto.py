"""The little that we read and change in a `.model`, which is a protobuf message.

Its field 1 is repeated for each piece, with the fields 1 (spelling) and 3 (type). Field 2 has the trainer's settings,
and field 3 the normaliser's. A field that is given again overrides, or is merged into, the one before.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

_PIECE, _TRAINER = 1, 2
_SPELLING, _TYPE = 1, 3
_CONTROL, _USER_DEFINED = 3, 4
_BPE = 2
_NO_DUMMY_PREFIX = b"\x1a\x02\x18\x00"  # normalizer_spec {add_dummy_prefix: false}
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


class _Field(NamedTuple):
    """A field's number, and where its value lies."""

    number: int
    start: int
    stop: int


def without_dummy_prefix(model: bytes) -> bytes:
    return model + _NO_DUMMY_PREFIX


def is_bpe(model: bytes) -> bool:
    trainers = (field for field in _fields(model, 0, len(model)) if field.number == _TRAINER)
    types = [model[inner.start] for field in trainers for inner in _fields(model, *field[1:]) if inner.number == _TYPE]
    return types[-1:] == [_BPE]


def as_controls(model: bytes, tokens: Collection[str]) -> bytes:
    """The model with these tokens as control pieces if they were user-defined ones, which text can spell."""
    changed, spellings = bytearray(model), {token.encode() for token in tokens}
    for piece in _fields(model, 0, len(model)):
        if piece.number == _PIECE and model[piece.stop - 1] == _USER_DEFINED:  # the type comes last
            inner = {field.number: slice(*field[1:]) for field in _fields(model, *piece[1:])}
            if _TYPE in inner and model[inner[_SPELLING]] in spellings:
                changed[inner[_TYPE].start] = _CONTROL
    return bytes(changed)


def _fields(data: bytes, at: int, stop: int) -> Iterator[_Field]:
    while at < stop:
        tag, start = _varint(data, at)
        if tag & 7 == _BYTES:
            size, start = _varint(data, start)
        else:
            size = _varint(data, start)[1] - start if tag & 7 == _VARINT else {_FIXED64: 8, _FIXED32: 4}[tag & 7]
        yield _Field(tag >> 3, start, at := start + size)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = shift = 0
    while data[at] >= 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1
