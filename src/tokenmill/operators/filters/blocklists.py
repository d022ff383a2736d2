"""The lists of `block`, and what of a URL is looked up in each. A list is held as the sorted hashes of its entries.

An entry and a URL are first put in one spelling, which is in lower case.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal, NamedTuple, TypeAlias
from urllib.parse import unquote

import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.engine.keys import key_of
from tokenmill.sources import InputFile, Piece, Reading, Wanted, read_parts
from tokenmill.sources.settings import Clean, Source

Kind: TypeAlias = Literal["domain", "url", "word"]

_URL = re.compile(r"(?:(?:[a-z][a-z0-9+.-]*:)?//)?(?:[^/?#]*@)?(\[[^\]]*\]|[^/?#:]*)(:[^/?#]*)?([^#]*)")
_HOST = re.compile(r"[\w-]+(\.[\w-]+)*|\[[0-9a-f:.]+\]")
_WORD = re.compile(r"[^\W_]+")
_BEFORE_DOMAIN = re.compile(r"^((0\.0\.0\.0|127\.0\.0\.1)\s+|\*?\.)")
_COMMENT = re.compile(r"(^|\s)#.*")
_MOST_LABELS = 127
_PART_SIZE = 1 << 20
_LINES_CHECKED = 1000
_LISTS_HELD = 16


def _host(name: str) -> str:
    if not name.isascii():
        with suppress(UnicodeError):
            name = name.encode("idna").decode()
    return name.rstrip(".")


def _split(url: str) -> tuple[str, str]:
    """A URL's host, and all after it that tells pages apart."""
    parts = _URL.match(url.strip().lower())
    assert parts is not None, "every piece of the pattern can be empty"
    host, port, path = parts.groups("")
    return _host(unquote(host)), ("" if port in (":80", ":443") else port) + unquote(path).lower().rstrip("/")


def _as_domain(entry: str) -> str:
    return domain if _HOST.fullmatch(domain := _host(_BEFORE_DOMAIN.sub("", entry.lower()))) else ""


def _as_url(entry: str) -> str:
    host, path = _split(entry)
    return host.removeprefix("www.") + path if _HOST.fullmatch(host) else ""


def _as_words(entry: str) -> str:
    return " ".join(_WORD.findall(unquote(entry).lower()))


def _domains_in(url: str, most_words: int) -> list[str]:
    labels = _split(url)[0].split(".")[-_MOST_LABELS:]
    return [".".join(labels[first:]) for first in range(len(labels))]


def _words_in(url: str, most_words: int) -> list[str]:
    words = _as_words(url).split()
    counts = range(1, min(most_words, len(words)) + 1)
    return [" ".join(words[at : at + count]) for count in counts for at in range(len(words) - count + 1)]


class Spelling(NamedTuple):
    of_entry: Callable[[str], str]
    """It is empty for what is no such entry."""
    in_url: Callable[[str, int], list[str]]
    """The entries that would block a URL, given how many words the longest one has."""
    plain: re.Pattern[str]
    """Matches the entries that are spelt so already. Nearly all are, and this spares them the slower function."""


SPELLINGS: dict[Kind, Spelling] = {
    "domain": Spelling(_as_domain, _domains_in, re.compile(r"[a-z0-9-]++(?:\.[a-z0-9-]++)*+")),
    "url": Spelling(
        _as_url,
        lambda url, _: [_as_url(url)],
        re.compile(r"(?!www\.)[a-z0-9-]++(?:\.[a-z0-9-]++)*+(?:/[a-z0-9._~?=&-]++)*+"),
    ),
    "word": Spelling(_as_words, _words_in, re.compile(r"[a-z0-9]++")),
}


def _hashes(entries: Iterable[str]) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, entries)), np.uint64)


def _lines(file: InputFile) -> Iterator[list[str]]:
    """Runs of a file's lines. One that is not UTF-8 is passed over: published lists have some, and no URL has it."""
    source, clean = Source(path=file.path, format="lines"), Clean(bad_records="skip")
    for raw in read_parts((Piece(file=file),), Reading.of(source, clean, (Wanted(column="text"),), _PART_SIZE)):
        yield raw.columns[0].strings()


def _entry(line: str) -> str:
    return _COMMENT.sub("", line).strip()


def check_file(file: InputFile, kind: Kind) -> int:
    """Refuse a file that holds something else, by its first lines, and count their entries. Some may be junk."""
    if file.is_archive:
        raise InputError(f"{file.name} is an archive. Unpack it, and name its lists of {kind}s")
    lines = (line for run in _lines(file) for line in run)
    entries = list(islice(filter(None, map(_entry, lines)), _LINES_CHECKED))
    others = [entry for entry in entries if not SPELLINGS[kind].of_entry(entry)]
    if 2 * len(others) > len(entries):
        raise InputError(f"{file.name} is no list of {kind}s: it has {others[0]!r:.60}. Give one {kind} a line")
    return len(entries)


@dataclass(frozen=True)
class _Index:
    hashes: Array
    most_words: int


_held: dict[str, _Index] = {}
"""The lists that this process has read, by their content."""
_reading = threading.Lock()


class Blocklist(Frozen):
    """The entries that a recipe gives, and those in some files."""

    kind: Kind
    entries: tuple[str, ...]
    files: tuple[InputFile, ...]

    def key(self) -> str:
        return key_of(self.kind, sorted(self.entries), sorted(Piece(file=file).identity for file in self.files))

    def blocks(self, urls: Sequence[str]) -> Array:
        """True for each URL that it blocks."""
        index, in_url = self._index(), SPELLINGS[self.kind].in_url
        sought = [in_url(url, index.most_words) for url in urls]
        hashes = _hashes(entry for entries in sought for entry in entries)
        is_listed = np.searchsorted(index.hashes, hashes, "right") > np.searchsorted(index.hashes, hashes)
        owners = np.repeat(np.arange(len(urls)), np.fromiter(map(len, sought), np.int64))
        return np.bincount(owners[is_listed], minlength=len(urls)) > 0

    def _index(self) -> _Index:
        key = self.key()
        with _reading:
            _held[key] = index = _held.pop(key, None) or self._read()
            if len(_held) > _LISTS_HELD:
                del _held[next(iter(_held))]
        return index

    def _read(self) -> _Index:
        of_entry, _, plain = SPELLINGS[self.kind]
        runs, most_words, is_plain = [], 1, plain.fullmatch
        for lines in chain([self.entries], *map(_lines, self.files)):
            entries = [line if is_plain(line) else of_entry(_entry(line)) for line in lines]
            runs.append(_hashes(filter(None, entries)))
            most_words = max([most_words, *(entry.count(" ") + 1 for entry in entries if " " in entry)])
        hashes = np.concatenate(runs)
        hashes.sort()
        return _Index(hashes, most_words)
