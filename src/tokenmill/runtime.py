"""Where and how fast a build runs. None of this is in a recipe or a cache key."""

import os
from dataclasses import dataclass

from tokenmill.errors import InputError

DEVICES = ("auto", "cpu", "gpu")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Runtime:
    workers: int
    cluster: str | None = None
    store: str | None = None

    @classmethod
    def of(cls, workers: int | None = None, cluster: str | None = None, store: str | None = None) -> "Runtime":
        """What is not given comes from the environment, which is how the runs on a work pool get it."""
        count = str(workers) if workers is not None else os.environ.get("TOKENMILL_WORKERS") or str(cores())
        if not count.isdecimal() or int(count) < 1:
            raise InputError(f"The number of workers must be 1 or more, not {count}.")
        return cls(
            int(count),
            cluster or os.environ.get("TOKENMILL_CLUSTER") or None,
            store or os.environ.get("TOKENMILL_STORE") or None,
        )
