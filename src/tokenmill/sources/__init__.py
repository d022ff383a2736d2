"""The input side: find a source's files, cut and group them into parts, and read their records."""

from tokenmill.sources.cutting import cut_file, needs_cutting
from tokenmill.sources.finding import Found, find_files
from tokenmill.sources.grouping import expected_size, group_pieces
from tokenmill.sources.inputs import SPACE_IN_WORD, ChangedError, Cut, InputFile, Piece, Reading, Wanted
from tokenmill.sources.notes import FileNote, Note, Unusable
from tokenmill.sources.parts import RawPart, Reject, origins_of, read_parts
from tokenmill.sources.readers import library_versions

__all__ = [
    "SPACE_IN_WORD",
    "ChangedError",
    "Cut",
    "FileNote",
    "Found",
    "InputFile",
    "Note",
    "Piece",
    "RawPart",
    "Reading",
    "Reject",
    "Unusable",
    "Wanted",
    "cut_file",
    "expected_size",
    "find_files",
    "group_pieces",
    "library_versions",
    "needs_cutting",
    "origins_of",
    "read_parts",
]
