"""Which files a source stands for, and the keys that say so."""

import errno
import gzip
import os
import sys
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from pydantic import ValidationError

from tests.sources.reading import prepare, read_source, run
from tokenmill.core.errors import InputError
from tokenmill.core.storage.folder import digest_of
from tokenmill.sources import ChangedError, Reading, find_files
from tokenmill.sources.settings import Clean, Source

NAMES = ["raw/b.txt", "raw/a 中文.TXT", "raw/[1].txt", "raw/1.txt", "raw/v[2]/c.txt"]
NEVER_READ = ["raw/.DS_Store", "raw/.git/d.txt", "raw/out/e.txt", "raw/out/store/f"]
FOUND = [
    ("raw", sorted(NAMES)),
    ("raw/", sorted(NAMES)),
    ("raw/**/*", sorted(NAMES)),
    ("r*", sorted(NAMES)),
    ("raw/*.txt", ["raw/1.txt", "raw/[1].txt", "raw/b.txt"]),
    ("raw/[1].txt", ["raw/[1].txt"]),
    ("raw/[12].txt", ["raw/1.txt"]),
    ("raw/v[2]/*.txt", ["raw/v[2]/c.txt"]),
    (("raw/b.txt", "raw/[b1].txt"), ["raw/1.txt", "raw/b.txt"]),
]


@pytest.fixture
def base(tmp_path):
    base = tmp_path / "project [x]"
    for name in NAMES + NEVER_READ:
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        (base / name).write_text(name)
    return base


def find(base, path, **keys):
    return find_files(Source(path=path, **keys), str(base), exclude=[f"{base}/raw/out"], workers=2).files


@pytest.mark.parametrize(("path", "names"), FOUND)
def test_files_folders_and_globs(base, path, names):
    assert [file.name for file in find(base, path)] == names


@pytest.mark.parametrize("path", ["raw/*/*.txt", "raw/**/*.txt", "*/*/*.txt"])
def test_a_glob_does_not_pass_over_a_folder_that_cannot_be_read(base, path, monkeypatch):
    scandir, denied = os.scandir, {"out", "lost+found"}

    def guarded(folder):
        if os.path.basename(os.path.normpath(folder)) in denied:
            raise PermissionError(errno.EACCES, "Permission denied", folder)
        return scandir(folder)

    for name in ("lost+found", "locked"):
        (base / "raw" / name).mkdir()
    monkeypatch.setattr(os, "scandir", guarded)
    assert "raw/v[2]/c.txt" in [file.name for file in find(base, path)]
    denied.add("locked")
    with pytest.raises(InputError, match=r"cannot be read .*raw/locked"):
        find(base, path)


def test_names_are_relative_only_where_the_path_is(base):
    assert find(base / "raw/v[2]", "../b.txt")[0].name == "../b.txt"
    assert find(base / "raw/v[2]", ".")[0].name == "c.txt"
    assert find(base, f"{base}/raw/b.txt")[0].name == f"{base}/raw/b.txt"


def test_links_neither_repeat_a_file_nor_reach_the_output(base):
    (base / "raw/loop").symlink_to(".")
    (base / "raw/link").symlink_to("out")
    (base / "raw/z.txt").symlink_to("b.txt")
    assert [file.name for file in find(base, "raw")] == sorted(NAMES)


@pytest.mark.parametrize("size", [5, 500_000])
def test_a_fingerprint_is_of_the_content_alone(tmp_path, size):
    for content in (b"a" * size, b"b" * size):
        (tmp_path / "a.txt").write_bytes(content)
        os.utime(tmp_path / "a.txt", (0, 0))
        (file,) = find(tmp_path, "a.txt")
        assert (file.size, file.fingerprint) == (size, digest_of(content))


@pytest.mark.parametrize("path", ["raw/*.json", "missing.txt", "raw/out", "raw/out/*.txt", ("raw", "missing")])
def test_a_path_that_matches_nothing_is_an_error(base, path):
    with pytest.raises(InputError, match="no file matches"):
        find(base, path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda raw: (raw / "notes.md").touch(), r"^raw/notes.md: the extension .md is unknown. Set format:"),
        (lambda raw: (raw / "dump.gz").touch(), "^raw/dump.gz: its name has no extension"),
        (lambda raw: (raw / "a.parquet.gz").touch(), "Decompress the file"),
        (lambda raw: (raw / "gone.txt").symlink_to("nowhere"), "gone.txt: cannot be read"),
        (lambda raw: os.mkfifo(raw / "pipe.txt"), "pipe.txt: not a regular file"),
        (lambda raw: (raw / "\udce9.txt").touch(), "name is not valid UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_is_never_passed_over(base, make, message):
    make(base / "raw")
    with pytest.raises(InputError, match=message):
        find(base, "raw")


def test_a_missing_extra_is_reported_with_its_command(base, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r'pip install "\.\[parquet\]"'):
        find(base, "raw", format="parquet")


@pytest.fixture
def bucket():
    url = f"memory://{uuid.uuid4().hex}"
    for name in NAMES + NEVER_READ:
        fsspec.filesystem("memory").pipe_file(f"{url}/{name}", name.encode())
    yield url
    fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.mark.parametrize(("path", "names"), FOUND)
def test_urls_match_as_paths_do(bucket, path, names):
    urls = tuple(f"{bucket}/{each}" for each in ([path] if isinstance(path, str) else path))
    outcome = read_source("/", urls, exclude=[f"{bucket}/raw/out"])
    assert outcome.records == names
    assert outcome.origins == [(f"{bucket}/{name}", 1) for name in names]


def test_credentials_reach_no_name_or_message():
    url = f"memory://user:secret@{uuid.uuid4().hex}/a.txt.gz?token=secret"
    with pytest.raises(InputError, match="no file matches") as error:
        find("/", url)
    fsspec.filesystem("memory").pipe_file(url, gzip.compress(b"one"))
    outcome = read_source("/", url)
    assert outcome.records == ["one"]
    assert "secret" not in f"{error.value} {outcome.origins}"


@pytest.mark.parametrize("part_size", [30, 1000])
def test_an_etag_is_the_fingerprint_and_a_new_one_is_a_change(bucket, monkeypatch, part_size):
    info, tag = MemoryFileSystem.info, ['"first"']
    monkeypatch.setattr(MemoryFileSystem, "info", lambda *args, **keys: {**info(*args, **keys), "ETag": tag[0]})
    texts = [f"line {number}" for number in range(30)]
    fsspec.filesystem("memory").pipe_file(f"{bucket}/a.txt", "\n".join(texts).encode())
    tasks, reading = prepare("/", f"{bucket}/a.txt", part_size=part_size)
    assert tasks[0][0].file.fingerprint.startswith("etag-")
    assert run(tasks, reading).records == texts
    tag[0] = '"second"'
    fsspec.filesystem("memory").pipe_file(f"{bucket}/a.txt", "\n".join(texts).upper().encode())
    with pytest.raises(ChangedError):
        run(tasks, reading)


def test_a_file_url_is_a_local_path(base):
    assert [file.name for file in find(base, f"file://{base}/raw")] == [f"{base}/{name}" for name in sorted(NAMES)]


def test_a_large_file_is_streamed_from_a_web_server_without_ranges(tmp_path):
    texts = [f"{number:01000}" for number in range(9000)]
    (tmp_path / "a.txt").write_text("\n".join(texts))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            outcome = read_source("/", f"http://127.0.0.1:{server.server_port}/a.txt?key=1", part_size=1_000_000)
        finally:
            server.shutdown()
    assert outcome.records == texts
    assert outcome.parts == read_source(tmp_path, "a.txt", part_size=1_000_000).parts


def test_an_unknown_protocol_is_bad_input():
    with pytest.raises(InputError, match=r"^nonesuch://a/b.txt: cannot be opened"):
        find("/", "nonesuch://a/b.txt")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "needs a path"),
        ({"path": []}, "needs a path"),
        ({"path": "a", "files": {"b": "c"}}, "both path and files"),
        ({"path": "a", "format": "parallel"}, "needs a file for each column"),
        ({"files": {"b": "c"}, "format": "csv"}, "files is for the format parallel"),
        ({"path": "a", "encoding": "klingon"}, "no known encoding"),
        ({"path": "a", "encoding": "base64"}, "no known encoding"),
        ({"path": "a", "delimiter": "||"}, "one character"),
        ({"path": "a", "rename": {"a": "text", "b": "text"}}, "the same name"),
    ],
)
def test_a_source_is_checked(keys, message):
    with pytest.raises(ValidationError, match=message):
        Source(**keys)


def test_a_reading_holds_nothing_that_leaves_the_records_alone():
    plain = Reading.of(Source(path="a"), Clean(), (), 100)
    source = Source(path="b", name="b", weight=2, split="dev", encoding="UTF8", rename={"unused": "other"})
    assert Reading.of(source, Clean(min_chars=5, max_chars=9, dedup=True, max_bad_share=1), (), 100) == plain
