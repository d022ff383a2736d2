"""`find` and `forget` on an output in object storage."""

import pytest

import tokenmill
from tests.services.test_s3 import s3, server, url  # noqa: F401 - fixtures
from tests.support.building import build, write_jsonl
from tests.support.forgetting import forget
from tests.support.projects import project
from tokenmill.core.storage.folder import Folder

pytestmark = pytest.mark.services


def test_a_record_is_found_and_forgotten(url, tmp_path):  # noqa: F811
    write_jsonl(tmp_path / "raw/z.jsonl", ["Zebulon Quirk lives here, and has done so for many years."])
    held = build(tmp_path, project(tmp_path, output=url, documents="jsonl"))["release"]
    assert [one["file"] for one in tokenmill.open(url).find("Quirk lives here, and has done so")] == ["raw/z.jsonl"]
    assert forget(tmp_path, text="Zebulon Quirk")[0].releases == [held]
    output = Folder.at(url)
    assert not any(b"Zebulon" in bytes(output.read(entry.path)) for entry in output.walk(""))
    write_jsonl(tmp_path / "raw/y.jsonl", ["zebulon quirk lives here, and has done so for many years."])
    assert build(tmp_path, tmp_path / "recipe.yaml")["records"]["dropped"] == {"forgotten": 2}
