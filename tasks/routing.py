"""The one place that decides where a step that wants a GPU runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from prefect.task_runners import TaskRunner

from tokenmill.errors import TokenmillError
from tokenmill.operators import models
from tokenmill.service.pools import GPU_POOL
from tokenmill.steps.job import Job
from tokenmill.tasks.children import START_A_WORKER, Children, online_workers
from tokenmill.tasks.places import Place, Tasks

if TYPE_CHECKING:
    from tokenmill.service.cluster import Cluster


@contextmanager
def model_place(
    job: Job, device: str, own: TaskRunner[Any], cluster: "Cluster | None", say: Callable[[str], None]
) -> Iterator[Place]:
    """`own` is a thread apart from the other steps' threads, so that those never queue behind a model."""
    on_cpu = cluster or Tasks(own, job.store)
    if device == "cpu":
        say("Model steps run on the CPU.")
        yield on_cpu
    elif models.local_gpu():
        say("Model steps run on this machine's GPU.")
        yield Tasks(own, job.store, gpu=True)
    elif cluster and cluster.on_gpus().threads():
        say("Model steps run on the Dask workers that have a GPU.")
        yield cluster.on_gpus()
    elif workers := online_workers():
        say(f"Model steps run on the pool {GPU_POOL}, which has {workers} worker{'s' * (workers > 1)} online.")
        children = Children(job.store, on_cpu, job.runtime.patience, device == "auto", say)
        yield children
        children.finish()
    elif device == "auto":
        say("Model steps run on the CPU: there is no GPU here, and no GPU worker is online.")
        yield on_cpu
    else:
        on_dask = ", or a Dask worker with --resources GPU=1" if cluster else ""
        raise TokenmillError(
            f"The device is gpu, but there is no GPU here and no GPU worker is online. {START_A_WORKER}{on_dask}"
        )
