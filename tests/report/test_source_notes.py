"""A build says what it passed over or probably misread, on a cached run too. A sound one says nothing."""

import csv
import io
import re
import textwrap

import pytest

import tokenmill
from tests.sources.archiving import parquet_of, tar_of
from tests.support.building import build
from tests.support.projects import ran
from tokenmill.core.errors import InputError

SENTENCES = [f"The owl number {number} flew over the barn. It was late, and the mice slept." for number in range(40)]
LINES = "\n".join(SENTENCES)
JSONL = "".join(f'{{"text": "{text}"}}\n' for text in SENTENCES)
PARAGRAPHS = "\n\n".join(f"{text}\n{text}" for text in SENTENCES)
LABELLED = "".join(f"{text}\t{'ab'[number % 2]}\n" for number, text in enumerate(SENTENCES))
BY_POSITION = {"fields": {"text": {"column": 0}, "label": {"kind": "label", "column": 1}}}


def written_by_csv(*rows):
    csv.writer(buffer := io.StringIO(), delimiter="\t").writerows(rows)
    return buffer.getvalue()


QUOTED = written_by_csv(["text", "label"], ['say "hi"', "a"], ["plain", "b"], ['"so" he said', "a"])


def built(folder, files, source=(), **keys):
    for name, content in files.items():
        (folder / "raw" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "raw" / name).write_bytes(content.encode() if isinstance(content, str) else content)
    recipe = {"sources": [{"path": "raw", **dict(source)}], "tokenizer": {"kind": "char"}}
    return build(folder, recipe | {"layout": {"kind": "records"}} | keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "keys", "note", "remedy"),
    [
        ({"a.txt": PARAGRAPHS}, {"part_size": 3000}, "80 lines of raw/a.txt .*no newline", {"format": "paragraphs"}),
        ({"a.txt": textwrap.fill(" ".join(SENTENCES), 50)}, {}, r"\d+ lines of .*no newline", {"format": "file"}),
        ({"a.txt": "\u3000\u3000一段。\n" * 9}, {}, "9 lines of raw/a.txt .*no newline", {"format": "lines"}),
        ({"a.tar": tar_of({"b.txt": PARAGRAPHS})}, {}, "80 lines of raw/a.tar .*no newline", {"format": "file"}),
        ({"a.txt": JSONL}, {}, "40 lines of raw/a.txt .*looks like JSON", {"format": "jsonl"}),
        ({"a.tsv": QUOTED}, {}, "2 cells of raw/a.tsv quoted", {"format": "csv"}),
        ({"a.tsv": LABELLED}, BY_POSITION, r"1 table .*raw/a.tsv.*taken as the header", {"header": False}),
        ({"a.csv": "owl,1\ncat,0\n"}, BY_POSITION, r"1 table .*raw/a.csv.*taken as the header", {"header": False}),
    ],
    ids=range(8),
)
def test_a_note_gives_the_count_and_the_key_that_ends_it(tmp_path, files, keys, note, remedy):
    first, again = built(tmp_path, files, **keys), built(tmp_path, files, **keys)
    (said,) = first["notes"]
    assert re.search(note, said)
    assert all(f"{key}: {value}".lower() in said for key, value in remedy.items())
    assert (ran(again), again["notes"]) == ({}, first["notes"])
    assert not built(tmp_path, files, remedy, **keys, output="mended")["notes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"a.txt": LINES + "\n\n"}, {}),
        ({"a.txt": LINES.lower().replace(".", "")}, {}),
        ({"a.txt": f"{LINES}\n\n{LINES}"}, {}),
        ({"a.txt": PARAGRAPHS}, {"fields": {"text": {"suffix": "\n"}}}),
        ({"a.jsonl": JSONL, ".DS_Store": "\0"}, {}),
        ({"a.tsv": 'text\tlabel\n"Hello"\ta\n"Well," he said\tb\na 5" nail\ta\n'}, {}),
        ({"a.tsv": "sentence\tlabel\n" + LABELLED}, BY_POSITION),
        ({"a.tar": tar_of({"b.jsonl": JSONL})}, {}),
    ],
    ids=range(8),
)
def test_a_sound_build_has_no_note(tmp_path, files, keys):
    assert not built(tmp_path, files, **keys)["notes"]


def test_a_renamed_file_is_noted_under_its_new_name_without_being_read(tmp_path):
    built(tmp_path, {"a.txt": PARAGRAPHS})
    (tmp_path / "raw/a.txt").rename(tmp_path / "raw/b.txt")
    summary = built(tmp_path, {})
    assert "load" not in ran(summary)
    assert "of raw/b.txt " in summary["notes"][0]


def test_a_quoted_line_break_in_a_tsv_points_to_csv(tmp_path):
    with pytest.raises(InputError, match=r"^raw/a.tsv:3: this row has 1 column.*looks quoted.*format: csv"):
        built(tmp_path, {"a.tsv": written_by_csv(["label", "text"], ["a", "one\ntwo"], ["b", "c"], ["b", "d"])})


@pytest.mark.parametrize("source", [{}, {"format": "parquet"}])
def test_side_files_are_passed_over_and_change_no_release(tmp_path, source):
    alone = built(tmp_path, {"part-0.parquet": parquet_of(text=SENTENCES)}, source)
    side = {"_SUCCESS": "", "_metadata": "PAR1", "README.md": "# Owls", "dataset_info.json": "{}", "a.md5": "00"}
    summary = built(tmp_path, side, source)
    assert summary["release"] == alone["release"]
    assert summary["notes"][0].startswith("Passed over 5 side files, as tools leave beside data: raw/README.md, ")


def test_what_only_looks_like_a_side_file_is_read(tmp_path):
    files = {"_a.jsonl": '"one"', "state.json": '["two"]', "metadata.jsonl": '"three"'}
    assert built(tmp_path, files)["records"]["kept"] == 3
    for number, source in enumerate([{"format": "file"}, {"path": "raw/README.md", "format": "jsonl"}]):
        summary = built(tmp_path / str(number), {"README.md": '"a text"'}, source)
        assert (summary["records"]["kept"], list(summary["notes"])) == (1, [])


def test_a_folder_of_side_files_alone_is_refused(tmp_path):
    with pytest.raises(InputError, match="raw: only side files match, such as raw/_SUCCESS"):
        built(tmp_path, {"_SUCCESS": ""})


@pytest.mark.parametrize("packed", [False, True])
def test_a_readme_that_is_read_as_data_is_noted(tmp_path, packed):
    files = {"README.txt": "About owls", "a.jsonl": JSONL}
    files = {"a.tar": tar_of(files)} if packed else files
    assert "Read 1 file with a name like README.txt as data" in built(tmp_path, files)["notes"][0]
    built(tmp_path, files, {"format": "jsonl"})
    assert len(tokenmill.open(tmp_path / "out")) == len(SENTENCES)
