"""`tokenmill run` and the flow `prepare`, on a real Prefect server."""

import errno
import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

import pytest

import tokenmill as library
from tests.support.building import write_jsonl
from tests.support.corpora import sentences, small_parts
from tests.support.running import COMMAND, environment, eventually, free_port, in_process, result, tokenmill
from tokenmill.core.errors import InputError
from tokenmill.core.storage import faults
from tokenmill.core.storage.folder import LocalFolder
from tokenmill.flows import prepare
from tokenmill.stages.load import Load


def last_run(api):
    return api.flow_runs(limit=1)[0]


def test_a_second_run_shows_every_data_task_as_cached(prefect_server, tmp_path):
    recipe = small_parts(tmp_path)
    first = prepare(recipe)
    tasks = prefect_server.ended_task_runs(last_run(prefect_server)["id"])
    assert {task["state_name"] for task in tasks} == {"Completed"}
    assert {"load wiki-raw/000.jsonl", "encode wiki-raw/002.jsonl", "publish"} <= {task["name"] for task in tasks}

    second = result(in_process("run", recipe, "--json"))
    assert second["release"] == first["release"]
    assert second["steps"]["encode"] == {"ran": 0, "cached": 3}
    again = prefect_server.ended_task_runs(last_run(prefect_server)["id"])
    assert len(again) == sum(counts["cached"] for counts in second["steps"].values()) + 2
    assert {task["name"] for task in again if task["state_name"] != "Cached"} == {"publish", "report"}


def test_every_run_records_its_artifacts_under_the_datasets_key(prefect_server, tmp_path):
    built = prepare(small_parts(tmp_path), ["formats=[npy, tfrecord]"])
    found = prefect_server.artifacts(last_run(prefect_server)["id"])
    (dataset,) = {re.match("wiki-[0-9a-f]{6}-", key)[0] for key in found}
    artifacts = {key.removeprefix(dataset): artifact for key, artifact in found.items()}
    assert (artifacts["progress"]["type"], artifacts["progress"]["data"]) == ("progress", 100)
    for words in (built["release"], "encode", f"{built['tokens']['written']:,}"):
        assert words in artifacts["summary"]["data"]
    assert artifacts["shards"]["type"] == "table"
    assert "data:image/svg+xml" in artifacts["lengths"]["data"]
    assert "flour" in artifacts["rows"]["data"]
    assert "17 entries" in artifacts["tokenizer"]["data"]


def test_files_need_no_recipe_and_a_pipe_gets_plain_lines(prefect_server, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", sentences(0, 50))
    done = tokenmill("run", "a.jsonl", "--output", "out", cwd=tmp_path)
    assert "encode: 1/1 tasks done, 0 cached" in done.stderr.splitlines()
    assert not re.search("[\r\x1b]|Task run", done.stderr)
    assert "report.html" in done.stdout
    dataset = library.open(tmp_path / "out")
    assert dataset.tokenizer.decode(dataset[0]["input_ids"]).startswith(sentences(0, 50)[0])


def test_a_terminal_gets_bars_and_verbose_shows_prefects_lines(prefect_server, tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 200))
    command = [COMMAND, "run", small_parts(tmp_path), "--verbose"]
    shown = b""
    with subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 1 << 16):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert re.search(rb"encode +\d+%\|", shown)
    assert b"Task run" in shown


def test_bad_input_is_one_message_is_never_retried_and_spares_the_last_release(prefect_server, tmp_path):
    recipe = small_parts(tmp_path)
    release = prepare(recipe)["release"]
    (tmp_path / "wiki-raw/001.jsonl").write_text('{"text": "fine"}\n{"text": \n')
    refused = in_process("run", recipe, status=2)
    message = refused.stderr.splitlines()[-1].removeprefix("tokenmill: ")
    assert message.startswith("wiki-raw/001.jsonl:2: not valid JSON")
    run = last_run(prefect_server)
    assert (run["state_name"], run["state"]["message"]) == ("Failed", message)
    failed = eventually(
        lambda: [task for task in prefect_server.task_runs(run["id"]) if task["state_name"] == "Failed"]
    )
    assert [task["run_count"] for task in failed] == [1]
    assert release in in_process("verify", tmp_path / "wiki").stdout
    with pytest.raises(InputError, match=r"001\.jsonl:2"):
        prepare(recipe)


def flaky(monkeypatch, owner, name, times):
    """Make the first few calls fail as a network disk does."""
    real, left = getattr(owner, name), iter(range(times))

    def failing(*arguments, **options):
        if next(left, None) is not None:
            raise OSError(errno.ESTALE, "Stale file handle")
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)


def test_a_fault_that_passes_is_retried_within_the_task(prefect_server, tmp_path, monkeypatch):
    flaky(monkeypatch, Load, "run", 1)
    prepare(small_parts(tmp_path, files=1))
    tasks = prefect_server.ended_task_runs(last_run(prefect_server)["id"])
    assert [task["name"] for task in tasks if task["run_count"] == 2] == ["load wiki-raw/000.jsonl"]


def test_a_fault_between_tasks_is_retried_and_one_that_lasts_is_reported(prefect_server, tmp_path, monkeypatch):
    recipe = small_parts(tmp_path, files=1)
    monkeypatch.setattr(faults, "RETRY_DELAYS", (0.01, 0.01))
    flaky(monkeypatch, LocalFolder, "read", 2)
    assert prepare(recipe)["records"]["kept"] == 20
    flaky(monkeypatch, LocalFolder, "read", 3)
    with pytest.raises(library.TokenmillError, match="Storage or the network failed"):
        prepare(recipe)


def test_the_tokenizer_command_shares_its_cache_with_run(prefect_server, tmp_path):
    recipe = small_parts(tmp_path, tokenizer={"kind": "bpe", "vocab_size": 270})
    compared = in_process("tokenizer", recipe, "--vocab-size", 260, "--vocab-size", 270).stdout
    assert re.search("260.*270", compared, re.DOTALL)
    in_process("tokenizer", recipe)
    assert result(in_process("run", recipe, "--json"))["steps"]["tokenizer"] == {"ran": 0, "cached": 1}


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "deploy"])
def test_an_unreachable_server_is_one_message(tmp_path, command):
    url = f"http://127.0.0.1:{free_port()}/api"
    refused = tokenmill(command, small_parts(tmp_path), env=environment(PREFECT_API_URL=url), status=1, timeout=30)
    assert refused.stderr.startswith(f"tokenmill: Cannot reach the Prefect server at {url}")
    assert len(refused.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "wiki.yaml", "--cron", "every night"], "is not a cron expression"),
        (["serve", "wiki.yaml", "--cron", "61 * * * *"], "is not a cron expression"),
        (["deploy", "wiki.yaml", "--interval", "0"], "out of range"),
        (["deploy", "wiki.yaml", "--interval", "nan"], "out of range"),
        (["deploy", "wiki.yaml", "--interval", "60", "--timezone", "Europe/paris"], "Try Europe/Paris"),
        (["deploy", "wiki.yaml", "--timezone", "UTC"], "needs a schedule"),
        (["deploy", "wiki.yaml", "--set", "sources.0.path=https://me:secret@host/a.txt"], "credentials"),
        (["deploy", "wiki.yaml", "--name", "a/b"], "cannot name a deployment"),
        (["serve", "wiki.yaml", "other/wiki.yaml"], "Rename one"),
        (["serve", "absent.yaml"], "absent.yaml"),
        (["worker", "--limit", "0"], "1 or more"),
        (["run", "wiki.yaml", "--cluster", "somewhere"], "tcp://HOST:PORT"),
        (["run", "wiki.yaml", "--workers", "0"], "1 or more"),
        (["run", "wiki-raw"], "Add --output"),
        (["run", "wiki.yaml", "wiki-raw"], "not both"),
    ],
)
def test_bad_options_are_refused(prefect_server, tmp_path, arguments, message):
    small_parts(tmp_path)
    small_parts(tmp_path / "other")
    refused = in_process(*arguments, cwd=tmp_path, status=2).stderr
    assert message in refused
    assert "secret" not in refused
