"""Builds that are large enough for groups, by the real command: killed, without their storage, and on Dask."""

import json
import sys
import time
from pathlib import Path

import distributed
import pytest
import s3fs

from tests.support.building import build, write_jsonl
from tests.support.projects import project, released, sentences
from tests.support.running import COMMAND, environment, eventually
from tests.support.serving import S3, Dask, Service
from tokenmill.core.storage.folder import Folder
from tokenmill.releases import gc, leases

pytestmark = pytest.mark.services

# Twenty parts or so, in three groups, with four buckets. A step of FAULT_STEP waits until FAULT_PAUSE is gone.
LARGE = """
import os, pathlib, sys, time, pytest
from tests.support.scaling import make_large
from tokenmill.cli.main import main
from tokenmill.engine import shuffle
from tokenmill.stages.load import Load

make_large(pytest.MonkeyPatch(), groups=3)
shuffle.KEYS_PER_TASK = 150
if "FAULT_STEP" in os.environ:
    kind, after = {"group": (Load, 10), "shuffle": (shuffle.Reduce, 2)}[os.environ["FAULT_STEP"]]
    run, done, pause = kind.run, [], pathlib.Path(os.environ["FAULT_PAUSE"])

    def pausing(step, store):
        done.append(step)
        if len(done) == after + 1:
            pause.touch()
            while pause.exists():
                time.sleep(0.05)
        return run(step, store)

    kind.run = pausing
sys.exit(main())
"""


def large(recipe, *options):
    return [sys.executable, "-c", LARGE, "run", recipe, "--workers", 1, "--json", *options]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """A recipe, and the result of a small build of it on a disk. A release's name stands for all of its bytes."""
    folder = tmp_path_factory.mktemp("clean")
    recipe = project(folder, files=2, records=200, part_size=2000, clean={"dedup": True}, splits={"dev": 0.05})
    write_jsonl(folder / "raw/copies.jsonl", sentences(30, 1))
    return folder / "recipe.yaml", build(folder, recipe)


@pytest.mark.parametrize("step", ["group", "shuffle"])
@pytest.mark.parametrize("fault", ["a kill", "no storage"])
def test_the_next_run_redoes_no_finished_part(prefect_server, s3, clean, tmp_path, step, fault):
    (recipe, expected), pause = clean, tmp_path / "pause"
    command, env = large(recipe, "--output", f"s3://data/{tmp_path.name}"), environment(**s3.variables)
    with Service(command, tmp_path / "log", env=env | {"FAULT_STEP": step, "FAULT_PAUSE": str(pause)}) as run:
        eventually(lambda: pause.exists() or run.process.poll() is not None, 180)
        assert pause.exists(), run.output()
        if fault == "no storage":
            s3.stop()
            pause.unlink()
            time.sleep(2)
    if fault == "no storage":
        s3.start()
    with Service(command, tmp_path / "again", env=env) as run:
        assert run.process.wait(300) == 0, run.output()
    again = json.loads(next(line for line in run.output().splitlines() if line.startswith("{")))
    assert again["release"] == expected["release"]
    assert again["steps"]["load"]["cached"] == (10 if step == "group" else expected["steps"]["load"]["ran"])
    assert again["steps"]["dedup"]["cached"] == (0 if step == "group" else 2)


def test_a_cluster_at_zero_is_waited_for_and_late_workers_are_fed_groups(prefect_server, tmp_path):
    recipe = project(tmp_path, files=1, records=2600, part_size=1000, clean={"dedup": True})
    parts = build(tmp_path, recipe | {"output": "threads"})["steps"]["load"]["ran"]
    assert parts > 200
    with Dask(tmp_path) as cluster:
        command = [COMMAND, "run", tmp_path / "recipe.yaml", "--output", tmp_path / "out", "--cluster", cluster.address]
        with Service(command, tmp_path / "log", env=environment()) as run:
            run.says("has no worker yet")
            for name in ("first", "second"):
                cluster.worker(name, env=environment())
            assert run.process.wait(400) == 0, run.output()
        with distributed.Client(cluster.address) as client:
            worked = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert released(tmp_path / "out") == released(tmp_path / "threads")
    assert len(worked) == 2
    assert min(worked.values()) > 0


def test_a_late_worker_that_is_unfit_is_named(prefect_server, clean, tmp_path):
    other = Path(tmp_path, "other", "tokenmill-0.0.7.dist-info")
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: tokenmill\nVersion: 0.0.7\n")
    with Dask(tmp_path) as cluster:
        command = [COMMAND, "run", clean[0], "--output", tmp_path / "out", "--cluster", cluster.address]
        with Service(command, tmp_path / "log", env=environment()) as run:
            run.says("has no worker yet")
            cluster.worker("late", env=environment(PYTHONPATH=other.parent))
            assert (run.process.wait(120), "has tokenmill 0.0.7" in run.output()) == (2, True)


def test_gc_leaves_all_alone_for_as_long_as_a_lease_is_renewed(s3, tmp_path, monkeypatch):
    for name, value in s3.variables.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    monkeypatch.setattr(gc, "_DAY", 0)
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.2)
    monkeypatch.setattr(leases, "LAPSE_SECONDS", 3)
    recipe, output = project(tmp_path, output="s3://data/leased"), Folder.at("s3://data/leased")
    for length in (16, 24):
        build(tmp_path, recipe, f"layout.length={length}")
    with leases.running(output):
        time.sleep(4)
        before = set(s3.filesystem().find("data/leased"))
        assert gc.collect(output, keep=1).postponed
        assert set(s3.filesystem().find("data/leased")) == before
    assert len(gc.collect(output, keep=1).removed) == 1
    s3fs.S3FileSystem.clear_instance_cache()
