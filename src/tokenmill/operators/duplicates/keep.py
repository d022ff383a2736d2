"""`keep`: which copy stays. Each record's cell becomes four words, and the copy with the least is preferred."""

import struct
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.settings import SourceColumn
from tokenmill.operators import dates
from tokenmill.operators.base import Operator
from tokenmill.operators.cells import each_cell, number_in
from tokenmill.operators.columns import Batch, Cell, Columns

PREFERENCE, WORDS = ".preference", 4
_BYTES = 8 * WORDS
_INVERTED = bytes(range(255, -1, -1))
_SIGN = 1 << 63


class Keep(Frozen):
    max: SourceColumn | None = None
    min: SourceColumn | None = None

    @model_validator(mode="after")
    def _names_one_column(self) -> Self:
        if (self.max is None) == (self.min is None):
            raise ValueError("give one of max and min, such as {max: date}")
        return self


class Prefer(Operator):
    """Numbers compare as numbers, ISO dates as times, and other text by its bytes. Null is never preferred."""

    version = 1
    stage = None
    cheap = True

    keep: Keep

    @property
    def _cell(self) -> Cell:
        ((key, column),) = self.keep.model_dump(exclude_none=True).items()
        return Cell(column, required=True, key=f"keep.{key}")

    def reads(self) -> list[Cell]:
        return [self._cell]

    def writes(self) -> list[str]:
        return [PREFERENCE]

    def skips_dropped(self) -> bool:
        return True

    def compute(self, batch: Batch) -> Columns:
        spelt = each_cell(batch[self._cell], self._spelt, f"S{_BYTES}")
        return {PREFERENCE: spelt.view(">u8").astype(np.uint64).reshape(-1, WORDS)}

    def _spelt(self, value: Any) -> bytes:
        if value is None or value == "":
            return b"\xff" * _BYTES
        rising = self._rising(value).ljust(_BYTES, b"\0")
        return rising if self.keep.max is None else rising.translate(_INVERTED)

    def _rising(self, value: Any) -> bytes:
        """Bytes that sort as the values do, numbers first."""
        number = int(value) if isinstance(value, bool) else number_in(value)
        if isinstance(number, float) or (number is not None and abs(number) < _SIGN << 32):
            (bits,) = struct.unpack(">q", struct.pack(">d", number + 0.0))
            lost = number - int(float(number)) if isinstance(number, int) else 0  # what a float cannot hold
            return struct.pack(">BQQ", 1, bits + _SIGN if bits >= 0 else ~bits, lost + _SIGN)
        text = (dates.moment(value) or value).encode() if isinstance(value, str) else None
        if text is None or len(text) >= _BYTES or dates.is_other_date(value):
            raise InputError(
                f"keep cannot order {value!r:.40}, in the column {self._cell.column}. It takes numbers, ISO dates "
                f"such as 2024-01-31, and other text of under {_BYTES} bytes. Let a `score` turn it into a number"
            )
        return b"\2" + text
