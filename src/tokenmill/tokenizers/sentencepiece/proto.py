"""The little that we read and change in a `.model`, which is a protobuf message.

Its field 1 is repeated for each piece, with the fields 1 (spelling), 2 (score) and 3 (type). Field 2 has the trainer's
settings, and field 3 the normaliser's. A field that is given again overrides, or is merged into, the one before.
"""

import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

UNIGRAM, BPE = 1, 2
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)

_PIECE, _TRAINER, _NORMALIZER = 1, 2, 3
_SPELLING, _SCORE, _TYPE = 1, 2, 3
_SPACE_AS_SUFFIX = 24
_RULES, _DUMMY_PREFIX, _SQUEEZE, _ESCAPE_SPACES = 2, 3, 4, 5
_NO_DUMMY_PREFIX = b"\x1a\x02\x18\x00"  # normalizer_spec {add_dummy_prefix: false}
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


class Piece(NamedTuple):
    spelling: bytes
    score: float
    type: int


@dataclass(frozen=True)
class Model:
    """All that decides a model's ids."""

    type: int
    pieces: list[Piece]
    rules: bytes
    dummy_prefix: bool
    squeezes_spaces: bool
    usual_spaces: bool
    """Whether a space is written as U+2581, at the start of a piece."""


class _Field(NamedTuple):
    """A field's number, and where its value lies."""

    number: int
    start: int
    stop: int


def without_dummy_prefix(model: bytes) -> bytes:
    return model + _NO_DUMMY_PREFIX


def is_bpe(model: bytes) -> bool:
    return _settings(model, _TRAINER).get(_TYPE) == bytes([BPE])


def read(model: bytes) -> Model:
    trainer, normalizer = _settings(model, _TRAINER), _settings(model, _NORMALIZER)
    pieces = (_values(model, field) for field in _fields(model, 0, len(model)) if field.number == _PIECE)

    def is_on(number: int) -> bool:
        return any(normalizer.get(number, b"\1"))

    return Model(
        type=trainer.get(_TYPE, [UNIGRAM])[0],
        pieces=[
            Piece(one[_SPELLING], struct.unpack("<f", one.get(_SCORE, bytes(4)))[0], one.get(_TYPE, [NORMAL])[0])
            for one in pieces
        ],
        rules=normalizer.get(_RULES, b""),
        dummy_prefix=is_on(_DUMMY_PREFIX),
        squeezes_spaces=is_on(_SQUEEZE),
        usual_spaces=is_on(_ESCAPE_SPACES) and not any(trainer.get(_SPACE_AS_SUFFIX, b"")),
    )


def _settings(model: bytes, number: int) -> dict[int, bytes]:
    messages = (field for field in _fields(model, 0, len(model)) if field.number == number)
    return {inner: value for message in messages for inner, value in _values(model, message).items()}


def _values(model: bytes, message: _Field) -> dict[int, bytes]:
    return {number: model[start:stop] for number, start, stop in _fields(model, message.start, message.stop)}


def as_controls(model: bytes, tokens: Collection[str]) -> bytes:
    """The model with these tokens as control pieces if they were user-defined ones, which text can spell."""
    changed, spellings = bytearray(model), {token.encode() for token in tokens}
    for piece in _fields(model, 0, len(model)):
        if piece.number == _PIECE and model[piece.stop - 1] == USER_DEFINED:  # the type comes last
            inner = {field.number: slice(*field[1:]) for field in _fields(model, *piece[1:])}
            if _TYPE in inner and model[inner[_SPELLING]] in spellings:
                changed[inner[_TYPE].start] = CONTROL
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
