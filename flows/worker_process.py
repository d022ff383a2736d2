"""The process of a Prefect worker: `python -m tokenmill.flows.worker_process POOL NAME LIMIT`.

It leads a process group, which it kills when its standard input closes: its runs never outlive whoever started it.
"""

import asyncio
import os
import signal
import sys

from tokenmill.flows.api_process import when_orphaned

_HEARTBEAT_SECONDS = 10


def main(pool: str, name: str, limit: str) -> None:
    when_orphaned(lambda: os.killpg(0, signal.SIGKILL))
    from prefect.workers.process import ProcessWorker

    worker = ProcessWorker(
        pool, name=name, limit=int(limit), prefetch_seconds=1, heartbeat_interval_seconds=_HEARTBEAT_SECONDS
    )
    asyncio.run(worker.start(printer=lambda *_: None))


if __name__ == "__main__":
    main(*sys.argv[1:])
