"""Calls in other processes: results, errors, deaths, and nothing left behind."""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context

import psutil
import pytest

from tokenmill.core.errors import RecordError, TokenmillError
from tokenmill.core.processes import ProcessDiedError, ending_calls, in_process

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
    wait_until_gone(worker)


def wait_until_gone(*pids):
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)


def test_a_crash_beside_a_pool_is_noticed_and_ends_the_pool(tmp_path):
    def crash():
        pool = multiprocessing.get_context("fork").Pool(1)
        (tmp_path / "pid").write_text(str(pool.apply(os.getpid)))
        pool.apply_async(time.sleep, [3600])
        os._exit(3)

    with pytest.raises(ProcessDiedError, match="status 3"):
        in_process(crash)
    wait_until_gone((tmp_path / "pid").read_text())


STUCK = """
import os, re, subprocess, sys
from tokenmill.core.processes import in_process

def stuck():
    print(os.getpid(), subprocess.Popen(["sleep", "3600"]).pid, flush=True)
    re.match("(a+)+b", "a" * 99)  # which holds the GIL

in_process(stuck)
"""


def test_a_call_that_is_stuck_ends_with_its_caller_and_so_do_its_children():
    with subprocess.Popen([sys.executable, "-c", STUCK], stderr=subprocess.PIPE) as caller:
        worker, child = caller.stderr.readline().split()
        caller.kill()
    wait_until_gone(worker, child)


def test_calls_end_with_their_run(tmp_path):
    def stuck():
        (tmp_path / str(os.getpid())).touch()
        time.sleep(3600)

    with ThreadPoolExecutor(1) as threads, ending_calls():
        calls = [threads.submit(copy_context().run, in_process, stuck) for _ in range(2)]
        while not any(tmp_path.iterdir()):
            time.sleep(0.01)
    for call in calls:
        with pytest.raises(TokenmillError, match="its run has ended"):
            call.result()
    (worker,) = tmp_path.iterdir()
    wait_until_gone(worker.name)
    assert in_process(abs, -2) == 2
