"""Formats whose record is its text: `lines`, `paragraphs` and `file`."""

from collections.abc import Iterator

from tokenmill.sources.content import content_of
from tokenmill.sources.inputs import FileFault, Piece, Reading
from tokenmill.sources.readers import framing
from tokenmill.sources.readers.batch import Batch, missing_column


def beyond_text(reading: Reading) -> str | None:
    """The complaint, if more is wanted than a bare text can give. A single column is that text, whatever its name."""
    others = [column for column in reading.columns if column not in ("text", 0)]
    return missing_column(others[0], ["text"]) if others and len(set(reading.columns)) > 1 else None


def read(framer: framing.Framer, piece: Piece, reading: Reading) -> Iterator[Batch]:
    content = content_of(piece, reading, needs_lf=framer is not framing.whole)
    for frames in framer(content, reading.max_record_size):
        if complaint := beyond_text(reading):
            raise FileFault(complaint, int(frames.lines[0]))
        batch = Batch.screened(frames, reading)
        batch.cells = [batch.records for _ in reading.wanted]
        yield batch
