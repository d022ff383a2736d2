"""Tasks that come to nothing because of their Dask worker. The workers are threads of this process."""

import logging
import threading
import time
from dataclasses import dataclass, field, replace

import dask.config
import distributed
import pytest
from prefect import flow

from tests.support.building import build_of
from tests.support.projects import project
from tokenmill.core.errors import InputError, TokenmillError, TransientError
from tokenmill.engine.job import Job
from tokenmill.service import cluster, task_runs
from tokenmill.service.preflight import Needs

pytestmark = pytest.mark.services

WORKERS = range(4)
UNSEEN = "cannot see the store."


@dataclass
class Faults:
    """What the workers meet. So many jobs end in `deaths`, and so many checks of a worker in `blips`."""

    deaths: int = 0
    blips: int = 0
    without_storage: set[int] = field(default_factory=set)
    attempts: int = 0


faults, this_thread = Faults(), threading.local()


def work(run, number):
    worker = this_thread.worker
    faults.attempts += 1
    if faults.deaths:
        faults.deaths -= 1
        worker.loop.add_callback(worker.batched_stream.comm.abort)  # without a goodbye
        while worker.status.name == "running":
            time.sleep(0.01)
    if worker.name in faults.without_storage:
        raise TransientError("Storage or the network failed.")
    return [number]


def obstacle(needs, dask_worker=None):
    if dask_worker and faults.blips:
        faults.blips -= 1
        return UNSEEN
    return UNSEEN if dask_worker and dask_worker.name in faults.without_storage else None


@pytest.fixture
def local(monkeypatch):
    """A cluster that gives up on a task at its first death."""
    vars(faults).update(vars(Faults()))
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(n_workers=len(WORKERS), threads_per_worker=1, processes=False, **options) as local,
    ):
        for worker in local.workers.values():
            worker.executor.submit(setattr, this_thread, "worker", worker).result()
        yield local


@pytest.fixture
def run_jobs(prefect_server, local, tmp_path, monkeypatch):
    """Runs so many jobs, and gives their numbers. The faults that it is given begin once the workers are checked."""
    monkeypatch.setattr(Needs, "obstacle", obstacle)
    monkeypatch.setattr(task_runs, "RETRY_DELAYS", (0,))
    monkeypatch.setattr(cluster, "_CHECK_SECONDS", 0.2)
    build = build_of(tmp_path, project(tmp_path, files=1))
    build = replace(build, runtime=replace(build.runtime, cluster=local.scheduler_address, patience=1))

    @flow
    def run_jobs(count, later=None):
        with cluster.connect(build, print) as executor:
            vars(faults).update(later or {})
            jobs = [
                Job(stage="mishap", label="", work=work, arguments=(n,), item_type=int, run_id="") for n in range(count)
            ]
            groups = [pending().groups[0] for pending in executor.submit(jobs, build.store)]
            return [number for group in groups for number in group.items(build.store)]

    return run_jobs


def test_a_task_that_dask_has_given_up_on_is_sent_again(run_jobs):
    assert run_jobs(1, {"deaths": 2}) == [0]


def test_a_task_that_kills_every_worker_is_not_sent_for_ever(run_jobs):
    with pytest.raises(TokenmillError, match="Several Dask workers died on the same step"):
        run_jobs(1, {"deaths": 99})
    assert faults.attempts == 3


def test_the_tasks_of_workers_that_lose_the_storage_go_to_the_others(run_jobs):
    assert run_jobs(12, {"without_storage": set(WORKERS[1:])}) == list(range(12))
    assert faults.attempts > 12


def test_storage_that_every_worker_has_lost_fails_the_build_after_one_series_of_retries(run_jobs):
    with pytest.raises(TokenmillError, match="Storage or the network failed") as error:
        run_jobs(1, {"without_storage": set(WORKERS)})
    assert (faults.attempts, type(error.value)) == (2, TokenmillError)


def test_a_worker_is_refused_only_if_it_stays_unfit(run_jobs):
    faults.blips = 1
    assert run_jobs(1) == [0]
    faults.without_storage = {2}
    with pytest.raises(InputError, match=UNSEEN):
        run_jobs(1)


def test_workers_that_dask_has_paused_are_not_waited_for_without_end(run_jobs, local):
    for worker in local.workers.values():
        worker.periodic_callbacks["memory_monitor"].stop()
        worker.loop.add_callback(setattr, worker, "status", distributed.Status.paused)
    while local.scheduler.running:
        time.sleep(0.01)
    with pytest.raises(TokenmillError, match="paused for want of memory"):
        run_jobs(1)
