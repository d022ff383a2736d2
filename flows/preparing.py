"""The flow `prepare`: build a recipe, publish the release, report on it."""

from typing import Annotated, Any, Literal

from pydantic import Field

from tokenmill.flows.build import build
from tokenmill.recipe.reading import read_recipe
from tokenmill.releases.output import running
from tokenmill.report.summary import Summary
from tokenmill.runtime import Runtime
from tokenmill.service.served_flow import ServedFlow, reported, take_job
from tokenmill.steps.job import Job
from tokenmill.tasks.publish import publish_release
from tokenmill.tasks.report import report_release
from tokenmill.tasks.runner import task_runner


def _titled(title: str) -> Any:
    """Prefect would replace a plain title with the parameter's name."""
    return Field(json_schema_extra={"title": title})


@reported
def prepare_dataset(
    recipe: Annotated[str, _titled("Recipe")],
    overrides: Annotated[list[str], _titled("Overrides")] = [],  # noqa: B006 - never changed, and the form shows it
    refit: Annotated[bool, _titled("Refit")] = False,
    device: Annotated[Literal["auto", "cpu", "gpu"], _titled("Device")] = "auto",
) -> dict[str, Any]:
    """Turn a recipe's sources into token shards, redoing only what changed.

    Args:
        recipe: The path of the recipe file, as the worker sees it. Every run reads it afresh.
        overrides: Changes to the recipe for this run, each as key.path=value, such as layout.length=2048.
        refit: Train the tokenizers and number the labels again. This changes the ids under any model trained so far.
        device: Where model steps run. auto takes a local GPU, else GPU workers, else the CPU. gpu never falls back.
    """
    job = take_job(lambda: Job.of(read_recipe(recipe, overrides), Runtime.of(), refit))
    with running(job.store.output), task_runner(job, device) as run:

        def attempt() -> Summary:
            built = build(job, run)
            return report_release(built, publish_release(built, run.keys()), run)

        return run.healing(attempt).model_dump(mode="json")


prepare = ServedFlow(prepare_dataset, name="prepare", persist_result=False)
