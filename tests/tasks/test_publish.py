"""The release event is sent at least once, with one id for one publishing."""

import pytest
from prefect.client.orchestration import SyncPrefectClient

from tests.support.building import write_recipe
from tests.support.projects import project
from tests.support.running import eventually, in_process, result, tokenmill, without_server
from tokenmill.core.errors import DamagedError
from tokenmill.flows import prepare
from tokenmill.releases.announcement import Announcement
from tokenmill.report.report import Report
from tokenmill.service import events


class Crash(Exception):
    pass


def failing_once(monkeypatch, owner, name, error, when=lambda *_: True):
    real, errors = getattr(owner, name), [error]

    def once(*arguments):
        if errors and when(*arguments):
            raise errors.pop()
        return real(*arguments)

    monkeypatch.setattr(owner, name, once)


@pytest.fixture
def recipe(tmp_path):
    return write_recipe(tmp_path, project(tmp_path, files=1))


@pytest.fixture
def sent(prefect_server, tmp_path):
    """The releases of the events that the server has, once the last to be sent has arrived."""

    def stored():
        found = prefect_server.post(
            "/events/filter", filter={"event": {"name": [events.RELEASE_EVENT]}, "order": "ASC"}
        )
        return [one["payload"]["release"] for one in found["events"] if str(tmp_path) in one["payload"]["output"]]

    return lambda last: eventually(lambda: (releases := stored()) and releases[-1] == last and releases)


def test_a_run_that_dies_after_the_swap_leaves_its_event_to_the_next(recipe, sent, monkeypatch):
    failing_once(monkeypatch, events, "_event", Crash())
    with pytest.raises(Crash):
        prepare(recipe)
    second = prepare(recipe, ["layout.length=8"])
    assert sent(second["release"]) == [second["previous"], second["release"]]


def test_one_that_dies_after_sending_repeats_the_same_event(recipe, sent, monkeypatch):
    failing_once(monkeypatch, Announcement, "save", Crash(), when=lambda announcement, _: announcement.sent)
    with pytest.raises(Crash):
        prepare(recipe)
    first = prepare(recipe)["release"]
    second = prepare(recipe, ["layout.length=8"])["release"]
    assert sent(second) == [first, second]


def test_an_event_that_the_server_took_and_lost_is_sent_again(recipe, sent, prefect_server, monkeypatch):
    request = SyncPrefectClient.request

    def losing(client, method, path, **options):
        return None if path == "/events" else request(client, method, path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(SyncPrefectClient, "request", losing)
        patch.setattr(events, "_STORING_SECONDS", 0)
        first = prepare(recipe)["release"]
    assert prepare(recipe)["release"] == first
    stored = prefect_server.post("/events/filter", filter={"event": {"name": [events.RELEASE_EVENT]}})["events"]
    assert first in [one["payload"]["release"] for one in stored if str(recipe.parent) in one["payload"]["output"]]
    assert sent(first) == [first]


def test_damage_met_while_reporting_sends_no_second_event_and_going_back_sends_one(recipe, sent, monkeypatch):
    failing_once(monkeypatch, Report, "page", DamagedError("a file is damaged."))
    releases = [prepare(recipe, overrides)["release"] for overrides in ([], ["layout.length=8"], [])]
    assert eventually(lambda: len(found := sent(releases[0])) > 2 and found) == releases


def test_a_refused_build_sends_none_and_a_forced_one_and_a_rollback_send_one_each(recipe, sent, tmp_path):
    first, bad = prepare(recipe)["release"], ["--set", "layout.length=8", "--set", "checks.min_records=21"]
    assert "it kept 20 records, and checks.min_records is 21" in in_process("run", recipe, *bad, status=2).stderr
    forced = result(in_process("run", recipe, *bad, "--force", "--json"))["release"]
    assert "event" not in in_process("rollback", tmp_path / "out").stderr
    assert eventually(lambda: len(found := sent(first)) > 2 and found) == [first, forced, first]


def test_a_rollback_that_reaches_no_server_leaves_its_event_to_the_next(recipe, sent, tmp_path):
    first, second = prepare(recipe)["release"], prepare(recipe, ["layout.length=8"])["release"]
    done = tokenmill("rollback", tmp_path / "out", env=without_server(tmp_path / "home"))
    assert "The release event was not sent" in done.stderr
    assert prepare(recipe)["previous"] == first
    assert eventually(lambda: len(found := sent(first)) > 2 and found) == [first, second, first]
