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
from tokenmill.loaders.draws import PLACE_BITS, Given
from tokenmill.loaders.fingerprints import Fingerprint, holders
from tokenmill.loaders.mix import Mix, Shares
from tokenmill.loaders.order import Cursor, Pace
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.shuffle import key_of
from tokenmill.loaders.state import DAMAGED, Continued, Progress, State, has_same_rows, refuse_other_settings
from tokenmill.loaders.streams import shard_key, starts_in_pass
from tokenmill.loaders.tracks import taken_along_tracks, track_count
from tokenmill.shards.manifest import find_manifest

_STREAM_BITS = 48


def continuation(saved: State, current: State, shards: Shards, restart: Sequence[str]) -> Continued:
    """How the loader whose state is `current` goes on from the one that `saved` its own."""
    if saved.split != current.split:
        raise InputError(f"This loader state is of the split {saved.split}, not {current.split}. Open that split.")
    if shards.lanes > 1 or shards.split.buckets or saved.group or saved.group_step or len(saved.bucket_batch_sizes) > 1:
        raise InputError(
            "With buckets or lanes a source has no one place at which it stopped, so only load_state_dict resumes "
            "them. To change the mix in mid-run, build with the layout records, pack, stream or plain windows."
        )
    refuse_other_settings(saved, current, ["shuffle", "seed"])
    if unknown := [name for name in restart if name not in {source.name for source in shards.manifest.sources}]:
        names = some([source.name for source in shards.manifest.sources], 10)
        raise InputError(f"restart names {unknown[0]!r}, which is no source. The sources are: {names}.")
    stopped = _Stopped(saved, current, shards)
    position = stopped.shares.rows_before + stopped.position - Shares.in_settings(current.settings).rows_before
    sources = _matched(stopped.progress(), shards, restart, stopped.steps)
    return Continued(position=max(position, 0), steps=stopped.steps, sources=sources)


def _afresh(source: Fingerprint, steps: int, given: Given | None = None) -> Progress:
    """In an order of its own: a source that is restarted must not begin with the rows that it began with before."""
    stream = key_of(steps, *source.name.encode(errors="replace")) % (1 << _STREAM_BITS)
    return Progress(source=source, stream=stream, draws=0, given=given)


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
    present = [
        found[source.name] if source.name in found and source.name not in restart else _afresh(source, steps)
        for source in shards.fingerprints
    ]
    return present + [one for one in left if one.source.name not in shards.source_rows or one.source.name in found]


class _Stopped:
    """The order that a state was saved in, as far as the state describes it."""

    def __init__(self, saved: State, current: State, shards: Shards) -> None:
        self._saved, self._shards = saved, shards
        self._sources = saved.sources or self._sources_of_release(current)
        self._blocks, self._seed = current.settings["shuffle"] == "blocks", current.settings["seed"]
        try:
            self.shares = Shares.in_settings(saved.settings)
            self._mix: Mix = self.shares.among({source.name: source.rows for source in self._sources})
            (batch,) = saved.bucket_batch_sizes
        except ValueError:
            raise InputError(DAMAGED) from None
        start, steps = (saved.continued.position, saved.continued.steps) if saved.continued else (0, 0)
        self._pace = Pace(self._mix.rows, batch, bool(saved.settings.get("drop_last")), start)
        self._cursor = Cursor(saved.epoch, saved.step)
        # With drop_last, the rows up to the first step may have been too few for one. They have not been passed yet.
        self.position = start if self._cursor == self._pace.first else self._pace.position(self._cursor)
        self.steps = steps + self._pace.steps_until(self._cursor)

    def progress(self) -> list[Progress]:
        taken, streams = self._mix.taken(self.position), self._mix.streams
        if continued := self._saved.continued:
            before = self._mix.taken(continued.position)
            present = zip(self._sources, continued.sources, before, taken, strict=False)
            moved = [
                one.model_copy(update={"source": source, "draws": one.draws + stop - start})
                for source, one, start, stop in present
            ]
            return moved + continued.sources[len(moved) :]
        if self.shares.weights and self._blocks:
            return list(self._along_tracks())
        if not self.shares.is_mixed and self._sources and (len(self._sources) > 1 or self._blocks):
            return list(self._pooled())
        return [
            Progress(source=source, stream=stream, draws=draws)
            for source, stream, draws in zip(self._sources, streams, taken, strict=True)
        ]

    def _pooled(self) -> Iterator[Progress]:
        """Without weights, the sources were shuffled together as one."""
        number, position = divmod(self.position, self._mix.rows)
        runs = self._tracks() if self._blocks else [(0, position)]
        sizes = [source.shards if self._blocks else source.rows for source in self._sources]
        bounds = self._bounds(runs, self._sources, 0, number) if position else None
        for at, source in enumerate(self._sources):
            first = sum(sizes[:at])
            if self._seed is None:
                yield Progress(source=source, stream=0, draws=min(max(position - first, 0), source.rows))
            else:
                given = Given(stream=0, first=first, pool=sum(sizes), bounds=[(number, bounds)]) if bounds else None
                yield _afresh(source, self.steps, given)

    def _along_tracks(self) -> Iterator[Progress]:
        """With plain weights in blocks, each track has had its own run of each source's draws."""
        stretch = self._mix.stretch(self._cursor.epoch, 0)
        ends = [(stretch.taken(start), stretch.taken(stop)) for start, stop in self._tracks()]
        for at, (source, stream) in enumerate(zip(self._sources, self._mix.streams, strict=True)):
            runs = [(starts[at], stops[at]) for starts, stops in ends]
            runs[0] = (runs[0][1] - runs[0][1] % source.rows, runs[0][1])  # it goes on from all earlier epochs
            if any(stop - start >= 2 * source.rows for start, stop in runs):  # a whole pass is among them
                runs = []
            by_pass = defaultdict(list)
            for start, stop in (run for run in runs if run[0] < run[1]):
                for number in range(start // source.rows, (stop - 1) // source.rows + 1):
                    first = number * source.rows
                    by_pass[number].append((max(start - first, 0), min(stop - first, source.rows)))
            bounds = [(number, self._bounds(some, [source], stream, number)) for number, some in by_pass.items()]
            given = Given(stream=stream, first=0, pool=source.shards, bounds=bounds) if bounds else None
            yield _afresh(source, self.steps, given)

    def _tracks(self) -> list[tuple[int, int]]:
        tracks = track_count(sum(source.shards for source in self._sources))
        return taken_along_tracks(self._cursor.step, rows=self._mix.rows, batch=self._pace.batch, tracks=tracks)

    def _bounds(self, runs: list[tuple[int, int]], pool: list[Fingerprint], stream: int, number: int) -> list[int]:
        """The places at which some runs of one pass start and stop."""
        positions = np.array(runs, np.int64).reshape(-1)
        if self._blocks:
            counts = np.concatenate(list(map(self._shard_rows, pool)))
            starts = starts_in_pass(counts, number, shard_key(self._seed, stream))[1]
            blocks = np.searchsorted(starts, positions, "right") - 1
            positions = blocks << PLACE_BITS | positions - starts[blocks]
        bounds: list[int] = positions.tolist()
        return bounds

    def _shard_rows(self, source: Fingerprint) -> Array:
        """The rows of each of a source's shards, from today's release if it has them, or else from the state's."""
        shards = self._shards
        if not any(map(source.has_rows_of, shards.fingerprints)):
            shards = self._earlier_shards(f"which rows it gave depends on the shards of {source.name}")
        name = next(one.name for one in shards.fingerprints if one.has_rows_of(source))
        return np.concatenate([shards.counts(page, "rows") for page in shards.source_pages[name]])

    def _sources_of_release(self, current: State) -> list[Fingerprint]:
        """States before version 3 do not say what their sources were."""
        if has_same_rows(self._saved, current, self._shards) and self._shards.source is None:
            names = {source.name for source in current.sources}
            if names.issuperset(self._saved.settings.get("weights", ())):
                return current.sources
        return self._earlier_shards("it does not say what rows its sources had").fingerprints

    def _earlier_shards(self, need: str) -> Shards:
        folder, saved = self._shards.folder, self._saved
        manifest = find_manifest(folder, saved.release)
        if manifest is None or saved.split not in manifest.splits:
            raise InputError(
                f"{folder}: this loader state is of release {saved.release}, which is not here, and {need}. "
                "Put that release back, or start afresh."
            )
        return Shards(folder, manifest, saved.split)
