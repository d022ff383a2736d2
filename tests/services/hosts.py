"""Several hosts on one machine, for tests of what crosses a network.

A test that is `isolated` runs again in namespaces of its own for the network, the mounts and the processes. Nothing in
them can reach the machine's network. However the test ends, the kernel removes them and all that they hold.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tokenmill
from tests.support.running import environment
from tests.support.serving import Service

HEAD = "10.99.0.1"
"""The address of the test's own process, and of the servers that it starts."""
INTERFACE = "eth0"
INJECTED = Path(__file__).with_name("injected")

_INSIDE = "TESTS_ARE_ISOLATED"


def sh(script):
    subprocess.run(["sh", "-ec", script], check=True)


def isolated(test):
    """A decorator for a test that takes a folder, and no fixture. The folder's path is short enough for sockets."""

    def inside():
        sh(f"""
            mkdir -p /run/netns && mount -t tmpfs none /run/netns
            ip link set lo up
            ip link add {INTERFACE} address 02:00:00:00:00:01 type bridge
            ip address add {HEAD}/24 dev {INTERFACE}
            ip link set {INTERFACE} up
        """)
        test(Path(os.environ["TMPDIR"]))

    def outside(tmp_path_factory, request):
        if os.geteuid() != 0:
            pytest.fail("Only root can make the namespaces of this test.", pytrace=False)
        command = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        command += ["sh", "-c", '"$@"; exit', "init"]  # the first process has to reap orphans, as a shell does
        command += [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"{request.path}::{test.__name__}"]
        no_proxies = {name: None for name in os.environ if name.lower().endswith("_proxy")}
        env = environment(**no_proxies, **{_INSIDE: 1}, TMPDIR=tmp_path_factory.mktemp("hosts"))
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == 0, done.stdout

    return inside if os.environ.get(_INSIDE) else outside


class Host:
    """A network namespace, with a link to the head."""

    def __init__(self, name, number):
        self.name, self.address = name, f"10.99.0.{number}"
        sh(f"""
            ip netns add {name}
            ip link add {name} type veth peer name {INTERFACE} netns {name}
            ip link set {name} master {INTERFACE} up
            ip -n {name} address add {self.address}/24 dev {INTERFACE}
            ip -n {name} link set {INTERFACE} up
            ip -n {name} link set lo up
        """)

    def link(self, state):
        """`up` or `down`. Down is a pulled cable: nobody is told."""
        sh(f"ip link set {self.name} {state}")

    def start(self, command, log, **options):
        """Start a process on it, which shares the machine's disks."""
        return Service(["ip", "netns", "exec", self.name, *command], log, **options)

    def start_with_own_disk(self, command, log, *, env):
        """Start a process that can write only to a disk of its own, and to which the tests' folder is empty."""
        disk, code = os.environ["TMPDIR"], os.path.dirname(tokenmill.__file__)
        # An overlay, since numba reads its cache only where it could write as well.
        mounts = """
            for point in $(findmnt -rno TARGET -O rw -t noproc,sysfs,devtmpfs,devpts,cgroup,cgroup2,nsfs); do
                mount -o remount,bind,ro "$point"
            done
            mount -t tmpfs none /dev/shm
            mount -t tmpfs none "$TMPDIR"
            cd "$TMPDIR" && mkdir upper work
            mount -t overlay -o "lowerdir=$0,upperdir=upper,workdir=work" none "$0"
            exec "$@"
        """
        homes = dict.fromkeys(("HOME", "TOKENMILL_HOME", "PREFECT_HOME"), disk)
        return self.start(["unshare", "--mount", "sh", "-ec", mounts, code, *command], log, env=env | homes)
