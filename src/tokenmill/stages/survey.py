"""Finding what `forget` would remove. It changes nothing.

The current release's records, dropped ones too, come from the store or else the sources, which must not have changed.
An earlier release may have read other files, or read them in another way. Then its rows, its list of dropped records
and its parts in the store are looked through as well. There are two rounds: the first finds the records that were asked
for, and the second all that the list would then keep out. So what is listed is just what the next build leaves out.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

import numpy as np

from tokenmill import sources
from tokenmill.core.display import some
from tokenmill.core.errors import DamagedError, InputError
from tokenmill.core.hashing import hash_texts
from tokenmill.core.ragged import Array
from tokenmill.core.settings import TRAIN
from tokenmill.core.storage.folder import Folder, digest_of
from tokenmill.core.storage.store import Store, digest_of_json
from tokenmill.core.threads import in_threads
from tokenmill.engine.dry_run import ScratchStore
from tokenmill.engine.runner import Runner
from tokenmill.operators.filters.blocklists import SPELLINGS
from tokenmill.operators.forgotten import URL, Traces, as_keys, hash_of, is_among
from tokenmill.releases.holdings import Batch, Holdings, Place
from tokenmill.releases.why import full_name, split_place
from tokenmill.shards.ledger import FORGOTTEN
from tokenmill.shards.manifest import read_manifest, stored_releases
from tokenmill.sources import RawPart
from tokenmill.stages.build import Build
from tokenmill.stages.cut import Input, find_inputs
from tokenmill.stages.load import Load, load_step
from tokenmill.stages.stored_records import StoredRecords
from tokenmill.tokenizers.base import utf8

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    """What to forget: the records at some places, those that hold a text, and those with a URL in some domains."""

    places: tuple[str, ...] = ()
    text: str | None = None
    domains: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (self.places or self.domains) and self.text is None:
            raise InputError("There is nothing to forget. Give FILE:LINE, --text-file or --domain.")
        if self.text is not None and not utf8(self.text).strip():
            raise InputError("The text is empty. Give a file with the text that the records hold.")
        for domain in self.domains:
            if not SPELLINGS["domain"].of_entry(domain):
                raise InputError(f"--domain {domain}: this is not a domain. Give one such as example.org.")

    @cached_property
    def traces(self) -> Traces:
        """What the list keeps of the request itself."""
        domains = sorted(map(SPELLINGS["domain"].of_entry, self.domains))
        digest = bytes.fromhex(digest_of_json([sorted(self.places), self.text, domains]))
        hashes = np.array(list(map(hash_of, domains)), np.uint64)[:, None]
        return replace(Traces.empty(), requests=np.frombuffer(digest, np.uint64)[None], domains=hashes)


class Found(NamedTuple):
    """A record that the list matches. `release` is the earlier one that it was found in, or None for the sources."""

    name: str | None
    place: Place
    hash: bytes
    release: str | None


@dataclass(frozen=True)
class Doomed:
    """The `records` that some release holds, by name, and the `releases` that do. `traces` are new to the list.

    The next build leaves out so many `records_read`, with those that have been forgotten before.
    """

    records: list[str]
    releases: list[str]
    traces: Traces | None
    listed: Traces
    records_read: int


class Survey:
    """All the releases of a build's output, and the `stores` that may have their parts."""

    def __init__(self, build: Build, stores: Sequence[Folder]) -> None:
        self.build, self.stores, self.output = build, stores, build.store.output
        self.current = Holdings(self.output, read_manifest(self.output))
        others = sorted(set(stored_releases(self.output)) - {self.current.release})
        self.earlier = [Holdings(self.output, read_manifest(self.output, release)) for release in others]
        self._inputs: Iterable[Input] = ()

    def doomed(self, request: Request) -> Doomed:
        self._refuse_changes(request)
        before, text = self.build.schema.forgotten.traces, request.text and self.current.search.as_loaded(request.text)
        named = {place for given in request.places for place in self._place(given, request, before)}
        holding = (one.place_keys(one.holding(text)) for one in (self.current, *self.earlier) if text)
        seek = partial(_seek, text, request.traces, _ordered(named.union(*holding)))
        seeds = Traces.join(traces for _, traces in self._scan(seek))
        new = Traces.join([request.traces, seeds])
        found = self._matched(Traces.join([before, new]))
        if not len(seeds.places) + len(seeds.hashes) and not _is_known(request, before):
            hint = " A text must match exactly, in its spaces too. `find` can try a shorter one." if text else ""
            raise InputError(f"{self.output}: no record of any release matches, so there is nothing to forget.{hint}")
        self._refuse_empty_places(request, named, found, before)
        places = {one.place for one in found}
        if copies := self.current.copies_of(places) - places:
            new = Traces.join([new, *(traces for _, traces in self._scan(partial(_take, _ordered(copies))))])
            found = self._matched(Traces.join([before, new]))
        in_sources = Counter(one.place for one in found if one.release is None)
        self._refuse_emptying(in_sources)
        records, releases = self._holders(found, in_sources)
        releases = sorted({*releases, *(one.release for one in self.earlier if text and one.quotes(text))})
        listed = Traces.join([before, new])
        return Doomed(records, releases, None if before.includes(new) else new, listed, in_sources.total())

    def _refuse_changes(self, request: Request) -> None:
        history = self.build.history
        changes = [*history.changed_keys, *(f"{name} ({how})" for name, how in history.changed_files.items())]
        for name, files in self.build.given.items():
            saved = self.current.manifest.tokenizers.get(name)
            if saved and {file.digest for file in saved.files.values()} != set(map(digest_of, files.values())):
                changes.append(f"the files of {name}")
        if changes:
            raise InputError(
                f"{self.output}: the recipe or a source has changed since release {self.current.release}: "
                f"{some(changes)}. The next release must differ only by what is forgotten, so run the build first, "
                "or give the --set that it was built with. An upgrade of tokenmill can change a key's default, too."
            )
        if request.domains and self.build.schema.carried.get(URL) != ():
            raise self.build.origin.error(
                "carry", f"--domain goes by the sources' column {URL}, which is not carried. Add it here, and run first"
            )

    def _place(self, given: str, request: Request, before: Traces) -> list[Place]:
        """A line of the current release's file of that name, or else of each earlier release's."""
        name, line = split_place(given)
        for releases in ([self.current], self.earlier):
            names = [known for one in releases for known in one.names]
            if any(f"/{known}".endswith(f"/{name.removeprefix('./')}") for known in names):
                entry = {"file": full_name(name, names, self.current.manifest), "line": line}
                return [place for one in releases if entry["file"] in one.names for place in one.place_keys([entry])]
        if _is_known(request, before):
            return []
        raise InputError(f"{name}: no release read such a file. Name it as `trace` or `find` does.")

    def _refuse_empty_places(self, request: Request, named: set[Place], found: list[Found], before: Traces) -> None:
        """One mistyped place among several must not pass for forgotten."""
        places = {one.place for one in found}
        for given in () if named <= places or _is_known(request, before) else request.places:
            if places.isdisjoint(self._place(given, request, before)):
                raise InputError(f"{given}: no record with any text starts there. `why` says what is at a place.")

    def _matched(self, listed: Traces) -> list[Found]:
        matches = self._scan(partial(_matches, listed))
        return [one._replace(release=release) for release, found in matches for one in found]

    def _holders(self, found: Sequence[Found], in_sources: Counter[Place]) -> tuple[list[str], list[str]]:
        """A release holds each record of a file that it read, unless that was forgotten already."""
        names: dict[Place, list[Found]] = defaultdict(list)
        for one in found:
            names[one.place] += [one] * (one.release is None)
        held, releases = dict[Place, None](), {one.release for one in found if one.release}
        for holdings in (self.current, *self.earlier):
            files = {place[:16] for place in holdings.place_keys([{"file": n, "line": 1} for n in holdings.names])}
            if places := [place for place in in_sources - holdings.forgotten if place[:16] in files]:
                held |= dict.fromkeys(places)
                releases.add(holdings.release)
        records = [one for place in in_sources if place in held for one in names[place]]
        listed, seen = [str(one.name) for one in records], {key for one in records for key in one[:3]}
        with_names = {one.release for one in found if one.name}
        for one in found:  # the same record of a file that has since been edited is listed once
            keys: set[str | bytes] = {one.name, one.place} if one.name else {one.hash}
            if one.release and seen.isdisjoint({*keys, one.hash}) and (one.name or one.release not in with_names):
                listed.append(one.name or f"a dropped record of release {one.release}")
                seen |= keys
        return listed, sorted(releases)

    def _refuse_emptying(self, going: Counter[Place]) -> None:
        """Something must be left to train on, also of each source that the loader draws from by weight."""
        manifest, left = self.current.manifest, set[tuple[str, int]]()
        for shard in self.current.search.shards():
            key = shard.shards.name, shard.shard.source
            if key not in left and set(as_keys(self.current.places(*shard.places)).tolist()) - going.keys():
                left.add(key)
        had = {page.source for page in manifest.splits[TRAIN].pages} if TRAIN in manifest.splits else set()
        if not left or (had and TRAIN not in dict(left)):
            raise InputError(f"{self.output}: that would leave no record to train on. Delete the dataset instead.")
        mixed = {
            name for phase in manifest.recipe.get("mix") or () for name, share in phase["weights"].items() if share
        }
        for number, source in enumerate(manifest.sources):
            if number in had and (source.weight or source.name in mixed) and (TRAIN, number) not in left:
                raise InputError(
                    f"{self.output}: that would leave no record of {source.name}, which has a weight. "
                    "Take that source out of the recipe and run it, and then forget them in the earlier releases."
                )

    def _scan(self, look: Callable[[Batch], T]) -> Iterator[tuple[str | None, T]]:
        """The result for each batch, with the earlier release that it is from."""
        with TemporaryDirectory(prefix="tokenmill-forget-") as folder:
            store = ScratchStore.over(self.build.store, folder)
            self._inputs = self._inputs or find_inputs(Runner(store), replace(self.build, store=store))
            for results in in_threads(lambda input: list(map(look, self._read(input, store))), self._inputs):
                yield from ((None, result) for result in results)
        current = self.stored(self.output, self.current.release)
        for holdings in self.earlier:
            yield from ((holdings.release, result) for result in holdings.scan(look, beside=self.current))
        for holdings in self.earlier:
            stored = self.stored(self.output, holdings.release)
            yield from ((holdings.release, result) for result in stored.scan(look, beside=current))

    def _read(self, input: Input, store: Store) -> Iterator[Batch]:
        step = load_step(self.build.schema, input)
        for part in _every_record(step, store):
            records, rejects = step.as_records(part)
            names = [name for name, _ in sources.origins_of(input.pieces, part.members)]
            yield Batch(records, part.columns, partial(_name, names, part.piece, records.places))
            pieces = np.array([reject.piece for reject in part.rejects], np.int64)
            yield Batch(rejects, [rejects.texts], partial(_name, names, pieces, rejects.places))

    def stored(self, output: Folder, release: str) -> StoredRecords:
        return StoredRecords(output, release, self.stores, self.build.schema)


def _every_record(step: Load, store: Store) -> Iterator[RawPart]:
    """An input's parts, with those records too that have been forgotten already. Only the source has those."""
    loaded, done = step.stored(store), 0
    if loaded and not any(FORGOTTEN in part.rejects.discarded for part in loaded.parts):
        with suppress(DamagedError):
            for part in loaded.parts:
                yield part.read(store)
                done += 1
            return
    yield from (step.checked(raw)[0] for raw in islice(sources.read_parts(step.pieces, step.reading), done, None))


def _is_known(request: Request, listed: Traces) -> bool:
    return bool(is_among(as_keys(request.traces.requests), as_keys(listed.requests))[0])


def _ordered(places: set[Place]) -> Array:
    return np.array(sorted(places), "S24")


def _name(names: Sequence[str], pieces: Array, places: Array, row: int) -> str:
    return f"{names[pieces[row]]}:{places[row, 2]}"


def _seek(text: str | None, asked: Traces, places: Array, batch: Batch) -> Traces:
    """The traces of the records that were asked for. Among the `places` are those at which `find` sees the text."""
    records = batch.records
    has_text = batch.holds(text) if text else np.zeros(len(records), bool)
    is_there = is_among(as_keys(records.places), places)
    traces = Traces.of(records, np.flatnonzero(has_text | is_there | records.in_domains(asked.domains[:, 0])))
    if records.are_messages:  # many bad records have the same one, unless it quotes them
        quoting = Batch(records, [records.texts], None).holds(text) if text else has_text
        traces = replace(traces, hashes=hash_texts(records.texts.take(np.flatnonzero(quoting))))
    return traces if batch.name else replace(traces, places=traces.places[:0])


def _take(places: Array, batch: Batch) -> Traces:
    """Copies are taken without their own near copies, or a chain of them could reach any text."""
    records = batch.records
    rows = np.flatnonzero(is_among(as_keys(records.places), places) & (not records.are_messages))
    return Traces.of(records, rows, with_near_copies=False)


def _matches(listed: Traces, batch: Batch) -> list[Found]:
    rows = np.flatnonzero(listed.matches(batch.records))
    places, hashes = as_keys(batch.records.places[rows]), as_keys(hash_texts(batch.records.texts.take(rows)))
    names = [batch.name and batch.name(row) for row in rows.tolist()]
    return [Found(*one, None) for one in zip(names, places.tolist(), hashes.tolist(), strict=True)]
