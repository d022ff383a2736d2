"""Object storage that behaves as the S3 server of tests/services cannot be made to."""

import gzip
from datetime import UTC, datetime

import fsspec
import pytest
import s3fs
from fsspec.implementations.memory import MemoryFileSystem

from tests.sources.archiving import parquet_of
from tests.sources.reading import read_source
from tests.support.building import build
from tests.support.projects import project, ran, texts_in
from tests.support.web import Bucket
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.storage import faults
from tokenmill.core.storage.folder import Folder


@pytest.fixture
def bucket(monkeypatch):
    with Bucket() as server:
        keys = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": "none", "AWS_EC2_METADATA_DISABLED": "true"}
        for name, value in (keys | {"AWS_ENDPOINT_URL": server.url}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("AWS_MAX_ATTEMPTS", raising=False)
        s3fs.S3FileSystem.clear_instance_cache()
        yield server
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.mark.parametrize("etag", ["0" * 32 + "-1", "abc"])
def test_objects_with_one_etag_are_different_objects(bucket, tmp_path, etag):
    bucket.etag, bucket.objects = etag, {f"raw/{word}.txt": word.encode() for word in ("oat", "pea", "rye")}
    recipe = project(tmp_path, files=0, sources=["s3://data/raw"], layout={"kind": "records"})
    build(tmp_path, recipe)
    assert texts_in(tmp_path / "out") == ["oat", "pea", "rye"]
    assert ran(build(tmp_path, recipe)) == {}


def test_an_edit_is_noticed_under_an_etag_of_zeros(bucket, tmp_path):
    recipe = project(tmp_path, files=0, sources=["s3://data/a.txt"], layout={"kind": "records"})
    for bucket.second, word in enumerate(["tea", "ate"]):
        bucket.objects["a.txt"] = word.encode()
        build(tmp_path, recipe)
        assert texts_in(tmp_path / "out") == [word]


@pytest.mark.parametrize("path", ["raw", "raw/", "*", "raw/*", "raw/**"])
def test_an_empty_object_with_a_folders_name_stands_for_the_folder(bucket, path):
    bucket.objects = {"raw": b"", "raw/a.txt": b"oat", "raw/more": b"", "raw/more/b.txt": b"rye"}
    assert read_source("/", f"s3://data/{path}").records == ["oat", "rye"]


def test_a_denial_names_the_permission(bucket):
    bucket.objects, bucket.refusal = {"raw/a.txt": b"oat"}, b"<Error><Code>AccessDenied</Code></Error>"
    bucket.refuse = lambda request: None if request.path == "/data/raw/a.txt" else 403
    assert read_source("/", "s3://data/raw/a.txt").records == ["oat"]
    with pytest.raises(InputError, match="s3:ListBucket"):
        read_source("/", "s3://data/raw")
    with pytest.raises(TokenmillError, match="s3:ListBucket"):
        faults.retry_transient(lambda: Folder.at("s3://data/out").read("absent"))


def test_the_clients_own_attempts_do_not_multiply_ours(bucket, monkeypatch):
    monkeypatch.setattr(faults, "RETRY_DELAYS", (0,))
    bucket.refuse, bucket.refusal = lambda request: 503, b"<Error><Code>SlowDown</Code></Error>"
    with pytest.raises(TokenmillError, match="503"):
        faults.retry_transient(lambda: Folder.at("s3://data/out").read("a"))
    assert len(bucket.requests) == 4


class Transcoding(MemoryFileSystem):
    """As gcsfs on objects whose Content-Encoding is gzip: it lists the stored size, and downloads the content."""

    protocol = "transcoding"
    find = fsspec.AbstractFileSystem.find

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("transcoding://"))

    def info(self, path, **options):
        return self._described(super().info(path, **options))

    def ls(self, path, detail=True, **options):
        return list(map(self._described, super().ls(path, detail=True, **options)))

    def _described(self, info):
        return info | {"contentEncoding": "gzip", "etag": "CAE=", "mtime": datetime(2024, 1, 1, tzinfo=UTC)}

    def modified(self, path):
        raise AssertionError("the listing has the time")

    def get_file(self, path, local, **options):
        with open(local, "wb") as file:
            file.write(gzip.decompress(self.cat_file(path)))


@pytest.fixture
def transcoding(tmp_path):
    fsspec.register_implementation("transcoding", Transcoding, clobber=True)
    yield f"transcoding://{tmp_path.name}"
    Transcoding().rm(tmp_path.name, recursive=True)


def test_an_object_that_storage_decompresses_is_read_whole(transcoding):
    texts = [f"line {number}" for number in range(3000)]
    lines = "\n".join(texts).encode()
    for name, content in {
        "a.txt": lines,
        "b.txt.gz": lines,
        "c.txt.gz": gzip.compress(lines),
        "d.parquet": parquet_of(text=texts),
    }.items():
        Transcoding().pipe_file(f"{transcoding}/{name}", gzip.compress(content))
    assert read_source("/", transcoding, part_size=1000).records == texts * 4


def test_a_folders_times_come_from_its_listing(transcoding):
    (folder := Folder.at(transcoding)).write("shards/a", [b"oat"])
    assert [(entry.path, entry.modified) for entry in folder.walk("shards")] == [("shards/a", 1704067200)]
