"""The shuffle and the interleave, on which every order rests."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.loaders.mix import Interleave
from tokenmill.loaders.shuffle import key_of, shuffled


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_every_pass_gives_every_item_once(size, key):
    passes = shuffled(np.arange(3 * size), size, key).reshape(3, size)
    assert (np.sort(passes) == np.arange(size)).all()
    assert shuffled(np.array([size + size // 2]), size, key)[0] == passes[1, size // 2]


def test_the_orders_of_a_few_items_are_about_equally_likely():
    orders = Counter(map(tuple, shuffled(np.arange(4 * 24_000), 4, key_of(0)).reshape(-1, 4).tolist()))
    assert len(orders) == 24
    assert 850 < min(orders.values()) <= max(orders.values()) < 1150


def test_neighbours_land_anywhere_among_a_trillion_items():
    items = shuffled(np.arange(20_000), 10**12, key_of(0)) / 10**12
    cells, _, _ = np.histogram2d(items[::2], items[1::2], bins=4, range=[(0, 1)] * 2)
    assert 520 < cells.min() <= cells.max() < 730


def test_the_order_is_pinned_because_saved_states_depend_on_it():
    assert shuffled(np.arange(10), 10, key_of(0, 0, 0, 0)).tolist() == [8, 2, 9, 7, 6, 1, 5, 0, 3, 4]


def streams_at(interleave, start, count):
    merged = interleave.merged(start, count, lambda stream, places: places * 10 + stream)
    return [(item % 10, item // 10) for item in merged.tolist()]


@given(st.lists(st.integers(0, 30), min_size=1, max_size=6).filter(any), st.integers(0, 10**16), st.integers(0, 90))
def test_an_interleave_keeps_each_streams_order_and_share(weights, start, count):
    interleave = Interleave(weights)
    taken = interleave.taken(start)
    for stream, place in streams_at(interleave, start, count):
        assert place == taken[stream]
        taken[stream] += 1
    assert taken == interleave.taken(start + count)
    assert interleave.taken(3 * sum(weights)) == [3 * weight for weight in weights]
    for drawn, weight in zip(taken, weights, strict=True):
        assert abs(drawn * sum(weights) - (start + count) * weight) < len(weights) * sum(weights)


def test_the_worked_example():
    assert [stream for stream, _ in streams_at(Interleave([1, 3]), 0, 8)] == [1, 0, 1, 1] * 2
