"""Lines, paragraphs and whole files; and the encodings, compression and limits that every format shares."""

import bz2
import gzip
import lzma
import re
import subprocess
import sys

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.reading import label, prepare, read, read_source, run
from tokenmill.core.errors import InputError
from tokenmill.sources import ChangedError, read_parts

COMPRESSORS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "xz": lzma.compress}


def stated_records(content, format):
    """(line, text) for each record."""
    records, is_open = [], False
    for number, line in enumerate(re.split(r"\r?\n|\r\Z", content), 1):
        if line.strip(" \t\r"):
            if is_open and format == "paragraphs":
                records[-1] = (records[-1][0], f"{records[-1][1]}\n{line}")
            else:
                records.append((number, line))
        is_open = bool(line.strip(" \t\r"))
    return records


@pytest.mark.slow
@pytest.mark.parametrize("format", ["lines", "paragraphs"])
@given(
    content=st.lists(st.sampled_from(["a", "词", " ", "\n", "\n", "\r\n", "\r", "\u2028", "long text"])).map("".join),
    part_size=st.integers(1, 60),
    limit=st.sampled_from([12, 1000]),
)
def test_records_and_lines_are_as_stated(tmp_path, chunks, format, content, part_size, limit):
    content = "\n" * ("\r" in content) + re.sub(r"[ \r]{6,}", " ", content)
    outcome = read(
        tmp_path, "a", content, format=format, part_size=part_size, max_record_size=limit, bad_records="skip"
    )
    stated = stated_records(content, format)
    assert list(zip(outcome.lines, outcome.records, strict=True)) == [r for r in stated if len(r[1].encode()) <= limit]
    assert outcome.bad_lines == [line for line, text in stated if len(text.encode()) > limit]


def test_a_file_is_one_document_with_only_its_line_endings_changed(tmp_path, chunks):
    assert read(tmp_path, "a.py", "\ufeff  one\r\n\r\ntwo \r\n", format="file").records == ["  one\n\ntwo \n"]
    assert read(tmp_path, "a.py", "", format="file").records == [""]


@pytest.mark.parametrize("format", ["lines", "paragraphs", "conll"])
def test_lines_that_end_in_carriage_returns_are_not_taken_for_one(tmp_path, chunks, format):
    with pytest.raises(InputError, match=r"^a:1: the lines end with a carriage return alone"):
        read(tmp_path, "a", "one\rtwo\r", format=format, columns=[0])


def test_a_bare_text_serves_one_column_of_any_name_but_not_two(tmp_path):
    assert read(tmp_path, "a.txt", "one", columns=["body"]).records == ["one"]
    with pytest.raises(InputError, match=r"a.txt:1: no column 'label'; the columns here are 'text'"):
        read(tmp_path, "a.txt", "one", columns=["text", label("label")])


@pytest.mark.parametrize("format", ["lines", "paragraphs", "file"])
def test_a_wrong_byte_is_reported_at_its_line(tmp_path, chunks, format):
    with pytest.raises(InputError, match=r"^a:4: not valid UTF-8. Set encoding: "):
        read(tmp_path, "a", b"one\n\ntwo\ncaf\xe9\n\nthree", format=format, part_size=4)


@pytest.mark.parametrize(
    ("encoding", "wrong"),
    [("utf-8", b"\xe9"), ("utf-8", b"\xed\xa0\x80"), ("gb18030", b"\x81"), ("utf-16-le", b"\0\xd8")],
)
def test_a_wrong_byte_costs_one_record(tmp_path, chunks, encoding, wrong):
    content = "一\n二".encode(encoding) + wrong + "\n三\n".encode(encoding)
    outcome = read(tmp_path, "a.txt", content, encoding=encoding, bad_records="skip")
    assert (outcome.records, outcome.lines, outcome.bad_lines) == (["一", "三"], [1, 3], [2])


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "UTF-16-BE", "utf-8-sig"])
def test_an_encoding_is_handed_to_the_decoder(tmp_path, chunks, encoding):
    assert read(tmp_path, "a.txt", "上一\r\n𠀀 b".encode(encoding), encoding=encoding).records == ["上一", "𠀀 b"]


@pytest.mark.parametrize(("saved", "stated"), [("utf-16", "utf-8"), ("utf-8", "utf-16")])
def test_the_wrong_encoding_is_not_skipped_over(tmp_path, saved, stated):
    with pytest.raises(InputError, match=r"a.txt:1: .*encoding:"):
        read(tmp_path, "a.txt", "one\ntwo\n".encode(saved), encoding=stated, bad_records="skip")


def test_only_text_columns_are_normalised_and_only_on_request(tmp_path):
    content, columns = '{"text": "ｅ\u0301", "label": "ｅ"}', ["text", label("label")]
    assert read(tmp_path, "a.jsonl", content, columns=columns).records == [("ｅ\u0301", "ｅ")]
    assert read(tmp_path, "a.jsonl", content, columns=columns, normalize="NFKC").records == [("é", "ｅ")]


@pytest.mark.parametrize("suffix", COMPRESSORS)
class TestCompression:
    def test_joined_streams_are_read_whole(self, tmp_path, chunks, suffix):
        compress = COMPRESSORS[suffix]
        content = compress(b"one\ntw") + compress(b"") + bytes(4) + compress(b"o\n" + b"x" * 3_000_000)
        assert read(tmp_path, f"A.TXT.{suffix.upper()}", content).records == ["one", "two", "x" * 3_000_000]

    def test_a_file_that_is_cut_short_is_refused_even_under_skip(self, tmp_path, suffix):
        stream = COMPRESSORS[suffix](b"one\ntwo\n" * 100)
        for length in set(range(2 * len(stream))) - {len(stream)}:
            with pytest.raises(InputError, match=rf"^a.txt.{suffix}: .*cut short"):
                read(tmp_path, f"a.txt.{suffix}", (stream * 2)[:length], bad_records="skip")

    def test_a_damaged_second_stream_is_refused(self, tmp_path, suffix):
        stream = COMPRESSORS[suffix](b"one\n")
        with pytest.raises(InputError, match="not valid"):
            read(tmp_path, f"a.txt.{suffix}", stream + b"?" + stream[1:])


@pytest.mark.slow
def test_compression_bombs_are_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "bomb.zst").write_bytes(zstandard.compress(b"a" * (64 << 20)) * 1000)
    (tmp_path / "array.zst").write_bytes(zstandard.compress(b'["') + (tmp_path / "bomb.zst").read_bytes())
    script = """
import resource, sys
from tests.sources.reading import read_source
from tokenmill.core.errors import InputError
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
trials = [("bomb.zst", format, "fail") for format in ["jsonl", "csv", "tsv", "paragraphs", "file"]]
for name, format, bad in [*trials, ("array.zst", "json", "fail"), ("bomb.zst", "lines", "skip")]:
    try:
        read_source(sys.argv[1], name, format=format, bad_records=bad)
    except InputError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    messages = done.stdout.splitlines()
    assert len(messages) == 7
    assert all(".zst:1: " in message and "clean.max_record_size" in message for message in messages)


@pytest.mark.parametrize("part_size", [20, 1000])
@pytest.mark.parametrize("change", ["edit", "append", "truncate", "delete"])
def test_a_file_that_changes_after_it_was_found_is_noticed(tmp_path, chunks, part_size, change):
    path, content = tmp_path / "a.txt", "".join(f"line {number}\n" for number in range(20))
    path.write_text(content)
    tasks, reading = prepare(tmp_path, "a.txt", part_size=part_size)
    path.write_text({"edit": content.replace("7", "8"), "append": content + "more"}.get(change, content[:30]))
    if change == "delete":
        path.unlink()
    with pytest.raises(ChangedError, match=r"^a.txt changed"):
        run(tasks, reading)


def test_a_file_that_is_truncated_while_it_is_read_is_noticed(tmp_path):
    path = tmp_path / "a.tsv"
    path.write_text("text\n" + "".join(f"{number:01000}\n" for number in range(4000)))
    (pieces,), reading = prepare(tmp_path, "a.tsv", part_size=100_000)
    parts = read_parts(pieces, reading)
    next(parts)
    path.write_text("text\n")
    with pytest.raises(ChangedError):
        list(parts)


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, tokenmill.sources; print({'numba', 'pyarrow', 'fsspec', 'prefect'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_public_paragraphs(public):
    path = public / "data/en/tinyshakespeare.txt"
    outcome = read_source(public, str(path), format="paragraphs", part_size=100_000)
    assert outcome.records == re.split(r"\n\n+", path.read_text().strip("\n"))
