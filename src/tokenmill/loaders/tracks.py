"""How `shuffle="blocks"` keeps each node on its own shards, whatever the number of nodes.

An epoch's rows are put in a line, shard after shard, and the line is cut into stretches called tracks. Every global
batch takes its first rows from the first track, its next from the second, and so on. Ranks take consecutive rows of a
batch, so each follows only its own tracks. With two tracks and batches of four, rows 0 to 9 come as 0 1 5 6, then
2 3 7 8, then 4 9.
"""

from collections.abc import Callable

import numpy as np

from tokenmill.core.ragged import Array

_FEWEST, _MOST = 8, 256
_SHARDS_IN_TRACK = 32


def track_count(shards: int) -> int:
    """More tracks mix a batch better and serve more nodes, but each holds a shard open, and shares two with others."""
    return min(max(1 << (shards // _SHARDS_IN_TRACK).bit_length() >> 1, _FEWEST), _MOST)


def along_tracks(
    first: int, stop: int, *, rows: int, batch: int, tracks: int, line: Callable[[int, int], Array]
) -> Array:
    """Positions `first` to `stop` of an epoch of so many `rows`. Both are the bounds of batches.

    `line(start, count)` gives consecutive rows of the line.
    """
    tracks, (whole, rest) = min(tracks, batch), divmod(rows, batch)
    slots, last_slots = np.arange(tracks + 1) * batch // tracks, np.arange(tracks + 1) * rest // tracks
    done, steps, has_last = first // batch, (stop - first) // batch, (stop - first) % batch > 0
    batches, last = [], []
    for track in range(tracks):
        width, last_width = int(slots[track + 1] - slots[track]), int(last_slots[track + 1] - last_slots[track])
        start = whole * int(slots[track]) + int(last_slots[track]) + done * width
        taken = line(start, steps * width + has_last * last_width)
        batches.append(taken[: steps * width].reshape(steps, width))
        last.append(taken[steps * width :])
    return np.concatenate([np.hstack(batches).reshape(-1), *last])
