"""Promise 4, with faults injected into processes of the real command."""

import json
import random
import resource
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.building import build, build_of, carry_out, write_jsonl, write_recipe
from tests.support.projects import flip, project, ran, released, sentences, whole_release
from tests.support.running import COMMAND, environment, eventually, in_process, result, tokenmill
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.store import Store
from tokenmill.flows.prepare import pipeline

pytestmark = [pytest.mark.services, pytest.mark.usefixtures("prefect_server")]

NEW_FILES = 4
RUN = ("run", "recipe.yaml", "--json", "--workers", "2")


class Scene:
    """A dataset with one release, whose sources have grown since, and what an undisturbed run makes of it."""

    def __init__(self, root):
        self.start, clean = root / "start", root / "clean"
        recipe = project(self.start, files=1, tokenizer={"kind": "word"}, clean={"dedup": True})
        self.before = build(self.start, recipe)["release"]
        for number in range(1, 1 + NEW_FILES):
            write_jsonl(self.start / f"raw/{number:03}.jsonl", [*sentences(400, number), *sentences(1, 0)])
        recipe |= {"tokenizer": {"kind": "word", "min_count": 2}}
        write_recipe(self.start, recipe)
        opened = build_of(self.copy(root / "counted"), recipe)
        journal = carry_out(opened, lambda run: pipeline(run, opened) and run.journal)
        self.bookkeeping = {outcome.key for outcome in journal.outcomes if not outcome.steps}
        log = root / "points"
        self.clean = result(tokenmill(*RUN, cwd=self.copy(clean), env=faulty(clean, 0, FAULT_LOG=log)))
        self.bytes = released(clean / "out")
        self.points = log.read_text().splitlines()
        self.publishing = next(n for n, path in enumerate(self.points, 1) if path.startswith("releases/"))

    def copy(self, folder):
        return shutil.copytree(self.start, folder, symlinks=True, dirs_exist_ok=True)

    def finished_steps(self, folder):
        """Of those that a summary counts, by stage."""
        store = Store(Folder.at(str(folder / "out/.store")), Folder.at(str(folder / "out")))
        return Counter(store.receipt(key).stage for key in receipts(folder) - receipts(self.start) - self.bookkeeping)

    def check_recovery(self, folder):
        """The last release is whole. The next run, on other workers, does just the rest, and gives the same bytes."""
        assert whole_release(folder / "out") in (self.before, self.clean["release"])
        left = Counter(ran(self.clean) | {"load": NEW_FILES}) - self.finished_steps(folder)
        left["load"] = max(left["load"], left["count"], left["encode"])  # those two read their files again
        again = result(in_process(*RUN, "--workers", 3, cwd=folder))
        assert ran(again) == +left
        assert again["release"] == whole_release(folder / "out") == self.clean["release"]
        assert released(folder / "out") == self.bytes
        in_process("gc", folder / "out")
        assert not partials(folder / "out")


_scenes = []


@pytest.fixture
def scene(tmp_path_factory, prefect_server):
    if not _scenes:
        _scenes.append(Scene(tmp_path_factory.mktemp("scene")))
    return _scenes[0]


def receipts(folder):
    return {path.name for path in (folder / "out/.store/receipts").glob("*/*/[0-9a-f]*")}


def partials(folder):
    return list(folder.rglob(".partial-*"))


def faulty(folder, point, **more):
    injected = Path(__file__).with_name("injected")
    return environment(PYTHONPATH=injected, FAULT_FOLDER=folder / "out", FAULT_AT=point, **more)


def kill_at(folder, point, **more):
    tokenmill(*RUN, cwd=folder, env=faulty(folder, point, **more), status=-signal.SIGKILL)


@contextmanager
def paused_at(folder, point):
    """A run of which one step is stuck until `resume` is called."""
    pause = folder / "paused"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env = faulty(folder, point, FAULT_PAUSE=pause)

    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen([COMMAND, *RUN], cwd=folder, env=env, preexec_fn=as_in_a_terminal, **pipes) as run:
        try:
            eventually(pause.exists, 120)
            yield run, pause.unlink
        finally:
            run.kill()


@pytest.mark.parametrize("seed", range(20))
def test_sigkill(scene, tmp_path, seed):
    """The points are spread over the steps, and six of the twenty over publishing, the swap of the link among them."""
    rng, last = random.Random(seed), len(scene.points)
    swap = scene.points.index("current") + 1
    if seed < 14:
        point = int(1 + (seed + rng.random()) * (scene.publishing - 1) / 14)
        kill_at(scene.copy(tmp_path), point)
    else:
        point = {14: swap, 15: swap + 1}.get(seed) or rng.randint(scene.publishing, last)
        # Steps that race to ship equal files write them once or twice, so these points count from publishing's first.
        kill_at(scene.copy(tmp_path), point - scene.publishing + 1, FAULT_FROM="releases/")
    assert whole_release(tmp_path / "out") == (scene.before if point <= swap else scene.clean["release"])
    scene.check_recovery(tmp_path)


def test_sigkill_twice_in_a_row(scene, tmp_path):
    kill_at(scene.copy(tmp_path), scene.publishing // 3)
    first = scene.finished_steps(tmp_path).total()
    kill_at(tmp_path, scene.publishing // 3)
    assert 0 < first < scene.finished_steps(tmp_path).total()
    scene.check_recovery(tmp_path)


def test_a_first_run_that_is_killed_leaves_nothing_that_loads(scene, tmp_path):
    shutil.rmtree(scene.copy(tmp_path) / "out")
    kill_at(tmp_path, scene.publishing - 10)
    assert list((tmp_path / "out/shards").iterdir())
    assert "no dataset here" in in_process("inspect", tmp_path / "out", status=2).stderr
    assert result(in_process(*RUN, cwd=tmp_path))["release"] == scene.clean["release"]


def test_ctrl_c_does_not_wait_for_a_running_step(scene, tmp_path):
    with paused_at(scene.copy(tmp_path), scene.publishing // 2) as (run, _):
        run.send_signal(signal.SIGINT)
        _, said = run.communicate(timeout=30)
    assert run.returncode == 130
    assert "interrupted" in said
    assert "Traceback" not in said
    scene.check_recovery(tmp_path)


def test_a_full_disk(scene, tmp_path):
    def no_room_for_large_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    done = tokenmill(*RUN, cwd=scene.copy(tmp_path), preexec_fn=no_room_for_large_files, status=1)
    assert "The disk is full" in done.stderr
    assert not partials(tmp_path / "out")
    scene.check_recovery(tmp_path)


def test_deleted_and_damaged_store_files(scene, tmp_path):
    kill_at(scene.copy(tmp_path), scene.publishing * 2 // 3)
    stored = sorted(path for path in (tmp_path / "out/.store").rglob("[0-9a-f]*") if path.is_file())
    for number, path in enumerate(random.Random(0).sample(stored, 16)):
        (flip if number % 2 else Path.unlink)(path)
    assert whole_release(tmp_path / "out") == scene.before
    assert result(tokenmill(*RUN, cwd=tmp_path))["release"] == whole_release(tmp_path / "out") == scene.clean["release"]
    assert released(tmp_path / "out") == scene.bytes


def test_two_runs_at_once(scene, tmp_path):
    with paused_at(scene.copy(tmp_path), 10) as (first, resume_first):
        second = subprocess.Popen([COMMAND, *RUN], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        with second:
            eventually(lambda: len(list((tmp_path / "out/.running").iterdir())) == 2 or second.poll() is not None)
            resume_first()
            printed = [run.communicate(timeout=120)[0] for run in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0)
    assert {json.loads(text)["release"] for text in printed} == {scene.clean["release"]}
    scene.check_recovery(tmp_path)


def test_gc_spares_what_a_running_build_has_written_or_found(scene, tmp_path):
    scene.copy(tmp_path)
    # Two more releases, so that gc would drop the steps that the build takes from the first.
    for text in ("another corpus", "and another"):
        write_jsonl(tmp_path / "other.jsonl", [text])
        build(tmp_path, tmp_path / "recipe.yaml", "sources=[other.jsonl]", "tokenizer={kind: char}")
    with paused_at(tmp_path, scene.publishing - 15) as (run, resume):
        collected = result(tokenmill("gc", "out", "--json", cwd=tmp_path))
        resume()
        printed, _ = run.communicate(timeout=120)
    assert len(collected["removed"]) == 2
    assert collected["files"] > 0
    assert json.loads(printed)["steps"] == scene.clean["steps"]
    assert whole_release(tmp_path / "out") == scene.clean["release"]
    assert ran(result(in_process(*RUN, cwd=tmp_path))) == {}
