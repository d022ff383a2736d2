"""A build needs no history, and the history does not grow without end."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.corpora import small_parts
from tests.support.running import processes_using, tokenmill, without_server
from tokenmill.service import history
from tokenmill.service.history import History, UnusableHistory

pytestmark = pytest.mark.services

TABLES = ("flow_run", "flow_run_state", "task_run", "task_run_state", "log", "artifact")


@pytest.fixture(scope="module")
def used_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    for _ in range(2):
        tokenmill("run", small_parts(folder, files=1), env=without_server(folder / "home"))
    with closing(sqlite3.connect(folder / "home/prefect/prefect.db")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return folder / "home"


@pytest.fixture
def state(used_home, tmp_path):
    return shutil.copytree(used_home, tmp_path / "home") / "prefect"


def spoil(state, how):
    database = state / "prefect.db"
    content = database.read_bytes()
    if how == "newer":
        (state / "migrated").write_text("99.0.0")
        with closing(sqlite3.connect(database, isolation_level=None)) as connection:
            connection.execute("UPDATE alembic_version SET version_num = 'ffffffffffff'")
    elif how == "not a folder":
        shutil.rmtree(state)
        state.touch()
    else:
        half = len(content) // 2
        database.write_bytes(
            {"garbage": b"x" * 9000, "cut": content[:half], "zeros": content[:half] + bytes(half)}[how]
        )


@pytest.mark.parametrize(
    ("how", "cause"), [("zeros", "prefect.db"), ("newer", "made by Prefect 99.0.0"), ("not a folder", "cannot be kept")]
)
def test_a_build_goes_on_with_a_throwaway_database_and_says_so(state, tmp_path, how, cause):
    spoil(state, how)
    (temporary := tmp_path / "temporary").mkdir()
    done = tokenmill("run", small_parts(tmp_path, files=1), env=without_server(state.parent, TMPDIR=temporary))
    assert cause in done.stderr
    assert "throwaway" in done.stderr
    assert (tmp_path / "wiki/manifest.json").exists()
    assert not list(temporary.iterdir())
    assert not processes_using(state.parent)


def test_serve_refuses_a_damaged_database_and_leaves_it(state):
    spoil(state, "garbage")
    refused = tokenmill("serve", "--port", 0, env=without_server(state.parent), status=1)
    assert "prefect.db cannot be used (file is not a database)" in refused.stderr
    assert (state / "prefect.db").read_bytes() == b"x" * 9000


@pytest.mark.parametrize("how", ["garbage", "cut", "zeros"])
def test_damage_is_found(state, how):
    History(state).check()
    spoil(state, how)
    with pytest.raises(UnusableHistory):
        History(state).check()


def test_a_lock_and_a_full_disk_are_found(state, monkeypatch):
    monkeypatch.setattr(history, "_LOCKED_SECONDS", 0.1)
    with closing(sqlite3.connect(state / "prefect.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(UnusableHistory, match="locked"):
            History(state).prepare()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    with pytest.raises(UnusableHistory, match="full disk"):
        History(state).check()


CHECKPOINTING = """
import fcntl, sqlite3, sys, time
database = sqlite3.connect(sys.argv[1])
database.execute("SELECT count(*) FROM artifact").fetchall()
index = open(sys.argv[1] + "-shm", "r+b")
fcntl.lockf(index, fcntl.LOCK_EX, 1, 121)  # the byte that SQLite locks during a checkpoint
print(flush=True)
time.sleep(2)
"""


def test_erasing_waits_for_a_checkpoint_of_the_server(state, monkeypatch):
    with subprocess.Popen([sys.executable, "-c", CHECKPOINTING, state / "prefect.db"], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with monkeypatch.context() as impatient:
            impatient.setattr(history, "_LOCKED_SECONDS", 0)
            with pytest.raises(UnusableHistory, match="locked"):
                History(state).erase_artifacts("", [])
        assert History(state).erase_artifacts("", []) is False
    assert not any(log.stat().st_size for log in state.glob("prefect.db-wal"))


def test_only_the_newest_runs_are_kept(state):
    def counts():
        with closing(sqlite3.connect(state / "prefect.db")) as database:
            assert not database.execute("PRAGMA foreign_key_check").fetchall()
            return {table: database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in TABLES}

    before = counts()
    History(state).trim()
    assert counts() == before
    History(state).trim(flow_runs=1, task_runs=3)
    after = counts()
    assert (after["flow_run"], after["task_run"]) == (1, 3)
    assert all(0 < after[table] < before[table] for table in TABLES)
