"""The blocks of a report, apart from how they are drawn. Every string in them is plain text, never markup."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tokenmill.core.chart import Histogram

TRAINED = "⟦⟧"


class Quoted(str):
    """Text from a corpus or a recipe, as opposed to our own words."""


class Dropped(str):
    """The heading of a sample whose record was dropped."""


class Continuing(str):
    """The heading of a sample that goes on from the one before it."""


Cell: TypeAlias = str | int


@dataclass(frozen=True)
class Table:
    """A table. One with a `name` becomes a table artifact where it can, rather than part of a markdown one."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    name: str | None = None
    bars: Sequence[float] = ()
    """For each row, how much of its width a page shades."""

    def is_numeric(self, column: int) -> bool:
        return all(isinstance(cell := row[column], int) or _is_figure(cell) for row in self.rows)


def _is_figure(cell: str) -> bool:
    return not isinstance(cell, Quoted) and (cell[:1].isdigit() or cell == "")


@dataclass(frozen=True)
class Samples:
    """Texts, each under a heading that says where it is from. If they are `marked`, TRAINED is never a corpus's own.

    If they are `paired`, every second one stands beside the one before it.
    """

    texts: Sequence[tuple[str, str]]
    caption: str = ""
    marked: bool = False
    paired: bool = False

    def stretches(self, text: str) -> list[str]:
        """The text, cut so that every second stretch is a trained one, with its brackets."""
        return re.split(f"({TRAINED[0]}.*?{TRAINED[1]})", text, flags=re.DOTALL) if self.marked else [text]


@dataclass(frozen=True)
class Fold:
    """Blocks that a page shows only when their title is clicked. A terminal leaves out a `minor` one's samples."""

    title: str
    blocks: Sequence["Block"]
    minor: bool = False


Block: TypeAlias = Table | Samples | Histogram | Fold


@dataclass(frozen=True)
class Section:
    """`key` names the section's anchor in the page, and its artifact.

    A report opens with those that are `leading`. Of the others it shows the title and the `gist`, until asked.
    """

    key: str
    title: str
    blocks: Sequence[Block]
    gist: str = ""
    leading: bool = False
