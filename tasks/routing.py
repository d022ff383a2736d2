"""Where steps go: to an executor as task runs, or, if they want a GPU, wherever this module alone decides."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tokenmill.core.errors import TokenmillError
from tokenmill.core.storage.store import Store
from tokenmill.engine.performer import Done, Pending
from tokenmill.engine.step import R, Step
from tokenmill.operators import models
from tokenmill.service.children import START_A_WORKER, Children, Route, StandIn, online_workers
from tokenmill.service.executor import Executor, threads
from tokenmill.service.pools import GPU_POOL
from tokenmill.tasks.caching import step_task


@dataclass(frozen=True)
class TaskRoute:
    """The route that makes each step a task run. With `on_gpu`, it computes on the GPU of whoever runs it."""

    executor: Executor
    store: Store
    on_gpu: bool = False

    def submit(self, steps: Sequence[Step[R]]) -> list[Pending[Done[R]]]:
        shared = {"store": self.store, "on_gpu": self.on_gpu}
        return [self.executor.submit(step_task(s.stage), {"step": s, **shared}, {"step": s.after}) for s in steps]

    def cancel(self) -> None:
        self.executor.cancel()


@contextmanager
def model_route(
    device: str, usual: Executor, store: Store, patience: float, say: Callable[[str], None]
) -> Iterator[Route]:
    """`usual` runs the build's other tasks. On this machine a model gets a thread apart, so none queues behind it.

    GPU workers come before this machine's GPU: they may have all of its cards, and each takes one run at a time.
    """
    with threads(1) as own:
        on_cpu, gpu_workers = TaskRoute(own if usual.is_local else usual, store), usual.gpu_workers()

        def stand_in() -> StandIn | None:
            if models.local_gpu():
                return StandIn(TaskRoute(own, store, on_gpu=True), is_gpu=True)
            return StandIn(on_cpu, is_gpu=False) if device == "auto" else None

        if device == "cpu":
            say("Model steps run on the CPU.")
            yield on_cpu
        elif gpu_workers:
            say("Model steps run on the Dask workers that have a GPU.")
            yield TaskRoute(gpu_workers, store, on_gpu=True)
        elif workers := online_workers():
            say(f"Model steps run on the pool {GPU_POOL}, which has {workers} worker{'s' * (workers > 1)} online.")
            children = Children(store, on_cpu, patience, stand_in, say)
            yield children
            children.finish()
        elif models.local_gpu():
            say("Model steps run on this machine's GPU.")
            yield TaskRoute(own, store, on_gpu=True)
        elif device == "auto":
            say("Model steps run on the CPU: there is no GPU here, and no GPU worker is online.")
            yield on_cpu
        else:
            on_dask = "" if usual.is_local else ", or a Dask worker with --resources GPU=1"
            raise TokenmillError(
                f"The device is gpu, but there is no GPU here and no GPU worker is online. {START_A_WORKER}{on_dask}"
            )
