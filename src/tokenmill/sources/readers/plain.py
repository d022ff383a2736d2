"""Formats whose record is its text: `lines`, `paragraphs` and `file`."""

from collections.abc import Iterator

from tokenmill.sources.content import content_of, file_of
from tokenmill.sources.inputs import FileFault, Piece, Readable, Reading
from tokenmill.sources.notes import Note, Noted
from tokenmill.sources.readers import framing
from tokenmill.sources.readers.batch import Batch, missing_column
from tokenmill.sources.readers.cells import cells_of_texts
from tokenmill.sources.readers.paths import WHOLE
from tokenmill.sources.readers.prose import choose_format

_NAMES = ("text", 0, WHOLE)


def beyond_text(reading: Reading) -> str | None:
    """The complaint, if more is wanted than a bare text can give. A single column is that text, whatever its name."""
    others = [column for column in reading.required if column not in _NAMES]
    return missing_column(others[0], ["text"]) if others and len(set(reading.required)) > 1 else None


def is_the_text(reading: Reading) -> list[bool]:
    """For each column, whether a bare text is its cell."""
    return [want.required or column in _NAMES for column, want in zip(reading.columns, reading.wanted, strict=True)]


def read_text(readable: Readable, reading: Reading) -> Iterator[Batch | Noted]:
    """As `lines` or `paragraphs`. Unless the source says which, a file's first lines do, for all of its cuts."""
    content, format = content_of(readable, reading), file_of(readable).format
    if isinstance(readable, Piece) and readable.cut:
        format = "paragraphs" if readable.cut.as_paragraphs else format
    elif reading.format is None:
        format, content = choose_format(content)
    for batch in _batches(framing.lines if format == "lines" else framing.paragraphs, content, reading):
        if reading.format is None and format == "paragraphs":
            yield Noted(Note.PARAGRAPHS, len(batch.records))
        yield batch


def read_file(readable: Readable, reading: Reading) -> Iterator[Batch]:
    """The file is the record, so one that is not text is a bad record, as an image among source code is."""
    complaints: list[str] = []
    content = content_of(readable, reading, needs_lf=False, complain=complaints.append)
    for batch in _batches(framing.whole, content, reading):
        if complaints:
            batch.faults[0], batch.lines[0] = f"{complaints[0]} Or set clean.bad_records: skip.", 0
        yield batch


def _batches(framer: framing.Framer, content: Iterator[bytes], reading: Reading) -> Iterator[Batch]:
    for frames in framer(content, reading.max_record_size):
        if complaint := beyond_text(reading):
            raise FileFault(complaint, int(frames.lines[0]))
        batch = Batch.screened(frames, reading)
        batch.cells = [
            cells_of_texts(batch.records if is_text else None, len(batch.records), want)
            for is_text, want in zip(is_the_text(reading), reading.wanted, strict=True)
        ]
        yield batch
