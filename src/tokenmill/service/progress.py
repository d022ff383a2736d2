"""A run's progress: bars on a terminal, plain lines in a pipe, and a progress artifact in Prefect."""

import sys
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from prefect import runtime
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from tqdm import tqdm

from tokenmill.core.display import literal
from tokenmill.core.storage.folder import Folder
from tokenmill.service.artifacts import dataset_key, describe, placed
from tokenmill.service.run_log import tell

_SECONDS_BETWEEN_UPDATES = 3
_SECONDS_BETWEEN_LOG_LINES = 60
_PER_PART = ("load", "encode", "window", "write")


class Progress:
    """The count of a run's tasks by stage, and the three ways in which it is shown."""

    def __init__(self, output: Folder) -> None:
        self._started: Counter[str] = Counter()
        self._done: Counter[str] = Counter()
        self._cached: Counter[str] = Counter()
        self._parts = 0
        self._deployed = runtime.deployment.id is not None
        self._bars: dict[str, tqdm[Any]] | None = {} if sys.stderr.isatty() else None
        self._printed: dict[str, str] = {}
        self._updated = time.monotonic()
        self._description = describe("Tasks finished", output)
        self._logged = time.monotonic()
        key = f"{dataset_key(output)}-progress"
        self._artifact = placed(lambda: create_progress_artifact(0, key, self._description))

    def say(self, text: str) -> None:
        if self._deployed:
            tell(literal(text))
        else:
            tqdm.write(literal(text), sys.stderr)

    def started(self, stage: str, parts: int) -> None:
        self._started[stage] += 1
        self._parts = parts
        if self._bars is not None and stage not in self._bars:
            shape = "{desc:<9} {percentage:3.0f}%|{bar:30}| {n_fmt}/{total_fmt} [{elapsed}{postfix}]"
            self._bars[stage] = tqdm(desc=stage, total=self._total(stage), bar_format=shape, leave=False)

    def finished(self, stage: str, cached: bool) -> None:
        self._done[stage] += 1
        self._cached[stage] += cached
        if self._bars:
            bar = self._bars[stage]
            bar.total = self._total(stage)
            bar.set_postfix_str(f"{self._cached[stage]} cached", refresh=False)
            bar.update()
            if bar.n == bar.total:
                bar.refresh()
        if time.monotonic() - self._updated > _SECONDS_BETWEEN_UPDATES:
            self._updated = time.monotonic()
            self._print()
            total = sum(map(self._total, {*self._started, *_PER_PART}))
            with suppress(Exception):  # a busy server must not cost a build
                update_progress_artifact(self._artifact, min(99, 100 * self._done.total() / total), self._description)

    def complete(self) -> None:
        self._parts = 0
        self._print()
        update_progress_artifact(self._artifact, 100, self._description)

    def close(self) -> None:
        for bar in reversed((self._bars or {}).values()):
            bar.close()

    def _total(self, stage: str) -> int:
        return max(self._started[stage], self._parts * (stage in _PER_PART))

    def _print(self) -> None:
        """A pipe gets a line for each stage that has moved. A deployed run's log gets one line a minute."""
        if self._deployed:
            if time.monotonic() - self._logged > _SECONDS_BETWEEN_LOG_LINES:
                self._logged = time.monotonic()
                tell(
                    "Done: " + ", ".join(f"{stage} {self._done[stage]}/{self._total(stage)}" for stage in self._started)
                )
            return
        for stage in self._started if self._bars is None else ():
            line = f"{stage}: {self._done[stage]}/{self._total(stage)} tasks done, {self._cached[stage]} cached"
            if self._printed.get(stage) != line:
                self._printed[stage] = line
                self.say(line)
