"""Cutting a large file into byte ranges that separate tasks can read."""

from collections import deque
from collections.abc import Iterator
from functools import partial

import numpy as np
from blake3 import blake3

from tokenmill.core.boundaries import Cutter, marks_of
from tokenmill.core.ragged import Array
from tokenmill.core.storage.urls import is_on_hub, is_on_web
from tokenmill.sources.content import content_of
from tokenmill.sources.fetching import stored_chunks
from tokenmill.sources.inputs import Cut, FileFault, FileFormat, InputFile, Piece, Reading
from tokenmill.sources.readers import READERS
from tokenmill.sources.readers.prose import choose_format


def is_enterable(file: InputFile, reading: Reading) -> bool:
    """Whether reading can start at any record. A web server need not serve byte ranges."""
    is_plain = not (file.compression or file.is_decoded or is_on_web(file.path)) and reading.encoding == "utf-8"
    return is_plain and not (file.is_archive or reading.records) and READERS[file.format].midway is not None


def needs_cutting(file: InputFile, reading: Reading) -> bool:
    """Other large files are streamed. So are the hub's, since cutting one would download it two more times."""
    return file.size > reading.part_size and is_enterable(file, reading) and not is_on_hub(file.path)


def cut_file(file: InputFile, reading: Reading) -> tuple[Cut, ...]:
    """Ranges that cover the file. One pass chooses the lines that start them, and another finds their bytes."""
    try:
        format, content = file.format, content_of(Piece(file=file), reading)
        if format == "lines" and reading.format is None:
            format, content = choose_format(content)
        starts = deque(_first_lines(content, format, reading))
    except FileFault as fault:
        raise fault.within(file.name) from None
    cuts: list[Cut] = []
    new_cut = partial(Cut, as_paragraphs=format != file.format)
    hasher, start, first_line = blake3(), 0, 0
    offset = line = 0
    for chunk in stored_chunks(file):
        newlines = np.flatnonzero(np.frombuffer(chunk, np.uint8) == ord("\n"))
        view, hashed = memoryview(chunk), 0
        while starts and starts[0] <= line + len(newlines):
            end = int(newlines[starts[0] - line - 1]) + 1
            hasher.update(view[hashed:end])
            cuts.append(new_cut(start=start, stop=offset + end, first_line=first_line + 1, digest=hasher.hexdigest(16)))
            hasher, start, first_line, hashed = blake3(), offset + end, starts.popleft(), end
        hasher.update(view[hashed:])
        offset += len(chunk)
        line += len(newlines)
    return (*cuts, new_cut(start=start, stop=offset, first_line=first_line + 1, digest=hasher.hexdigest(16)))


def _first_lines(content: Iterator[bytes], format: FileFormat, reading: Reading) -> Iterator[int]:
    """The line, from 0, that starts each part but the first."""
    framer = READERS[format].midway
    assert framer is not None
    cutter = Cutter(reading.part_size)
    waiting: list[Array] = []
    for frames in framer(content, reading.max_record_size):
        waiting.append(frames.lines)
        if counts := cutter.add(*marks_of(frames.records)):
            lines = np.concatenate(waiting)
            yield from lines[np.cumsum(counts)].tolist()
            waiting = [lines[sum(counts) :]]
