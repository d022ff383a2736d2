"""The flow `prepare`: build a recipe, publish the release, report on it."""

from typing import Annotated, Any, Literal

from prefect.states import Completed
from pydantic import Field

from tokenmill.core.display import literal
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.faults import retry_transient
from tokenmill.engine.runner import Runner
from tokenmill.recipe.reading import dataset_name_in, read_recipe
from tokenmill.releases.output import require_links
from tokenmill.report.summary import Summary
from tokenmill.service.finishing import publish, report
from tokenmill.service.runner import for_this_flow, run_as_tasks
from tokenmill.service.served_flow import ServedFlow
from tokenmill.stages.bucket import bucket
from tokenmill.stages.build import Build
from tokenmill.stages.cut import cut
from tokenmill.stages.divide import hold_out, split_by
from tokenmill.stages.encode import encode, encode_ahead
from tokenmill.stages.hashing import hash_files
from tokenmill.stages.load import load
from tokenmill.stages.losses import refuse_misjudged
from tokenmill.stages.process import add_scores, process, start_scoring
from tokenmill.stages.sizes import take
from tokenmill.stages.vocabulary import adopt_tokenizers, fit_vocabulary
from tokenmill.stages.window import window
from tokenmill.stages.write import write


def pipeline(run: Runner, build: Build) -> dict[str, Any]:
    """A whole build, in the order that the data moves. `plan` gives it a runner that only pretends.

    Stages are lazy, so the first parts can be written while later ones are still being loaded.
    """
    build = adopt_tokenizers(run, hash_files(run, build))
    schema = build.schema
    loaded = load(run, build, cut(run, build), encode_ahead(run, build))
    build, divided = hold_out(run, build, split_by(run, schema, loaded))
    processed = refuse_misjudged(run, build, process(run, divided, schema.processing))
    scoring = [(start_scoring(run, processed, operation), operation) for operation in schema.annotating]
    vocabulary = fit_vocabulary(run, build, processed)
    encoded = encode(run, schema, processed, vocabulary)
    for scores, operation in scoring:
        encoded.wait()  # while the models work
        encoded = add_scores(run, encoded, scores, operation)
    windowed = window(run, schema, take(run, build, encoded))
    written = write(run, schema, bucket(run, schema, windowed))
    release = run.call(publish, run, build, written, vocabulary)
    return run.call(report, build, release)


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
        store: The cache's folder or URL. By default, .store in the output, or with pii beside it.
        cluster: A Dask cluster to run the tasks on: tcp://HOST:PORT, or local.
        rehash: Read every file to see whether it has changed, even if its size and times say that it has not.
        force: Publish the build even if it fails the recipe's checks.
    """
    runtime = for_this_flow(Runtime.of(workers, cluster, store, rehash))
    build = retry_transient(lambda: Build.of(read_recipe(recipe, overrides), runtime, refit, force=force))
    require_links(build.store.output)
    summary = run_as_tasks(build, lambda run: pipeline(run, build), device)
    return Completed(message=literal(Summary.model_validate(summary).title), data=summary)


prepare = ServedFlow.of(prepare_dataset, "prepare", dataset_name_in)
