"""`prepare` as other Prefect programs use it: its arguments, its options, and the name under which it is stored."""

import json
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from prefect import flow
from prefect.flows import load_flow_from_entrypoint
from prefect.task_runners import ProcessPoolTaskRunner, ThreadPoolTaskRunner

import tokenmill
from tests.support.corpora import shard_bytes, small_parts
from tests.support.running import eventually, without_server
from tokenmill.flows import prepare


def test_a_dict_builds_what_its_file_does(prefect_server, tmp_path, monkeypatch):
    path = small_parts(tmp_path)
    monkeypatch.chdir(tmp_path)
    keys = yaml.safe_load(path.read_text()) | {"output": tmp_path / "other"}
    assert prepare(keys, workers=1, store=tmp_path / "cache")["release"] == prepare(path)["release"]
    assert (tmp_path / "cache/receipts").is_dir()
    assert not (tmp_path / "other/.store").exists()
    stored = prefect_server.flow_runs(limit=2)[1]["parameters"]
    assert (stored["recipe"]["sources"], stored["workers"]) == ([{"path": "wiki-raw"}], 1)


def test_a_mistake_in_a_dict_is_bad_input(prefect_server, tmp_path):
    with pytest.raises(tokenmill.InputError, match=r"layuot.*Did you mean layout"):
        prepare({"output": str(tmp_path), "sources": "raw", "layuot": {}})


@pytest.fixture
def web(tmp_path):
    """The test's folder, on a web server."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_prefect_stores_no_credentials(prefect_server, tmp_path, web):
    small_parts(tmp_path)
    url = f"http://me:secret@{web}/wiki-raw/000.jsonl?token=secret"
    recipe = {"output": str(tmp_path / "out"), "sources": [url, url], "tokenizer": {"kind": "char"}}
    assert prepare(recipe, [f"sources.1={{path: '{url.replace('000', '001')}'}}"])["records"]["kept"] == 40
    run = prefect_server.flow_runs(limit=1)[0]
    stored = json.dumps([run, prefect_server.ended_task_runs(run["id"]), prefect_server.artifacts(run["id"])])
    assert f"{web}/wiki-raw/000.jsonl" in json.dumps(run["parameters"])
    assert "secret" not in stored


class Counting(ThreadPoolTaskRunner):
    submitted = []

    def submit(self, task, *arguments, **options):
        self.submitted.append(task.name)
        return super().submit(task, *arguments, **options)


def test_with_options_keeps_it_working_and_a_given_task_runner_is_used(prefect_server, tmp_path):
    changed = prepare.with_options(name="nightly", task_runner=Counting(max_workers=1)).with_options(retries=1)
    assert changed(small_parts(tmp_path))["records"]["kept"] == 60
    assert [Counting.submitted.count(stage) for stage in ("load", "encode", "window", "write")] == [3] * 4
    with pytest.raises(tokenmill.InputError, match="both a task runner and a cluster"):
        changed.with_options(retries=0)(small_parts(tmp_path), cluster="local")


@pytest.mark.services
@pytest.mark.parametrize("kind", ["processes", "dask"])
def test_other_task_runners_give_the_same_bytes(prefect_server, tmp_path, kind):
    from prefect_dask import DaskTaskRunner

    local = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    runner = DaskTaskRunner(cluster_kwargs=local) if kind == "dask" else ProcessPoolTaskRunner(max_workers=1)
    prepare(small_parts(tmp_path, "threads", clean={"dedup": True}))
    prepare.with_options(task_runner=runner)(small_parts(tmp_path, clean={"dedup": True}))
    assert shard_bytes(tmp_path / "wiki") == shard_bytes(tmp_path / "threads")
    run = prefect_server.flow_runs(limit=1)[0]["id"]
    eventually(lambda: any(task["name"].startswith("write ") for task in prefect_server.task_runs(run)))


@pytest.mark.slow
def test_with_options_still_needs_no_server(tmp_path):
    code = "from tokenmill.flows import prepare; print(prepare.with_options(name='mine')('wiki.yaml')['rows'])"
    small_parts(tmp_path, files=1)
    environment = without_server(tmp_path / "home")
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "train" in done.stdout, done.stderr
    assert (tmp_path / "home/prefect/prefect.db").exists()


def test_it_is_a_subflow_of_a_flow_that_calls_it(prefect_server, tmp_path):
    @flow
    def nightly():
        return prepare(small_parts(tmp_path, files=1))["records"]["kept"]

    assert nightly() == 20
    assert prefect_server.flow_runs(limit=1)[0]["parent_task_run_id"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "first",
    [
        "import tokenmill.flows.prepare",
        "from tokenmill.flows.prepare import pipeline",
        "import tokenmill.flows.tokenizer",
    ],
)
def test_the_name_that_deployments_store_is_the_flow_however_it_was_imported(first):
    code = f"{first}; import prefect, tokenmill.flows; assert isinstance(tokenmill.flows.prepare, prefect.Flow)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("entrypoint", ["tokenmill.flows.prepare", "tokenmill.flows.annotating.annotate"])
def test_the_entrypoints_of_stored_deployments_load(entrypoint):
    assert load_flow_from_entrypoint(entrypoint).name == entrypoint.rpartition(".")[2]
