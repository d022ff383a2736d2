"""Parquet, CoNLL and parallel files."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.sources.reading import label, prepare, read, read_source, run
from tokenmill.core.errors import InputError
from tokenmill.sources import ChangedError


def write_parquet(folder, **columns):
    pq.write_table(pa.table(columns), folder / "a.parquet", row_group_size=70, compression="none")


def test_parquet_gives_typed_columns_as_text_with_row_numbers(tmp_path):
    texts = [f"文本\n{number}" for number in range(300)]
    kinds = pa.array(["x", "y"] * 150).dictionary_encode()
    write_parquet(tmp_path, Text=texts, number=range(300), tags=[[1, 2]] * 300, kind=kinds, other=[{"a": 1}] * 300)
    columns = ["text", label("number"), label("tags"), label(3)]
    outcome = read_source(tmp_path, "a.parquet", columns=columns, part_size=1000)
    assert outcome.records == [(text, str(at), "1 2", "xy"[at % 2]) for at, text in enumerate(texts)]
    assert outcome.lines == list(range(1, 301))
    assert len(outcome.parts) > 5


@pytest.mark.parametrize(("cell", "message"), [(None, "is null"), (b"a\n\xe9", "not valid UTF-8")])
def test_a_bad_parquet_cell_costs_one_record(tmp_path, cell, message):
    write_parquet(tmp_path, text=[b"a", cell, b"c"])
    with pytest.raises(InputError, match=f"^a.parquet:2: .*{message}"):
        read_source(tmp_path, "a.parquet")
    outcome = read_source(tmp_path, "a.parquet", bad_records="skip")
    assert (outcome.records, outcome.bad_lines) == (["a", "c"], [2])


def test_parquet_faults_of_the_whole_file(tmp_path):
    write_parquet(tmp_path, id=[1], body=["first"])
    with pytest.raises(InputError, match="no column 'text'; the columns here are 'id', 'body'"):
        read_source(tmp_path, "a.parquet")
    tasks = prepare(tmp_path, "a.parquet", columns=["body"])
    write_parquet(tmp_path, id=[1], body=["other"])
    with pytest.raises(ChangedError):
        run(*tasks)
    content = (tmp_path / "a.parquet").read_bytes()
    for damaged in (content[:-20], b"", content[:4] + b"\xff" * 150 + content[154:]):
        with pytest.raises(InputError, match=r"^a.parquet: not valid Parquet"):
            read(tmp_path, "a.parquet", damaged, columns=[label("id")])


def test_a_conll_sentence_is_a_record(tmp_path, chunks):
    content = "-DOCSTART- -X- O\n\nAda NNP B-PER\nwrites  VBZ O\n\n\n# # O\n5 CD O\n"
    outcome = read(tmp_path, "a.conll", content, columns=[0, label(2)], part_size=20)
    assert (outcome.records, outcome.lines) == ([("Ada writes", "B-PER O"), ("# 5", "O O")], [3, 7])


def test_conllu_comments_and_contractions_are_not_words(tmp_path):
    rest = "\t_" * 8
    content = f"# newdoc\n\n# a note\n# text = al mar\n1-2\tal{rest}\n1\ta{rest}\n2\tel{rest}\n3\tmar{rest}\n"
    assert read(tmp_path, "a.conllu", content, columns=[1]).records == ["a el mar"]
    assert read(tmp_path, "a.conll", "#tag\tB\nword\tO\n", columns=[0]).records == ["#tag word"]


def test_a_conll_line_of_the_wrong_width_costs_its_sentence(tmp_path):
    content = "a O\n\nb O\nc\nd O\n\ne O\n"
    with pytest.raises(InputError, match=r"^a.conll:4: this line has 1 column, not 2"):
        read(tmp_path, "a.conll", content, columns=[0, 1])
    outcome = read(tmp_path, "a.conll", content, columns=[0, 1], bad_records="skip")
    assert (outcome.records, outcome.bad_lines) == ([("a", "O"), ("e", "O")], [4])
    with pytest.raises(InputError, match="no column 'text'; the columns here are 0, 1"):
        read(tmp_path, "a.conll", content)


def parallel(folder, first, second, **keys):
    (folder / "in").write_bytes(first)
    (folder / "out.gz").write_bytes(gzip.compress(second))
    return read_source(folder, files={"a": "in", "b": "out.gz"}, columns=["b", "a"], **keys)


def test_blank_lines_keep_parallel_files_in_step(tmp_path, chunks):
    outcome = parallel(tmp_path, b"1\r\n\r\n\r\n4\r\n\r\n\r\n", b"one\ntwo\n\nfour")
    assert outcome.records == [("one", "1"), ("two", ""), ("four", "4")]
    assert outcome.origins == [("in", 1), ("in", 2), ("in", 4)]


@pytest.mark.parametrize("bad_records", ["fail", "skip"])
def test_parallel_files_of_unequal_length(tmp_path, bad_records):
    with pytest.raises(InputError, match=r"^out.gz:2: .*unequal length: in has no such line"):
        parallel(tmp_path, b"1\n", b"one\ntwo\nthree\n", bad_records=bad_records)
    assert parallel(tmp_path, b"1\n", b"one\n\n\n", bad_records=bad_records).records == [("one", "1")]


def test_a_wrong_byte_names_its_own_parallel_file(tmp_path):
    with pytest.raises(InputError, match=r"^out.gz:2: not valid UTF-8"):
        parallel(tmp_path, b"1\n2\n3", b"one\n\xe9\nthree")
    assert parallel(tmp_path, b"1\n2\n3", b"one\n\xe9\nthree", bad_records="skip").lines == [1, 3]


def test_swapping_parallel_files_changes_their_identity(tmp_path):
    (tmp_path / "x").write_text("x")
    (tmp_path / "y").write_text("y")
    pieces = [prepare(tmp_path, files={"a": a, "b": b})[0][0][0] for a, b in ("xy", "yx")]
    assert pieces[0].identity != pieces[1].identity
