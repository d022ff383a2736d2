"""URLs as outputs and in messages."""

import sys

import pytest

import tokenmill
from tests.sources.reading import read_source
from tests.support.building import build
from tests.support.projects import project
from tokenmill.core.errors import InputError
from tokenmill.core.storage.urls import redact

AZURE = "abfs://box@account.dfs.core.windows.net/data"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (AZURE, AZURE),
        (f"{AZURE}?sv=1&sig=secret: denied", f"{AZURE} denied"),
        ("wasbs://box@account.blob.core.windows.net", "wasbs://box@account.blob.core.windows.net"),
        ("abfs://user:secret@account/data", "abfs://account/data"),
        ("https://token@host/a", "https://host/a"),
        ("s3://key:se/cret@bucket/a", "s3://bucket/a"),
    ],
)
def test_only_credentials_are_redacted(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize("host", ["", "localhost"])
def test_a_file_url_is_an_output_like_its_path(tmp_path, host):
    url = (tmp_path / "new folder/out").as_uri().replace("://", f"://{host}")
    release = build(tmp_path, project(tmp_path, output=url))["release"]
    assert tokenmill.open(url).release == tokenmill.open(tmp_path / "new folder/out").release == release
    assert (tmp_path / "new folder/out/current").is_symlink()


@pytest.mark.parametrize(("url", "package"), [("gs://box/data", "gcsfs"), (AZURE, "adlfs")])
def test_a_missing_file_system_is_named_wherever_its_url_is_used(tmp_path, monkeypatch, url, package):
    monkeypatch.setitem(sys.modules, package, None)
    for use in (
        lambda: build(tmp_path, project(tmp_path, output=url)),
        lambda: read_source("/", url),
        lambda: tokenmill.open(url),
    ):
        with pytest.raises(InputError, match=f"^{url}.*cannot be opened.*{package}.*Install"):
            use()
