"""Writing a corpus.pth a part at a time. `torch.save` would need the whole corpus as lists, and its pickle besides.

The file is what `torch.save` makes of plain containers: a zip archive that holds one pickle of protocol 2.
A pickled list is an empty one and then instructions that append to it, so the instructions of several can be joined.
"""

import pickle
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

_PROTOCOL = 2
_EMPTY_LIST = pickle.dumps([], _PROTOCOL).removesuffix(pickle.STOP)
_END_OF_DICT = pickle.SETITEMS + pickle.STOP
_ARCHIVE_VERSION = "3\n"


def write_corpus(path: Path, corpus: Iterable[list[list[list[int]]]], others: Mapping[str, object]) -> None:
    """Save `{**others, "corpus": the lists joined}`. `others` has a few keys, and at least one."""
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open(zipfile.ZipInfo("corpus/data.pkl"), "w", force_zip64=True) as file:
            file.write(pickle.dumps({**others, "corpus": []}, _PROTOCOL).removesuffix(_END_OF_DICT))
            for pairs in corpus:
                file.write(pickle.dumps(pairs, _PROTOCOL).removeprefix(_EMPTY_LIST).removesuffix(pickle.STOP))
            file.write(_END_OF_DICT)
        archive.writestr(zipfile.ZipInfo("corpus/version"), _ARCHIVE_VERSION)
