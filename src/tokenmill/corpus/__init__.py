"""The input side: find a source's files, cut and group them into parts, and read their records."""

from tokenmill.corpus.cutting import cut_file, needs_cutting
from tokenmill.corpus.finding import find_files
from tokenmill.corpus.grouping import group_pieces
from tokenmill.corpus.inputs import ChangedError, Cut, InputFile, Piece, Reading, Wanted
from tokenmill.corpus.parts import Records, Reject, read_parts

__all__ = [
    "ChangedError",
    "Cut",
    "InputFile",
    "Piece",
    "Reading",
    "Records",
    "Reject",
    "Wanted",
    "cut_file",
    "find_files",
    "group_pieces",
    "needs_cutting",
    "read_parts",
]
