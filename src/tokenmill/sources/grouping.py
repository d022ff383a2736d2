"""Dividing a source's files among load tasks.

Whether a small file ends its group depends on its own content, so adding one changes its own group, or splits it.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill.core.boundaries import Cutter
from tokenmill.sources.inputs import Cut, InputFile, Piece
from tokenmill.sources.readers import READERS

# A source of a few files gains more from redoing only the one that changed than from having fewer tasks.
_FEW_FILES = 16
# A part of its own costs a file more than its content does, if this many would fit in one.
_SLIGHT_FILES_IN_PART = 32
# A tiny file weighs as if this many filled a part, since opening it is the cost.
_FILES_IN_PART = 4096
_USUAL_COMPRESSION = 4
# In parts. Groups average half a part; chance makes one in fifty larger than this, and so do copies of one file.
LARGEST_GROUP = 2


def is_compressed(file: InputFile) -> bool:
    return file.compression is not None or file.is_decoded or file.is_archive or READERS[file.format].compressed


def expected_size(file: InputFile) -> int:
    """Of its content."""
    return file.size * (_USUAL_COMPRESSION if is_compressed(file) else 1)


def group_pieces(
    files: Sequence[InputFile], cuts: Mapping[str, Sequence[Cut]], part_size: int
) -> list[tuple[Piece, ...]]:
    """What each load task reads, in file order. `cuts` holds, by path, those of the files that needed cutting."""
    tasks: list[tuple[Piece, ...]] = []
    group: list[InputFile] = []
    seen: set[str] = set()
    for index, file in enumerate(files):
        weight = _weight(file, part_size)
        if file.path in cuts or index < _kept_apart(len(files), weight, part_size) or weight > part_size:
            tasks += _bounded(group, part_size)
            tasks += [(Piece(file=file, cut=cut),) for cut in cuts.get(file.path, ())] or [(Piece(file=file),)]
            group = []
            continue
        group.append(file)
        # Only the first copy of a file draws, or 100,000 copies of an unlucky one would be 100,000 tasks.
        if file.fingerprint not in seen and _hash(file) * part_size < 2 * weight << 64:
            tasks += _bounded(group, part_size)
            group = []
        seen.add(file.fingerprint)
    return [*tasks, *_bounded(group, part_size)]


def _kept_apart(files: int, weight: int, part_size: int) -> int:
    """How many of a source's first files have a part each, if they weigh so much.

    For slight ones, that is one fewer with each file past the few. So no new file has them all encoded again.
    """
    is_slight = weight * _SLIGHT_FILES_IN_PART < part_size
    return min(_FEW_FILES, 2 * _FEW_FILES - files) if is_slight else _FEW_FILES


def _weight(file: InputFile, part_size: int) -> int:
    return max(expected_size(file), part_size // _FILES_IN_PART, 1)


def _hash(file: InputFile) -> int:
    return xxh3_64_intdigest(file.fingerprint.encode())


def _bounded(group: list[InputFile], part_size: int) -> Iterator[tuple[Piece, ...]]:
    if not group:
        return
    hashes = np.array([_hash(file) for file in group], np.uint64)
    counts = Cutter(LARGEST_GROUP * part_size).add(hashes, np.array([_weight(file, part_size) for file in group]))
    start = 0
    for count in [*counts, len(group) - sum(counts)]:
        yield tuple(Piece(file=file) for file in group[start : start + count])
        start += count
