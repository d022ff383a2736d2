"""A shard that is overwritten in object storage is written again, and an untouched one is not read."""

import pytest

import tokenmill
from tests.services.test_s3 import recipe_for, s3, server, url  # noqa: F401 - fixtures
from tests.support.building import build
from tests.support.projects import ran, whole_release
from tokenmill.releases import soundness

pytestmark = pytest.mark.services


def test_only_the_overwritten_shard_is_read_and_it_is_mended(s3, url, tmp_path, monkeypatch):  # noqa: F811
    recipe = recipe_for(tmp_path, url)
    release = build(tmp_path, recipe)["release"]
    shard = tokenmill.open(url).shards.split.shards[0].files["npy"]["npy"]
    content = s3.filesystem().cat_file(f"{url}/{shard.path}")
    s3.filesystem().pipe_file(f"{url}/{shard.path}", content[:-1] + bytes([content[-1] ^ 1]))
    read, check = set(), soundness._check
    monkeypatch.setattr(soundness, "_check", lambda files, store: read.update(files) or check(files, store))
    assert ran(build(tmp_path, recipe)) == {"write": 1}
    assert (read, whole_release(url)) == ({shard}, release)
