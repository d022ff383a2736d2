"""Variants in object storage: their pins, the store that they share, and its `gc`."""

from contextlib import ExitStack

import pytest

from tests.services.test_s3 import s3, server, url  # noqa: F401 - fixtures
from tests.support.building import build, plan, write_recipe
from tests.support.projects import project, ran, texts_in, whole_release
from tokenmill.core.errors import TokenmillError
from tokenmill.core.storage.folder import Folder
from tokenmill.releases import gc
from tokenmill.releases.leases import running

pytestmark = pytest.mark.services


def test_gc_on_either_keeps_what_the_other_needs(url, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(gc, "_DAY", -60)  # the server's times are whole seconds
    keys = {"splits": {"val": {"records": 3}}, "layout": {"kind": "records"}, "tokenizer": {"kind": "char"}}
    base = write_recipe(tmp_path, project(tmp_path, files=1, output=f"{url}/base", **keys))
    variant = write_recipe(tmp_path, {"extends": base.name, "output": f"{url}/variant"}, "variant.yaml")
    outputs = [Folder.at(f"{url}/{name}") for name in ("base", "variant")]
    release = build(tmp_path, base)["release"]
    forecast, result = plan(tmp_path, variant), build(tmp_path, variant)
    assert (result["release"], ran(result).keys() & {"load", "encode"}) == (release, set())
    assert forecast.model_dump()["steps"] == result["steps"]
    assert not list(outputs[1].walk(".store"))

    shorter = "fields.text.max_length=5"
    build(tmp_path, variant, "fields.text.prefix=a")
    build(tmp_path, variant, shorter)
    assert gc.collect(outputs[0], 1).removed == []
    with running(outputs[0]):
        assert gc.collect(outputs[1], 1).postponed
    with ExitStack() as later, monkeypatch.context() as patch:
        unneeded = gc.unneeded
        patch.setattr(gc, "unneeded", lambda *given: later.enter_context(running(outputs[0])) or unneeded(*given))
        with pytest.raises(TokenmillError, match="a build has started"):
            gc.collect(outputs[1], 1)
    assert len(gc.collect(outputs[1], 1).removed) == 2
    assert ran(build(tmp_path, base)) == ran(build(tmp_path, variant, shorter)) == {}
    assert all(map(whole_release, outputs))
    assert [text[:5] for text in texts_in(str(outputs[0]), "val")] == texts_in(str(outputs[1]), "val")
    assert ran(build(tmp_path, variant, "fields.text.prefix=a"))["encode"] == 1
