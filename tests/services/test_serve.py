"""`tokenmill serve`, `deploy` and `worker`, used as a team would use them."""

import os
import re
import signal
import sqlite3
import stat
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.browser import chromium_page
from tests.support.building import write_jsonl
from tests.support.corpora import many_parts, sentences, small_parts
from tests.support.proxy import proxy
from tests.support.running import COMMAND, environment, eventually, processes_using, result, tokenmill
from tests.support.serving import Serve, Service

pytestmark = pytest.mark.services

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    with (
        proxy(status=502) as (variables, asked),
        Serve(folder, small_parts(folder, "wiki"), small_parts(folder, "news"), **variables) as started,
    ):
        yield started
    assert asked == []


def client_of(serve, **variables):
    return environment(PREFECT_API_URL=serve.api.url, PREFECT_API_AUTH_STRING=serve.api.password, **variables)


def states_of(api, run_id, stage):
    return sorted(task["state_name"] for task in api.ended_task_runs(run_id) if task["name"].startswith(stage))


def test_it_makes_the_pools_a_deployment_for_each_recipe_and_a_worker(serve):
    assert {pool["name"] for pool in serve.api.post("/work_pools/filter")} == {"tokenmill-cpu", "tokenmill-gpu"}
    for name in ("wiki", "news"):
        assert serve.api.deployment(name)["parameters"]["recipe"] == str(serve.folder / f"{name}.yaml")
    workers = eventually(lambda: serve.api.post("/work_pools/tokenmill-cpu/workers/filter"))
    assert [worker["status"] for worker in workers] == ["ONLINE"]


def test_nobody_else_gets_in(serve):
    url = f"{serve.api.url}/deployments/filter"
    assert httpx.post(url).status_code == 401
    assert httpx.post(url, auth=("tokenmill", "guess")).status_code == 401
    for origin, allowed in ((serve.address, serve.address), ("http://elsewhere.example", None)):
        answer = httpx.options(url, headers={"Origin": origin, "Access-Control-Request-Method": "POST"})
        assert answer.headers.get("access-control-allow-origin") == allowed
    assert (serve.home / "password").read_text().strip() == serve.api.password
    assert {stat.S_IMODE((serve.home / name).stat().st_mode) for name in ("password", "serve.json")} == {0o600}
    sockets = [socket for process in serve.family() for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_a_run_on_the_same_machine_finds_it(serve):
    recipe = small_parts(serve.folder, "shell")
    assert result(tokenmill("run", recipe, "--json", env=serve.env))["records"]["kept"] == 60
    assert [run["state_name"] for run in serve.api.flow_runs() if run["parameters"]["recipe"] == str(recipe)] == [
        "Completed"
    ]


def test_a_run_is_started_from_the_form_and_shows_its_artifacts(serve, tmp_path):
    shots = Path(os.environ.get("SCREENSHOTS", tmp_path))
    with chromium_page(viewport={"width": 1360, "height": 1000}) as page:
        page.goto(serve.address)
        page.locator("input[type=password]").fill(serve.api.password)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Deployments").first.click()
        page.get_by_role("link", name="news", exact=True).click()
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_text("Custom run").click()
        for words in ("^Recipe", "^Overrides", "^Refit", "^Device", "reads afresh", "gpu never falls back"):
            page.get_by_text(re.compile(words)).first.wait_for()
        page.screenshot(path=shots / "form.png", full_page=True)
        page.get_by_role("button", name="Submit").click()

        (run,) = eventually(lambda: serve.api.runs_of("news"))
        serve.api.completed(run["id"])
        serve.api.ended_task_runs(run["id"])
        page.goto(f"{serve.address}/v2/runs/flow-run/{run['id']}")
        page.get_by_text("Completed").first.wait_for()
        page.get_by_role("tab", name="Task Runs").click()
        page.get_by_text("encode news-raw/001.jsonl").first.wait_for()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text(re.compile("^news-.*-summary")).first.wait_for()
        page.screenshot(path=shots / "run.png")

        assert serve.api.flow_run(run["id"])["name"] == "news" != run["name"]

        artifacts = {key.split("-", 2)[2]: found for key, found in serve.api.artifacts(run["id"]).items()}
        for ui, version in ((serve.address, "v1"), (f"{serve.address}/v2", "v2")):
            page.context.clear_cookies()
            page.context.add_cookies([{"name": "prefect_ui_version", "value": version, "url": serve.address}])
            page.goto(f"{ui}/artifacts/artifact/{artifacts['summary']['id']}")
            link = page.get_by_role("link", name="Document lengths").first
            assert link.evaluate("link => link.href") == f"{ui}/artifacts/artifact/{artifacts['lengths']['id']}"
        page.goto(f"{serve.address}/v2/artifacts/artifact/{artifacts['summary']['id']}")
        page.get_by_text("written").first.wait_for()
        page.screenshot(path=shots / "summary.png")
        page.goto(f"{serve.address}/v2/artifacts/artifact/{artifacts['lengths']['id']}")
        picture = page.locator("img[src^='data:image']").first
        picture.wait_for()
        eventually(lambda: picture.evaluate("image => image.naturalWidth") > 100)
        page.screenshot(path=shots / "lengths.png")


def test_bad_input_fails_once_with_its_message_as_the_state(serve):
    recipe = small_parts(serve.folder, "broken")
    (serve.folder / "broken-raw/001.jsonl").write_text('{"text": "fine"}\n{"text": \n')
    run = serve.api.reaches(serve.api.start("wiki", recipe=str(recipe)), "FAILED")
    assert run["state"]["message"].startswith("broken-raw/001.jsonl:2: ")
    assert run["run_count"] == 1
    failed = eventually(lambda: [t for t in serve.api.task_runs(run["id"]) if t["state_type"] == "FAILED"])
    assert [task["run_count"] for task in failed] == [1]
    log = eventually(lambda: (lines := serve.api.log(run["id"])) and "Finished in state Failed" in lines[-1] and lines)
    assert "Traceback" not in "".join(log)
    assert len("\n".join(log).splitlines()) < 12


def test_a_typed_name_stays_and_a_relative_folder_is_refused(serve):
    recipe, path = (
        small_parts(serve.folder, "near"),
        f"/deployments/{serve.api.deployment('wiki')['id']}/create_flow_run",
    )
    keys = {"sources": str(serve.folder / "near-raw"), "output": "near"}
    for parameters, start in (
        ({"recipe": keys}, "output: near "),
        ({"recipe": str(recipe), "store": "s"}, "Store: s "),
    ):
        run = serve.api.post(path, name="nightly-check", parameters=parameters)["id"]
        run = serve.api.reaches(run, "FAILED", "COMPLETED")
        assert run["state"]["message"].startswith(f"{start}is a relative path")
        assert run["name"] == "nightly-check"


STUCK = "import os, re\ndef f(record):\n    open(f'{os.getpid()}.pid', 'w')\n    re.match('(a+)+b', 'a' * 99)\n"


@pytest.mark.parametrize("way", ["cancelled", "deleted"])
def test_a_run_stops_in_the_middle_of_a_function(serve, tmp_path, way):
    (tmp_path / "own.py").write_text(STUCK)
    process = "process=[{kind: filter, function: 'own.py:f'}]"
    run = serve.api.start("wiki", recipe=str(small_parts(tmp_path)), overrides=[process], workers=1)
    (pid,) = eventually(lambda: list(tmp_path.glob("*.pid")), 120)
    function = psutil.Process(int(pid.stem))
    processes = [function, function.parent()]
    if way == "deleted":
        serve.api.http.delete(f"/flow_runs/{run}").raise_for_status()
    else:
        serve.api.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
    # Prefect itself would kill a cancelled run after 30 seconds, and call that a crash.
    eventually(lambda: not set(processes) & set(processes_using(serve.home)), 25)
    assert not (tmp_path / "wiki/manifest.json").exists()
    if way == "cancelled":
        serve.api.reaches(run, "CANCELLED")
        assert "Crashed" not in serve.api.states(run)
        assert "crash" not in " ".join(serve.api.log(run)).lower()


def test_the_log_tells_the_story_in_a_few_lines(serve):
    run = serve.api.completed(serve.api.start("wiki", recipe=str(small_parts(serve.folder, "中文语料"))))
    log = eventually(lambda: (lines := serve.api.log(run["id"])) and run["state"]["message"] in lines[-1] and lines)
    assert len(log) < 10
    assert str(serve.folder / "中文语料/report.html") in "".join(log)
    assert all("中文语料" in artifact["description"] for artifact in serve.api.artifacts(run["id"]).values())


def test_a_schedule_finds_a_new_file_and_encodes_only_that(serve):
    recipe = small_parts(serve.folder, "often")
    tokenmill("run", recipe, env=serve.env)
    write_jsonl(serve.folder / "often-raw/new.jsonl", sentences(99, 5))
    tokenmill("deploy", recipe, "--interval", 10, env=serve.env)
    try:
        done = eventually(lambda: [r for r in serve.api.runs_of("often") if r["state_name"] == "Completed"], 150, 1)
    finally:
        assert "updated" in tokenmill("deploy", recipe, "--no-schedule", env=serve.env).stdout
    assert done[-1]["auto_scheduled"]
    assert states_of(serve.api, done[-1]["id"], "encode") == ["Cached", "Cached", "Cached", "Completed"]
    (key,) = (key for key in serve.api.artifacts(done[-1]["id"]) if key.endswith("-summary"))
    history = serve.api.post("/artifacts/filter", artifacts={"key": {"any_": [key]}}, sort="CREATED_DESC")
    assert "new.jsonl" not in history[-1]["data"]
    assert "new.jsonl" in history[-2]["data"]


def test_late_runs_do_not_pile_up_and_runs_never_overlap(serve):
    api, recipe = serve.api, many_parts(serve.folder, "late", parts=20)
    tokenmill("deploy", recipe, "--pool", "elsewhere", "--interval", 2, env=serve.env)
    deployment, schedule = api.deployment("late")["id"], api.deployment("late")["schedules"][0]["id"]

    def overdue():
        due = [(datetime.fromisoformat(run["expected_start_time"]), run) for run in api.runs_of("late")]
        return [run["id"] for at, run in due if at < datetime.now(UTC) - timedelta(seconds=1)]

    eventually(lambda: len(overdue()) >= 4, 150, 1)
    late, asked = overdue(), api.start("late")
    with Service([COMMAND, "worker", "--pool", "elsewhere"], serve.folder / "worker.log", env=serve.env):
        ended = [api.reaches(run, "COMPLETED", "CANCELLED", seconds=180) for run in late]
        api.http.patch(f"/deployments/{deployment}/schedules/{schedule}", json={"active": False}).raise_for_status()
        ran = [api.completed(asked, 180), *(run for run in ended if run["state_type"] == "COMPLETED")]
    assert len(ran) <= 2 < len(late)
    spans = sorted((run["start_time"], run["end_time"]) for run in ran)
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))
    assert any("AwaitingConcurrencySlot" in api.states(run) for run in [*late, asked])


@pytest.mark.parametrize("schedule", [["--cron", "0 2 * * *"], ["--interval", 86400]])
def test_deploying_again_changes_nothing(serve, schedule):
    command = ["deploy", small_parts(serve.folder, "twice"), *schedule, "--timezone", "Asia/Tokyo", "--workers", 1]
    tokenmill(*command, env=client_of(serve))
    before = serve.api.deployment("twice")
    assert before["schedules"][0]["schedule"]["timezone"] == "Asia/Tokyo"
    assert "unchanged" in tokenmill(*command, env=client_of(serve)).stdout
    after = serve.api.deployment("twice")
    assert (after["schedules"], after["job_variables"]) == (before["schedules"], before["job_variables"])
    assert len(serve.api.post("/automations/filter")) == 3


def test_prefect_yaml_deploys_the_same_way(serve):
    recipe = small_parts(serve.folder, "by-prefect")
    deploy = [Path(COMMAND).with_name("prefect"), "deploy", "--prefect-file", ROOT / "infra/prefect.yaml", "--all"]
    env = client_of(serve, RECIPE=recipe, PREFECT_CLI_PROMPT="false")
    with Service(deploy, serve.folder / "deploy.log", env=env, cwd=serve.folder) as deploying:
        assert deploying.process.wait(120) == 0, deploying.output()
    theirs, ours = serve.api.deployment("nightly"), serve.api.deployment("wiki")
    for key in ("tags", "job_variables", "work_pool_name", "entrypoint"):
        assert theirs[key] == ours[key]
    assert theirs["parameter_openapi_schema"]["properties"] == ours["parameter_openapi_schema"]["properties"]
    assert theirs["global_concurrency_limit"]["limit"] == 1
    serve.api.completed(serve.api.start("nightly"))
    assert (serve.folder / "by-prefect/manifest.json").exists()


def test_a_new_release_triggers_the_training_example(serve):
    recipe = small_parts(serve.folder, "corpus")
    command = [sys.executable, "-u", ROOT / "examples/train_on_release.py", "corpus"]
    env = client_of(serve, PREFECT_RUNNER_POLL_FREQUENCY=1)
    with Service(command, serve.folder / "train.log", env=env, cwd=ROOT) as trainer:
        trainer.says("is being served")
        time.sleep(3)  # the server loads new automations in the background
        built = result(tokenmill("run", recipe, "--json", env=serve.env))
        tokenmill("run", recipe, env=serve.env)
        trainer.says(f"Trained on {built['tokens']['written']} tokens of release {built['release']}")
    assert len(serve.api.runs_of("on-release", "train")) == 1


def test_a_port_in_use_and_a_second_serve_are_refused(serve, tmp_path):
    port = serve.address.rpartition(":")[2]
    refused = tokenmill("serve", "--port", port, env=serve.env | {"TOKENMILL_HOME": str(tmp_path)}, status=2)
    assert f"Cannot listen on 127.0.0.1:{port}" in refused.stderr
    assert not processes_using(tmp_path)
    assert "Another `tokenmill serve`" in tokenmill("serve", "--port", 0, env=serve.env, status=2).stderr


def test_every_way_of_stopping_leaves_no_process_and_history_survives(tmp_path):
    recipe = many_parts(tmp_path, "wiki", parts=150)
    with Serve(tmp_path, recipe) as first:
        run = first.api.start("wiki")
        eventually(lambda: (tmp_path / "wiki/.store/receipts").exists(), 120)
        first.process.send_signal(signal.SIGTERM)
        assert first.process.wait(30) == 0
        assert not processes_using(first.home)
    with Serve(tmp_path, recipe) as second:
        assert "unchanged" in second.output()
        assert second.api.password == first.api.password
        assert "Crashed" in second.api.states(run)
        assert second.api.completed(run, 240)["run_count"] == 2
        second.api.ended_task_runs(run)
        second.process.send_signal(signal.SIGINT)
        assert second.process.wait(30) == 0
        assert not processes_using(second.home)
    with Serve(tmp_path) as third:
        assert third.api.flow_run(run)["state_name"] == "Completed"
        eventually(lambda: len(third.family()) > 2)
        third.process.kill()
        eventually(lambda: not processes_using(third.home), 15)


def test_a_crash_that_the_automations_never_heard_of_is_picked_up(tmp_path):
    with Serve(tmp_path, small_parts(tmp_path, "wiki")) as serve:
        waiting = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}
        path = f"/deployments/{serve.api.deployment('wiki')['id']}/create_flow_run"
        missed, older_than_the_automation = (serve.api.post(path, state=waiting)["id"] for _ in range(2))
        # The fault: a stored state without its event.
        with closing(sqlite3.connect(serve.home / "prefect/prefect.db", timeout=30)) as database, database:
            database.execute("UPDATE flow_run SET state_type = 'CRASHED', state_name = 'Crashed'")
            database.execute("UPDATE flow_run_state SET type = 'CRASHED', name = 'Crashed'")
            backdate = "UPDATE flow_run_state SET timestamp = '2020-01-01 00:00:00.000000' WHERE flow_run_id = ?"
            assert database.execute(backdate, [older_than_the_automation]).rowcount == 1
        assert serve.api.completed(missed, 150)["run_count"] == 1
        assert serve.api.states(missed)[:2] == ["Crashed", "Scheduled"]
        assert serve.api.states(older_than_the_automation) == ["Crashed"]


def test_a_run_that_died_with_the_server_is_picked_up_after_a_restart(tmp_path):
    recipe = many_parts(tmp_path, "wiki", parts=150)
    with Serve(tmp_path, recipe) as first:
        run = first.api.start("wiki")
        eventually(lambda: (tmp_path / "wiki/.store/receipts").exists(), 120)
        first.process.kill()
        eventually(lambda: not processes_using(first.home), 15)
    with Serve(tmp_path, recipe) as second:
        assert second.api.completed(run, 240)["run_count"] == 2
