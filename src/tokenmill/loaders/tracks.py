"""How `shuffle="blocks"` keeps each node on its own shards, whatever the number of nodes.

An epoch's rows are put in a line, shard after shard, and the line is cut into stretches called tracks. Every global
batch takes its first rows from the first track, its next from the second, and so on. Ranks take consecutive rows of a
batch, so each follows only its own tracks. With two tracks and batches of four, rows 0 to 9 come as 0 1 5 6, then
2 3 7 8, then 4 9.

That would blend the phases of a mix. There, each pass of each source is a line of its own, whose tracks take *turns*:
0 5 1 6 2 7 and so on. A step's rows are then sorted by track, so that a rank again keeps to a few.
"""

from collections.abc import Callable, Iterator

import numpy as np

from tokenmill.core.ragged import Array

_FEWEST, _MOST = 8, 256
_SHARDS_IN_TRACK = 32
_REVERSED = np.array([int(f"{number:08b}"[::-1], 2) for number in range(_MOST)])
_STAGGER = 157


def track_count(shards: int) -> int:
    """More tracks mix a batch better and serve more nodes, but each holds a shard open, and shares two with others."""
    return min(max(1 << (shards // _SHARDS_IN_TRACK).bit_length() >> 1, _FEWEST), _MOST)


def _tracks(rows: int, batch: int, tracks: int) -> Iterator[tuple[int, int, int]]:
    """Where each track starts in the line, and the rows that it gives to a whole batch and to the short last one."""
    tracks, (whole, rest) = min(tracks, batch), divmod(rows, batch)
    for track in range(tracks):
        slot, last_slot = track * batch // tracks, track * rest // tracks
        yield whole * slot + last_slot, (track + 1) * batch // tracks - slot, (track + 1) * rest // tracks - last_slot


def along_tracks(
    first: int, stop: int, *, rows: int, batch: int, tracks: int, line: Callable[[int, int], Array]
) -> Array:
    """Positions `first` to `stop` of an epoch of so many `rows`. Both are the bounds of batches.

    `line(start, count)` gives consecutive rows of the line.
    """
    done, steps, has_last = first // batch, (stop - first) // batch, (stop - first) % batch > 0
    batches, last = [], []
    for start, width, last_width in _tracks(rows, batch, tracks):
        taken = line(start + done * width, steps * width + has_last * last_width)
        batches.append(taken[: steps * width].reshape(steps, width))
        last.append(taken[steps * width :])
    return np.concatenate([np.hstack(batches).reshape(-1), *last])


def step_along_tracks(position: int, *, rows: int, batch: int, tracks: int) -> int:
    """The step that has a position of the line."""
    start, width, _ = [track for track in _tracks(rows, batch, tracks) if track[0] <= position][-1]
    return min((position - start) // width, rows // batch)


def taken_along_tracks(steps: int, *, rows: int, batch: int, tracks: int) -> list[tuple[int, int]]:
    """The stretches of the line that an epoch's first steps have, all of which are whole batches."""
    return [(start, start + steps * width) for start, width, _ in _tracks(rows, batch, tracks)]


def in_turns(draws: Array, rows: int, tracks: int) -> Array:
    """The positions in a line of so many `rows` that these draws have, if its tracks take turns."""
    along, track = np.divmod(draws, tracks)
    positions: Array = track * (rows // tracks) + np.minimum(track, rows % tracks) + along
    return positions


def out_of_turns(positions: Array, rows: int, tracks: int) -> Array:
    """The inverse of `in_turns`."""
    starts = in_turns(np.arange(tracks), rows, tracks)
    track = np.searchsorted(starts, positions, "right") - 1
    draws: Array = (positions - starts[track]) * tracks + track
    return draws


def slots_of(draws: Array, sources: Array) -> Array:
    """What a step's draws are sorted by. Those of one track are neighbours, for any number of tracks.

    With the bits reversed, any run of a source's draws is spread evenly over a batch. Sources start at different slots.
    """
    slots: Array = _REVERSED[(draws + sources * _STAGGER) % _MOST]
    return slots
