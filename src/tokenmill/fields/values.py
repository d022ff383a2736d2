"""Fields that are not text: a cell holds one item or several, each a name or a number."""

import re
from functools import cached_property
from typing import Literal

import numpy as np

from tokenmill.core.errors import nearest
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Ragged, Texts
from tokenmill.fields.label_maps import is_integer

_WHOLE = re.compile(r"[-+]?[0-9]+")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_WITH_COMMA = re.compile(r"[-+]?[0-9.]*[0-9],[0-9][0-9.,]*")
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


class Values(Frozen):
    """How cells become numbers. `many` cells are split at whitespace."""

    many: bool
    dtype: Literal["int32", "int64", "float32"]

    def items(self, cell: str) -> list[str]:
        return cell.split() if self.many else [cell]

    def number(self, item: str) -> float:
        """Raises ValueError, with the cause and the remedy, for an item that is none."""
        raise NotImplementedError

    def problem(self, cell: str) -> str | None:
        try:
            for item in self.items(cell):
                self.number(item)
        except ValueError as error:
            return str(error)
        return None

    def convert(self, cells: Texts) -> tuple[Ragged, dict[int, str]]:
        """The numbers, and the problem of each row that has one. Such a row gets zeros."""
        rows, problems = [], {}
        for row, cell in enumerate(cells.strings()):
            try:
                rows.append(list(map(self.number, self.items(cell))))
            except ValueError as error:
                problems[row] = str(error)
                rows.append([0] * len(self.items(cell)))
        return Ragged.from_rows(rows, self.dtype), problems


class Names(Values):
    """Labels and tags. Before their map is fitted, `names` is None and any name will do."""

    kind: Literal["names"] = "names"
    names: tuple[str, ...] | None = None
    integers: bool = False

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names or ())}

    def number(self, item: str) -> int:
        if self.integers and is_integer(item):
            return int(item)
        if (found := self._ids.get(item)) is not None:
            return found
        if not item.strip():
            raise ValueError("the label is empty. Fill it in")
        if self.names is None:
            return 0
        # Among names that are numbers themselves, another number is a stranger, not a position.
        by_position = is_integer(item) and 0 <= int(item) < len(self.names) and not is_integer(self.names[int(item)])
        if by_position:
            return int(item)
        guess = nearest(item.strip().casefold(), self.names[:1000])
        hint = f" (did you mean {guess!r}?)" if guess else ""
        raise ValueError(f"{item!r:.60} is not among its {len(self.names)} names{hint}. Add it to `names`")


class Numbers(Values):
    kind: Literal["numbers"] = "numbers"

    def number(self, item: str) -> float:
        item = item.strip()
        if _WITH_COMMA.fullmatch(item):
            raise ValueError(f"{item!r:.60} has a decimal comma or a thousands separator. Write it like 1234.5")
        if not _DECIMAL.fullmatch(item):
            raise ValueError(f"{item!r:.60} is not a number. Correct it")
        if self.dtype == "float32":
            if abs(value := float(item)) > _LARGEST_FLOAT:
                raise ValueError(f"{item!r:.60} is too large for float32. Scale it")
            return value
        if not _WHOLE.fullmatch(item) or len(item) > 20 or not -(2**63) <= int(item) < 2**63:
            raise ValueError(f"{item!r:.60} is not a 64-bit integer. Set dtype: float32")
        return int(item)
