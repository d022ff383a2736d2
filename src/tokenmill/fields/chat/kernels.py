"""From spans of a text's bytes to spans of its ids, where each id stands for a known number of bytes."""

import numpy as np

from tokenmill.core.kernels import get, kernel, put, read_only
from tokenmill.core.ragged import Array, Ragged


def spans_among_ids(ids: Ragged, sizes: Array, spans: Ragged) -> tuple[Array, Array]:
    """Each row's starts and stops as positions of ids, and the bytes that all its ids stand for.

    An id that overlaps a span is in it. With ids of 2, 3 and 1 bytes, the span 3 to 6 gives 1 to 3.
    """
    found, totals = np.empty(len(spans.values), np.int64), np.empty(len(ids), np.int64)
    offsets, bounds, firsts = (read_only(one, np.int64) for one in (ids.offsets, spans.values, spans.offsets))
    values = read_only(ids.values, ids.values.dtype.type)
    _locate(values, read_only(sizes, np.int32), offsets, bounds, firsts, found, totals)
    return found, totals


@kernel
def _locate(
    ids: Array, sizes: Array, offsets: Array, bounds: Array, firsts: Array, found: Array, totals: Array
) -> None:
    for row in range(len(totals)):
        first, stop = get(offsets, row), get(offsets, row + 1)
        at, passed = first, 0
        for number in range(get(firsts, row), get(firsts, row + 1)):
            bound = get(bounds, number)
            if bound < passed:
                at, passed = first, 0
            while at < stop and passed + get(sizes, get(ids, at)) <= bound:
                at, passed = at + 1, passed + get(sizes, get(ids, at))
            is_stop_inside_id = number % 2 == 1 and passed < bound and at < stop
            put(found, number, at - first + is_stop_inside_id)
        for rest in range(at, stop):
            passed += get(sizes, get(ids, rest))
        put(totals, row, passed)
