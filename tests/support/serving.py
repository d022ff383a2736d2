"""Real services for the tests and benchmarks, all on loopback: `tokenmill serve`, PostgreSQL, SeaweedFS and Dask."""

import glob
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.running import COMMAND, Api, eventually, free_port, without_server
from tokenmill.core.storage.faults import retry_transient

DASK = str(Path(COMMAND).with_name("dask"))
QUIET_DASK = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Service:
    """A process that the test started, with its output in a file."""

    def __init__(self, command, log, **options):
        self.log = Path(log)
        with self.log.open("wb") as output:
            self.process = psutil.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def output(self):
        return self.log.read_text(errors="replace")

    def says(self, pattern, seconds=180):
        def found():
            over = self.process.poll() is not None
            match = re.search(pattern, self.output())
            assert match or not over, self.output()
            return match

        return eventually(found, seconds)

    def family(self):
        with suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def kill(self):
        """SIGKILL for it and all that it started."""
        for process in self.family() if self.process.poll() is None else ():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


class Serve(Service):
    """`tokenmill serve` in a folder, which also holds its home. `env` is for commands on the same machine."""

    def __init__(self, folder, *arguments, **variables):
        self.folder, self.home = Path(folder), Path(folder, "home")
        self.env = without_server(self.home, **variables)
        command = [COMMAND, "serve", *arguments, "--port", free_port()]
        super().__init__(command, self.folder / "serve.log", cwd=folder, env=self.env)
        try:
            self.address = self.says(r"UI is at (\S+)\n")[1]
        except BaseException:
            self.kill()
            raise
        password = variables.get("PREFECT_SERVER_API_AUTH_STRING") or self.says(r"user:password\): (\S+)")[1]
        self.api = Api(f"{self.address}/api", password)


def deploy_as_released(api, recipe, overrides=(), **variables):
    """Store a deployment as `tokenmill deploy` of the first release did."""
    fields = {
        "recipe": {"title": "Recipe", "type": "string"},
        "overrides": {"title": "Overrides", "type": "array", "items": {"type": "string"}, "default": []},
        "refit": {"title": "Refit", "type": "boolean", "default": False},
        "device": {"title": "Device", "type": "string", "enum": ["auto", "cpu", "gpu"], "default": "auto"},
    }
    return api.post(
        "/deployments/",
        flow_id=api.post("/flows/", name="prepare")["id"],
        name=Path(recipe).stem,
        entrypoint="tokenmill.flows.prepare",
        description="Builds the recipe, redoing only what changed since the last run.",
        work_pool_name="tokenmill-cpu",
        tags=["tokenmill"],
        job_variables={"env": {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30", **variables}},
        parameters={"recipe": str(recipe), "overrides": list(overrides)},
        parameter_openapi_schema={
            "title": "Parameters",
            "type": "object",
            "properties": fields,
            "required": ["recipe"],
        },
        enforce_parameter_schema=True,
        concurrency_limit=1,
        pull_steps=[],
    )


def listening(port, host="127.0.0.1"):
    with suppress(OSError), socket.create_connection((host, port), 1):
        return True
    return False


@contextmanager
def postgresql():
    """The URL of an empty database. PostgreSQL refuses to run as root."""
    programs = Path(shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"))).resolve().parent
    user = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}
    port, password = free_port(), secrets.token_hex(12)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "password").write_text(password)
        if user:
            shutil.chown(folder, "postgres")
        make = [programs / "initdb", "data", "--username=prefect", "--pwfile=password", "--auth=scram-sha-256", "-N"]
        subprocess.run(make, cwd=folder, check=True, capture_output=True, **user)
        start = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", folder, "-F"]
        with Service(start, f"{folder}/log", cwd=folder, **user) as server:
            server.says("ready to accept connections")
            yield f"postgresql+asyncpg://prefect:{password}@127.0.0.1:{port}/postgres"


class S3:
    """SeaweedFS with a bucket `data`. Its S3 gateway can be stopped and started again. `variables` are for its clients.

    The access key `limited`, with the same secret, reaches only what is below `s3://data/team/`.
    """

    def __init__(self, folder, host="127.0.0.1"):
        self.folder, self.host, self.port, self.secret = Path(folder), host, free_port(), secrets.token_hex(12)
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://{host}:{self.port}",
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        identity = {"name": "tests", "credentials": [{"accessKey": "tests", "secretKey": self.secret}]}
        actions = ["Admin", "Read", "List", "Write"]
        limited = {"name": "limited", "credentials": [{"accessKey": "limited", "secretKey": self.secret}]}
        identities = [identity | {"actions": actions}, limited | {"actions": [f"{a}:data/team/*" for a in actions[1:]]}]
        (self.folder / "s3.json").write_text(json.dumps({"identities": identities}))

    def __enter__(self):
        roles = ("master", "volume", "filer")
        ports = {f"{role}.port{kind}": free_port() for role in roles for kind in ("", ".grpc")}
        self.filer = f"127.0.0.1:{ports['filer.port']}.{ports['filer.port.grpc']}"
        command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-filer", "-master.telemetry=false"]
        command += ["-master.volumeSizeLimitMB=256", "-volume.max=64", "-volume.minFreeSpace=0"]
        command += [f"-filer.localSocket={self.folder}/filer.sock", *(f"-{k}={port}" for k, port in ports.items())]
        with ExitStack() as stack:
            stack.enter_context(Service(command, self.folder / "weed.log", cwd=self.folder))
            eventually(lambda: listening(ports["filer.port.grpc"]), 120)
            self.start()
            stack.callback(self.stop)
            self.filesystem().mkdir("data")
            for _ in range(2):  # one of its first two writes takes about as long as a client waits
                retry_transient(lambda: self.filesystem().pipe_file("data/ready", b"yes"))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        command = ["weed", "s3", f"-filer={self.filer}", f"-ip.bind={self.host}", f"-port={self.port}"]
        command += [f"-port.grpc={free_port()}", "-port.iceberg=0", f"-localSocket={self.folder}/s3.sock"]
        command += ["-config=s3.json"]
        self._gateway = Service(command, self.folder / "s3.log", cwd=self.folder)
        eventually(lambda: listening(self.port, self.host))

    def stop(self):
        self._gateway.kill()

    def filesystem(self):
        import s3fs

        address = self.variables["AWS_ENDPOINT_URL"]
        return s3fs.S3FileSystem(key="tests", secret=self.secret, endpoint_url=address, use_listings_cache=False)


class Dask(ExitStack):
    """A scheduler, to which the test adds worker processes."""

    def __init__(self, folder, host="127.0.0.1"):
        super().__init__()
        self.folder, port = Path(folder), free_port()
        self.address = f"tcp://{host}:{port}"
        command = [DASK, "scheduler", "--host", host, "--port", port, *QUIET_DASK]
        self.enter_context(Service(command, self.folder / "scheduler.log"))

    def worker(self, name, *options, env=None):
        command = [DASK, "worker", self.address, "--name", name, "--host", "127.0.0.1", "--nthreads", 1, "--no-nanny"]
        command += [*QUIET_DASK, "--local-directory", self.folder, *options]
        worker = self.enter_context(Service(command, self.folder / f"{name}.log", env=env))
        worker.says("Registered to")
        return worker
