"""Users' functions on Dask workers and under a deployment. Both outlive an edit to the function."""

import pytest

from tests.support.building import write_recipe
from tests.support.projects import project, sentences, texts_in
from tests.support.running import tokenmill
from tests.support.serving import Dask, Serve

pytestmark = pytest.mark.services


def marking(folder, mark):
    """A recipe whose function adds a mark, which it has from another module. Gives the texts that it should make."""
    process = [{"kind": "map", "function": "own.py:mark"}]
    write_recipe(folder, project(folder, files=2, layout={"kind": "records"}, process=process))
    (folder / "own.py").write_text("from marks import MARK\nmark = lambda record: {'text': record['text'] + MARK}")
    (folder / "marks.py").write_text(f"MARK = {mark!r}")
    return [f"{text}{mark}" for seed in range(2) for text in sentences(20, seed)]


def test_on_dask(prefect_server, tmp_path):
    with Dask(tmp_path) as dask:
        dask.worker("only")
        command = ["run", tmp_path / "project/recipe.yaml", "--cluster", dask.address]
        for mark in "!?":
            expected = marking(tmp_path / "project", mark)
            tokenmill(*command)
            assert texts_in(tmp_path / "project/out") == expected
        marking(tmp_path / "project", 3)
        assert "raw/000.jsonl:1: process.0: own.py:mark raised TypeError" in tokenmill(*command, status=2).stderr


def test_under_a_deployment(tmp_path):
    marking(tmp_path / "project", "")
    with Serve(tmp_path, tmp_path / "project/recipe.yaml") as serve:
        for mark in "!?":
            expected = marking(tmp_path / "project", mark)
            serve.api.completed(serve.api.start("recipe"))
            assert texts_in(tmp_path / "project/out") == expected
