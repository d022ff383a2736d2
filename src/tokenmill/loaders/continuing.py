"""From a saved state to where each source goes on, under other weights or in another release.

The state says how far its own mix had come. From that follows how many draws each source has had. Each of today's
sources is then matched with the one that had its rows, and takes over that count and its shuffle.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tokenmill.core.display import some
from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array
from tokenmill.loaders.draws import PLACE_BITS, Given, Leftovers, Passes, Shuffle
from tokenmill.loaders.fingerprints import Fingerprint, holders
from tokenmill.loaders.items import items_of
from tokenmill.loaders.mix import Shares
from tokenmill.loaders.order import order_of
from tokenmill.loaders.order.base import Cursor, Stop, mix_of, runs_of
from tokenmill.loaders.order.plain import MixOrder, Pace
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.shuffle import key_of
from tokenmill.loaders.state import DAMAGED, Continued, Place, Progress, State, has_same_rows, refuse_other_settings
from tokenmill.loaders.streams import shard_key, starts_in_pass
from tokenmill.loaders.tracks import taken_along_tracks, track_count
from tokenmill.shards.manifest import find_manifest

_STREAM_BITS = 48


def continuation(saved: State, current: State, shards: Shards, restart: Sequence[str]) -> Continued:
    """How the loader whose state is `current` goes on from the one that `saved` its own."""
    if saved.split != current.split:
        raise InputError(f"This loader state is of the split {saved.split}, not {current.split}. Open that split.")
    if not shards.split.rows:
        raise InputError(f"{shards.folder}: {shards.name} has no rows here, so no run can go on in it.")
    refuse_other_settings(saved, current, ["shuffle", "seed"])
    if unknown := [name for name in restart if name not in {source.name for source in shards.manifest.sources}]:
        names = some([source.name for source in shards.manifest.sources], 10)
        raise InputError(f"restart names {unknown[0]!r}, which is no source. The sources are: {names}.")
    stopped, shares = _Stopped(saved, current, shards), Shares.in_settings(current.settings)
    steps, position = stopped.stop.steps, stopped.shares.rows_before + stopped.stop.position
    position = max(position - shares.rows_before, 0)
    sources = _matched(stopped.progress(), shards, restart, steps)
    # Without weights, the first epoch is to have every row once.
    is_counted = shards.split.buckets or (not shares.is_mixed and position < shards.split.rows)
    had = list(_had(sources, shards, stopped.shuffle)) if is_counted else []
    return Continued(position=position, steps=steps, sources=sources, had=had, epoch_steps=saved.step)


def _had(sources: list[Progress], shards: Shards, shuffle: Shuffle) -> Iterator[list[int]]:
    """How many rows each of today's sources has given of each bucket."""
    buckets = items_of(shards)
    for source, pages in zip(sources, shards.source_pages.values(), strict=False):
        had = []
        for items, place in zip(buckets, source.places, strict=True):
            passes = Passes(items, pages, source.stream, shuffle)
            given = passes.size - Leftovers(passes, place.given).count() if place.given else 0
            had.append(place.passes * passes.size + given + place.draws)
        yield had


def _afresh(source: Fingerprint, steps: int, places: list[Place]) -> Progress:
    """In an order of its own: a source that is restarted must not begin with the rows that it began with before."""
    stream = key_of(steps, *source.name.encode(errors="replace")) % (1 << _STREAM_BITS)
    return Progress(source=source, stream=stream, places=places)


def _matched(earlier: list[Progress], shards: Shards, restart: Sequence[str], steps: int) -> list[Progress]:
    """The progress of today's sources, and then that of those which have gone, in case they come back.

    Rows decide before names do, so a source that was only renamed goes on.
    """
    left, found = list(earlier), dict[str, Progress]()
    for is_renamed in (False, True):
        for source in (source for source in shards.fingerprints if source.name not in found):
            same = (one for one in left if one.source.has_rows_of(source))
            if match := next((one for one in same if is_renamed or one.source.name == source.name), None):
                left.remove(match)
                found[source.name] = match.model_copy(update={"source": source})
    others = [source.name for source in shards.fingerprints if source.name not in found and source.name not in restart]
    before = {one.source.name for one in left}
    changed = {name: name for name in others if name in before}
    if left and len(changed) < len(others):
        owners = {mark: one.source.name for one in left for mark in one.source.sample}
        with shards.noticing_removal():
            held = list(holders(shards.manifest, shards.split, list(owners)))
        changed = {
            name: f"{name} (which has some of {owners[mark]}'s)" for name, mark in held if name in others
        } | changed
    if changed:
        raise InputError(
            f"The rows of {some(list(changed.values()), 10)} have changed since this loader state was saved, so it "
            f"cannot say which were given. Pass restart={sorted({*changed, *restart})!r} to start afresh there, "
            "which may give some text again, or put new data in a source of its own."
        )
    start = [Place()] * max(len(shards.split.buckets), 1)
    present = [
        found[source.name] if source.name in found and source.name not in restart else _afresh(source, steps, start)
        for source in shards.fingerprints
    ]
    return present + [one for one in left if one.source.name not in shards.source_rows or one.source.name in found]


class _Stopped:
    """The order that a state was saved in, as far as the state describes it."""

    def __init__(self, saved: State, current: State, shards: Shards) -> None:
        self._saved, self._shards, self._today = saved, shards, current
        self.shuffle = Shuffle(current.settings["seed"], current.settings["shuffle"] == "blocks")
        self._cursor = Cursor(saved.epoch, saved.step, saved.group, saved.group_step)
        self._counted: dict[tuple[str, int], Array] = {}
        self._sources, lanes, starts = saved.sources, saved.lanes, saved.bucket_starts
        if not saved.sources:
            earlier = self._release("it does not say what rows its sources had")
            self._sources, lanes, starts = earlier.fingerprints, earlier.lanes, [b.start for b in earlier.split.buckets]
        if (lanes, starts) != (current.lanes, current.bucket_starts):
            raise InputError(
                f"The {'lanes' if lanes != current.lanes else 'bounds of the buckets'} have changed since this loader "
                f"state was saved, so it cannot say which rows were given. Open release {saved.release}, where "
                "weights= can still change, or start afresh."
            )
        try:
            self.shares = Shares.in_settings(saved.settings)
            self._mix = mix_of(self.shares, {source.name: source.rows for source in self._sources}, saved.continued)
        except ValueError:
            raise InputError(DAMAGED) from None
        if len(saved.bucket_batch_sizes) != len(current.bucket_batch_sizes):
            raise InputError(DAMAGED)
        self._drop_last, self._earlier = bool(saved.settings.get("drop_last")), None
        if shards.split.buckets or shards.lanes > 1:
            self._earlier = self._release("with buckets or lanes, only that says which rows it gave")
            sizes = saved.bucket_batch_sizes
            order = order_of(self._earlier, self.shares, self.shuffle, sizes, self._drop_last, saved.continued)
            assert not isinstance(order, MixOrder)
            self.stop = order.stop_at(self._cursor)
        else:
            self.stop = self._stop_of_mix()

    def progress(self) -> list[Progress]:
        found = [self._progress_of(at) for at in range(len(self._sources))]
        found = [one.model_copy(update={"unfinished": self.stop.unfinished.get(at)}) for at, one in enumerate(found)]
        return found + (self._saved.continued.sources[len(found) :] if self._saved.continued else [])

    def _stop_of_mix(self) -> Stop:
        """This needs only the sources' sizes, and no release."""
        continued, mix, cursor = self._saved.continued, self._mix, self._cursor
        start, steps = (continued.position, continued.steps) if continued else (0, 0)
        pace = Pace(mix.rows, self._saved.bucket_batch_sizes[0], self._drop_last, start)
        steps += pace.steps_until(cursor)
        if not cursor.step and cursor > pace.first:
            last = Cursor(cursor.epoch - 1, pace.steps_in(cursor.epoch - 1))
            cursor = min(cursor, last, key=pace.position)  # rows that drop_last has just left out have not been given
        # With drop_last, the rows up to the first step may have been too few for one. They have not been passed yet.
        position = start if cursor == pace.first else pace.position(cursor)
        before = mix.taken(start) if continued else [0] * len(mix.streams)
        ends = [(before, np.subtract(mix.taken(position), before).tolist())]
        if self.shuffle.blocks and not self.shares.mix and not continued and mix.rows:
            tracks = track_count(sum(source.shards for source in self._sources))
            taken = taken_along_tracks(cursor.step, rows=mix.rows, batch=pace.batch, tracks=tracks)
            stretch = mix.stretch(cursor.epoch, 0)
            ends = [(stretch.taken(first), stretch.taken(stop)) for first, stop in taken]
        return Stop(position, steps, [runs_of(ends)], {})

    def _progress_of(self, at: int) -> Progress:
        source, continued = self._sources[at], self._saved.continued
        is_pooled = not self.shares.is_mixed and not continued
        runs = [by_source[0 if is_pooled else at] for by_source in self.stop.runs]
        stream, stops = self._mix.streams[0 if is_pooled else at], [some[0][1] for some in runs]
        if continued:
            moved = zip(continued.sources[at].places, stops, strict=True)
            places = [place.model_copy(update={"draws": place.draws + stop}) for place, stop in moved]
            return Progress(source=source, stream=continued.sources[at].stream, places=places)
        pool = self._sources if is_pooled else [source]
        if self.shares.mix or (len(pool) == 1 and not self.shuffle.blocks):
            return Progress(source=source, stream=stream, places=[Place(draws=stop) for stop in stops])
        places = [self._place(pool, at if is_pooled else 0, stream, *some) for some in enumerate(runs)]
        return _afresh(source, self.stop.steps, places)

    def _place(self, pool: list[Fingerprint], at: int, stream: int, bucket: int, runs: list[tuple[int, int]]) -> Place:
        """That of a source which was shuffled together with the others of a `pool`, or read along several tracks."""
        sizes = [int(self._counts(one, bucket).sum()) if self._earlier else one.rows for one in pool]
        if not sizes[at]:
            return Place()
        passes, position = divmod(runs[0][1], size := sum(sizes))
        if self.shuffle.seed is None:
            return Place(draws=passes * sizes[at] + min(max(position - sum(sizes[:at]), 0), sizes[at]))
        runs = [(passes * size, runs[0][1]), *runs[1:]]
        if any(stop - start >= 2 * size for start, stop in runs):  # a whole pass is among them
            return Place(passes=passes + 1)
        by_pass = defaultdict(list)
        for start, stop in (run for run in runs if run[0] < run[1]):
            for number in range(start // size, (stop - 1) // size + 1):
                by_pass[number].append((max(start - number * size, 0), min(stop - number * size, size)))
        bounds = [(number, self._bounds(some, pool, stream, bucket, number)) for number, some in by_pass.items()]
        pooled = [one.shards for one in pool] if self.shuffle.blocks else sizes
        given = Given(stream=stream, first=sum(pooled[:at]), pool=sum(pooled), bounds=bounds) if bounds else None
        return Place(given=given, passes=passes)

    def _bounds(
        self, runs: list[tuple[int, int]], pool: list[Fingerprint], stream: int, bucket: int, number: int
    ) -> list[int]:
        """The places at which some runs of one pass start and stop."""
        positions = np.array(runs, np.int64).reshape(-1)
        if self.shuffle.blocks:
            counts = np.concatenate([self._counts(source, bucket) for source in pool])
            starts = starts_in_pass(counts, number, shard_key(self.shuffle.seed or 0, stream))[1]
            blocks = np.searchsorted(starts, positions, "right") - 1
            positions = blocks << PLACE_BITS | positions - starts[blocks]
        bounds: list[int] = positions.tolist()
        return bounds

    def _counts(self, source: Fingerprint, bucket: int) -> Array:
        """The items of each of a source's shards, from today's release if it has them, or else from the state's."""
        if (source.name, bucket) not in self._counted:
            shards = self._earlier or self._shards
            if not any(map(source.has_rows_of, shards.fingerprints)):
                shards = self._release(f"which rows it gave depends on the shards of {source.name}")
            name = next(one.name for one in shards.fingerprints if one.has_rows_of(source))
            self._counted[source.name, bucket] = items_of(shards)[bucket].counts(shards.source_pages[name])
        return self._counted[source.name, bucket]

    def _release(self, need: str) -> Shards:
        """The shards that the state was saved with: today's if they are the same, and have the same names."""
        shards, saved, today = self._shards, self._saved, self._today
        source, names = saved.settings.get("source"), [one.name for one in today.sources]
        if (
            source == today.settings["source"]
            and has_same_rows(saved, today, shards)
            and [one.name for one in saved.sources or today.sources] == names
            and set(names).issuperset(saved.settings.get("weights", ()))
        ):
            return shards
        manifest = find_manifest(shards.folder, saved.release)
        if manifest is None or saved.split not in manifest.splits:
            raise InputError(
                f"{shards.folder}: this loader state is of release {saved.release}, which is not here, and {need}. "
                "Put that release back, or start afresh."
            )
        number = next((at for at, one in enumerate(manifest.sources) if one.name == source), None)
        return Shards(shards.folder, manifest, saved.split, source=number)
