"""How to read a `.txt` file whose source gives no format, judged from its first lines."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Literal

from tokenmill.sources.inputs import FileFault
from tokenmill.sources.streams import peek

_SAMPLE_SIZE = 1 << 18
_SAMPLE_LINES = 400
_SAMPLE_WIDTH = 1000
_WIDEST_WRAPPING = 200
_JSON_LINE = re.compile(r'\s*((\[\s*)?\{\s*"[^"]*"\s*:|\[[\s\[]*")')
_JSON_DOCUMENT = re.compile(rb'\s*((\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*")')
_SENTENCE_BREAK = re.compile(r"(?:\w[.?!][\"'”]? +|。”?)[\"'“]?([^\W\d])")
_SENTENCE_ENDS = tuple(".?!。？！")


def choose_format(content: Iterable[bytes]) -> tuple[Literal["lines", "paragraphs"], Iterator[bytes]]:
    """The format, and the content again. Text that neither format would plainly suit is refused."""
    head, content = peek(content, _SAMPLE_SIZE)
    filled = [(number, line) for number, line in enumerate(head.split(b"\n")) if line.strip()][:_SAMPLE_LINES]
    lines = [line[:_SAMPLE_WIDTH].decode(errors="ignore") for _, line in filled]
    if 2 * sum(bool(_JSON_LINE.match(line)) for line in lines) > len(lines) or (
        _JSON_DOCUMENT.match(head) and not _JSON_LINE.match(lines[0])
    ):
        raise FileFault(
            "this looks like JSON, whose braces and escapes would be trained as text. Set format: jsonl or "
            "format: json for this source, or format: lines if that is meant."
        )
    gaps = sum(after - before > 1 for (before, _), (after, _) in pairwise(filled))
    is_wrapped = len(lines) > 1 and _is_wrapped(lines)
    if _come_regularly(gaps, len(lines)) or (is_wrapped and len(lines) <= 50 * gaps):
        return "paragraphs", content
    if is_wrapped:
        raise FileFault(
            "sentences run on from line to line here, and no blank lines divide the text into paragraphs. Set "
            "format: file for this source to make the file one record, or format: lines to make each line one."
        )
    return "lines", content


def _come_regularly(gaps: int, lines: int) -> bool:
    """One blank line, or two among many lines, are strays."""
    return gaps > 1 and lines <= gaps * (50 if gaps > 2 else 10)


def _is_wrapped(lines: list[str]) -> bool:
    """Sentences start inside lines, and run on across the ends of lines that are about as long as any."""
    width = sorted(map(len, lines))[len(lines) * 9 // 10]
    if width > _WIDEST_WRAPPING:
        return False
    starts_inside = sum(any(not start.islower() for start in _SENTENCE_BREAK.findall(line)) for line in lines)
    run_on = sum(
        len(before) > 0.7 * width and not before.rstrip().endswith(_SENTENCE_ENDS) and _goes_on(after.lstrip()[:1])
        for before, after in pairwise(lines)
    )
    return 10 * starts_inside >= len(lines) and 3 * run_on >= len(lines)


def _goes_on(letter: str) -> bool:
    """Whether this is a small letter, or one of a script that has no capitals."""
    return letter.isalpha() and not letter.isupper()
