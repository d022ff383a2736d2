"""CSV and TSV, as spreadsheets, scripts and people write them."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.reading import label, read, read_source
from tokenmill.core.errors import InputError

BOTH = ["text", label("label")]
ROWS = [("one two", "NA"), ("null", "007")]
cells = st.text(st.sampled_from('a,;\t"\n 词\0'), max_size=8)


@pytest.mark.slow
@given(
    st.lists(st.tuples(cells, cells.map("x{}".format))), st.sampled_from(",;\t"), st.sampled_from([0, csv.QUOTE_ALL])
)
def test_rows_and_lines_are_those_that_the_csv_module_wrote(tmp_path, chunks, rows, delimiter, quoting):
    file, lines = io.StringIO(), []
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
    writer.writerow(["text", "label"])
    for row in rows:
        lines.append(file.getvalue().count("\n") + 1)
        writer.writerow(row)
    outcome = read(tmp_path, "a.csv", file.getvalue(), columns=BOTH, part_size=30)
    assert (outcome.records, outcome.lines) == (rows, lines)


SAVED_AS = {
    "plain": ("text,label\none two,NA\nnull,007\n", [2, 3]),
    "windows": ("\ufefftext;label\r\none two;NA\r\nnull;007", [2, 3]),
    "mac": ("text,label\rone two,NA\rnull,007\r", [2, 3]),
    "title": ("Tickets, by text\n\ntext;label\none two;NA\nnull;007\n", [4, 5]),
    "padded title": ("Text,\n,\ntext,label\none two,NA\nnull,007\n", [4, 5]),
    "title with no gap": ("Tickets\ntext,label\none two,NA\nnull,007\n", [3, 4]),
    "stated delimiter": ("sep=|\ntext|label\none two|NA\nnull|007\n", [3, 4]),
    "case and spaces": (" Text , LABEL \none two,NA\nnull,007\n", [2, 3]),
    "typed": ('text, label\none two, "NA"\nnull, 007\n', [2, 3]),
    "empty rows": ("\ntext,label\n,\none two,NA\n\n , \nnull,007\n,\n", [4, 7]),
    "all end in commas": ("text,label,\none two,NA,\nnull,007,\n", [2, 3]),
    "rows end in commas": ("text,label\none two,NA,\nnull,007,\n", [2, 3]),
    "header ends in a comma": ("text,label,\none two,NA\nnull,007\n", [2, 3]),
    "joined": ("text,label\none two,NA\ntext,label\nnull,007\n", [2, 4]),
}


@pytest.mark.parametrize("columns", [BOTH, [0, label(1)]], ids=["names", "positions"])
@pytest.mark.parametrize("way", SAVED_AS)
def test_the_way_a_table_is_saved_changes_no_record(tmp_path, way, columns):
    content, lines = SAVED_AS[way]
    outcome = read(tmp_path, "a.csv", content, columns=columns, header=None if columns is BOTH else True)
    assert (outcome.records, outcome.lines) == (ROWS, lines)


def test_spaces_in_cells_are_text_unless_the_whole_table_is_typed_that_way(tmp_path):
    assert read(tmp_path, "a.csv", "label, text\nx, a\ny,b\nz,c").records == [" a", "b", "c"]
    assert read(tmp_path, "a.csv", 'label, text\nx, a\ny,"b, c"\nz, d\nw, e').records == ["a", "b, c", "d", "e"]


def test_a_tsv_has_no_quoting(tmp_path):
    content = '"a\tb, c\n"d" e\t f"\n'
    assert read(tmp_path, "a.tsv", content, columns=[0, 1], header=False).records == [('"a', "b, c"), ('"d" e', ' f"')]


@pytest.mark.parametrize("content", ['"text"\t"label"\n"a, b"\t"c"', 'text,label\n"a, b",c', "text;label\na, b;c"])
def test_a_tsv_whose_header_shows_it_to_be_a_csv_is_read_as_one(tmp_path, content):
    assert read(tmp_path, "a.tsv", content, columns=BOTH).records == [("a, b", "c")]


def test_a_table_of_one_column_is_not_divided_at_semicolons(tmp_path):
    assert read(tmp_path, "a.csv", "text\na;b\ntext\nc;d\n").records == ["a;b", "text", "c;d"]


def test_an_ambiguous_delimiter_must_be_stated(tmp_path):
    keys = {"columns": [0, label(1)], "header": False}
    with pytest.raises(InputError, match=r"a.csv:1: both ',' and ';' .* Set delimiter:"):
        read(tmp_path, "a.csv", "a;1,5\nb;2,5\n", **keys)
    assert read(tmp_path, "a.csv", "a;1,5\nb;2,5\n", delimiter=";", **keys).records == [("a", "1,5"), ("b", "2,5")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"a,b,c", "has 3 columns, not 2"),
        (b"a, b,", "has 3 columns, not 2"),
        (b"a", "has 1 column, not 2"),
        (b'"a,b', "quoted cell is not closed"),
        (b'"a" b,c', "goes on after its quote"),
        (b"caf\xe9,b", "not valid UTF-8"),
        (b"a" * 99 + b",b", "larger than 50 bytes"),
    ],
)
def test_a_bad_row_fails_at_its_line_or_is_skipped_alone(tmp_path, chunks, row, message):
    content = b'text,label\n"one\ntwo",x\n%b\nthree,y\n"four",z\n' % row
    keys = {"columns": BOTH, "max_record_size": 50}
    with pytest.raises(InputError, match=f"^a.csv:4: .*{message}"):
        read(tmp_path, "a.csv", content, **keys)
    outcome = read(tmp_path, "a.csv", content, bad_records="skip", **keys)
    assert outcome.records == [("one\ntwo", "x"), ("three", "y"), ("four", "z")]
    assert (outcome.lines, outcome.bad_lines) == ([2, 5, 6], [4])


@pytest.mark.parametrize("header", [True, False])
def test_a_short_first_record_is_not_taken_for_a_title(tmp_path, header):
    content = "q\ta\n" * header + "lonely\nb\tc\nd\te\n"
    with pytest.raises(InputError, match=f"a.tsv:{1 + header}: this row has 1 column, not 2"):
        read(tmp_path, "a.tsv", content, columns=[0, 1], header=header)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Title\n\nid;body\n1;a\n2;b\n", ":3: no column 'text'; the columns here are 'id', 'body'"),
        (b"id,kind\n1,image\n2,text\n3,image\n", ":1: no column 'text'"),
        (b"id,kind\n1,image\n\n2,text\n3,image\n", ":1: no column 'text'"),
        (b"text,text\na,b\n", ":1: 2 columns are named 'text'"),
        ("文本,标签\n甲,乙\n".encode("gb18030"), ":1: not valid UTF-8. Set encoding:"),
    ],
)
def test_a_wrong_header_is_refused_even_under_skip(tmp_path, content, message):
    with pytest.raises(InputError, match=f"^a.csv{message}"):
        read(tmp_path, "a.csv", content, bad_records="skip")


@pytest.mark.parametrize("content", ["", "\n,\n", "text,label\n"])
def test_a_table_can_be_empty(tmp_path, content):
    assert read(tmp_path, "a.csv", content).parts == [[]]


def test_a_cell_can_be_larger_than_the_csv_modules_own_limit(tmp_path):
    assert read(tmp_path, "a.csv", 'text\n"' + "a\n" * 100_000 + '"\nb').records == ["a\n" * 100_000, "b"]


def test_public_tables(public):
    with (public / "data/classify/banking77_test.csv").open() as file:
        rows = [tuple(row) for row in csv.reader(file)][1:]
    assert read_source(public, "data/classify/banking77_test.csv", columns=["text", "category"]).records == rows
    assert len(read_source(public, "data/classify/thucnews_dev.tsv", columns=[0, 1], header=False).records) == 10_000
