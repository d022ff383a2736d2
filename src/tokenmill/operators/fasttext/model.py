"""A recipe's fastText model: found by its path or URL, known by its content, and held once on each machine.

Each machine keeps a copy under tokenmill's home, which its processes map. So they share its memory, and a file that is
replaced during a run cannot change under them.
"""

import fcntl
import os
import threading
from functools import lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np

from tokenmill.core.display import some
from tokenmill.core.errors import InputError, nearest
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import LocalFolder, digest_of, home, map_file
from tokenmill.core.storage.urls import redact
from tokenmill.operators.fasttext.file import LABEL_PREFIX, read_model, refuse_other_file
from tokenmill.sources import InputFile, find_files
from tokenmill.sources.fetching import opened, stored_chunks
from tokenmill.sources.settings import Source

if TYPE_CHECKING:
    from tokenmill.operators.fasttext.classifier import Classifier

_KEPT_OPEN = 8
_opening = threading.Lock()


class FoundModel(Frozen):
    file: InputFile
    digest: str
    labels: tuple[str, ...]

    @classmethod
    def at(cls, path: str, base: str) -> Self:
        """It reads the model, so that a damaged one is refused before any work."""
        file, *others = find_files(Source(path=path, format="file"), base, exclude=(), workers=1).files
        if others:
            raise InputError(f"{redact(path)} matches {len(others) + 1} files. Give one model")
        try:
            with _opening:
                classifier, digest = _open(file)
        except InputError as error:
            raise InputError(f"{file.name}: {error}") from None
        return cls(file=file, digest=digest, labels=classifier.labels)

    def classifier(self) -> "Classifier":
        with _opening:
            classifier, digest = _open(self.file)
        if digest != self.digest:
            raise self.file.changed()
        return classifier

    def position_of(self, label: str) -> int:
        """A label may be given with its prefix, and in another letter case if that names no other."""
        label = label.removeprefix(LABEL_PREFIX)
        alike = [own for own in self.labels if own.casefold() == label.casefold()]
        if label in alike or len(alike) == 1:
            return self.labels.index(label if label in alike else alike[0])
        guess = nearest(label, self.labels)
        hint = f"Did you mean {guess}?" if guess else f"Its labels are {some(self.labels, 8)}"
        raise InputError(f"{self.file.name} has no label {label!r}. {hint}")


@lru_cache(_KEPT_OPEN)
def _open(file: InputFile) -> tuple["Classifier", str]:
    """The classifier, and the digest of its file."""
    from tokenmill.operators.fasttext.classifier import Classifier

    copies, name = LocalFolder(str(home() / "fasttext")), digest_of(file.fingerprint.encode())
    if copies.size(name) != file.size or not file.size:
        with opened(file, ahead=False) as stream:
            refuse_other_file(stream.read(8))
        os.makedirs(copies.url, exist_ok=True)
        with open(copies.locate(f"{name}.lock"), "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # one process copies it, and the others wait
            if copies.size(name) != file.size:
                copies.write(name, stored_chunks(file))
    content = map_file(copies.locate(name))
    return Classifier(read_model(np.frombuffer(content, np.uint8))), digest_of(content)
