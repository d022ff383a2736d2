"""Our own server is reached directly, and nothing else is."""

import os
import socket
from unittest.mock import patch

import httpx
import pytest

from tests.support.corpora import small_parts
from tests.support.proxy import proxy
from tests.support.running import environment, free_port, tokenmill
from tokenmill.service.proxies import reach_directly


def no_proxy_after(url, **variables):
    with patch.dict(os.environ, {"http_proxy": "http://127.0.0.1:9", **variables}, clear=True):
        reach_directly(url)
        reach_directly(url)
        httpx.Client().close()  # it refuses an entry that it cannot read
        return os.environ.get("no_proxy")


@pytest.mark.parametrize(
    ("url", "variables", "expected"),
    [
        ("http://127.0.0.1:4200/api", {}, "127.0.0.1:4200"),
        ("http://localhost/api", {"NO_PROXY": "a.example, b.example"}, "a.example,b.example,localhost"),
        ("http://[::1]:4200/api", {}, "::1"),
        ("http://127.0.0.1:4200/api", {"no_proxy": "*"}, "*"),
        ("https://prefect.example/api", {}, None),
    ],
)
def test_the_server_joins_what_is_exempt(url, variables, expected):
    assert no_proxy_after(url, **variables) == expected


def test_another_machine_is_reached_directly_only_if_it_can_be():
    with socket.create_server(("127.0.0.2", 0)) as listener:
        address = f"127.0.0.2:{listener.getsockname()[1]}"
        assert no_proxy_after(f"http://{address}/api") == address
    assert no_proxy_after(f"http://{address}/api") is None


def test_a_run_sends_the_proxy_nothing(prefect_server, tmp_path):
    with proxy(status=502) as (variables, asked):
        socks = f"socks5://127.0.0.1:{free_port()}"
        tokenmill("run", small_parts(tmp_path, files=1), env=environment(**variables, all_proxy=socks))
    assert asked == []
    assert prefect_server.ended_task_runs(prefect_server.flow_runs(limit=1)[0]["id"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "variable"), [("api", "PREFECT_API_AUTH_STRING"), ("api/accounts/a/workspaces/b", "PREFECT_API_KEY")]
)
def test_a_refusal_names_the_variable_that_this_server_wants(tmp_path, path, variable):
    with proxy(b"{}", status=401) as (variables, _):
        env = environment(PREFECT_API_URL=f"{variables['http_proxy']}/{path}")
        assert f"Set {variable}" in tokenmill("deploy", small_parts(tmp_path), env=env, status=1).stderr
