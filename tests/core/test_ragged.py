"""Ragged arrays, against lists of lists."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.core.ragged import Ragged, Texts, id_dtype, offsets_of, positions_in


def counting(lengths):
    """Rows of consecutive integers, in which a loss shows."""
    return [list(range(end - length, end)) for length, end in zip(lengths, np.cumsum(lengths).tolist(), strict=True)]


# Short and long rows are copied in different ways.
ROWS = (st.lists(st.integers(0, 5), min_size=1) | st.lists(st.integers(40, 200), min_size=1)).map(counting)


@given(ROWS, st.data())
def test_taking_slicing_joining_and_padding(rows, data):
    ragged, places = Ragged.from_rows(rows), st.integers(0, len(rows) - 1)
    chosen, (start, stop) = data.draw(st.lists(places)), sorted(data.draw(st.tuples(places, places)))
    assert ragged.take(np.array(chosen, np.int64)).tolist() == [rows[row] for row in chosen]
    assert Ragged.join([ragged.slice(start, stop), ragged]).tolist() == rows[start:stop] + rows
    width = max(map(len, rows))
    assert ragged.padded(-1).tolist() == [row + [-1] * (width - len(row)) for row in rows]
    assert positions_in(ragged.lengths).tolist() == [place for row in rows for place in range(len(row))]


def test_more_rows_than_are_copied_at_once():
    rows = counting([row % 3 for row in range(70_000)])
    assert Ragged.from_rows(rows).take(np.arange(len(rows))[::-1]).tolist() == rows[::-1]


def test_offsets_do_not_overflow_with_narrow_lengths():
    assert offsets_of(np.full(3, 2**30, np.int32)).tolist() == [0, 2**30, 2**31, 3 * 2**30]


@given(st.lists(st.text(st.characters(codec="utf-8"))))
def test_texts_come_back(strings):
    texts = Texts.of(strings)
    assert texts.strings() == [texts.string(row) for row in range(len(texts))] == strings


@pytest.mark.parametrize(("size", "name"), [(256, "uint8"), (257, "uint16"), (2**16, "uint16"), (2**16 + 1, "uint32")])
def test_the_smallest_type_for_a_vocabulary(size, name):
    assert id_dtype(size).name == name
