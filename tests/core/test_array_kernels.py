"""The kernels do what NumPy would, and never reach outside an array."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.core import array_kernels
from tokenmill.core.ragged import Texts, offsets_of


@given(st.sampled_from(["u1", "u2", "u4", "f8"]), st.lists(st.tuples(st.integers(0, 60), st.integers(0, 40))))
def test_spans_are_copied_and_what_lies_between_them_stays(dtype, spans):
    source = np.arange(1, 101).astype(dtype)
    starts, lengths = np.array(spans, np.uint8).reshape(-1, 2).T
    targets = offsets_of(lengths + 1)
    target = np.zeros(targets[-1], dtype)
    array_kernels.copy_spans(source, starts, lengths, target, targets[:-1])
    assert target.tolist() == [item for start, length in spans for item in (*source[start : start + length], 0)]


@pytest.mark.parametrize("span", [(8, 3, 0), (0, 3, 8), (-1, 1, 0), (0, -1, 0), (0, 1, -1)])
def test_a_span_outside_its_array_is_refused(span):
    start, length, into = (np.array([number]) for number in span)
    with pytest.raises(IndexError):
        array_kernels.copy_spans(np.ones(10, np.uint16), start, length, np.zeros(10, np.uint16), into)


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
def test_ids_are_marked(dtype):
    seen = np.zeros(5, np.uint8)
    array_kernels.mark(np.array([4, 1, 4], dtype), seen)
    assert seen.tolist() == [0, 1, 0, 0, 1]
    with pytest.raises(IndexError):
        array_kernels.mark(np.array([5], dtype), seen)


@given(st.lists(st.lists(st.sampled_from(["a", "a" * 61, "é", "水" * 30, "🙂"])).map("".join), max_size=5))
def test_characters_are_counted_and_bytes_are_found_up_to_the_last(strings):
    texts = Texts.of(strings)
    assert array_kernels.count_characters(texts.values, texts.offsets).tolist() == list(map(len, strings))
    for byte in b"a\xb4":
        assert array_kernels.places_of(byte, texts.values).tolist() == np.flatnonzero(texts.values == byte).tolist()
