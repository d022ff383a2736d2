"""The columns of a dataset's rows, as layouts make them, formats store them and loaders read them."""

from typing import Literal, TypeAlias

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged

IGNORED = -100
"""The label that PyTorch's and transformers' losses leave out."""

LOSS_MASK, LABELS = "_loss_mask", "_labels"
"""After a field's name: its mask in a row of one record, and what a batch makes of that."""

Rows: TypeAlias = dict[str, Array | Ragged]
"""Columns by name: [rows] for a scalar one, [rows, width] for a fixed one, or ragged."""


class Column(Frozen):
    """One column of every row.

    `shape` is `scalar`, `fixed` (`width` values) or `ragged`. A batch pads a ragged column with `pad`.
    A ragged column with `follows` always has the length of the column that it names.
    """

    name: str
    dtype: Literal["uint8", "uint16", "uint32", "int32", "int64", "float32"]
    shape: Literal["scalar", "fixed", "ragged"]
    width: int | None = None
    pad: int = 0
    follows: str | None = None

    @property
    def is_loss_mask(self) -> bool:
        return self.name == f"{self.follows}{LOSS_MASK}" and self.dtype == "uint8"
