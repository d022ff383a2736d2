"""Running the command line as a user does, and asking the Prefect server what happened."""

import gc
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from importlib import import_module
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import httpx
import psutil

from tokenmill.cli.main import run_command

COMMAND = str(Path(sys.executable).with_name("tokenmill"))


def environment(**changes):
    """This process's environment with some variables set, or removed by None."""
    return {name: str(value) for name, value in (os.environ | changes).items() if value is not None}


def without_server(home, **changes):
    """An environment in which no Prefect server is configured."""
    return environment(PREFECT_API_URL=None, PREFECT_API_AUTH_STRING=None, TOKENMILL_HOME=home, **changes)


def tokenmill(*arguments, cwd=None, env=None, status=0, timeout=300, **options):
    """Run the installed command in a process of its own, and check its exit status."""
    command = [COMMAND, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def in_process(*arguments, cwd=".", status=0):
    """The same in this process, which spares importing everything again."""
    import_module("tokenmill.flows.prepare")  # sets up logging, which must not be given the streams below
    out, err = StringIO(), StringIO()
    with chdir(cwd), redirect_stdout(out), redirect_stderr(err), patch.dict(os.environ):
        returned = run_command(list(map(str, arguments)))
    gc.enable()
    assert returned == status, err.getvalue()
    return subprocess.CompletedProcess(arguments, returned, out.getvalue(), err.getvalue())


def result(done):
    return json.loads(done.stdout)


def eventually(check, seconds=60, every=0.1):
    """The first true value that `check` gives."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"nothing came within {seconds} s"
        time.sleep(every)
    return value


class Api:
    """A Prefect server's REST interface."""

    def __init__(self, url, password):
        self.url, self.password = url, password
        self.http = httpx.Client(base_url=url, auth=tuple(password.split(":", 1)), timeout=60, trust_env=False)

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def flow_runs(self, **filters):
        """Newest first."""
        return self.post("/flow_runs/filter", sort="EXPECTED_START_TIME_DESC", **filters)

    def flow_run(self, run_id):
        return self.http.get(f"/flow_runs/{run_id}").raise_for_status().json()

    def task_runs(self, run_id):
        return self.post("/task_runs/filter", flow_runs={"id": {"any_": [run_id]}})

    def ended_task_runs(self, run_id, last="report"):
        """A flow run's task runs, once the one named `last` and all others are recorded as ended."""

        def ended():
            runs = self.task_runs(run_id)
            over = all(run["state_type"] in ("COMPLETED", "FAILED", "CRASHED") for run in runs)
            return over and any(run["name"].startswith(last) for run in runs) and runs

        return eventually(ended)

    def artifacts(self, run_id):
        found = self.post("/artifacts/filter", artifacts={"flow_run_id": {"any_": [run_id]}})
        return {artifact["key"]: artifact for artifact in found if artifact["key"]}  # a result has none

    def visit(self, page, path, version="v2"):
        """Log in to one of the server's two UIs in a browser, and open a page of it."""
        address = self.url.removesuffix("/api")
        page.context.add_cookies([{"name": "prefect_ui_version", "value": version, "url": address}])
        start = f"{address}/v2" if version == "v2" else address
        page.goto(f"{start}/login")
        page.locator("input[type=password]").fill(self.password)
        page.keyboard.press("Enter")
        page.wait_for_url(lambda url: "login" not in url)
        page.goto(f"{start}/{path}")

    def log(self, run_id):
        return [line["message"] for line in self.post("/logs/filter", logs={"flow_run_id": {"any_": [run_id]}})]

    def deployment(self, name, flow="prepare"):
        return self.http.get(f"/deployments/name/{flow}/{name}").raise_for_status().json()

    def start(self, name, **parameters):
        """The id of a new run of a deployment."""
        return self.post(f"/deployments/{self.deployment(name)['id']}/create_flow_run", parameters=parameters)["id"]

    def runs_of(self, name, flow="prepare"):
        return self.flow_runs(deployments={"id": {"any_": [self.deployment(name, flow)["id"]]}})

    def states(self, run_id):
        """The names of the states that a run has been in, in order."""
        found = self.http.get("/flow_run_states/", params={"flow_run_id": run_id}).raise_for_status().json()
        return [state["name"] for state in sorted(found, key=lambda state: state["timestamp"])]

    def reaches(self, run_id, *types, seconds=120):
        """The run, once its state is of one of the types."""
        return eventually(lambda: (run := self.flow_run(run_id))["state_type"] in types and run, seconds, every=0.5)

    def completed(self, run_id, seconds=120):
        run = self.reaches(run_id, "COMPLETED", "FAILED", "CANCELLED", seconds=seconds)
        assert run["state_type"] == "COMPLETED", run["state"]["message"]
        return run


def processes_using(home):
    """The live processes that were started with this TOKENMILL_HOME."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TOKENMILL_HOME") == str(home) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
