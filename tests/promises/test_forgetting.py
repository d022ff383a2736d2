"""`forget` through the real command: no byte is left, and a kill at any point is survived."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.building import build, write_jsonl, write_recipe
from tests.support.curating import prose
from tests.support.forgetting import decoded, files_with, forget
from tests.support.projects import project, released, sentences, whole_release
from tests.support.running import environment, in_process, result, tokenmill, without_server
from tests.support.serving import Serve

pytestmark = pytest.mark.services

MARKS = ["Zebulon Quirk", "Xanthippe Voss", "Ysolde Krake", "quirk.example"]
FORGET = ("forget", "recipe.yaml", "--text-file", "text", "--domain", "quirk.example", "b.jsonl:1", "--yes", "--json")


def plant(folder):
    """A kept record, a dropped one and one of a domain, each with a mark. The report quotes them all."""
    process = [{"kind": "length", "max": 900}, "near_dedup"]
    keys = {"carry": ["url"], "documents": "parquet", "formats": ["npy", "parquet", "tfrecord"], "process": process}
    recipe = project(folder, files=0, layout={"kind": "pack", "length": 1024}, **keys)
    page = {"text": f"{MARKS[2]} wrote this.", "url": "https://www.quirk.example/a"}
    write_jsonl(folder / "raw/a.jsonl", [f"{MARKS[0]}\n{prose(1)}", page, *sentences(8), f"{MARKS[0]}!\n{prose(1)}"])
    write_jsonl(folder / "raw/b.jsonl", [f"{MARKS[1]}\n{prose(2, 20)}", {"text": "kept", "url": "https://b.example"}])
    (folder / "text").write_text(f"{MARKS[0]}\n")
    write_recipe(folder, recipe)


def assert_gone(*folders):
    for mark in MARKS:
        assert files_with(mark, *folders) == []
        assert mark not in decoded(folders[0])


def check(folder, home, env):
    plant(folder)
    first = result(tokenmill("run", "recipe.yaml", "--json", "--set", "layout.length=2048", cwd=folder, env=env))
    second = result(tokenmill("run", "recipe.yaml", "--json", cwd=folder, env=env))
    assert all(files_with(mark, folder / "out") for mark in MARKS)
    assert all(files_with(mark, home) for mark in MARKS[:2])
    receipt = result(tokenmill(*FORGET, cwd=folder, env=env))
    assert receipt["records"] == 4
    assert receipt["releases_removed"] == sorted([first["release"], second["release"]])
    assert (receipt["release"], receipt["left"]) == (whole_release(folder / "out"), [])
    assert not any("server" in place for place in receipt["out_of_reach"])
    assert_gone(folder / "out", home)


def test_no_byte_is_left_in_the_output_the_store_or_the_history(tmp_path):
    check(tmp_path, tmp_path / "home", without_server(tmp_path / "home"))
    printed = tokenmill(*FORGET[:-1], cwd=tmp_path, env=without_server(tmp_path / "home")).stdout
    assert all(part in printed for part in ("found      nothing", "the sources", "exports", "caches", "vocabulary"))


def test_nor_in_the_events_of_a_running_server(tmp_path):
    with Serve(tmp_path, "--no-workers") as serve:
        check(tmp_path, serve.home, without_server(serve.home))
        assert serve.api.post("/artifacts/filter")
    assert_gone(tmp_path / "out", serve.home)


def test_on_another_server_only_this_datasets_artifacts_go_and_the_receipt_says_what_stays(prefect_server, tmp_path):
    for folder in (tmp_path / "a", tmp_path / "b"):
        plant(folder)
        in_process("run", "recipe.yaml", cwd=folder)

    def quoting():
        found = prefect_server.post("/artifacts/filter", artifacts={"key": {"like_": "out-"}}, sort="CREATED_DESC")
        return [one for one in found if MARKS[0] in json.dumps(one)]

    before = len(quoting())
    receipt = result(tokenmill(*FORGET, cwd=tmp_path / "a", env=environment(TOKENMILL_HOME=tmp_path / "home")))
    assert len(quoting()) == before / 2 > 0
    assert "events" in receipt["out_of_reach"][-1]


def test_killed_at_any_point_it_leaves_a_dataset_and_a_second_run_finishes(prefect_server, tmp_path):
    """The points are the list, the build's first and last files, the swap, and deletions from the first to the last."""
    plant(start := tmp_path / "start")
    build(start, start / "recipe.yaml", "layout.length=2048")
    before = build(start, start / "recipe.yaml")["release"]

    def killed_at(point, **more):
        folder = shutil.copytree(start, tmp_path / str(point), symlinks=True)
        faults = {"FAULT_FOLDER": folder / "out", "FAULT_AT": point, "FAULT_DELETIONS": 1, **more}
        env = environment(PYTHONPATH=Path(__file__).with_name("injected"), TOKENMILL_HOME=tmp_path / "home", **faults)
        tokenmill(*FORGET, "--workers", 1, cwd=folder, env=env, status=-signal.SIGKILL if point else 0)
        return folder

    clean = killed_at(0, FAULT_LOG=tmp_path / "log")
    points = (tmp_path / "log").read_text().splitlines()
    listed = next(n for n, path in enumerate(points, 1) if path.startswith("forgotten/") and ".partial" not in path)
    swapped, gone = points.index("current") + 1, points.index(f"releases/{before}/manifest.json") + 1
    for point in (listed, listed + 9, swapped, swapped + 1, gone, gone + 3, (gone + len(points)) // 2, len(points) - 2):
        folder = killed_at(point)
        assert whole_release(folder / "out") in (before, whole_release(clean / "out"))
        forget(folder, "b.jsonl:1", text=MARKS[0], domains=["quirk.example"])
        assert released(folder / "out") == released(clean / "out")
        assert len(list((folder / "out/forgotten").glob("*.v1"))) == 1
        assert_gone(folder / "out")
