"""An output's list of forgotten records, which every build obeys as it loads. It has hashes, and no text.

The list is the folder `forgotten/`. Each `tokenmill forget` adds one file of arrays, which is named after its content
and never changed. docs/format.md specifies them.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Self

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill.core.errors import DamagedError, InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.hashing import hash_texts
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.core.storage import arrays
from tokenmill.core.storage.folder import File, Folder, digest_of
from tokenmill.operators.duplicates import minhash
from tokenmill.operators.filters.blocklists import SPELLINGS
from tokenmill.shards.ledger import FORGOTTEN

URL = "url"
"""The column by which a domain is forgotten."""

_NAME = re.compile(rf"{FORGOTTEN}/([0-9a-f]{{32}})\.v(\d+)")
_VERSION = 1
"""The signatures are MinHash's, so a change to `minhash.sign` needs another version."""
NGRAM, _THRESHOLD = 5, 0.8
_BAND_WIDTH = 4
"""It is narrower than `near_dedup`'s, which misses one pair in ten at the threshold."""
_SIGNED_AT_ONCE = 8192


def hash_of(name: str) -> int:
    return xxh3_64_intdigest(name.encode(errors="surrogateescape"))


def places_of(files: Sequence[tuple[str, str]], numbers: Array, lines: Array) -> Array:
    """Three uint64 for each record, which say where it is whatever its file is called.

    Each of `files` is a fingerprint, and the rest of the name if it is in an archive. Record i is in `numbers[i]`.
    """
    hashes = np.array([[hash_of(fingerprint), hash_of(member)] for fingerprint, member in files], np.uint64)
    return np.column_stack([hashes.reshape(-1, 2)[numbers], lines.astype(np.uint64)])


def as_keys(table: Array) -> Array:
    """Each row as one value, for sorting and looking up."""
    return np.ascontiguousarray(table).view(f"S{table.shape[1] * table.itemsize}")[:, 0]


def is_among(keys: Array, ordered: Array) -> Array:
    found: Array = np.searchsorted(ordered, keys, "right") > np.searchsorted(ordered, keys)
    return found


@dataclass(frozen=True, eq=False)
class Records:
    """Some records, as the list compares them. `urls` are JSON cells.

    A bad record has no text but its message, and those have no near copies.
    """

    texts: Texts
    places: Array
    urls: Texts | None = None
    has_near_copies: bool = True
    are_messages: bool = False

    def __len__(self) -> int:
        return len(self.texts)

    def in_domains(self, domains: Array) -> Array:
        """True for each record with a URL in one of these hashed domains, or in a subdomain."""
        if self.urls is None or not len(domains):
            return np.zeros(len(self), bool)
        listed, domains_in = set(domains.tolist()), SPELLINGS["domain"].in_url

        def is_listed(cell: object) -> bool:
            urls = (url for url in (cell if isinstance(cell, list) else [cell]) if isinstance(url, str))
            return any(hash_of(domain) in listed for url in urls for domain in domains_in(url, 0))

        return np.fromiter(map(is_listed, map(msgspec.json.decode, self.urls.rows())), bool, len(self))


def _distinct(table: Array) -> Array:
    return np.unique(as_keys(table), return_index=True)[1]


@dataclass(frozen=True, eq=False)
class Traces:
    """What is kept of forgotten records, to know them again. Each array is a table, and only the last two align.

    `requests` has a digest of what each `forget` was asked, by which a second run knows of the first.
    """

    requests: Array
    domains: Array
    places: Array
    hashes: Array
    signatures: Array
    sketches: Array

    @classmethod
    def empty(cls) -> Self:
        requests, domains, places, hashes = (np.zeros((0, width), np.uint64) for width in (2, 1, 3, 2))
        signatures, sketches = np.zeros((0, minhash.HASHES), np.uint16), np.zeros((0, minhash.BINS), np.uint8)
        return cls(requests, domains, places, hashes, signatures, sketches)

    @classmethod
    def of(cls, records: Records, rows: Array, *, with_near_copies: bool = True) -> Self:
        """Those of some records. An empty text is like no other."""
        texts = records.texts.take(rows[records.texts.lengths[rows] > 0])
        traces = replace(cls.empty(), places=records.places[rows], hashes=hash_texts(texts))
        if not (len(texts) and with_near_copies and records.has_near_copies):
            return traces
        signatures, sketches = minhash.sign(texts, NGRAM)
        return replace(traces, signatures=signatures, sketches=minhash.spread_sketches(sketches))

    @classmethod
    def join(cls, some: Iterable["Traces"]) -> Self:
        """With each row once, and in order, so that the same records give the same file."""
        every = [cls.empty(), *some]
        *tables, signatures, sketches = (np.concatenate([getattr(one, f.name) for one in every]) for f in fields(cls))
        signed = _distinct(np.hstack([signatures.view(np.uint8), sketches]))
        requests, domains, places, hashes = (table[_distinct(table)] for table in tables)
        return cls(requests, domains, places, hashes, signatures[signed], sketches[signed])

    @cached_property
    def files(self) -> frozenset[int]:
        """The hashed fingerprints of the files that `places` are in."""
        return frozenset(self.places[:, 0].tolist())

    def includes(self, other: "Traces") -> bool:
        both = Traces.join([self, other])
        return all(len(getattr(both, field.name)) == len(getattr(self, field.name)) for field in fields(self))

    def matches(self, records: Records) -> Array:
        """True for each record that is forgotten. These traces must come from `join`, which sorts them."""
        is_match = is_among(as_keys(hash_texts(records.texts)), as_keys(self.hashes))
        is_match |= is_among(as_keys(records.places), as_keys(self.places))
        is_match |= records.in_domains(self.domains[:, 0])
        for start in range(0, len(records) if len(self.signatures) and records.has_near_copies else 0, _SIGNED_AT_ONCE):
            stop = min(start + _SIGNED_AT_ONCE, len(records))
            is_match[start + self._near_copies(records.texts.slice(start, stop))] = True
        return is_match

    @cached_property
    def _bands(self) -> tuple[Array, Array, Array]:
        """The signatures' bands; then all of them in order, and the signature that each is of."""
        bands = minhash.band_keys(self.signatures, _BAND_WIDTH)
        order = np.argsort(bands.reshape(-1))
        return bands, bands.reshape(-1)[order], order // bands.shape[1]

    def _near_copies(self, texts: Texts) -> Array:
        """Only the texts and the signatures that share a band are compared, so a long list costs little more."""
        (listed, ordered, owners), (signatures, sketches) = self._bands, minhash.sign(texts, NGRAM)
        bands = minhash.band_keys(signatures, _BAND_WIDTH)
        is_shared = is_among(bands, ordered) & (texts.lengths > 0)[:, None]
        if not len(rows := np.flatnonzero(is_shared.any(axis=1))):
            return rows
        starts, stops = (np.searchsorted(ordered, np.unique(bands[is_shared]), side) for side in ("left", "right"))
        theirs = np.unique(Ragged.from_spans(owners, starts, stops - starts).values)
        both = np.vstack([self.sketches[theirs], minhash.spread_sketches(sketches.take(rows))])
        keepers, _ = minhash.find_keepers(np.vstack([listed[theirs], bands[rows]]), both, _THRESHOLD, len(theirs))
        found: Array = rows[keepers[len(theirs) :] >= 0]
        return found

    def save(self, output: Folder) -> str:
        """Add them to an output's list. It gives their path there."""
        content = arrays.pack({field.name: getattr(self, field.name) for field in fields(self)})
        output.write(path := f"{FORGOTTEN}/{digest_of(*content)}.v{_VERSION}", content)
        return path


class Forgotten(Frozen):
    """The lists that a build obeys, as the URL of an output and a file there. It is small, so tasks are sent it."""

    files: tuple[tuple[str, File], ...] = ()
    newest: str = ""
    """The digest of the file that was written last. It only saves work, and is no part of the key."""

    @classmethod
    def of(cls, outputs: Iterable[Folder]) -> Self:
        found, newest = dict[str, tuple[str, File]](), (0.0, "")
        for output in outputs:
            for entry in output.walk(FORGOTTEN):
                if name := _NAME.fullmatch(entry.path):
                    if int(name[2]) > _VERSION:
                        raise InputError(f"{output}/{entry.path}: a newer tokenmill wrote it. Upgrade tokenmill.")
                    found.setdefault(name[1], (output.url, File(path=entry.path, size=entry.size, digest=name[1])))
                    newest = max(newest, (entry.modified, name[1]))
        return cls(files=tuple(found[digest] for digest in sorted(found)), newest=newest[1])

    def before(self) -> "Forgotten":
        """The list as it was before the last `forget`."""
        return Forgotten(files=tuple(one for one in self.files if one[1].digest != self.newest))

    def __bool__(self) -> bool:
        return bool(self.files)

    def key(self) -> str:
        return " ".join(file.digest for _, file in self.files)

    @property
    def traces(self) -> Traces:
        return _read(self.files)

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that loading must read, even if the recipe no longer names them."""
        return (URL,) if self.files and len(self.traces.domains) else ()

    def has_places_in(self, fingerprint: str) -> bool:
        return hash_of(fingerprint) in self.traces.files


@lru_cache(maxsize=2)
def _read(files: tuple[tuple[str, File], ...]) -> Traces:
    try:
        return Traces.join(Traces(**arrays.unpack(Folder.at(url).read_checked(file))) for url, file in files)
    except DamagedError as error:
        raise InputError(f"{error} Without it, forgotten records would return. Put it back from a backup.") from None
