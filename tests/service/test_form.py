"""A run as the UI has it: its name, its parameters, its messages, and being cancelled or deleted there."""

import json
import shutil
from contextlib import chdir

import pytest
from prefect import get_client, runtime

from tests.support.building import write_recipe
from tests.support.projects import project
from tokenmill import InputError, TokenmillError
from tokenmill.flows import prepare
from tokenmill.service import finishing
from tokenmill.service.form import shown
from tokenmill.service.paging import every_run
from tokenmill.service.prefect_private import is_random_name


@pytest.mark.parametrize("name", ["brave-otter", "Tasty-Otter", "Small-Ant"])
def test_a_name_that_prefect_made_up_is_known(name):
    assert is_random_name(name)


@pytest.mark.parametrize("name", ["nightly-check", "new-crawl-test", "Friday-Run", "wiki"])
def test_a_typed_name_is_not(name):
    assert not is_random_name(name)


def test_a_functions_args_are_not_shown():
    overrides = ["process.0.args.key=owl", "process.0.args: {key: owl}", "process=[{kind: map, args: {key: owl}}]"]
    assert "owl" not in json.dumps(shown([{"process": [{"args": {"key": "owl"}}]}, overrides]))
    assert shown(["process.0.min=3", "process.0.args.key=owl"]) == ["process.0.min=3", "process.0.args.key=***"]


@pytest.mark.parametrize(
    ("override", "field"),
    [("checks.min_records=99", "--force (Force in the run form)"), ("sede=1", "--set (Overrides in the run form)")],
)
def test_a_runs_page_names_the_forms_field_beside_an_option(prefect_server, tmp_path, override, field):
    recipe = write_recipe(tmp_path, project(tmp_path, files=1))
    with pytest.raises(InputError) as error:
        prepare(recipe, [override])
    assert "run form" not in str(error.value)
    (run,) = (run for run in prefect_server.flow_runs() if run["parameters"].get("recipe") == str(recipe))
    assert field in run["state"]["message"]


@pytest.mark.parametrize("way", ["CANCELLING", "CANCELLED", "deleted"])
def test_a_run_that_is_no_longer_wanted_publishes_nothing(prefect_server, tmp_path, monkeypatch, way):
    ask, runs = finishing.stop_if_unwanted, []

    def after_a_click():
        runs.append(runtime.flow_run.id)
        if way == "deleted":
            prefect_server.http.delete(f"/flow_runs/{runs[0]}").raise_for_status()
        else:
            prefect_server.post(f"/flow_runs/{runs[0]}/set_state", state={"type": way}, force=True)
        ask()

    monkeypatch.setattr(finishing, "stop_if_unwanted", after_a_click)
    with pytest.raises(TokenmillError, match="cancelled or deleted"):
        prepare(write_recipe(tmp_path, project(tmp_path, files=1)))
    assert not (tmp_path / "out/manifest.json").exists()
    assert way == "deleted" or prefect_server.flow_run(runs[0])["state_type"] == "CANCELLED"


@pytest.mark.usefixtures("prefect_server")
def test_a_second_run_works_after_the_first_ones_folder_is_gone(tmp_path):
    for name in ("first", "second"):
        recipe = project(tmp_path / name, files=1, process=[{"kind": "filter", "function": "builtins:len"}])
        with chdir(tmp_path / name):
            assert prepare(recipe | {"output": "out"})["records"]["kept"] == 20
        shutil.rmtree(tmp_path / name)


@pytest.mark.services
def test_more_runs_than_the_server_gives_at_once_are_all_read(prefect_server):
    flow = prefect_server.post("/flows/", name="many")["id"]
    made = {prefect_server.post("/flow_runs/", flow_id=flow, tags=["many"])["id"] for _ in range(205)}
    try:
        with get_client(sync_client=True) as client:
            assert {str(run.id) for run in every_run(client, {"tags": {"all_": ["many"]}})} == made
    finally:
        for run in made:
            prefect_server.http.delete(f"/flow_runs/{run}")
