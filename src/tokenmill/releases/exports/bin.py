"""`bin`: nanoGPT's one file for each split, of uint16 ids and nothing else."""

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.storage.arrays import buffer_of
from tokenmill.releases.exports.base import Export
from tokenmill.releases.exports.documents import check_ids_alone, documents, vocab_size

_MOST_IDS = 1 << 16
_ASSUMED_IDS = 50_304


def write(export: Export) -> None:
    if (size := vocab_size(export.manifest)) > _MOST_IDS:
        raise InputError(
            f"bin holds uint16 ids, and this dataset's vocabulary has {size:,} entries, more than {_MOST_IDS:,}. "
            "Export it as megatron, llmc or hf, or build it with a smaller vocabulary."
        )
    check_ids_alone(export, "bin")
    export.note_lost_weights("bin", "The format megatron keeps them.")
    if size > _ASSUMED_IDS:
        export.notes.append(
            f"nanoGPT assumes {_ASSUMED_IDS:,} ids unless told otherwise. Set its vocab_size to {size}."
        )
    for split, shards in export.splits.items():
        with export.new_file(split, f"{split}.bin").open("wb") as file:
            for some in documents(export, split, shards.split.shards, np.dtype(np.uint16)):
                file.write(buffer_of(some.values))
