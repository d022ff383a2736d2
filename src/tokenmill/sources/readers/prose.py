"""Whether a `.txt` file that is read as lines by default looks like something else."""

import re
from itertools import pairwise

from tokenmill.sources.notes import Note, Noted
from tokenmill.sources.readers.batch import Batch

_SAMPLE_LINES = 400
_SAMPLE_WIDTH = 300
_JSON_OBJECT = re.compile(rb'\s*\{\s*"[^"]*"\s*:')
_SENTENCE_BREAK = re.compile(r"\w[.?!][\"'”]? +[\"'“]?(\w)")
_CHINESE_INDENT = "\u3000\u3000"


class LineSample:
    """The starts of a file's first lines, and the count of all its lines."""

    def __init__(self) -> None:
        self._starts: list[bytes] = []
        self._numbers: list[int] = []
        self._count = 0

    def add(self, batch: Batch) -> None:
        room = _SAMPLE_LINES - len(self._starts)
        self._starts += [record[:_SAMPLE_WIDTH] for record in batch.records[:room]]
        self._numbers += batch.lines[:room].tolist()
        self._count += len(batch.records)

    def notes(self) -> list[Noted]:
        if self._starts and all(map(_JSON_OBJECT.match, self._starts)):
            return [Noted(Note.JSON_AS_LINES, self._count)]
        texts = [start.decode(errors="ignore") for start in self._starts]
        if len(texts) > 1 and (_has_paragraphs(self._numbers) or _is_indented(texts) or _is_wrapped(texts)):
            return [Noted(Note.PROSE_AS_LINES, self._count)]
        return []


def _has_paragraphs(numbers: list[int]) -> bool:
    """Blank lines come regularly. One or two among many lines are strays."""
    gaps = sum(after - before > 1 for before, after in pairwise(numbers))
    return len(numbers) <= gaps * (50 if gaps > 2 else 10)


def _is_indented(texts: list[str]) -> bool:
    return 2 * sum(text.startswith(_CHINESE_INDENT) for text in texts) > len(texts)


def _is_wrapped(texts: list[str]) -> bool:
    """Sentences start with capitals inside lines, and run on across the ends of lines."""
    starts_inside = sum(any(letter.isupper() for letter in _SENTENCE_BREAK.findall(text)) for text in texts)
    run_on = sum(
        not before.rstrip().endswith(tuple(".?!")) and after[:1].islower() for before, after in pairwise(texts)
    )
    return 10 * starts_inside >= len(texts) and 3 * run_on >= len(texts)
