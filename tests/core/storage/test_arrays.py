"""Array files, against the safetensors library."""

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tokenmill.core.errors import TokenmillError
from tokenmill.core.storage import arrays

pytestmark = pytest.mark.slow

TYPES = st.sampled_from(["uint8", "uint16", "uint32", "uint64", "int8", "int32", "int64", "float32"])
NAMED = st.dictionaries(st.text("ab 水", min_size=1), hnp.arrays(TYPES, hnp.array_shapes(min_side=0)), max_size=4)


@given(NAMED)
def test_we_and_safetensors_read_back_what_was_packed(named):
    data = b"".join(arrays.pack(named))
    for read in (arrays.unpack(data), safetensors.numpy.load(data)):
        assert read.keys() == named.keys()
        for name, array in named.items():
            np.testing.assert_array_equal(read[name], array, strict=True)
    assert all(array.flags.aligned for array in arrays.unpack(data).values())
    assert b"".join(arrays.pack(dict(reversed(named.items())))) == data


def test_a_strided_array_is_packed_by_value_and_unpacked_without_a_copy():
    data = bytearray(b"".join(arrays.pack({"odd": np.arange(6, dtype=np.uint8)[1::2]})))
    odd = arrays.unpack(data)["odd"]
    data[-1] = 9
    assert odd.tolist() == [1, 3, 9]


def test_a_newer_version_is_refused():
    data = safetensors.numpy.save({"a": np.zeros(1)}, metadata={"version": "2"})
    with pytest.raises(TokenmillError, match="newer tokenmill"):
        arrays.unpack(data)
