"""Two Dask worker processes over an S3 server give the bytes of threads on a local disk."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.operators.fasttext.trained import lid
from tests.support.building import build, write_recipe
from tests.support.corpora import many_parts, shard_bytes, small_parts
from tests.support.curating import page, prose, response
from tests.support.projects import project, released
from tests.support.running import (
    COMMAND,
    environment,
    eventually,
    free_port,
    processes_using,
    result,
    tokenmill,
    without_server,
)
from tests.support.serving import S3, Dask, Service

pytestmark = pytest.mark.services

PARTS = 12


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="module")
def dask(tmp_path_factory, s3):
    with Dask(tmp_path_factory.mktemp("dask")) as cluster:
        for name in ("first", "second"):
            cluster.worker(name, env=environment(**s3.variables))
        yield cluster


@pytest.fixture(scope="module")
def clean(tmp_path_factory, s3):
    """The shards of a build on threads and a local disk, whose source is also put in the bucket."""
    folder = tmp_path_factory.mktemp("clean")
    build(folder, many_parts(folder, "wiki", PARTS))
    s3.filesystem().put_file(folder / "wiki-raw/000.jsonl", "data/raw/000.jsonl")
    return shard_bytes(folder / "wiki")


def on_s3(folder, name, dask):
    """The command that builds `s3://data/<name>` on the cluster."""
    recipe = many_parts(folder, "wiki", PARTS, output=f"s3://data/{name}", sources=[{"path": "s3://data/raw"}])
    return ["run", recipe, "--cluster", dask.address, "--store", f"s3://data/{name}-store", "--json"]


def shards_on_s3(s3, name):
    manifest = json.loads(s3.filesystem().cat_file(f"data/{name}/manifest.json"))
    files = [next(iter(shard["files"]["npy"].values())) for shard in manifest["splits"]["train"]["shards"]]
    return [s3.filesystem().cat_file(f"data/{name}/{file['path']}") for file in files]


def under_way(s3, name):
    eventually(lambda: len(s3.filesystem().find(f"data/{name}-store/receipts")) > PARTS + 10, 120)


def test_dask_over_s3_gives_the_same_bytes_and_loaders_read_from_there(prefect_server, s3, dask, clean, tmp_path):
    env = environment(**s3.variables, TOKENMILL_HOME=tmp_path / "home")
    built = result(tokenmill(*on_s3(tmp_path, "plain", dask), env=env))
    assert shards_on_s3(s3, "plain") == clean
    (run,) = prefect_server.flow_runs(limit=1)
    steps = sum(counts["ran"] + counts["cached"] for counts in built["steps"].values())
    eventually(lambda: prefect_server.post("/task_runs/count", flow_runs={"id": {"any_": [run["id"]]}}) == steps + 2)

    again = result(tokenmill(*on_s3(tmp_path, "plain", dask), env=env))
    assert (again["release"], sum(counts["ran"] for counts in again["steps"].values())) == (built["release"], 0)

    read = "import tokenmill; print(sum(b['length'].sum() for b in tokenmill.open('s3://data/plain').batches(8)))"
    assert int(subprocess.check_output([sys.executable, "-c", read], env=env)) == built["tokens"]["written"]
    assert {path.read_bytes() for path in (tmp_path / "home/cache").glob("*/*.npy")} >= set(clean)
    tokenmill("verify", "s3://data/plain", env=env)
    assert s3.secret not in json.dumps([run, prefect_server.artifacts(run["id"])])


def test_a_killed_dask_worker_costs_only_time(prefect_server, s3, dask, clean, tmp_path):
    env = environment(**s3.variables)
    victim = dask.worker("victim", "--nthreads", 2, env=env)
    with Service([COMMAND, *on_s3(tmp_path, "killed", dask)], tmp_path / "log", env=env) as run:
        under_way(s3, "killed")
        victim.kill()
        assert run.process.poll() is None
        assert run.process.wait(300) == 0, run.output()
    assert shards_on_s3(s3, "killed") == clean


def test_storage_that_is_down_for_ten_seconds_costs_only_time(prefect_server, s3, dask, clean, tmp_path):
    with Service([COMMAND, *on_s3(tmp_path, "outage", dask)], tmp_path / "log", env=environment(**s3.variables)) as run:
        under_way(s3, "outage")
        s3.stop()
        try:
            time.sleep(10)
            assert run.process.poll() is None
        finally:
            s3.start()
        assert run.process.wait(300) == 0, run.output()
    assert shards_on_s3(s3, "outage") == clean


def test_a_local_cluster_gives_the_same_bytes_and_leaves_no_process(clean, tmp_path):
    env = without_server(tmp_path / "home")
    tokenmill("run", many_parts(tmp_path, "wiki", PARTS), "--cluster", "local", "--workers", 2, env=env)
    assert shard_bytes(tmp_path / "wiki") == clean
    eventually(lambda: not processes_using(tmp_path / "home"), 10)


def test_unfit_workers_are_reported_before_any_work(prefect_server, s3, tmp_path):
    for name in ("tokenmill", "pycld2"):
        (other := Path(tmp_path, name, f"{name}-0.0.7.dist-info")).mkdir(parents=True)
        (other / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.0.7\n")
    unfit = {
        "has tokenmill 0.0.7": environment(**s3.variables, PYTHONPATH=tmp_path / "tokenmill"),
        "has pycld2 0.0.7": environment(**s3.variables, PYTHONPATH=tmp_path / "pycld2"),
        "cannot see the store": environment(**s3.variables | {"AWS_SECRET_ACCESS_KEY": "wrong"}),
    }
    with Dask(tmp_path) as cluster:
        command = ["run", small_parts(tmp_path), "--cluster", cluster.address, "--store", "s3://data/unfit"]
        command += ["--set", "process=[{kind: language, in: [en]}]"]
        impatient = environment(**s3.variables, TOKENMILL_WORKER_WAIT=1)
        assert "has had no worker for 1 seconds" in tokenmill(*command, env=impatient, status=1).stderr
        for index, (message, env) in enumerate(unfit.items()):
            with cluster.worker(f"unfit-{index}", env=env):
                assert message in tokenmill(*command, env=environment(**s3.variables), status=2).stderr
    assert set(s3.filesystem().find("data/unfit")) <= {"data/unfit"}, "only the folder of a lease that was given back"


@pytest.mark.parametrize("option", ["--output", "--store"])
def test_a_missing_bucket_is_named(s3, tmp_path, option):
    env = without_server(tmp_path / "home", **s3.variables)
    refused = tokenmill("run", small_parts(tmp_path), option, "s3://absent/wiki", env=env, status=2, timeout=30)
    assert refused.stderr.startswith("tokenmill: s3://absent/wiki")
    assert "there is no bucket 'absent'" in refused.stderr
    assert not processes_using(tmp_path / "home")


def test_an_unreachable_cluster_is_named(prefect_server, tmp_path):
    address = f"tcp://127.0.0.1:{free_port()}"
    refused = tokenmill("run", small_parts(tmp_path), "--cluster", address, status=1, timeout=30)
    assert refused.stderr.startswith(f"tokenmill: Cannot reach the Dask cluster at {address}")
    assert len(refused.stderr.splitlines()) == 1


def test_the_operators_of_published_recipes_give_the_same_on_dask_and_in_groups(
    prefect_server, dask, tmp_path, make_large
):
    for file in range(3):
        texts = {number: f"{prose(number, 12)}\n{prose(number % 4 + 99, 5)}" for number in range(file, 24, 3)}
        pages = (response(page(text).encode(), url=f"https://site{number}.test/") for number, text in texts.items())
        (tmp_path / f"{file}.warc").write_bytes(b"".join(pages))
    (tmp_path / "blocked.txt").write_text("site5.test\n")
    process = [
        {"kind": "block", "domains": "blocked.txt"},
        {"kind": "language", "model": str(lid())},
        {"kind": "gopher_quality", "languages": {"de": {"stop_words": ["der", "die"]}}},
        "span_dedup",
        {"kind": "where", "column": "language.score", "top": 0.5, "by": "language"},
    ]
    sources = [{"path": "*.warc", "extractor": "trafilatura"}]
    recipe = project(tmp_path, files=0, sources=sources, process=process, part_size=5000, carry=["url", "language"])
    done = result(tokenmill("run", write_recipe(tmp_path, recipe), "--cluster", dask.address, "--json"))
    assert done["records"]["dropped"] == {"block.domain": 1, "where": 11}
    make_large()
    build(tmp_path, recipe, "output=grouped")
    assert released(tmp_path / "grouped") == released(tmp_path / "out")
