"""What a worker is held to is all that the steps' keys depend on."""

import pytest
from prefect.task_runners import ThreadPoolTaskRunner

from tests.support.building import build, build_of, write_recipe
from tests.support.projects import project
from tokenmill import InputError
from tokenmill.engine.step import Step
from tokenmill.flows import prepare
from tokenmill.service import runner
from tokenmill.stages.libraries import libraries_of


def test_every_library_of_a_step_is_among_the_builds(tmp_path, monkeypatch):
    process = [
        {"kind": "language", "in": ["en"], "sources": "page"},
        {"kind": "replace", "pattern": "ka", "with": "ki"},
    ]
    keys = {"tokenizer": {"kind": "sentencepiece"}, "formats": ["parquet"], "process": process}
    recipe, asked, key = project(tmp_path, **keys), set(), Step.key
    (tmp_path / "raw/page.html").write_text("<p>The mill is old, and its wheel still turns all day long.</p>")
    recipe["sources"] = ["raw/*.jsonl", {"path": "raw/page.html", "name": "page"}]
    monkeypatch.setattr(Step, "key", lambda step: asked.update(step.libraries) or key(step))
    build(tmp_path, recipe)
    assert {"pyarrow", "pycld2", "sentencepiece"} <= asked
    assert asked | {"resiliparse"} <= set(libraries_of(build_of(tmp_path, recipe)))
    assert not {"resiliparse", "pycld2"} & set(
        libraries_of(build_of(tmp_path, project(tmp_path, sources="raw/*.jsonl")))
    )


@pytest.mark.usefixtures("prefect_server")
def test_the_workers_of_a_flows_own_task_runner_are_held_to_them_too(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "libraries_of", lambda build: libraries_of(build) | {"regex": "0.1"})
    with pytest.raises(InputError, match=r"has regex \S+, and this run has 0.1"):
        prepare.with_options(task_runner=ThreadPoolTaskRunner(1))(write_recipe(tmp_path, project(tmp_path)))
