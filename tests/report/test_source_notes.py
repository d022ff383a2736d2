"""A build says what it passed over or chose, on a cached run too, and refuses a file that can be read in two ways."""

import csv
import io
import textwrap

import pytest

from tests.sources.archiving import parquet_of, tar_of
from tests.support.building import build
from tests.support.projects import ran, texts_in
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


RECORDS = [f"{text}\n{text}" for text in SENTENCES]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"a.txt": PARAGRAPHS}, {}),
        ({"a.txt": PARAGRAPHS}, {"part_size": 300}),
        ({"a.tar": tar_of({"b.txt": PARAGRAPHS})}, {}),
    ],
    ids=["whole", "cut", "packed"],
)
def test_prose_is_read_by_paragraphs_and_the_summary_says_so(tmp_path, files, keys):
    first, again = built(tmp_path, files, **keys), built(tmp_path, files, **keys)
    (said,) = first["notes"]
    assert said.startswith("Read 40 paragraphs of raw/a.t")
    assert texts_in(tmp_path / "out") == RECORDS
    assert (ran(again), again["notes"]) == ({}, first["notes"])
    assert not built(tmp_path, files, {"format": "paragraphs"}, **keys)["notes"]
    assert built(tmp_path, files, {"format": "lines"}, **keys)["records"]["kept"] == 80


def test_the_start_of_a_large_file_chooses_for_all_of_it(tmp_path):
    built(tmp_path, {"a.txt": f"{LINES}\n" * 11 + PARAGRAPHS}, part_size=2000)
    assert len(texts_in(tmp_path / "out")) == 11 * 40 + 80


WRAPPED = textwrap.fill(" ".join(SENTENCES), 50)
CHINESE = textwrap.fill("猫头鹰飞过了谷仓。天很晚，老鼠都已经睡着了。" * 20, 25)
BROKEN = written_by_csv(["label", "text"], ["a", "one\ntwo\nthree"], ["b", "c\td"], *[["b", "e"]] * 9)
SKIPPING = {"clean": {"bad_records": "skip", "max_bad_share": 1}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "keys", "cause", "remedy", "first"),
    [
        ({"a.txt": WRAPPED}, {}, "a.txt: sentences run on", {"format": "file"}, WRAPPED),
        (
            {"a.txt": WRAPPED},
            {"part_size": 500},
            "a.txt: sentences run on",
            {"format": "lines"},
            WRAPPED.split("\n")[0],
        ),
        ({"a.txt": JSONL}, {}, "a.txt: this looks like JSON", {"format": "jsonl"}, SENTENCES[0]),
        ({"a.txt": '[\n {\n  "text": "owl"\n }\n]'}, {}, "a.txt: this looks like JSON", {"format": "json"}, "owl"),
        ({"a.txt": CHINESE}, {}, "a.txt: sentences run on", {"format": "file"}, CHINESE),
        (
            {"a.txt": '["owl"]\n["cat"]'},
            {"fields": {"text": {"column": 0}}},
            "a.txt: .* JSON",
            {"format": "jsonl"},
            "owl",
        ),
        ({"a.tsv": QUOTED}, {}, "a.tsv:2: a cell is quoted", {"format": "csv"}, 'say "hi"'),
        ({"a.tsv": QUOTED}, SKIPPING, "a.tsv:2: a cell is quoted", {"format": "tsv"}, '"say ""hi"""'),
        ({"a.tsv": BROKEN}, SKIPPING, "a.tsv:2: a cell is quoted", {"format": "csv"}, "one\ntwo\nthree"),
        ({"a.tsv": LABELLED}, BY_POSITION, "a.tsv:1: .* by position", {"header": False}, SENTENCES[0]),
        ({"a.csv": "owl,bird\ncat,beast\n"}, BY_POSITION, "a.csv:1: .* by position", {"header": True}, "cat"),
    ],
    ids=range(11),
)
def test_a_file_with_two_readings_is_refused_with_the_key_that_chooses(tmp_path, files, keys, cause, remedy, first):
    with pytest.raises(InputError, match=f"^raw/{cause}") as refused:
        built(tmp_path, files, **keys)
    assert all(f"{key}: {value}".lower() in str(refused.value) for key, value in remedy.items())
    built(tmp_path, files, remedy, **keys)
    assert texts_in(tmp_path / "out")[0] == first


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"a.txt": LINES + "\n\n"}, {}),
        ({"a.txt": LINES.lower().replace(".", "")}, {}),
        ({"a.txt": f"{LINES}\n\n{LINES}"}, {}),
        ({"a.txt": "\u3000\u3000一段。\n" * 9}, {}),
        ({"a.txt": "".join(f"id{number} {SENTENCES[number] * 9} More\n" for number in range(40))}, {}),
        ({"a.txt": "".join(f"so late. Owls{' hoot' * number**2}\n" for number in range(6))}, {}),
        ({"a.jsonl": JSONL, ".DS_Store": "\0"}, {}),
        ({"a.tsv": 'text\tlabel\n"Hello"\ta\n"Well," he said\tb\na 5" nail\ta\n'}, {}),
        ({"a.txt": "one\ntwo\n\nthree\n"}, {}),
        ({"a.tar": tar_of({"b.jsonl": JSONL})}, {}),
    ],
    ids=range(10),
)
def test_a_sound_build_has_no_note(tmp_path, files, keys):
    assert not built(tmp_path, files, **keys)["notes"]


def test_a_renamed_file_is_noted_under_its_new_name_without_being_read(tmp_path):
    built(tmp_path, {"a.txt": PARAGRAPHS})
    (tmp_path / "raw/a.txt").rename(tmp_path / "raw/b.txt")
    summary = built(tmp_path, {})
    assert "load" not in ran(summary)
    assert "of raw/b.txt " in summary["notes"][0]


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
@pytest.mark.parametrize("source", [{}, {"format": "lines"}])
def test_a_readme_and_the_output_of_failed_attempts_are_passed_over(tmp_path, packed, source):
    files = {"README.txt": "About owls", "a.txt": LINES, "_temporary/0/attempt_1/a.txt": LINES}
    summary = built(tmp_path, {"a.tar": tar_of(files)} if packed else files, source)
    assert summary["notes"][0].startswith("Passed over 2 side files")
    assert texts_in(tmp_path / "out") == SENTENCES


def test_a_folder_that_the_path_names_is_read_whatever_it_is_called(tmp_path):
    assert built(tmp_path, {"_temporary/a.txt": LINES}, {"path": "raw/_temporary"})["records"]["kept"] == 40
