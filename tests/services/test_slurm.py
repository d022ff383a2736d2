"""The example that docs/cluster.md shows, on a real Slurm whose one node is another host."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.services.hosts import HEAD, INJECTED, INTERFACE, Host, isolated, sh
from tests.support.building import build
from tests.support.corpora import small_parts
from tests.support.projects import released
from tests.support.running import eventually
from tests.support.serving import Serve, Service

pytestmark = pytest.mark.services

ROOT = Path(__file__).parents[2]
# The node claims more than it has. Its partition is down, so that jobs wait.
CONFIGURATION = """
ClusterName=tests
SlurmctldHost=head({head})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=1
NodeName=node NodeAddr={node} CPUs=2 RealMemory=8192
PartitionName=main Nodes=node Default=YES State=DOWN
"""


def start_slurm(stack, folder):
    (folder / "spool").mkdir(parents=True)
    sh("hostname head")
    node = Host("node", 2)
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, head=HEAD, node=node.address))
    # It uses no cgroup, but by default would look for them, and ask systemd for one.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    (folder / "munge.key-file").write_bytes(os.urandom(128))
    files = (f"--{name}={folder}/munge.{name}" for name in ("key-file", "socket", "pid-file", "seed-file"))
    # With --force it accepts a socket in a folder that other users cannot enter.
    stack.enter_context(Service(["munged", "--foreground", "--force", *files], folder / "munged.log"))
    eventually((folder / "munge.socket").exists)
    stack.enter_context(Service(["slurmctld", "-D"], folder / "slurmctld.log"))
    stack.enter_context(node.start(["slurmd", "-D", "-N", "node"], folder / "slurmd.log")).says("slurmd started")


def jobs():
    """The state of each job, by its id."""
    listed = subprocess.check_output(["squeue", "--noheader", "--states=all", "--format=%i %T"], text=True)
    return dict(map(str.split, listed.splitlines()))


@isolated
def test_a_build_waits_in_the_queue_and_outlasts_a_walltime(folder):
    page = (ROOT / "docs/cluster.md").read_text()
    script, *arguments = shlex.split(re.search(r"^python (examples/slurm\.py .*)", page, re.MULTILINE)[1])
    arguments += ["--interface", INTERFACE, "--jobs", 1, "--cores", 2]
    with ExitStack() as stack:
        start_slurm(stack, folder / "slurm")
        serve = stack.enter_context(Serve(folder, "--host", HEAD))
        # Slurm gives a job the environment of whoever submits it. The workers of the first job are held.
        holding = {"DASK_DISTRIBUTED__WORKER__PRELOAD": f"['{folder}/holding.py']", "HOLD_AT": "Reduce"}
        (folder / "holding.py").write_text((INJECTED / "holding.py").read_text())
        small_parts(folder, process=["dedup"])
        command = [sys.executable, ROOT / script, *arguments]
        run = stack.enter_context(Service(command, folder / "run.log", cwd=folder, env=serve.env | holding))

        run.says("has no worker yet")
        assert jobs() == {"1": "PENDING"}
        sh("scontrol update PartitionName=main State=UP")
        build(folder, small_parts(folder / "clean", process=["dedup"]))

        def is_held():
            assert run.process.poll() is None, run.output()
            return any("A step is held" in log.read_text() for log in folder.glob("slurm-logs/*.out"))

        eventually(is_held, 180)
        (folder / "holding.py").write_text("")
        sh("scontrol update JobId=1 EndTime=now")
        assert run.process.wait(240) == 0, run.output()
        assert "Traceback" not in run.output()
        eventually(lambda: jobs() == {"1": "TIMEOUT", "2": "CANCELLED"})
    assert released(folder / "wiki") == released(folder / "clean/wiki")
