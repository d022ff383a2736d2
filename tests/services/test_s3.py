"""Sources, outputs and loaders on an S3 server that is busy, forbidding or away."""

import gzip
import subprocess
import sys
import uuid
from contextlib import suppress
from itertools import groupby

import pytest
import s3fs

import tokenmill
from tests.sources.archiving import parquet_of, tar_of, zip_of
from tests.sources.reading import prepare, read_source, run
from tests.support.building import build, write_jsonl
from tests.support.projects import sentences, whole_release
from tests.support.running import environment, in_process, result
from tests.support.serving import S3
from tests.support.web import Relay
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.storage import faults
from tokenmill.core.storage.faults import RETRY_DELAYS, retry_transient
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.rollback import roll_back
from tokenmill.sources import ChangedError, fetching

pytestmark = pytest.mark.services

TEXTS = [f"line {number}" for number in range(20)]
CONTENT = "\n".join(TEXTS).encode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(server, tmp_path, monkeypatch):
    """The server, configured for this process. Its client does not retry, so that every retry is ours."""
    for name, value in (server.variables | {"AWS_MAX_ATTEMPTS": "1", "TOKENMILL_HOME": str(tmp_path / "home")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(faults, "RETRY_DELAYS", (0, 0, 0, 0))
    s3fs.S3FileSystem.clear_instance_cache()
    yield server
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def front(s3, monkeypatch):
    with Relay(s3.port) as relay:
        relay.refusal = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        yield relay


@pytest.fixture
def url(s3):
    """A folder of the test's own, which the limited key reaches."""
    return f"s3://data/team/{uuid.uuid4().hex}"


def put(s3, url, files):
    for name, content in files.items():
        s3.filesystem().pipe_file(f"{url}/{name}", content)


def recipe_for(folder, url):
    write_jsonl(folder / "a.jsonl", sentences(60))
    return {"output": url, "sources": [{"path": "a.jsonl"}], "part_size": 1000, "tokenizer": {"kind": "char"}}


@pytest.mark.parametrize("path", ["raw", "raw/*/*", "raw/**/*.*", "raw/[ab]"])
def test_a_503_at_any_request_is_retried_and_loses_no_file(s3, front, url, path):
    files = {"a/1.txt": CONTENT, "b/2.parquet": parquet_of(text=TEXTS), "b/3.zip": zip_of({"a.txt": CONTENT})}
    put(s3, f"{url}/raw", files)
    assert read_source("/", f"{url}/{path}").records == TEXTS * 3
    for failing in range(len(front.requests)):
        front.requests.clear()
        front.refuse = lambda request, failing=failing: 503 if len(front.requests) == failing + 1 else None
        assert retry_transient(lambda: read_source("/", f"{url}/{path}")).records == TEXTS * 3


def test_a_503_that_lasts_is_not_a_change(s3, front, url):
    s3.filesystem().pipe_file(f"{url}/a.txt", CONTENT)
    tasks = prepare("/", url)
    front.refuse = lambda request: 503 if request.command == "GET" else None
    with pytest.raises(TokenmillError, match=r"^Storage or the network failed: the server answered 503"):
        retry_transient(lambda: run(*tasks))


def test_an_object_that_is_replaced_or_deleted_is_a_change(s3, front, url, monkeypatch):
    fs = s3.filesystem()
    fs.pipe_file(f"{url}/a.txt", CONTENT)
    tasks = prepare("/", url)
    monkeypatch.setattr(fetching, "CHUNK", 20)
    monkeypatch.setattr(fetching, "REMOTE_BLOCK", 20)
    front.refuse = lambda request: request.command == "GET" and fs.pipe_file(f"{url}/a.txt", CONTENT.upper()) and None
    with pytest.raises(ChangedError):
        run(*tasks)
    fs.rm_file(f"{url}/a.txt")
    with pytest.raises(ChangedError):
        run(*tasks)


def test_archives_and_a_content_encoding(s3, url):
    members = {"a.txt": CONTENT, "b.parquet": parquet_of(text=TEXTS)}
    put(s3, url, {"a.tar": tar_of(members), "b.zip": zip_of(members), "_SUCCESS": b""})
    s3.filesystem().pipe_file(f"{url}/c.txt.gz", gzip.compress(CONTENT), ContentEncoding="gzip")
    outcome = read_source("/", url)
    assert (outcome.records, outcome.origins[20]) == (TEXTS * 5, (f"{url}/a.tar/b.parquet", 1))


def test_keys_that_are_limited_to_a_prefix_build_and_read_there(s3, url, tmp_path, monkeypatch):
    put(s3, url, {"raw/a.txt": CONTENT})
    put(s3, "s3://data/other", {"a.txt": CONTENT})
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "limited")
    for path in ("raw", "raw/*.txt", "raw/a.txt"):
        recipe = {"output": f"{url}/out", "sources": [{"path": f"{url}/{path}"}], "layout": {"kind": "records"}}
        build(tmp_path, recipe | {"tokenizer": {"kind": "char"}})
        assert len(list(tokenmill.open(f"{url}/out"))) == len(TEXTS)
    with pytest.raises(InputError, match="no file matches"):
        read_source("/", f"{url}/missing")
    with pytest.raises(InputError, match=r"^s3://data/other: cannot be read .*403.*credentials"):
        retry_transient(lambda: read_source("/", "s3://data/other"))


def test_a_bucket_that_is_not_there(s3, tmp_path):
    with pytest.raises(InputError, match="there is no bucket 'nonesuch'"):
        read_source("/", "s3://nonesuch/raw")
    with pytest.raises(InputError, match="there is no bucket 'nonesuch'"):
        build(tmp_path, recipe_for(tmp_path, "s3://nonesuch/out"))


def test_opening_reading_and_tracing_retry_at_any_request(front, url, tmp_path, monkeypatch):
    def contents():
        dataset = tokenmill.open(url)
        return dataset.tokenizer.decode(dataset[0]["text"]), dataset.trace(0)

    build(tmp_path, recipe_for(tmp_path, url) | {"layout": {"kind": "records"}})
    front.requests.clear()
    expected = contents()
    for failing in range(len(front.requests)):
        monkeypatch.setenv("TOKENMILL_HOME", str(tmp_path / str(failing)))
        front.requests.clear()
        front.refuse = lambda request, failing=failing: 503 if len(front.requests) == failing + 1 else None
        assert contents() == expected


def test_a_loader_waits_out_an_outage_of_twenty_seconds(s3, url, tmp_path, monkeypatch):
    build(tmp_path, recipe_for(tmp_path, url) | {"layout": {"kind": "records"}})
    batches, waits = tokenmill.open(url).batches(1, shuffle=False), []
    monkeypatch.setattr(faults, "RETRY_DELAYS", RETRY_DELAYS)

    def sleep(seconds):
        waits.append(seconds)
        if sum(waits) >= 20:
            s3.start()

    next(batches)
    s3.stop()
    monkeypatch.setattr(faults, "sleep", sleep)
    monkeypatch.setattr(faults.random, "uniform", min)
    try:
        assert len(list(batches)) == 59
    finally:
        if sum(waits) < 20:
            s3.start()
    assert sum(waits) >= 20


def test_a_damaged_local_copy_is_fetched_again(s3, url, tmp_path):
    def rows():
        code = f"import tokenmill; print([row['text'].tolist() for row in tokenmill.open({url!r})])"
        env = environment(TOKENMILL_HOME=tmp_path / "home")
        return subprocess.run([sys.executable, "-c", code], env=env, check=True, capture_output=True).stdout

    build(tmp_path, recipe_for(tmp_path, url) | {"layout": {"kind": "records"}})
    expected, copies = rows(), list((tmp_path / "home/cache").glob("*/*"))
    for copy in copies:
        copy.write_bytes(copy.read_bytes()[:-8] + bytes(8))
    assert copies
    assert rows() == expected


def test_a_rollback_that_fails_at_any_write_leaves_a_whole_release(s3, front, url, tmp_path):
    recipe = recipe_for(tmp_path, url)
    first, second = (build(tmp_path, recipe, f"layout={{kind: stream, length: {size}}}")["release"] for size in (8, 9))
    seen = []
    for allowed in range(10):
        writes = []
        front.refuse = lambda request, writes=writes, allowed=allowed: (
            403 if request.command == "PUT" and (writes.append(request) or len(writes) > allowed) else None
        )
        with suppress(TokenmillError, OSError):
            roll_back(Folder.at(url), first)
        seen.append(whole_release(url))
        if len(writes) <= allowed:
            break
    assert [release for release, _ in groupby(seen)] == [second, first]
    front.refuse = lambda request: None
    assert [one["current"] for one in result(in_process("releases", url, "--json"))] == [False, True]
    assert list(result(in_process("diff", url, first, second, "--json"))["keys"]) == ["layout.length"]
    in_process("export", url, "--format", "bin", "--to", tmp_path / "to")
    assert (tmp_path / "to/train.bin").stat().st_size == 2 * tokenmill.open(url).manifest.ledger.tokens.written
