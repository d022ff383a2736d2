"""What other Prefect programs rely on: a deployed run's result, and deployments that an earlier release stored."""

import pytest
from prefect import flow
from prefect.deployments import run_deployment
from prefect.settings import temporary_settings

import tokenmill as library
from tests.support.corpora import small_parts
from tests.support.running import result, tokenmill
from tests.support.serving import Serve, deploy_as_released

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("citizen")
    with Serve(folder, small_parts(folder), PREFECT_LOCAL_STORAGE_PATH=folder / "results") as started:
        yield started


def test_a_parent_flow_gets_the_summary_from_run_deployment(serve):
    @flow
    def nightly(**parameters):
        return run_deployment("prepare/wiki", parameters=parameters, poll_interval=1).state.result()

    with temporary_settings({"api.url": serve.api.url, "api.auth_string": serve.api.password}):
        summary = nightly()
        with pytest.raises(Exception, match=r"absent\.yaml"):
            nightly(recipe=str(serve.folder / "absent.yaml"))
    again = result(tokenmill("run", serve.folder / "wiki.yaml", "--json", env=serve.env))
    assert summary.keys() == again.keys()
    assert (summary["release"], summary["records"]) == (again["release"], again["records"])
    assert any(summary["release"] in path.read_text() for path in (serve.folder / "results").iterdir())


def test_a_deployment_that_the_first_release_stored_still_runs(serve):
    recipe, store = small_parts(serve.folder, "old"), serve.folder / "old-store"
    deploy_as_released(serve.api, recipe, ["layout.length=32"], TOKENMILL_STORE=str(store), TOKENMILL_WORKERS="1")
    serve.api.completed(serve.api.start("old", refit=True, device="cpu"))
    assert len(library.open(serve.folder / "old")[0]["input_ids"]) == 32
    assert (store / "receipts").is_dir()
    assert not (serve.folder / "old/.store").exists()
