"""The process of a Prefect worker: `python -m tokenmill.service.worker_process POOL NAME LIMIT`.

When its standard input closes it kills its runs and itself, so none outlives whoever started it.
"""

import asyncio
import sys

import psutil

from tokenmill.service.api_process import when_orphaned
from tokenmill.service.workers import end

_HEARTBEAT_SECONDS = 10


def main(pool: str, name: str, limit: str) -> None:
    when_orphaned(lambda: end([*psutil.Process().children(recursive=True), psutil.Process()], 0))
    from prefect.workers.process import ProcessWorker

    worker = ProcessWorker(
        pool, name=name, limit=int(limit), prefetch_seconds=1, heartbeat_interval_seconds=_HEARTBEAT_SECONDS
    )
    asyncio.run(worker.start(printer=lambda *_: None))


if __name__ == "__main__":
    main(*sys.argv[1:])
