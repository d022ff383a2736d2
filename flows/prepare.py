"""The flow `prepare`: build a recipe, publish the release, report on it."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from prefect.states import Completed
from pydantic import Field

from tokenmill.core.display import literal
from tokenmill.core.faults import retry_transient
from tokenmill.core.runtime import Runtime
from tokenmill.engine.group import Group
from tokenmill.engine.runner import Replay, Runner
from tokenmill.operators.corpus import start
from tokenmill.recipe.reading import dataset_name_in, read_recipe
from tokenmill.releases.output import require_links
from tokenmill.report.summary import Summary
from tokenmill.service.served_flow import ServedFlow
from tokenmill.stages.build import Build
from tokenmill.stages.cut import cut_into_groups
from tokenmill.stages.hashing import hash_files
from tokenmill.stages.load import usable
from tokenmill.tasks.bucket import bucket
from tokenmill.tasks.encode import encode
from tokenmill.tasks.load import load
from tokenmill.tasks.process import operate
from tokenmill.tasks.publish import publish
from tokenmill.tasks.report import report
from tokenmill.tasks.runner import for_this_flow, prefect_runner
from tokenmill.tasks.tokenizer import tokenizer
from tokenmill.tasks.window import window
from tokenmill.tasks.write import write


def processed_groups(build: Build, run: Runner) -> Iterable[Group]:
    """The start of the graph, which the flow `tokenizer` has too."""
    inputs = cut_into_groups(build.using(run))
    loaded = usable(build, run.each(load, build, inputs))
    return Replay(operate(run, build, loaded))


def pipeline(build: Build, run: Runner) -> dict[str, Any]:
    """The whole graph, in the order that the data moves. A run gives it Prefect's runner, and `plan` a rehearsal.

    `each` makes a task run for every group of parts, `spread` one for every step, and `here` one in all. Stages are
    lazy, so a group can be written while later ones are still being loaded.
    """
    build = hash_files(build.using(run))
    groups = processed_groups(build, run)
    scoring = [start(operation, list(groups), run) for operation in build.annotating]
    vocabulary = run.spread(tokenizer, build, groups)
    encoded: Iterable[Group] = run.each(encode, build, groups, vocabulary)
    for add_scores in scoring:  # the models work meanwhile, and all is encoded before the first score is waited for
        encoded = add_scores(list(encoded))
    planned = run.each(window, build, encoded)
    ordered = run.each(bucket, build, planned) if build.recipe.filled_layout.bucketed_by else planned
    written = run.each(write, build, ordered)
    release = run.here(publish, build, list(written))
    return run.here(report, build, release)


def _titled(title: str) -> Any:
    """Prefect would replace a plain title with the parameter's name."""
    return Field(json_schema_extra={"title": title})


def prepare_dataset(
    recipe: Annotated[Annotated[str, _titled("Path")] | Annotated[dict[str, Any], _titled("Keys")], _titled("Recipe")],
    overrides: Annotated[list[str], _titled("Overrides")] = [],  # noqa: B006 - never changed, and the form shows it
    refit: Annotated[bool, _titled("Refit")] = False,
    device: Annotated[Literal["auto", "cpu", "gpu"], _titled("Device")] = "auto",
    workers: Annotated[int | None, _titled("Workers")] = None,
    store: Annotated[str | None, _titled("Store")] = None,
    cluster: Annotated[str | None, _titled("Cluster")] = None,
    rehash: Annotated[bool, _titled("Rehash")] = False,
    force: Annotated[bool, _titled("Force")] = False,
) -> Any:
    """Turn a recipe's sources into token shards, redoing only what changed.

    Args:
        recipe: The path of the recipe file as the worker sees it, which every run reads afresh; or the keys themselves.
        overrides: Changes to the recipe for this run, each as key.path=value, such as layout.length=2048.
        refit: Train the tokenizers and number the labels again. This changes the ids under any model trained so far.
        device: Where model steps run. auto takes GPU workers, else a local GPU, else the CPU. gpu never falls back.
        workers: How many tasks run at once. By default, one for each core.
        store: The cache's folder or URL. By default, .store in the output.
        cluster: A Dask cluster to run the tasks on: tcp://HOST:PORT, or local.
        rehash: Read every file to see whether it has changed, even if its size and times say that it has not.
        force: Publish the build even if it fails the recipe's checks.
    """
    runtime = for_this_flow(Runtime.of(workers, cluster, store, rehash))
    build = retry_transient(lambda: Build.of(read_recipe(recipe, overrides), runtime, refit, force=force))
    require_links(build.store.output)
    with prefect_runner(build, device) as run:
        summary = run.rebuild_damaged(lambda: pipeline(build, run))
    return Completed(message=literal(Summary.model_validate(summary).title), data=summary)


prepare = ServedFlow.of(prepare_dataset, "prepare", dataset_name_in)
