"""Sources on a web server: behind a proxy, slow, busy, forbidding or gone."""

import gzip
import os
import threading
import time

import aiohttp
import pytest

import tokenmill
from tests.sources.archiving import tar_of
from tests.sources.reading import prepare, read_source, run
from tests.support.building import build
from tests.support.projects import project, texts_in
from tests.support.web import Relay, WebServer
from tokenmill.core.errors import InputError, TokenmillError, TransientError
from tokenmill.core.storage import faults, web
from tokenmill.core.storage.faults import as_user_error, retry_transient
from tokenmill.sources import ChangedError

TEXTS = [f"line {number}" for number in range(20)]
CONTENT = "\n".join(TEXTS).encode()


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(faults, "RETRY_DELAYS", (0, 0, 0, 0))
    with WebServer() as server:
        server.files["/a.txt"] = CONTENT
        yield server


def test_the_proxy_is_used_unless_no_proxy_names_the_host(server, monkeypatch):
    with Relay(server.server_port) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert read_source("/", f"{server.url}/a.txt").records == TEXTS
        assert len(proxy.requests) == len(server.requests) > 0
        proxy.requests.clear()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert read_source("/", f"{server.url}/a.txt").records == TEXTS
        assert not proxy.requests


def test_a_proxy_that_wants_a_password_is_named_without_it(server, monkeypatch):
    with Relay(server.server_port) as proxy:
        proxy.refuse = lambda request: 407
        monkeypatch.setenv("http_proxy", proxy.url.replace("://", "://user:secret@"))
        with pytest.raises(InputError, match="407 Proxy Authentication Required") as error:
            read_source("/", f"{server.url}/a.txt")
    assert "secret" not in str(error.value)


def test_a_download_may_outlast_the_clients_usual_limit(server, monkeypatch):
    def trickle(stream, body):
        for line in body.splitlines(keepends=True):
            stream.write(line)
            time.sleep(0.02)

    tasks = prepare("/", f"{server.url}/a.txt")
    monkeypatch.setattr(web, "LONGEST_SILENCE", 60.5)  # another value than before gives a new client
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.1))
    server.send = trickle
    assert run(*tasks).records == TEXTS


def test_silence_is_a_fault_that_can_pass(server, monkeypatch):
    tasks, over = prepare("/", f"{server.url}/a.txt"), threading.Event()
    monkeypatch.setattr(web, "LONGEST_SILENCE", 0.2)
    server.send = lambda stream, body: (stream.write(body[:9]), over.wait())
    try:
        with pytest.raises(TransientError), as_user_error():
            run(*tasks)
    finally:
        over.set()


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.parametrize("start", range(5))
def test_a_busy_server_is_asked_again_at_any_request(server, status, start):
    server.refuse = lambda request: status if start < len(server.requests) <= start + 2 else None
    assert retry_transient(lambda: read_source("/", f"{server.url}/a.txt")).records == TEXTS
    assert len(server.requests) > start + 2


def test_a_server_that_stays_busy_is_not_a_change_or_bad_input(server):
    tasks = prepare("/", f"{server.url}/a.txt?key=secret")
    server.refuse = lambda request: 503
    with pytest.raises(TokenmillError, match=r"503 Service Unavailable.*a\.txt.*Run again") as error:
        retry_transient(lambda: run(*tasks))
    assert type(error.value) is TokenmillError
    assert "secret" not in str(error.value)


def test_a_download_that_breaks_off_is_not_a_shorter_file(server):
    tasks = prepare("/", f"{server.url}/a.txt")
    server.send = lambda stream, body: stream.write(body[:30])
    for work in (lambda: prepare("/", f"{server.url}/a.txt"), lambda: run(*tasks)):
        with pytest.raises(TransientError), as_user_error():
            work()


@pytest.mark.parametrize("status", [401, 403])
def test_a_denial_says_so_and_is_not_retried(server, status):
    tasks = prepare("/", f"{server.url}/a.txt")
    server.refuse = lambda request: status
    for work in (lambda: prepare("/", f"{server.url}/a.txt"), lambda: run(*tasks)):
        with pytest.raises(InputError, match=rf"^{server.url}/a.txt: cannot be read .*{status}.*credentials"):
            retry_transient(work)


def test_a_server_may_deny_head_alone_as_signed_urls_do(server):
    server.refuse = lambda request: 403 if request.command == "HEAD" else None
    assert read_source("/", f"{server.url}/a.txt?signature=1").records == TEXTS


def test_a_404_is_a_change_only_once_the_file_was_found(server):
    tasks = prepare("/", f"{server.url}/a.txt")
    server.files.clear()
    with pytest.raises(ChangedError):
        run(*tasks)
    with pytest.raises(InputError, match="no file matches"):
        prepare("/", f"{server.url}/a.txt")


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt.gz", CONTENT), ("a.txt.GZ?v=1", CONTENT), ("a.txt", CONTENT), ("a.tgz", tar_of({"a.txt": CONTENT}))],
    ids=["gz", "query", "plain", "tgz"],
)
def test_content_encoding_is_undone_once(server, name, content):
    server.files = {"/" + name.partition("?")[0]: gzip.compress(content)}
    server.headers = {"Content-Encoding": "gzip"}
    assert read_source("/", f"{server.url}/{name}").records == TEXTS


def test_what_needs_seeking_is_refused(server):
    server.files = {"/a.zip": b"", "/a.tar": tar_of({"a.parquet": b"PAR1"})}
    with pytest.raises(InputError, match=r"a\.zip: zip cannot be streamed .* Download"):
        read_source("/", f"{server.url}/a.zip")
    with pytest.raises(InputError, match=r"a\.tar/a\.parquet: parquet cannot be streamed .* Download"):
        read_source("/", f"{server.url}/a.tar")


def test_urls_that_differ_only_in_their_query_are_different_files(tmp_path):
    with WebServer() as server:
        server.files = {
            f"/get.txt?{secret}": word.encode() for secret, word in [("k1", "oat"), ("k2", "pea"), ("k3", "rye")]
        }
        first, second, third = (server.url + path for path in server.files)
        sources = [{"path": [first, second]}, {"path": third}]
        build(tmp_path, project(tmp_path, files=0, sources=sources, layout={"kind": "records"}))
    dataset = tokenmill.open(tmp_path / "out")
    assert texts_in(tmp_path / "out") == ["oat", "pea", "rye"]
    names = [dataset.trace(row)[0]["file"] for row in range(3)]
    assert names == [f"{server.url}/get.txt{number}" for number in ("", " (2)", " (3)")]
