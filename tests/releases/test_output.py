"""What an output folder may hold, and the file systems that it may be on."""

import errno
import os
from pathlib import Path

import pytest

from tests.support.building import build, write_jsonl, write_recipe
from tests.support.projects import project, ran, refusal, sentences
from tests.support.running import in_process
from tokenmill.releases import publish
from tokenmill.tasks.build import open_build


@pytest.mark.parametrize("content", [b"", bytes(4096)])
def test_a_report_that_a_power_cut_has_emptied_is_ours(tmp_path, content):
    recipe = project(tmp_path, files=1)
    release = build(tmp_path, recipe)["release"]
    (tmp_path / "out/report.html").write_bytes(content)
    assert build(tmp_path, recipe)["release"] == release
    (tmp_path / "out/report.html").write_text("<h1>Someone else's</h1>")
    assert "did not make what has it" in refusal(tmp_path, recipe)


def test_a_file_system_without_links_is_refused_before_any_work(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(Path, "symlink_to", unsupported)
    path = write_recipe(tmp_path, project(tmp_path))
    with pytest.raises(ValueError, match="this file system has no symbolic links"), open_build(path):
        pass
    assert not (tmp_path / "out/.store").exists()


def test_a_release_is_no_output(tmp_path):
    recipe = project(tmp_path, files=1)
    build(tmp_path, recipe)
    assert "folder of one release" in refusal(tmp_path, recipe, "output=out/current")
    assert "folder of one release" in in_process("gc", tmp_path / "out/current", status=2).stderr


def test_gc_spares_the_steps_of_a_build_that_did_not_finish(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    recipe = project(tmp_path, files=1)
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/new.jsonl", sentences(20, 5))
    with monkeypatch.context() as patch:
        patch.setattr(publish, "_link_files", full)
        with pytest.raises(Exception, match=r"space|full"):
            build(tmp_path, recipe)
    in_process("gc", tmp_path / "out", "--keep", 1)
    assert ran(build(tmp_path, recipe)) == {}
