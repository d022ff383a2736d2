"""Every format gives back exactly what it was given. Outside readers are in tests/promises/test_consumers.py."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Ragged, offsets_of
from tokenmill.shards.columns import Column
from tokenmill.shards.formats import FORMATS, is_main, refusal, write_shard
from tokenmill.shards.formats.megatron import index_buffers
from tokenmill.shards.layouts import Buckets, Pack, Records, Stream

TEXT = Column(name="text", dtype="uint16", shape="ragged")
LABEL = Column(name="label", dtype="int64", shape="scalar")
SCORE = Column(name="offsets", dtype="float32", shape="scalar")
EMBEDDING = Column(name="vector", dtype="float32", shape="fixed", width=3)
RECORDS = [
    TEXT,
    Column(name="text_segment_ids", dtype="uint8", shape="ragged", follows="text"),
    Column(name="标签", dtype="int32", shape="ragged", pad=-100, follows="text"),
    Column(name="length", dtype="int64", shape="ragged"),
    Column(name="values", dtype="float32", shape="ragged"),
    LABEL,
    SCORE,
    EMBEDDING,
]
PACKED = [
    Column(name="input_ids", dtype="uint32", shape="fixed", width=70),
    Column(name="length", dtype="int32", shape="scalar"),
    Column(name="document_lengths", dtype="int32", shape="ragged"),
    Column(name="loss_mask", dtype="uint8", shape="fixed", width=70),
]


@st.composite
def rows_of(draw, columns):
    count, rows = draw(st.integers(1, 5)), {}
    for column in columns:
        if column.shape == "ragged":
            lengths = draw(arrays(int, count, elements=st.integers(0, 3) | st.integers(0, 150)))
            offsets = rows[column.follows].offsets if column.follows else offsets_of(lengths)
            rows[column.name] = Ragged(draw(arrays(column.dtype, int(offsets[-1]))), offsets)
        else:
            rows[column.name] = draw(arrays(column.dtype, (count, column.width) if column.width else count))
    return rows


def written(format, columns, rows):
    return {suffix: b"".join(pieces) for suffix, pieces in write_shard(format, columns, rows).items()}


def assert_round_trip(format, columns, rows):
    files = written(format, columns, rows)
    assert files == written(format, columns, dict(reversed(rows.items())))
    read = FORMATS[format].open(columns, files)
    for row in reversed(range(len(rows[columns[0].name]))):
        for column, value in zip(columns, read(row), strict=True):
            np.testing.assert_array_equal(value, rows[column.name][row], strict=True)


@pytest.mark.parametrize("format", ["npy", "tfrecord", "parquet"])
@given(data=st.data(), columns=st.sampled_from([RECORDS, PACKED]))
def test_round_trip(format, data, columns):
    assert_round_trip(format, columns, data.draw(rows_of(columns)))


@given(data=st.data(), beside=st.sampled_from([[], [SCORE, EMBEDDING]]))
def test_megatron_round_trip(data, beside):
    assert_round_trip("megatron", [TEXT, *beside], data.draw(rows_of([TEXT, *beside])))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("dtype", "highest"), [("uint8", 255), ("uint16", 65_535), ("uint32", 3_000_000)])
def test_every_type_of_id_over_several_row_groups(format, dtype, highest):
    random = np.random.default_rng(0)
    offsets = offsets_of(random.integers(0, 20_000, 20))
    ids = Ragged(random.integers(0, highest, offsets[-1], dtype, endpoint=True), offsets)
    assert_round_trip(format, [TEXT.model_copy(update={"dtype": dtype})], {"text": ids})


@given(rows_of(PACKED))
def test_a_fixed_layout_has_one_main_npy_file_as_numpy_saves_it(rows):
    files, saved = written("npy", PACKED, rows), io.BytesIO()
    np.save(saved, rows["input_ids"])
    assert {suffix: data for suffix, data in files.items() if is_main("npy", suffix)} == {"npy": saved.getvalue()}


def test_values_are_stored_in_their_columns_type():
    files = written("npy", [TEXT], {"text": Ragged.from_rows([[1, 2], [3]], np.int64)})
    assert np.load(io.BytesIO(files["text.values.npy"])).dtype == np.uint16


def test_megatron_offsets_pass_two_to_the_31():
    starts = index_buffers(np.array([2**30] * 3, np.int32), np.dtype(np.int32))[2]
    assert np.frombuffer(starts, np.int64).tolist() == [0, 2**32, 2**33]


def test_megatron_holds_only_records_of_one_text():
    assert refusal("megatron", Records(), [TEXT]) is None
    assert refusal("megatron", Buckets(), [TEXT]) is None
    assert "kind: records" in refusal("megatron", Stream(), PACKED[:2])
    assert "text, label" in refusal("megatron", Records(), [TEXT, LABEL])
    assert "one text field" in refusal("megatron", Records(), [LABEL])
    assert [refusal(format, Pack(), PACKED) for format in ("npy", "tfrecord", "parquet")] == [None] * 3


def test_parquet_names_its_extra(monkeypatch):
    monkeypatch.setattr("tokenmill.core.errors.find_spec", lambda module: None)
    with pytest.raises(InputError, match=r"\[parquet\]"):
        refusal("parquet", Records(), [TEXT])
