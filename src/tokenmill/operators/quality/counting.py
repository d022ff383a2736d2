"""Counting equal hashes within one text: an open table of their positions, which is cleared for each use."""

from tokenmill.core.kernels import get, inlined, put
from tokenmill.core.ragged import Array

_ROOM = 4
"""Slots for each entry. Probes that meet another's slot are what takes the time."""


@inlined
def slots_for(entries: int) -> int:
    size = 16
    while size < _ROOM * entries:
        size *= 2
    return size


@inlined
def cleared(slots: Array, entries: int) -> int:
    """Make room for so many entries. The result is the mask that `first_equal` takes."""
    size = slots_for(entries)
    for slot in range(size):
        put(slots, slot, -1)
    return size - 1


@inlined
def first_equal(slots: Array, mask: int, hashes: Array, position: int) -> int:
    """Enter `hashes[position]`, and give the position at which that hash was first entered."""
    wanted = get(hashes, position)
    slot = wanted >> 32 & mask
    while True:
        first = get(slots, slot)
        first = position if first < 0 else first
        if get(hashes, first) == wanted:
            put(slots, slot, first)
            return first
        slot = slot + 1 & mask


@inlined
def position_of(slots: Array, mask: int, hashes: Array, wanted: int) -> int:
    """The position at which a hash was first entered, or -1."""
    slot = wanted >> 32 & mask
    while get(slots, slot) >= 0 and get(hashes, get(slots, slot)) != wanted:
        slot = slot + 1 & mask
    return get(slots, slot)
