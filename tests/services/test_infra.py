"""The compose file and the image, as far as they can be checked with no Docker engine."""

import json
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.corpora import small_parts
from tests.support.running import COMMAND, Api, environment, eventually, free_port, tokenmill, without_server
from tests.support.serving import Service, postgresql

pytestmark = pytest.mark.services

INFRA = Path(__file__).parents[2] / "infra"
REQUIRED = {"TOKENMILL_AUTH": "team:ours", "POSTGRES_PASSWORD": "theirs", "TOKENMILL_DATA": "/srv/data"}


def config(*options, **variables):
    command = ["docker-compose", "--file", INFRA / "compose.yaml", *options, "config", "--format", "json"]
    return subprocess.run(command, env=environment(**REQUIRED | variables), capture_output=True, text=True)


@pytest.mark.parametrize("variable", REQUIRED)
def test_no_password_or_path_has_a_default(variable):
    refused = config(**{variable: None})
    assert refused.returncode
    assert variable in refused.stderr


def test_nothing_runs_as_root_or_is_published_beyond_loopback():
    plain, gpu = (json.loads(config(*options).stdout)["services"] for options in ([], ["--profile", "gpu"]))
    assert set(gpu) - set(plain) == {"gpu-worker"}
    assert [port["host_ip"] for service in gpu.values() for port in service.get("ports", [])] == ["127.0.0.1"]
    assert {name: service.get("user") for name, service in gpu.items() if "tokenmill" not in service["image"]} == {
        "postgres": "postgres"
    }
    assert re.findall(r"^USER (.*)", (INFRA / "Dockerfile").read_text(), re.MULTILINE) == ["tokenmill"]


def test_the_services_commands_build_a_dataset_outside_containers(tmp_path):
    services = json.loads(config().stdout)["services"]
    api, dask = str(free_port()), str(free_port())

    def here(text):
        text = re.sub(r"0\.0\.0\.0|(?<=//)(server|dask-scheduler)(?=:)", "127.0.0.1", text)
        return text.replace("4200", api).replace("8786", dask)

    def start(name, **variables):
        program, *arguments = map(here, services[name]["command"])
        given = {key: here(value) for key, value in services[name].get("environment", {}).items() if value}
        env = without_server(tmp_path / name) | given | variables
        command = [Path(COMMAND).with_name(program), *arguments]
        return stack.enter_context(Service(command, tmp_path / f"{name}.log", env=env, cwd=tmp_path)), env

    with postgresql() as database, ExitStack() as stack:
        start("server", PREFECT_SERVER_DATABASE_CONNECTION_URL=database)[0].says("UI is at")
        subprocess.run(
            [Path(COMMAND).with_name("python"), *map(here, services["server"]["healthcheck"]["test"][2:])], check=True
        )
        start("dask-scheduler")
        dask_worker, _ = start("dask-worker")
        _, env = start("cpu-worker")
        dask_worker.says("Registered to")
        tokenmill("deploy", small_parts(tmp_path), "--cluster", f"tcp://127.0.0.1:{dask}", env=env)
        server = Api(env["PREFECT_API_URL"], REQUIRED["TOKENMILL_AUTH"])
        server.completed(server.start("wiki"))
        eventually(lambda: "Task run 'encode" in dask_worker.output())


def test_one_service_builds_each_image_and_credentials_reach_those_that_need_them():
    given = {"AWS_ACCESS_KEY_ID": "key", "AWS_ENDPOINT_URL": "http://storage.example", "HF_TOKEN": "token"}
    services = json.loads(config("--profile", "gpu", **given, AWS_SESSION_TOKEN=None).stdout)["services"]
    assert sorted(service["image"] for service in services.values() if "build" in service) == [
        "tokenmill",
        "tokenmill-gpu",
    ]
    for name, service in services.items():
        passed = service.get("environment", {})
        assert (given.items() <= passed.items()) == name.endswith("-worker")
        assert passed.get("AWS_SESSION_TOKEN") is None
