"""Tar and zip archives."""

import bz2
import gzip
import json
import lzma
import subprocess
import tarfile
import tempfile
import tracemalloc
import zipfile
from functools import partial

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.archiving import arrow_of, parquet_of, tar_of, zip_of
from tests.sources.reading import prepare, read, read_source, run
from tokenmill.core.errors import InputError
from tokenmill.sources import ChangedError, Note

ARCHIVES = {
    "a.tar": tar_of,
    "gnu.TAR": partial(tar_of, format=tarfile.GNU_FORMAT),
    "a.tar.gz": partial(tar_of, compression="gz"),
    "a.tgz": partial(tar_of, compression="gz"),
    "a.tar.bz2": partial(tar_of, compression="bz2"),
    "a.tar.xz": partial(tar_of, compression="xz"),
    "a.tar.zst": lambda members: zstandard.compress(tar_of(members)),
    "a.zip": zip_of,
    "stored.zip": partial(zip_of, method=zipfile.ZIP_STORED),
    "bz2.zip": partial(zip_of, method=zipfile.ZIP_BZIP2),
    "lzma.zip": partial(zip_of, method=zipfile.ZIP_LZMA),
}
BOTH = ["a.tar.gz", "a.zip"]
TEXTS = [f"文本 {number}" for number in range(20)]
JSONL = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS)


def read_archive(folder, name, members, **keys):
    return read(folder, name, ARCHIVES[name](members), **keys)


@pytest.mark.parametrize("name", ARCHIVES)
def test_members_of_any_format_are_read_in_the_archives_order(tmp_path, monkeypatch, chunks, name):
    members = {
        "z/一.jsonl": JSONL,
        "./y.json": json.dumps(TEXTS, indent=0),
        "x.csv": "text\r\n" + "\r\n".join(TEXTS),
        "w" * 120 + ".txt.gz": gzip.compress("\n".join(TEXTS).encode()),
        "v.arrow": arrow_of(text=TEXTS),
        "empty.txt": "",
    }
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "there is none"))
    outcome = read_archive(tmp_path, name, members, part_size=150)
    assert outcome.records == TEXTS * 5
    assert outcome.origins == [
        (f"{name}/{member.removeprefix('./')}", first + at)
        for member, first in zip(members, [1, 2, 2, 1, 1], strict=False)
        for at in range(20)
    ]
    assert len(outcome.parts) > 5
    assert not outcome.notes
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.slow
@given(
    files=st.lists(st.lists(st.text("ab 词", min_size=1).filter(str.strip), max_size=4), min_size=1, max_size=5),
    name=st.sampled_from(BOTH),
    part_size=st.integers(1, 60),
)
def test_an_archive_gives_what_its_folder_gives(tmp_path_factory, files, name, part_size):
    folder = tmp_path_factory.mktemp("both")
    members = {f"{number}.txt": "\n".join(lines) for number, lines in enumerate(files)}
    (folder / "unpacked" / name).mkdir(parents=True)
    for member, content in members.items():
        (folder / "unpacked" / name / member).write_text(content, "utf-8")
    packed, unpacked = read_archive(folder, name, members, part_size=part_size), read_source(folder / "unpacked", name)
    assert (packed.records, packed.origins) == (unpacked.records, unpacked.origins)


def test_archives_and_plain_files_share_a_part_and_keep_their_names(tmp_path):
    expected = []
    for number in range(40):
        if number % 2:
            (tmp_path / f"{number:02}.txt").write_text(f"plain {number}")
            expected.append((f"plain {number}", (f"{number:02}.txt", 1)))
        else:
            (tmp_path / f"{number:02}.zip").write_bytes(zip_of({"b.txt": f"b {number}", "a.txt": f"\na {number}"}))
            expected += [(f"b {number}", (f"{number:02}.zip/b.txt", 1)), (f"a {number}", (f"{number:02}.zip/a.txt", 2))]
    outcome = read_source(tmp_path, ".")
    assert list(zip(outcome.records, outcome.origins, strict=True)) == expected
    assert max(map(len, outcome.parts)) > 10


@pytest.mark.parametrize("name", BOTH)
def test_the_sources_format_and_encoding_are_those_of_the_members(tmp_path, name):
    members = {"one": "甲\n乙\n".encode("gb18030"), "two.py": b"b\n"}
    assert read_archive(tmp_path, name, members, format="file", encoding="gb18030").records == ["甲\n乙\n", "b\n"]
    with pytest.raises(InputError, match=rf"^{name}/one: its name has no extension .* Set format:"):
        read_archive(tmp_path, name, members)


def test_what_the_tar_command_writes(tmp_path):
    (tmp_path / "data/inner").mkdir(parents=True)
    (tmp_path / "data/inner/a.jsonl").write_text(JSONL)
    subprocess.run(["tar", "-cJf", "x.tar.xz", "-C", "data", "."], cwd=tmp_path, check=True)
    outcome = read_source(tmp_path, "x.tar.xz", format="lines")
    assert (outcome.records, outcome.origins[0]) == (JSONL.splitlines(), ("x.tar.xz/inner/a.jsonl", 1))


@pytest.mark.parametrize("name", ARCHIVES)
def test_parquet_is_read_wherever_it_can_be_sought(tmp_path, name):
    members = {"a.txt": "first", "b.parquet": parquet_of(id=range(20), text=TEXTS), "c.txt": "last"}
    if name.lower().endswith((".tar", ".zip")):
        assert read_archive(tmp_path, name, members).records == ["first", *TEXTS, "last"]
    else:
        with pytest.raises(InputError, match=rf"^{name}/b.parquet: parquet .* compressed tar. Decompress it"):
            read_archive(tmp_path, name, members)


@pytest.mark.parametrize("name", BOTH)
def test_a_bad_record_is_named_by_its_member(tmp_path, name):
    members = {"a.jsonl": '"a"', "in/b.jsonl": '"b"\n{\n"c"\n"' + "x" * 99 + '"', "c.jsonl": '"d"'}
    with pytest.raises(InputError, match=rf"^{name}/in/b.jsonl:2: "):
        read_archive(tmp_path, name, members)
    outcome = read_archive(tmp_path, name, members, bad_records="skip", max_record_size=50)
    assert outcome.records == ["a", "b", "c", "d"]
    assert [reject[:2] for reject in outcome.rejects] == [(f"{name}/in/b.jsonl", 2), (f"{name}/in/b.jsonl", 4)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.tar.gz", "a.zip", "bz2.zip", "lzma.zip"])
@pytest.mark.parametrize("format", ["lines", "file"])
def test_a_member_that_expands_without_end_is_refused_in_bounded_memory(tmp_path, name, format):
    (tmp_path / name).write_bytes(ARCHIVES[name]({"bomb": b"a" * (150 << 20)}))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=rf"^{name}/bomb:1: .*larger than 1,000 bytes"):
            read_source(tmp_path, name, format=format, max_record_size=1000)
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", BOTH)
def test_side_files_are_passed_over_and_counted(tmp_path, name):
    members = {"__MACOSX/a.jsonl": b"\0\5", "._a.jsonl": b"\0\5", ".git/b.txt": "b", "_SUCCESS": "", "README.md": "#"}
    outcome = read_archive(tmp_path, name, members | {"a.jsonl": JSONL})
    assert (outcome.records, outcome.notes) == (TEXTS, {Note.SIDE_MEMBERS: 3})
    with pytest.raises(InputError, match=f"^{name}: this archive holds no file to read"):
        read_archive(tmp_path, name, members)


def test_links_are_never_followed_and_the_last_member_of_a_name_wins(tmp_path):
    (tmp_path / "outside.txt").write_text("outside")
    members = [
        ("folder", (tarfile.DIRTYPE, "")),
        ("a.txt", "old"),
        ("soft.txt", (tarfile.SYMTYPE, str(tmp_path / "outside.txt"))),
        ("hard.txt", (tarfile.LNKTYPE, "a.txt")),
        ("a.txt", "new"),
    ]
    outcome = read_archive(tmp_path, "a.tar", members)
    assert (outcome.records, outcome.notes) == (["new"], {Note.LINKED_MEMBERS: 2})


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
def test_an_old_version_of_a_member_is_not_even_parsed(tmp_path, name):
    members = [("./a.jsonl", "{broken"), ("b.jsonl", '"other"'), ("a.jsonl", '"mended"')]
    assert read_archive(tmp_path, name, members).records == ["other", "mended"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip", "bz2.zip"])
def test_an_archive_that_is_cut_short_never_gives_fewer_records(tmp_path, name):
    content = ARCHIVES[name]({"a.txt": "a\n" * 300, "b.txt": "b\n" * 256})
    # A tar is whole once it has one block of zeros after its members.
    for size in range(0, 3072, 32) if name == "a.tar" else range(len(content)):
        with pytest.raises(InputError, match=rf"^{name}: "):
            read(tmp_path, name, content[:size], bad_records="skip")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.tar.gz", "a.zip", "stored.zip", "bz2.zip", "lzma.zip"])
def test_a_damaged_byte_is_refused_or_changes_no_record(tmp_path, name):
    content = ARCHIVES[name]({"a.txt": "one\ntwo", "b.txt": "three"})
    refused = 0
    for at in range(len(content)):
        damaged = content[:at] + bytes([content[at] ^ 0x24]) + content[at + 1 :]
        try:
            outcome = read(tmp_path, name, damaged, bad_records="skip")
        except InputError:
            refused += 1
        else:
            assert outcome.records == ["one", "two", "three"], at
    assert refused > len(content) / 3


def test_a_damaged_tar_header_is_not_the_end(tmp_path):
    content = bytearray(tar_of({"a.txt": "a", "b.txt": "b"}))
    content[1024] ^= 1
    with pytest.raises(InputError, match=r"^a.tar: .*header is invalid"):
        read(tmp_path, "a.tar", bytes(content))


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
def test_two_archives_joined_are_not_taken_for_one_of_them(tmp_path, name):
    with pytest.raises(InputError, match=rf"^{name}: "):
        read(tmp_path, name, ARCHIVES[name]({"a.txt": "a"}) + ARCHIVES[name]({"b.txt": "b"}))


def encrypted():
    content = bytearray(zip_of({"a.txt": "a"}))
    content[content.index(b"PK\x01\x02") + 8] |= 1
    return bytes(content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tar", tar_of({"b.zip": zip_of({"c.txt": "c"})}), "a.tar/b.zip: an archive inside an archive"),
        ("a.zip", zip_of({"b.txt": tar_of({"c.txt": "c"})}), "a.zip/b.txt: this is a tar archive"),
        ("a.zip", encrypted(), "a.zip: its member a.txt is encrypted"),
        ("a.zip", tar_of({"a.txt": "a"}), "a.zip: this is a tar archive, not zip"),
        ("a.tar", lzma.compress(tar_of({"a.txt": "a"})), r"a.tar: this is xz data, not tar. End its name with \.xz"),
        ("a.tar.gz", bz2.compress(tar_of({"a.txt": "a"})), "a.tar.gz: this is bz2 data, not gzip"),
        ("a.zip.gz", b"", "a.zip.gz: zip cannot be read through gzip"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"^{message}"):
        read(tmp_path, name, content, bad_records="skip")


@pytest.mark.parametrize("name", ["a.tar", "stored.zip"])
def test_an_archive_that_changes_after_it_was_found(tmp_path, name):
    (tmp_path / name).write_bytes(ARCHIVES[name]({"a.txt": "old"}))
    tasks = prepare(tmp_path, name)
    (tmp_path / name).write_bytes(ARCHIVES[name]({"a.txt": "new"}))
    with pytest.raises(ChangedError):
        run(*tasks)
