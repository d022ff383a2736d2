"""The input side: find a source's files, cut and group them into parts, and read their records."""

from tokenmill.sources.cutting import cut_file, needs_cutting
from tokenmill.sources.finding import find_files
from tokenmill.sources.grouping import group_pieces
from tokenmill.sources.inputs import ChangedError, Cut, InputFile, Piece, Reading, Wanted
from tokenmill.sources.parts import Records, Reject, read_parts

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
