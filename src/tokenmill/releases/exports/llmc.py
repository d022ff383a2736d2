"""`llmc`: each split's or phase's ids in files of up to 100 million, each after llm.c's header of 256 int32.

The files of a split are equally long, since llm.c refuses one that is shorter than a batch.
"""

from itertools import pairwise

import numpy as np

from tokenmill.core.storage.arrays import buffer_of
from tokenmill.releases.exports.base import Export
from tokenmill.releases.exports.documents import check_ids_alone, portion_ids, token_count, vocab_size
from tokenmill.releases.exports.portions import portions

MOST_TOKENS = 100_000_000

_HEADER_INTS = 256
_MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}


def write(export: Export) -> None:
    check_ids_alone(export, "llmc")
    dtype = np.dtype(np.uint16 if (size := vocab_size(export.manifest)) <= 1 << 16 else np.uint32)
    if dtype == np.uint32:
        export.notes.append(
            f"A vocabulary of {size:,} does not fit in uint16, so the files hold uint32 under llm.c's header for "
            "Llama 3. Its trainers for GPT-2 do not read those."
        )
    for portion in portions(export):
        total = token_count(export, portion)
        files = -(-total // MOST_TOKENS)
        chunks, ids = portion_ids(export, portion, dtype), np.zeros(0, dtype)
        for number, (start, stop) in enumerate(pairwise(total * at // files for at in range(files + 1))):
            header, left = np.zeros(_HEADER_INTS, np.int32), stop - start
            header[:3] = *_MAGIC_AND_VERSION[dtype.name], left
            with export.new_file(portion.split, f"{portion.name}_{number:06}.bin").open("wb") as file:
                file.write(buffer_of(header))
                while left:
                    ids = ids if len(ids) else next(chunks)
                    file.write(buffer_of(ids[:left]))
                    ids, left = ids[left:], max(left - len(ids), 0)
