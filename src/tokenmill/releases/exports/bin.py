"""`bin`: nanoGPT's one file for each split or phase, of uint16 ids and nothing else."""

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.storage.arrays import buffer_of
from tokenmill.releases.exports.base import Export
from tokenmill.releases.exports.documents import check_ids_alone, first_text, portion_ids, vocab_size
from tokenmill.releases.exports.portions import portions

_MOST_IDS = 1 << 16
_GPT2_IDS = 50_257


def write(export: Export) -> None:
    if (size := vocab_size(export.manifest)) > _MOST_IDS:
        raise InputError(
            f"bin holds uint16 ids, and this dataset's vocabulary has {size:,} entries, more than {_MOST_IDS:,}. "
            "Export it as megatron, llmc or hf, or build it with a smaller vocabulary."
        )
    check_ids_alone(export, "bin")
    field = first_text(export.manifest)
    tokenizer = export.manifest.tokenizers[export.manifest.field_tokenizers[field]]
    if tokenizer.pin or (size, tokenizer.eos_id) != (_GPT2_IDS, _GPT2_IDS - 1):
        folder = str(next(iter(export.splits.values())).folder)
        opened = f"tokenmill.open({folder!r}, release={export.manifest.release!r})"
        export.usage += [
            f"nanoGPT takes them for GPT-2's, which they are not. In its train.py, set meta_vocab_size = {size}.",
            "In sample.py, replace the lines that define encode and decode with:",
            f"  import tokenmill; tokenizer = {opened}.tokenizers[{field!r}]",
            "  encode, decode = tokenizer.encode, tokenizer.decode",
        ]
    for portion in portions(export):
        with export.new_file(portion.split, f"{portion.name}.bin").open("wb") as file:
            for ids in portion_ids(export, portion, np.dtype(np.uint16)):
                file.write(buffer_of(ids))
