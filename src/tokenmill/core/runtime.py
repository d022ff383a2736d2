"""Where and how fast a build runs. None of this is in a recipe or a cache key."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal, TypeAlias

from tokenmill.core.errors import InputError, require
from tokenmill.core.storage.urls import redact

Device: TypeAlias = Literal["cpu", "cuda"]
"""What a model computes on."""

DEVICES = ("auto", "cpu", "gpu")
PATIENCE = 600

_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def cores(root: Path = Path("/")) -> int:
    """How many this process can keep busy. A container sees all of its host's, but may have a quota of far fewer."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([visible, *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    """Those of this process's cgroup and of every one above it, in both versions of cgroups, rounded up."""
    groups = ["/"]
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text()
        groups += re.findall(r"^\d+:(?:|(?:\w+,)*cpu(?:,\w+)*):(/.*)$", lines, re.MULTILINE)
    for level in {level for group in map(PurePath, groups) for level in (group, *group.parents)}:
        for mount, files in _QUOTA_FILES.items():
            with suppress(OSError, ValueError):  # no such file, or the quota is "max"
                folder = root / "sys/fs/cgroup" / mount / level.relative_to("/")
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if quota > 0:
                    yield -(-quota // period)


def gpu_device() -> Device:
    """What a step that was sent to a GPU computes on in this process. A worker can be told to use its CPU."""
    return "cpu" if os.environ.get("TOKENMILL_GPU_DEVICE") == "cpu" else "cuda"


def _count(given: int | None, variable: str, default: int, meaning: str) -> int:
    count = str(given) if given is not None else os.environ.get(variable) or str(default)
    if not count.isdecimal() or int(count) < 1:
        raise InputError(f"{meaning} must be a whole number, 1 or more, not {count}.")
    return int(count)


@dataclass(frozen=True)
class Runtime:
    """A run's workers, cluster and store. Steps wait `patience` seconds for a worker that can take them.

    With `rehash` it trusts no remembered digest of a file. With `hash_later`, files are hashed by its first tasks.
    A preview leaves them `unchecked`.
    """

    workers: int
    cluster: str | None = None
    store: str | None = None
    patience: int = PATIENCE
    rehash: bool = False
    hash_later: bool = False
    unchecked: bool = False

    @property
    def processes(self) -> int:
        """How many a task may start for work that holds the GIL. A cluster has a worker for each core already."""
        return 1 if self.cluster else self.workers

    @classmethod
    def of(
        cls, workers: int | None = None, cluster: str | None = None, store: str | None = None, rehash: bool = False
    ) -> "Runtime":
        """What is not given comes from the environment, which is how the runs on a work pool get it."""
        if cluster := cluster or os.environ.get("TOKENMILL_CLUSTER") or None:
            if not re.fullmatch(r"local|(tcp|tls)://[^/@\s]+:\d+/?", cluster):
                raise InputError(f"{redact(cluster)}: a cluster is tcp://HOST:PORT, tls://HOST:PORT or local.")
            require("dask", "prefect_dask", purpose="--cluster")
        return cls(
            _count(workers, "TOKENMILL_WORKERS", cores(), "The number of workers"),
            cluster,
            store or os.environ.get("TOKENMILL_STORE") or None,
            _count(None, "TOKENMILL_WORKER_WAIT", PATIENCE, "TOKENMILL_WORKER_WAIT"),
            rehash,
        )
