"""Whether the files of one source are named for several splits, as a published dataset's are.

One word is not enough to tell: `the_train_robbery.txt` and `acid_test.txt` are books, and a repository has a folder
`test`. Names must differ in nothing but their split, as `wiki.train.raw` and `wiki.test.raw` do, or all have one.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from tokenmill.core.display import some
from tokenmill.sources.compression import SUFFIXES
from tokenmill.sources.settings import SourceFormat

_SPLIT_OF = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "devel", "devset", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing", "testset", "testa", "testb", "heldout", "holdout"), "test"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_NUMBERING = re.compile(r"(?<![a-z])(of|part|shard|[0-9a-f]{8,})(?![a-z])", re.IGNORECASE)
_CODE = re.compile(
    r".*\.(py[ix]?|ipynb|[cm]?[jt]sx?|java|kt|scala|[ch](c|pp|xx)?|cuh?|cs|go|rs|rb|php|swift|lua|jl|r|sh|sql|md|rst"
    r"|ya?ml|toml|ini|cfg|properties|css)",
    re.IGNORECASE,
)
_PROSE = (".txt", ".html", ".htm")


def several_splits(paths: Sequence[str], given: SourceFormat | None) -> str | None:
    """The cause, if these files are plainly of more than one split."""
    examples: dict[str, str] = {}
    alike: defaultdict[str, dict[str, str]] = defaultdict(dict)
    data = [(path, found) for path, found in zip(paths, _split_words(paths), strict=True) if not _CODE.fullmatch(path)]
    named = 0
    for path, found in data:
        named += bool(found)
        for split, rest in found:
            alike[rest].setdefault(split, path)
        if found:
            examples.setdefault(found[0][0], path)
    is_tree = given in ("file", "html") or len(data) < len(paths)
    if is_tree and 2 * named <= len(paths):
        return None
    are_documents = is_tree or any(path.lower().endswith(_PROSE) for path in paths)
    groups = [*alike.values(), *([examples] if named == len(paths) and not are_documents else [])]
    if files := next((group for group in groups if len(set(group.values())) > 1), None):
        return f"files are named for several splits ({some(sorted(set(files.values())))}), and all would be trained on"
    return None


def splits_of_files(paths: Sequence[str], given: SourceFormat | None) -> Sequence[str | None]:
    """Each file's split, if they are plainly of several. A file or a folder that is named just for one decides."""
    if not several_splits(paths, given):
        return [None] * len(paths)
    return [min(found, key=lambda one: bool(one[1]), default=("train", ""))[0] for found in _split_words(paths)]


def _split_words(paths: Sequence[str]) -> Iterator[list[tuple[str, str]]]:
    """For each path, what its names say of splits, below the folders that all share."""
    levels = [path.split("/") for path in paths]
    shared = len(posixpath.commonprefix([folders[:-1] for folders in levels]))
    for names in levels:
        yield [one for name in (*names[shared:-1], _stem(names[-1])) for one in _splits_in(name)]


def _stem(name: str) -> str:
    stem, extension = posixpath.splitext(name)
    if extension.lower() in SUFFIXES:
        stem, extension = posixpath.splitext(stem)
    return stem + extension if extension[1:].lower() in _SPLIT_OF else stem


@lru_cache
def _splits_in(name: str) -> list[tuple[str, str]]:
    """Each split that a name has a word for, with its other words."""
    words = [word.lower() for word in _WORD.findall(_NUMBERING.sub(" ", name))]
    rest = " ".join(word for word in words if word not in _SPLIT_OF)
    return [(_SPLIT_OF[word], rest) for word in words if word in _SPLIT_OF]
