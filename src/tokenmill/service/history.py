"""The SQLite database in which our own servers keep their history: checking it, migrating it, and bounding it."""

import fcntl
import json
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from tokenmill.service import prefect_private

THROWAWAY = "throwaway"
"""The mode of an embedded server whose history goes with it."""
UNUSABLE_HISTORY = 65
"""The exit status of a server that refuses its database. The last line of its log says why."""
DATABASE_SETTINGS = (
    "PREFECT_SERVER_DATABASE_CONNECTION_URL",
    "PREFECT_API_DATABASE_CONNECTION_URL",
    "PREFECT_SERVER_DATABASE_DRIVER",
)

FLOW_RUNS_KEPT = 1_000
TASK_RUNS_KEPT = 20_000

_LOCKED_SECONDS = 10
_LEAST_ROOM = 20_000_000
_TRIM_SECONDS = 3600


class UnusableHistory(Exception):
    """Its text goes on from "The history database ..."."""


class History:
    """The database in one server's folder. A stamp beside it has the version of Prefect that last migrated it."""

    def __init__(self, folder: Path) -> None:
        self.path, self._stamp = folder / "prefect.db", folder / "migrated"

    def check(self) -> None:
        """Read it all. This takes a moment, and needs no lock."""
        if shutil.disk_usage(self.path.parent).free < _LEAST_ROOM:
            raise UnusableHistory("is on a full disk")
        if self._stamp.exists() and self.path.exists():
            with self._opened() as database:
                if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                    raise UnusableHistory("is damaged")

    def prepare(self) -> None:
        """Two first starts would collide in the migrations, and a killed one would leave half a database."""
        with self._stamp.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self._stamp.exists():
                for leftover in self.path.parent.glob("prefect.db*"):
                    leftover.unlink()
            if not self.path.exists() or not self.path.stat().st_size:
                self._stamp.unlink(missing_ok=True)
            with self._opened() as database:
                database.execute("BEGIN IMMEDIATE")
            if (stamped := self._stamp.read_text() if self._stamp.exists() else "") != version("prefect"):
                self._migrate(stamped)

    def _migrate(self, stamped: str) -> None:
        try:
            prefect_private.migrate_database()
        except Exception as error:  # of alembic, SQLAlchemy or SQLite
            made = f"was made by Prefect {stamped}, and " if stamped else ""
            cause = str(error).partition("\n")[0]
            raise UnusableHistory(f"{made}cannot be migrated by Prefect {version('prefect')} ({cause})") from None
        self._stamp.write_text(version("prefect"))

    def trim(self, flow_runs: int = FLOW_RUNS_KEPT, task_runs: int = TASK_RUNS_KEPT) -> None:
        """Forget all but the newest runs, a few rows at a time so that the server never waits for long."""
        with self._opened() as database:
            database.execute("PRAGMA foreign_keys = ON")
            for statement in prefect_private.TRIMMING:
                while database.execute(statement, {"flow_runs": flow_runs, "task_runs": task_runs}).rowcount:
                    time.sleep(0.05)

    def erase_artifacts(self, start: str, kept: list[str]) -> bool:
        """Leave no byte of the artifacts whose keys start so, but for some. It says whether any of those is here."""
        with self._opened() as database:
            for statement in prefect_private.ERASING:
                database.execute(statement, {"start": start, "kept": json.dumps(kept)})
            database.execute("VACUUM")
            # SQLite waits for other locks, but not for a checkpoint of the server's, which VACUUM is likely to cause.
            deadline = time.monotonic() + _LOCKED_SECONDS
            while database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise UnusableHistory("is locked by another program")
                time.sleep(0.05)
            return bool(database.execute(prefect_private.COUNTING_ARTIFACTS, {"start": start}).fetchone()[0])

    def keep_trimmed(self) -> None:
        while True:
            with suppress(UnusableHistory):
                self.trim()
            time.sleep(_TRIM_SECONDS)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, _LOCKED_SECONDS, isolation_level=None)) as database:
                yield database
        except sqlite3.Error as error:
            locked = error.sqlite_errorname.startswith("SQLITE_BUSY")
            raise UnusableHistory("is locked by another program" if locked else f"cannot be used ({error})") from None
