"""A request that meets a busy database is tried again, on the server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tokenmill.service import busy


def post_to_one_that_refuses(times):
    bodies = []

    async def app(scope, receive, send):
        bodies.append((await receive())["body"])
        refuses = len(bodies) <= times
        await send({"type": "http.response.start", "status": 503 if refuses else 201})
        await send({"type": "http.response.body", "body": b"%d" % len(bodies)})
        if refuses and len(bodies) < 3:
            raise RuntimeError("database is locked")

    async def post():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(busy.retry_when_busy(app))) as client:
            return await client.post("http://server/", content=b"run")

    answer = asyncio.run(post())
    assert set(bodies) == {b"run"}
    return answer.status_code, answer.text


@pytest.mark.parametrize(("times", "expected"), [(0, (201, "1")), (2, (201, "3")), (9, (503, "4"))])
def test_only_the_last_answer_goes_out(monkeypatch, times, expected):
    monkeypatch.setattr(busy, "_PAUSES", (0, 0, 0))
    assert post_to_one_that_refuses(times) == expected


def test_every_press_of_run_starts_one_run(prefect_server):
    flow = prefect_server.post("/flows/", name="pressed")["id"]
    deployment = prefect_server.post("/deployments/", flow_id=flow, name="often")["id"]

    def press(_):
        return prefect_server.http.post(f"/deployments/{deployment}/create_flow_run", json={}).status_code

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(press, range(40))) == [201] * 40
    runs = prefect_server.runs_of("often", "pressed")
    assert len(runs) == 40
    for run in runs:
        prefect_server.http.delete(f"/flow_runs/{run['id']}").raise_for_status()
