"""Reading a source again, for the text that the store does not keep.

An input that gives several parts, such as a compressed file, can only be read from its start. So its parts stay in one
task, which takes them in order from one stream. Where that cannot be arranged, `KeepText` keeps them after all.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from threading import Lock

from tokenmill import sources
from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Texts
from tokenmill.core.storage.memory import Streams
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn, TextSource, digest_of_texts
from tokenmill.core.storage.urls import redact
from tokenmill.engine.step import Step
from tokenmill.sources import Piece, RawPart, Reading
from tokenmill.sources.fetching import check_unchanged

_MAY_BE_PAGES = ("warc", "html", None)
"""The last is for an archive whose members are read by their names."""


def is_cheap_to_reread(pieces: tuple[Piece, ...], reading: Reading) -> bool:
    """Extracting a page's text is costly. And a part says where its source is, which must hold no secret."""
    files = [file for piece in pieces for file in (piece.file, *(column for _, column in piece.file.columns))]
    formats = {reading.format if file.is_archive else file.format for file in files}
    return formats.isdisjoint(_MAY_BE_PAGES) and all(redact(file.path) == file.path for file in files)


class Reread(Frozen, TextSource):
    """Part `number`, from 0, of those that some pieces give. `input` is the key of the step that loads them."""

    input: str
    pieces: tuple[Piece, ...]
    reading: Reading
    number: int

    def texts(self, digest: str, store: Store) -> Texts:
        memory, key = store.memory, f"{self.input} {self.number}"
        part: _ReadPart | None = memory.parts.recall(key)
        if part is None:
            raw = self._read(store)
            part = memory.parts.remember(key, _ReadPart(raw.columns if raw else ()))
        if (texts := part.column(digest)) is None:
            raise self.pieces[0].file.changed()
        return texts

    def release(self, store: Store) -> None:
        self._stream(store).release(self.number)

    def _read(self, store: Store) -> RawPart | None:
        try:
            return self._stream(store).take(self)
        except InputError:  # it could be read before, so advice on its format would mislead
            for piece in self.pieces:
                check_unchanged(piece.file)
            raise

    def _stream(self, store: Store) -> "_Stream":
        streams = store.memory.streams or Streams()
        return streams.open.remember(self.input, _Stream(streams.threads))


class _ReadPart:
    """A part's columns as they have been read again. Only one with the right digest is given out."""

    def __init__(self, columns: Iterable[Texts]) -> None:
        self._unchecked, self._checked = list(columns), dict[str, Texts]()

    def column(self, digest: str) -> Texts | None:
        while digest not in self._checked and self._unchecked:
            texts = self._unchecked.pop(0)
            self._checked[digest_of_texts(texts)] = texts
        return self._checked.get(digest)


class _Stream:
    """An input that is being read. So many `threads` work on neighbouring parts, and may ask for them in any order.

    So a part that it passes on the way to another is held, until that is taken or released.
    """

    def __init__(self, threads: int) -> None:
        self._threads, self._lock = threads, Lock()
        self._parts: Iterator[RawPart] | None = None
        self._count = 0
        self._passed: dict[int, RawPart] = {}
        self._released: set[int] = set()

    def release(self, number: int) -> None:
        """It takes no lock, or a part whose steps are cached would wait for the reading of others."""
        self._released.add(number)
        self._passed.pop(number, None)

    def take(self, wanted: Reread) -> RawPart | None:
        """None if the input has no such part any more."""
        with self._lock:
            if wanted.number in self._passed:
                return self._passed.pop(wanted.number)
            if self._parts is None or wanted.number < self._count:
                self._parts, self._count = sources.read_parts(wanted.pieces, wanted.reading), 0
            parts, self._parts = self._parts, None  # one that fails is of no more use
            for raw in islice(parts, wanted.number + 1 - self._count):
                self._passed[self._count] = raw
                if self._count in self._released or wanted.number - self._count >= self._threads:
                    self._passed.pop(self._count, None)
                self._count += 1
            self._parts = parts
            return self._passed.pop(wanted.number, None)


class InHand(TextSource):
    """The text of a part that is being loaded, by its columns' digests."""

    input = "in hand"

    def __init__(self, columns: dict[str, Texts]) -> None:
        self._columns = columns

    def texts(self, digest: str, store: Store) -> Texts:
        return self._columns[digest]


class KeepText(Step[TextColumn]):
    """The same column, with its text in the store."""

    stage = "load"
    version = 1
    result = TextColumn
    counted = False

    column: TextColumn

    def run(self, store: Store) -> TextColumn:
        return TextColumn.put(self.column.read(store), store)
