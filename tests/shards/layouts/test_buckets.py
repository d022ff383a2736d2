from itertools import accumulate, combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.golden import cases
from tokenmill.shards.layouts.buckets import bucket_starts


def padded_size(histogram, starts):
    buckets = [[n for n in histogram if low <= n < high] for low, high in pairwise([*starts, float("inf")])]
    return sum(max(bucket) * sum(histogram[n] for n in bucket) for bucket in buckets)


@given(st.dictionaries(st.integers(0, 60), st.integers(1, 50), min_size=1, max_size=13), st.integers(1, 6))
def test_optimal_bounds_beat_or_equal_every_other_choice(histogram, count):
    lengths = sorted(histogram)
    starts = bucket_starts(np.array(lengths), np.array([histogram[n] for n in lengths]), count, "optimal")
    others = combinations(lengths[1:], min(count, len(lengths)) - 1)
    assert (starts[0], len(set(starts))) == (lengths[0], min(count, len(lengths)))
    assert padded_size(histogram, starts) == min(padded_size(histogram, [lengths[0], *rest]) for rest in others)


@pytest.mark.slow
@given(st.dictionaries(st.integers(0, 90), st.integers(1, 3), min_size=30, max_size=60), st.integers(2, 25))
def test_optimal_bounds_equal_a_plain_search_where_many_tie(histogram, count):
    lengths = sorted(histogram)
    before = [0, *accumulate(histogram[n] for n in lengths)]
    least = [0] + [float("inf")] * len(lengths)
    for _ in range(count):
        least = [0] + [
            min(least[first] + (before[stop] - before[first]) * length for first in range(stop))
            for stop, length in enumerate(lengths, 1)
        ]
    starts = bucket_starts(np.array(lengths), np.diff(before), count, "optimal")
    assert padded_size(histogram, starts) == least[-1]


def test_many_distinct_lengths_of_equal_weight_are_cut_evenly():
    starts = bucket_starts(np.arange(50_000), np.ones(50_000, int), 8, "optimal")
    assert starts == list(range(0, 50_000, 6_250))


def test_quantiles_share_out_the_distinct_lengths():
    assert bucket_starts(np.array([1, 2, 5, 8, 9]), np.array([100, 1, 1, 1, 1]), 2, "quantiles") == [1, 5]


def test_no_rows_have_no_buckets():
    assert bucket_starts(np.zeros(0, int), np.zeros(0, int), 8, "optimal") == []


@cases("bucket_bounds")
def test_golden_quantiles(case):
    lengths = case["input"]["lengths"]
    starts = bucket_starts(*np.unique(lengths, return_counts=True), case["params"]["n_bucket"], "quantiles")
    assert starts == case["expected"]["starts"]
    assert (np.searchsorted(starts, lengths, side="right") - 1).tolist() == case["expected"]["bucket_of_row"]
