"""Arrow files, as HF datasets and pyarrow save them."""

import gzip

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.archiving import arrow_of
from tests.sources.reading import label, prepare, read, read_source
from tokenmill.core.errors import InputError
from tokenmill.sources import Wanted
from tokenmill.sources.parts import Run
from tokenmill.sources.readers import columnar
from tokenmill.sources.readers.batch import PackedBatch

TEXTS = [f"文本\n{number}" for number in range(30)]
FORMS = [pa.ipc.new_stream, pa.ipc.new_file]


def test_a_folder_that_hf_datasets_saved(tmp_path):
    import datasets

    saved = datasets.Dataset.from_dict({"text": TEXTS, "label": ["no", "yes"] * 15, "tags": [[1, 2]] * 30})
    saved = saved.class_encode_column("label").shuffle(seed=0)
    datasets.DatasetDict(train=saved).save_to_disk(tmp_path / "saved", num_shards={"train": 3})
    # `map` leaves a copy of every record beside the shards.
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"text": row["text"].upper()})
    assert list((tmp_path / "saved/train").glob("cache-*.arrow"))
    outcome = read_source(tmp_path, "saved", columns=["text", label("label"), label("tags")])
    assert outcome.records == [(row["text"], str(row["label"]), "1 2") for row in saved]
    assert outcome.origins[10] == ("saved/train/data-00001-of-00003.arrow", 1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("compression", [None, "zstd", "lz4"])
@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.utf8())]
)
def test_either_form_gives_its_rows(tmp_path, chunks, form, compression, kind):
    content = arrow_of(form, compression, other=[{"a": 1}] * 30, text=pa.array(TEXTS, kind))
    for name, stored in {"a.arrow": content, "a.arrow.gz": gzip.compress(content)}.items():
        outcome = read(tmp_path, name, stored, part_size=60)
        assert (outcome.records, outcome.lines) == (TEXTS, list(range(1, 31)))


def test_a_file_form_with_no_stream_inside_is_refused_with_a_remedy(tmp_path):
    content = arrow_of(pa.ipc.new_file, text=TEXTS)
    with pytest.raises(InputError, match=r"Polars.*Save it as an Arrow stream"):
        read(tmp_path, "a.feather", content[:8] + content[16:])


def test_a_text_does_not_hold_on_to_the_rest_of_its_batch(readings):
    stored = pa.py_buffer(arrow_of(text=["short"] * 5, image=[bytes(100_000)] * 5))
    table = next(iter(pa.ipc.open_stream(stored))).select(["text"])
    (batch,) = columnar.batches_of(iter([table]), columnar.places_in(table.schema, readings[0]), readings[0])
    assert batch.columns[0].strings() == ["short"] * 5
    assert not np.shares_memory(batch.columns[0].values, np.frombuffer(stored, np.uint8))


def test_a_bad_cell_costs_one_record(tmp_path):
    content = arrow_of(text=[*TEXTS, None, "x" * 99, "last"])
    with pytest.raises(InputError, match=r"^a.arrow:31: column 'text' is null"):
        read(tmp_path, "a.arrow", content)
    outcome = read(tmp_path, "a.arrow", content, bad_records="skip", max_record_size=50)
    assert (outcome.records, outcome.bad_lines) == ([*TEXTS, "last"], [31, 32])


@pytest.mark.parametrize("form", FORMS)
def test_a_file_that_is_cut_short_or_joined_never_gives_other_rows(tmp_path, form):
    content = arrow_of(form, text=TEXTS)
    for damaged in [*(content[:size] for size in range(0, len(content), 4)), content * 2]:
        with pytest.raises(InputError, match=r"^a.arrow: "):
            read(tmp_path, "a.arrow", damaged, bad_records="skip")


GOOD_CELLS = st.sampled_from([b"", b"a", b"a\tb", "文本".encode()])
BAD_CELLS = st.sampled_from([None, b"x" * 40, b"\xe6\x96", b"\x87", b"\xed\xa0\x80", b"\xc0\x80"])
CELLS = st.lists(GOOD_CELLS, min_size=1, max_size=5) | st.lists(GOOD_CELLS | BAD_CELLS, min_size=1, max_size=5)
KINDS = [
    *(("binary", "string"), ("large_binary", "large_string"), ("binary_view", "string_view")),
    *(("binary", "binary"), ("large_binary", "large_binary"), ("binary_view", "binary_view")),
]
COLUMNS = [["text"], ["page.text", label("number"), "text"], ["text", Wanted.any_value("url")]]


@pytest.fixture(scope="module")
def readings(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("readings")).joinpath("a.arrow").write_bytes(arrow_of(text=TEXTS))
    return [prepare(folder, "a.arrow", columns=columns, max_record_size=30)[1] for columns in COLUMNS]


@given(
    cells=CELLS, kind=st.sampled_from(KINDS), encoded=st.booleans(), start=st.integers(0, 2), which=st.integers(0, 2)
)
def test_buffers_give_the_cells_and_cuts_that_objects_give(readings, cells, kind, encoded, start, which):
    stored, seen = (getattr(pa, name)() for name in kind)
    text, reading = pa.array([b"before"] * start + cells, stored).view(seen), readings[which]
    if encoded:
        text = pa.DictionaryArray.from_arrays(pa.array(range(len(text)), pa.int8()), text, safe=False)
    page = pa.StructArray.from_arrays([text], ["text"])
    table = pa.record_batch({"text": text, "page": page, "number": range(len(text))}).slice(start)
    places = columnar.places_in(table.schema, reading)
    (batch,) = columnar.batches_of(iter([table]), places, reading)
    expected = columnar._unpacked(table, places, batch.lines, reading)
    assert isinstance(batch, PackedBatch) == (not expected.faults)
    ours, theirs = ([column.rows() for column in Run.of(one, 0, None, reading).columns] for one in (batch, expected))
    assert ours == theirs
    assert [marks.tolist() for marks in batch.marks()] == [marks.tolist() for marks in expected.marks()]
