"""Which worker runs which step: real workers on two pools, the GPU ones told to compute on their CPU."""

import signal
from contextlib import contextmanager

import pytest
from prefect.settings import temporary_settings

from tests.operators.models import tiny
from tests.support.corpora import many_parts, shard_bytes, small_parts
from tests.support.running import COMMAND, eventually, result, tokenmill
from tests.support.serving import Dask, Serve, Service
from tokenmill.flows import prepare
from tokenmill.operators import models
from tokenmill.service import children

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routing")
    tiny.causal(folder / "model")
    with Serve(folder, small_parts(folder), CUDA_VISIBLE_DEVICES="") as started:
        yield started


def scored(serve, name, parts=4):
    annotate = {"ppl": {"kind": "perplexity", "model": "model"}}
    return str(many_parts(serve.folder, name, parts, annotate=annotate))


@contextmanager
def gpu_worker(serve, name):
    command = [COMMAND, "worker", "--pool", "tokenmill-gpu", "--device", "cpu", "--name", name]
    workers = "/work_pools/tokenmill-gpu/workers"
    with Service(command, serve.folder / f"{name}.log", env=serve.env) as worker:
        eventually(lambda: name in [found["name"] for found in serve.api.post(f"{workers}/filter")], 120, 0.5)
        yield worker
    serve.api.http.delete(f"{workers}/{name}").raise_for_status()


def children_of(api, run):
    return api.flow_runs(flow_runs={"parent_flow_run_id": {"any_": [run]}})


def model_steps(api, run, state="Completed"):
    named = {"name": {"like_": "annotate ppl"}, "state": {"name": {"any_": [state]}}}
    return api.post("/task_runs/count", flow_runs={"id": {"any_": [run]}}, task_runs=named)


def test_with_no_gpu_anywhere_gpu_refuses_and_auto_says_that_it_takes_the_cpu(serve):
    recipe = scored(serve, "alone")
    refused = tokenmill("run", recipe, "--device", "gpu", env=serve.env, status=1)
    assert "tokenmill worker --pool tokenmill-gpu" in refused.stderr
    assert not (serve.folder / "alone/.store").exists()
    assert "Model steps run on the CPU" in tokenmill("run", recipe, env=serve.env).stdout
    assert "--device cpu" in tokenmill("worker", "--pool", "tokenmill-gpu", env=serve.env, status=2).stderr


def test_only_model_steps_go_to_gpu_workers_and_each_gets_a_child(serve):
    api, recipe = serve.api, scored(serve, "routed", parts=8)
    with gpu_worker(serve, "gpu-a"), gpu_worker(serve, "gpu-b"):
        parent = api.completed(api.start("wiki", recipe=recipe, device="gpu"), 240)
        children = children_of(api, parent["id"])
        assert parent["labels"]["prefect.work-pool.name"] == "tokenmill-cpu"
        assert sorted(child["labels"]["prefect.worker.name"] for child in children) == ["gpu-a", "gpu-b"]
        assert {child["state_name"] for child in children} == {"Completed"}
        parts = sum(task["name"].startswith("encode ") for task in api.ended_task_runs(parent["id"]))
        eventually(lambda: sum(model_steps(api, child["id"]) for child in children) == parts)
        assert sum(len(api.task_runs(child["id"])) for child in children) == parts
        assert model_steps(api, parent["id"]) == 0

        again = result(tokenmill("run", recipe, "--set", "annotate.ppl.max=1e9", "--json", env=serve.env))
        assert again["steps"]["annotate"] == {"ran": 0, "cached": parts}
        at_home = result(tokenmill("run", scored(serve, "home", 8), "--device", "cpu", "--json", env=serve.env))
        assert at_home["steps"]["annotate"]["ran"] == parts
        assert len(api.runs_of("tokenmill-gpu", "annotate")) == 2
    assert shard_bytes(serve.folder / "home") == shard_bytes(serve.folder / "routed")


def test_a_killed_gpu_workers_parts_are_done_by_another_and_finished_ones_are_kept(serve):
    api = serve.api
    with gpu_worker(serve, "doomed") as doomed:
        run = api.start("wiki", recipe=scored(serve, "killed", parts=150), device="gpu")
        (first,) = eventually(lambda: children_of(api, run), 120)
        eventually(lambda: model_steps(api, first["id"]), 120)
        doomed.kill()
    with gpu_worker(serve, "heir"):
        api.completed(run, 300)
    second, first = children_of(api, run)
    assert (first["state_name"], second["labels"]["prefect.worker.name"]) == ("Crashed", "heir")
    assert int(second["name"].split()[0]) <= int(first["name"].split()[0]) - model_steps(api, first["id"])


def test_a_child_that_nobody_picks_up_has_a_deadline_and_cpu_work_goes_on_meanwhile(serve):
    recipe, env = scored(serve, "late"), serve.env | {"TOKENMILL_WORKER_WAIT": "2"}
    with gpu_worker(serve, "online"):
        serve.api.http.patch("/work_pools/tokenmill-gpu", json={"is_paused": True}).raise_for_status()
        try:
            refused = tokenmill("run", recipe, "--device", "gpu", env=env, status=1)
            fallen_back = tokenmill("run", recipe, "--json", env=env)
        finally:
            serve.api.http.patch("/work_pools/tokenmill-gpu", json={"is_paused": False})
    assert "took the model steps within 2 seconds" in refused.stderr
    assert "They run on the CPU instead" in fallen_back.stderr
    assert result(fallen_back)["steps"]["encode"]["ran"] == 0
    assert [child["state_name"] for child in serve.api.runs_of("tokenmill-gpu", "annotate")[:2]] == ["Cancelled"] * 2


def test_cancelling_the_parent_cancels_its_children(serve):
    api = serve.api
    with gpu_worker(serve, "cancelled") as worker:
        run = api.start("wiki", recipe=scored(serve, "cancelled", parts=150), device="gpu")
        (child,) = eventually(lambda: children_of(api, run), 120)
        api.reaches(child["id"], "RUNNING")
        api.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
        for ended in (run, child["id"]):
            assert api.reaches(ended, "CANCELLED", "COMPLETED", "FAILED", "CRASHED")["state_type"] == "CANCELLED"
        eventually(lambda: len(worker.family()) == 2)
        worker.process.send_signal(signal.SIGTERM)
        assert worker.process.wait(30) == 0


def test_under_dask_model_steps_ask_for_the_gpu_resource(serve, tmp_path):
    with Dask(tmp_path) as cluster:
        plain = cluster.worker("plain", env=serve.env)
        command = ["run", scored(serve, "dask"), "--cluster", cluster.address, "--device", "gpu", "--json"]
        assert "--resources GPU=1" in tokenmill(*command, env=serve.env, status=1).stderr
        gpu = cluster.worker("gpu", "--resources", "GPU=1", env=serve.env | {"TOKENMILL_GPU_DEVICE": "cpu"})
        parts = result(tokenmill(*command, env=serve.env))["steps"]["annotate"]["ran"]
        assert (gpu.output().count("Task run 'annotate"), plain.output().count("Task run 'annotate")) == (parts, 0)
        assert "Task run '" in plain.output()


def test_online_gpu_workers_come_before_this_machines_gpu_which_stands_in_for_them(serve, monkeypatch):
    monkeypatch.setattr(models, "local_gpu", lambda: True)
    monkeypatch.setenv("TOKENMILL_GPU_DEVICE", "cpu")
    with (
        gpu_worker(serve, "first"),
        temporary_settings({"api.url": serve.api.url, "api.auth_string": serve.api.password}),
    ):
        assert prepare(scored(serve, "pooled", 2))["notes"][0].startswith("Model steps run on the pool")
        monkeypatch.setattr(children, "version", lambda _: "0")  # which the worker refuses
        assert "the GPU of this machine instead" in prepare(scored(serve, "refused", 2), device="gpu")["notes"][1]
