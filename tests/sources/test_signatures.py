"""A file that is plainly not the data is refused as what it is. Text that only starts alike is read."""

import gzip
import io
import pickle
import random

import numpy as np
import pytest

from tests.sources.archiving import arrow_of, parquet_of, tar_of, zip_of
from tests.sources.reading import read
from tokenmill.core.errors import InputError


def npy():
    np.save(buffer := io.BytesIO(), np.arange(9))
    return buffer.getvalue()


STRANGERS = {
    "a tar archive": tar_of({"a.txt": "a"}),
    "a zip archive": zip_of({"a.txt": "a"}),
    "an Office document": zip_of({"[Content_Types].xml": "<Types/>"}),
    "gzip data": gzip.compress(b"a"),
    "Parquet": parquet_of(text=["a"]),
    "Arrow": arrow_of(text=["a"]),
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "a PDF document": b"%PDF-1.4\n1 0 obj\n<< >>\n",
    "a NumPy array": npy(),
    "a Python pickle": pickle.dumps(["some", "texts"], 4),
    "a PNG image": b"\x89PNG\r\n\x1a\n",
    "binary data": random.Random(0).randbytes(2000),
    "HTML or XML": b"<!DOCTYPE html>\n<html><head><title>404 Not Found</title></head></html>\n",
}


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json", "a.csv", "a.conll", "a.txt.gz"])
@pytest.mark.parametrize("what", STRANGERS)
def test_a_stranger_is_refused_even_where_bad_records_are_skipped(tmp_path, name, what):
    content = gzip.compress(STRANGERS[what]) if name.endswith(".gz") else STRANGERS[what]
    with pytest.raises(InputError, match=f"^{name}: this is .*{what}"):
        read(tmp_path, name, content, bad_records="skip")


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.tar", "a.zip", "a.jsonl.zst"])
def test_a_pointer_is_named_under_a_binary_name_too(tmp_path, name):
    with pytest.raises(InputError, match=r"Git LFS pointer.*git lfs pull"):
        read(tmp_path, name, STRANGERS["a Git LFS pointer"])


@pytest.mark.parametrize(
    "text", ["PAR1 is a gene", "PK is short", "BZh9", "%PDF-1.4 is a version", "GIF89a", "RIFF", "<html>", "a\0b\1\2"]
)
def test_text_that_starts_like_a_signature_is_text(tmp_path, text):
    assert read(tmp_path, "a.txt", text).records == [text]


def test_a_page_is_text_to_a_source_that_gives_its_format(tmp_path):
    page = STRANGERS["HTML or XML"]
    assert read(tmp_path, "a.txt", page, format="file").records == [page.decode()]


def test_under_the_format_file_a_stranger_is_one_bad_record(tmp_path):
    with pytest.raises(InputError, match=r"^logo:1: this is a PNG image"):
        read(tmp_path, "logo", STRANGERS["a PNG image"], format="file")
    outcome = read(tmp_path, "a.pdf", STRANGERS["a PDF document"], format="file", bad_records="skip")
    assert (outcome.records, outcome.bad_lines) == ([], [1])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_without_a_mark_is_not_letters_between_nuls(tmp_path, encoding):
    content = "some words\nand more".encode(encoding)
    with pytest.raises(InputError, match=f"Set encoding: {encoding} "):
        read(tmp_path, "a.txt", content)
    assert read(tmp_path, "a.txt", content, encoding=encoding).records == ["some words", "and more"]


@pytest.mark.parametrize("part_size", [100, 100_000])
def test_the_hole_that_an_unfinished_copy_has_is_not_text(tmp_path, chunks, part_size):
    with pytest.raises(InputError, match=r"^a.txt: this has a long run of NUL bytes"):
        read(tmp_path, "a.txt", b"a line\n" * 300 + bytes(512) + b"a line\n", part_size=part_size)
