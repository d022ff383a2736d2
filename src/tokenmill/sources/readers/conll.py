"""CoNLL: a line for each word, columns by position, and blank lines between sentences. A sentence is a record."""

import re
from collections.abc import Iterator

from tokenmill.sources.content import content_of
from tokenmill.sources.inputs import FileFault, Readable, Reading, Wanted
from tokenmill.sources.readers import framing
from tokenmill.sources.readers.batch import SKIP, BadRecord, Batch, columns_in, missing_column
from tokenmill.sources.readers.cells import cells_of_texts, join_items

# `#` is also a word, and starts hashtags, so a comment must look like CoNLL-U's or lack the tabs of its sentence.
_COMMENT = re.compile(rb"# ?([\w.:-]+( [\w.:-]+)? =( |$)|newdoc|newpar)[^\t]*")
# CoNLL-U's contractions (1-2) and empty nodes (1.1) are not among the sentence's words.
_NOT_A_WORD = re.compile(rb"\d+[-.]\d+(\t[^\t]*){9}")


def read(readable: Readable, reading: Reading) -> Iterator[Batch]:
    for frames in framing.paragraphs(content_of(readable, reading), reading.max_record_size):
        screened = Batch.screened(frames, reading)
        batch = Batch([], screened.lines, [[] for _ in reading.columns])
        kept: list[int] = []
        for row, record in enumerate(screened.records):
            fault, cells = screened.faults.get(row), [b""] * len(reading.columns)
            if fault is None:
                if not (words := _words(record)):
                    continue
                try:
                    cells = _columns(words, reading)
                except FileFault as error:
                    fault = error.message
                    screened.lines[row] += error.line
            if fault:
                batch.faults[len(kept)] = fault
            kept.append(row)
            batch.records.append(record)
            for column, cell in zip(batch.cells, cells, strict=True):
                column.append(cell)
        if kept:
            batch.lines = screened.lines[kept]
            yield batch


def _words(sentence: bytes) -> dict[int, list[bytes]]:
    """Each word's values, by its line in the sentence."""
    words: dict[int, list[bytes]] = {}
    has_tabs = b"\t" in sentence
    for number, line in enumerate(sentence.split(b"\n")):
        is_comment = not words and line[:1] == b"#" and ((has_tabs and b"\t" not in line) or _COMMENT.fullmatch(line))
        if not (is_comment or line.startswith(b"-DOCSTART-") or (has_tabs and _NOT_A_WORD.fullmatch(line))):
            words[number] = [item.strip() for item in line.rstrip().split(b"\t")] if b"\t" in line else line.split()
    return words


def _columns(words: dict[int, list[bytes]], reading: Reading) -> list[bytes]:
    widths = [len(values) for values in words.values()]
    width = max(dict.fromkeys(widths), key=widths.count)
    for number, values in words.items():
        if len(values) != width:
            raise FileFault(f"this line has {columns_in(values)}, not {width}. Correct it, {SKIP}", number)
    cells = []
    for column, want in zip(reading.columns, reading.wanted, strict=True):
        if not isinstance(column, int) or column >= width:
            if want.required:
                raise FileFault(missing_column(column, range(width)), next(iter(words)))
            cells += cells_of_texts(None, 1, want)
            continue
        try:
            cells += cells_of_texts([_cell([values[column] for values in words.values()], column, want)], 1, want)
        except BadRecord as error:
            raise FileFault(str(error), next(iter(words))) from None
    return cells


def _cell(items: list[bytes], column: int, want: Wanted) -> bytes:
    if not want.many and len(items) > 1:
        raise BadRecord(
            f"column {column} has a value for each of {len(items)} words, not one for the sentence. "
            "Use a field of the kind tags or numbers."
        )
    return join_items(list(map(bytes.decode, items)), column, want).encode() if want.is_split else b" ".join(items)
