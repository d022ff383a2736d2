"""The tasks in flows of other people's making."""

import runpy
from pathlib import Path

import pytest
from prefect import flow

import tokenmill
from tests.support.building import build, write_jsonl, write_recipe
from tests.support.projects import dropped_in, project, ran, released, texts_in, whole_release
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.gc import collect
from tokenmill.tasks.build import open_build
from tokenmill.tasks.encode import encode
from tokenmill.tasks.load import cut, load
from tokenmill.tasks.process import process
from tokenmill.tasks.publish import publish
from tokenmill.tasks.report import report
from tokenmill.tasks.tokenizer import tokenizer
from tokenmill.tasks.window import window
from tokenmill.tasks.write import write

EXAMPLE = Path(__file__).parents[2] / "examples/own_flow.py"


def test_the_example_changes_and_drops_records_and_is_cached_like_any_build(prefect_server, tmp_path):
    recipe = write_recipe(tmp_path, project(tmp_path, files=0, layout={"kind": "records"}, clean={"dedup": True}))
    write_jsonl(tmp_path / "raw/a.jsonl", ["  one ", "TWO", "three", "three"])
    prepare_tidily = runpy.run_path(str(EXAMPLE))["prepare_tidily"]
    first = prepare_tidily(str(recipe))
    assert first["records"] == {"read": 4, "kept": 2, "dropped": {"duplicate": 1, "shouting": 1}}
    assert texts_in(tmp_path / "out") == ["one", "three"]
    assert dropped_in(tmp_path / "out")[0] == {"file": "raw/a.jsonl", "line": 2, "reason": "shouting"}

    tasks = prefect_server.ended_task_runs(prefect_server.flow_runs(limit=1)[0]["id"])
    stages = {task["id"]: task["name"].replace("-", " ").split()[0] for task in tasks}
    reads = {
        stages[task["id"]]: {stages[i["id"]] for given in task["task_inputs"].values() for i in given} for task in tasks
    }
    assert (reads["tidy"], reads["encode"]) == ({"process"}, {"tidy", "tokenizer"})
    assert "publish" in reads["report"]

    collect(Folder.at(str(tmp_path / "out")), 1)
    second = prepare_tidily(str(recipe))
    assert (ran(second), second["release"]) == ({}, whole_release(tmp_path / "out"))
    assert second["steps"].keys() == first["steps"].keys()


def test_the_funnel_gives_a_flows_own_reason(prefect_server, tmp_path):
    recipe = write_recipe(tmp_path, project(tmp_path, files=0, layout={"kind": "records"}, process=["dedup"]))
    write_jsonl(tmp_path / "raw/a.jsonl", ["one", "TWO"])
    runpy.run_path(str(EXAMPLE))["prepare_tidily"](str(recipe))
    funnel = (tmp_path / "out/report.html").read_text().partition('id="funnel"')[2].partition("</section>")[0]
    assert "shouting" in funnel
    assert "not_taken" not in funnel


def test_tasks_submitted_part_by_part_give_the_release_that_prepare_does(prefect_server, tmp_path):
    recipe = project(tmp_path, tokenizer={"kind": "bpe", "vocab_size": 280}, splits={"dev": 0.2})

    @flow
    def by_part(path):
        with open_build(path) as opened:
            loaded = [load.submit(opened, [one]) for one in cut(opened)]
            parts = process(opened, [part for future in loaded for part in future.result()])
            vocabulary = tokenizer(opened, parts)
            encoded = [encode.submit(opened, [part], vocabulary) for part in reversed(parts)]
            written = [write.submit(opened, window.submit(opened, future)) for future in encoded]
            return report(opened, publish(opened, [part for future in written for part in future.result()]))

    ours, theirs = build(tmp_path, recipe), by_part(str(write_recipe(tmp_path, recipe | {"output": "mine"})))
    assert (theirs["release"], theirs["steps"]) == (ours["release"], ours["steps"])
    assert released(tmp_path / "mine") == released(tmp_path / "out")


def encoded(opened, parts):
    return encode.fn(opened, parts, tokenizer.fn(opened, parts))


def written(opened, parts):
    return write.fn(opened, window.fn(opened, encoded(opened, process.fn(opened, parts))))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, parts: publish.fn(b, written(b, parts)[1:]), "needs every part that was loaded"),
        (lambda b, parts: publish.fn(b, written(b, parts) * 2), "needs every part that was loaded"),
        (lambda b, parts: publish.fn(b, parts), "has not been through the task write"),
        (lambda b, parts: process.fn(b, parts[:1]), "needs every part that was loaded"),
        (lambda b, parts: process.fn(b, process.fn(b, parts)), "Call process once"),
        (lambda b, parts: window.fn(b, encoded(b, parts)), "has not been through the task process"),
        (lambda b, parts: window.fn(b, process.fn(b, parts)), "has not been through the task encode"),
        (lambda b, parts: write.fn(b, encoded(b, parts)), "has not been through the task window"),
        (lambda b, parts: encoded(b, parts)[0].with_texts("text", ["x"] * 20), "before the task encode"),
        (lambda b, parts: written(b, parts)[0].drop("late", [True] * 20), "before the task window"),
        (lambda b, parts: parts[0].with_texts("text", ["x"]), "1 texts for 20 records"),
        (lambda b, parts: parts[0].drop("some", [True]), "1 marks for 20 records"),
        (lambda b, parts: parts[0].texts("body"), "there is no text 'body'"),
    ],
)
def test_a_flow_that_would_lose_data_unseen_is_refused(tmp_path, mistake, message):
    with open_build(write_recipe(tmp_path, project(tmp_path, clean={"dedup": True}))) as opened:
        parts = load.fn(opened, cut.fn(opened))
        with pytest.raises(tokenmill.InputError, match=message):
            mistake(opened, parts)
    assert not (tmp_path / "out/manifest.json").exists()


def test_sizes_give_the_release_that_prepare_does(tmp_path):
    keys = {"sources": [{"path": "raw", "take": {"tokens": 400}}], "splits": {"val": {"tokens": 100}}}
    recipe = project(tmp_path, tokenizer={"kind": "bpe", "vocab_size": 280}, split_by="text", **keys)
    ours = build(tmp_path, recipe)
    with open_build(write_recipe(tmp_path, recipe | {"output": "mine"})) as opened:
        parts = written(opened, load.fn(opened, cut.fn(opened)))
        assert publish.fn(opened, parts).manifest.release == ours["release"]
