"""Numbers and users' text as people should see them."""

import os
import re
from collections.abc import Sequence

from tokenmill.core.storage.urls import redact

# Control characters, and those that reorder or hide the text around them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_REACH = 80


def literal(text: str, *, lines: bool = False) -> str:
    """The text with its control characters spelt out, so that none acts on a terminal. `lines` keeps newlines."""
    return _UNSAFE.sub(lambda found: found[0] if lines and found[0] in "\n\t" else ascii(found[0])[1:-1], text)


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def shared_start(one: str, other: str) -> int:
    """How many characters two texts have in common before their first difference."""
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 - not paths


def excerpt(text: str, start: int = 0, most: int = 400) -> str:
    """About `most` characters from `start` on. It cuts between words where it can, so no address is shown in part."""
    begin = max(text.rfind(gap, max(start - _REACH, 0), start) for gap in " \n") + 1
    begin = begin or (start if start > _REACH else 0)
    end = min((at for gap in " \n" if (at := text.find(gap, start + most, start + most + _REACH)) >= 0), default=0)
    end = end or (len(text) if len(text) < start + most + _REACH else start + most)
    return "… " * (begin > 0) + text[begin:end] + " …" * (end < len(text))


def dataset_name(output: object) -> str:
    """A dataset is named after its folder."""
    return redact(str(output)).rstrip("/").rpartition("/")[2] or "dataset"


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def share(part: float, whole: float) -> str:
    ratio = part / whole if whole else 0
    return f"{ratio:.1%}" if ratio == 0 or ratio >= 0.001 else f"{ratio:.3%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int = 3) -> str:
    """`a, b, c and 4 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    """Lines of a table for a terminal."""
    cells = [[literal(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
