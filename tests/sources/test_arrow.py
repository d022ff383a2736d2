"""Arrow files, as HF datasets and pyarrow save them."""

import gzip

import pyarrow as pa
import pytest

from tests.sources.archiving import arrow_of
from tests.sources.reading import label, read, read_source
from tokenmill.core.errors import InputError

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
