"""Calls in other processes: results, errors, deaths, and nothing left behind."""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tokenmill.core.errors import RecordError
from tokenmill.core.processes import ProcessDiedError, in_process

pytestmark = pytest.mark.slow


def test_a_process_is_used_again_also_after_an_error():
    def fail():
        raise RecordError(3, "no")

    first = in_process(os.getpid)
    with pytest.raises(RecordError) as error:
        in_process(fail)
    assert (error.value.row, error.value.cause) == (3, "no")
    assert in_process(os.getpid) == first != os.getpid()


def test_a_death_fails_only_its_own_call(tmp_path):
    def wait():
        (tmp_path / "started").touch()
        while not (tmp_path / "died").exists():
            time.sleep(0.01)
        return "done"

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(in_process, wait)
        while not (tmp_path / "started").exists():
            time.sleep(0.01)
        with pytest.raises(ProcessDiedError, match="crashed"):
            in_process(os._exit, 1)
        (tmp_path / "died").touch()
        assert waiting.result() == "done"
    assert in_process(int, "11", base=2) == 3


def test_a_process_that_was_killed_while_idle_fails_no_call():
    idle = psutil.Process(in_process(os.getpid))
    idle.kill()
    while idle.status() != psutil.STATUS_ZOMBIE or idle.num_threads() > 1:
        time.sleep(0.01)
    assert in_process(os.getpid) != idle.pid


def test_a_daemon_such_as_a_dask_worker_can_call():
    code = "from tokenmill.core.processes import in_process; assert in_process(abs, -2) == 2"
    daemon = multiprocessing.get_context("spawn").Process(target=exec, args=(code,), daemon=True)
    daemon.start()
    daemon.join()
    assert daemon.exitcode == 0


@pytest.mark.parametrize("ending", ["", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_a_script_runs_once_and_leaves_no_process(tmp_path, ending):
    script = tmp_path / "script.py"
    imports = "import os; from tokenmill.core.processes import in_process"
    script.write_text(f"{imports}; print(in_process(os.getpid), flush=True); {ending}")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)  # ends when no process holds a pipe
    (worker,) = done.stdout.split()
    assert done.stderr == ""
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(int(worker)).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
