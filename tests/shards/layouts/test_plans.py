"""Each layout against a plain statement of its rule. Tokens are consecutive integers from 1, so a loss shows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.golden import cases
from tokenmill.core.ragged import Ragged
from tokenmill.core.storage.arrays import pack, unpack
from tokenmill.fields.segments import Segment, join
from tokenmill.shards.layouts import Buckets, Pack, Records, Stream, Windows
from tokenmill.shards.layouts.plan import Plan, gather, gather_segments

LENGTHS = st.lists(st.integers(0, 12) | st.integers(0, 300), max_size=25)
WIDTHS = st.integers(1, 10) | st.integers(60, 130)


def documents(lengths):
    ends = np.cumsum(lengths, dtype=int)
    return [list(range(end - length + 1, end + 1)) for length, end in zip(lengths, ends, strict=True)]


def laid_out(layout, docs, pad=0):
    ids = Ragged.from_rows(docs)
    plan = layout.plan(ids.lengths)
    return plan, gather(plan, ids.values, ids.offsets, layout.length, pad).tolist()


def padded(rows, width):
    return [row + [0] * (width - len(row)) for row in rows]


@given(LENGTHS, WIDTHS)
def test_stream_cuts_the_joined_documents(lengths, width):
    plan, rows = laid_out(Stream(length=width), documents(lengths))
    joined = list(range(1, sum(lengths) + 1))
    expected = [joined[at : at + width] for at in range(0, len(joined), width)]
    assert rows == padded(expected, width)
    assert plan.row_lengths.tolist() == [len(row) for row in expected]
    assert plan.length.all()
    assert (plan.start + plan.length <= np.array(lengths, int)[plan.document]).all()


def plain_windows(docs, width, stride, overlap, lanes):
    rows, groups = [], [0]
    for first in range(0, len(docs), lanes):
        group = (docs[first : first + lanes] + [[]] * lanes)[:lanes]
        longest = max(map(len, group))
        if not longest:
            continue
        starts = [0]
        while starts[-1] + width < longest:
            starts.append(min(starts[-1] + stride, longest - width) if overlap else starts[-1] + stride)
        rows += [doc[start : start + width] for start in starts for doc in group]
        groups.append(len(rows))
    return rows, groups


@given(LENGTHS, WIDTHS, st.sampled_from(["pad", "overlap"]), st.integers(1, 4), st.data())
def test_windows_follow_the_rule_and_count_what_they_repeat(lengths, width, tail, lanes, data):
    stride = data.draw(st.none() | st.integers(1, width))
    docs = documents(lengths)
    plan, rows = laid_out(Windows(length=width, stride=stride, tail=tail, lanes=lanes), docs)
    expected, groups = plain_windows(docs, width, stride or width, tail == "overlap", lanes)
    assert rows == padded(expected, width)
    assert plan.groups.tolist() == (groups if lanes > 1 else [])
    assert np.diff(plan.offsets).tolist() == [int(bool(row)) for row in expected]
    fresh = [token for row, repeated in zip(expected, plan.repeated, strict=True) for token in row[repeated:]]
    assert sorted(fresh) == list(range(1, sum(lengths) + 1))
    assert plan.row_lengths.sum() - plan.repeated.sum() == sum(lengths)


def in_a_recipe(case):
    return case["params"]["pad"] >= 0 and case["params"]["epochs"] == 1


@cases("window_ids", in_a_recipe)
def test_golden_windows(case):
    params = case["params"]
    layout = Windows(length=params["n_ctx"], lanes=params["batch_size"])
    plan, rows = laid_out(layout, case["input"]["docs"], params["pad"])
    assert {"windows": rows, "lengths": plan.row_lengths.tolist()} == case["expected"]


@cases("window_ids", in_a_recipe)
def test_overlapping_tails_are_the_original_programs(case):
    params, docs = case["params"], case["input"]["docs"]
    layout = Windows(length=params["n_ctx"], lanes=params["batch_size"], tail="overlap")
    _, rows = laid_out(layout, docs[: len(docs) - len(docs) % layout.lanes], params["pad"])
    assert rows == case.get("original", case["expected"])["windows"]


def plain_best_fit(docs, width):
    pieces = [doc[at : at + width] for doc in docs for at in range(0, len(doc), width)]
    bins = []  # the one filled last comes first, and so wins a tie
    for piece in sorted(pieces, key=len, reverse=True):
        chosen = max((row for row in bins if len(row) + len(piece) <= width), key=len, default=[])
        bins = [chosen + piece, *(row for row in bins if row is not chosen)]
    return sorted(map(sorted, bins))


@given(LENGTHS, WIDTHS)
def test_pack_is_best_fit_decreasing(lengths, width):
    docs = documents(lengths)
    plan, rows = laid_out(Pack(length=width), docs)
    assert rows == padded(plain_best_fit(docs, width), width)
    assert np.bincount(plan.document, minlength=len(docs)).tolist() == [-(-length // width) for length in lengths]


@pytest.mark.parametrize("layout", [Records(), Buckets()])
def test_a_record_is_one_row_even_when_empty(layout):
    plan = layout.plan(np.array([2, 0, 3]))
    assert plan.row_lengths.tolist() == [2, 0, 3]
    assert plan.document.tolist() == [0, 1, 2]
    assert plan.offsets.tolist() == [0, 1, 2, 3]


def test_gather_takes_documents_from_anywhere_and_widens_for_the_pad():
    plan = Stream(length=4).plan(np.array([2, 3], np.uint8))
    rows = gather(plan, np.arange(10, dtype=np.uint8), np.array([7, 1]), 4, 70_000, np.uint32)
    assert rows.tolist() == [[7, 8, 1, 2], [3, 70_000, 70_000, 70_000]]


def test_a_stored_plan_is_compact_and_comes_back_wide():
    plan = Windows(length=200, stride=150, lanes=2).plan(np.array([70_000, 3, 0, 250]))
    stored = unpack(b"".join(pack(plan.arrays())))
    assert (stored["length"].dtype, stored["start"].dtype) == (np.uint8, np.uint32)
    for name, array in vars(Plan.from_arrays(stored)).items():
        np.testing.assert_array_equal(array, getattr(plan, name), strict=True)


def test_offsets_pass_two_to_the_31():
    plan = Stream(length=2**24).plan(np.array([2**30] * 3, np.int32))
    assert plan.row_lengths.sum() == 3 * 2**30


@given(st.lists(st.tuples(*[st.integers(0, 9)] * 3), min_size=1, max_size=6), st.integers(2, 7), st.integers(0, 2))
def test_segments_give_the_rows_of_the_documents_that_they_make(sizes, width, which):
    layout = [Stream(length=width), Pack(length=width), Windows(length=width, stride=1, lanes=2)][which]
    starts, values = np.arange(len(sizes)) * 9, np.arange(1, 200).reshape(1, -1) + 200 * np.arange(3)[:, None]
    pieces = [Segment(own, starts, lengths) for own, lengths in zip(values, np.array(sizes).T, strict=True)]
    joined = join(pieces, np.uint16)
    plan = layout.plan(joined.lengths)
    expected = gather(plan, joined.values, joined.offsets, width, 0)
    assert gather_segments(plan, pieces, width, 0, np.uint16).tolist() == expected.tolist()
