"""The flow `tokenizer`: only train and save a recipe's tokenizers. It shares its cache with `prepare`."""

from typing import Any

from tokenmill.core.blocks import Section, Table
from tokenmill.core.faults import retry_transient
from tokenmill.core.runtime import Runtime
from tokenmill.engine.runner import Runner
from tokenmill.flows.prepare import processed_groups
from tokenmill.recipe.reading import dataset_name_in, read_recipe
from tokenmill.service.artifacts import create_artifact
from tokenmill.service.served_flow import ServedFlow
from tokenmill.stages.build import Build
from tokenmill.stages.hashing import hash_files
from tokenmill.stages.trial import Trials, sized_specs, try_tokenizers
from tokenmill.tasks.runner import for_this_flow, prefect_runner


def compare_sizes(build: Build, run: Runner, vocab_sizes: list[int]) -> Trials:
    sized = sized_specs(build, vocab_sizes)
    build = hash_files(build.using(run))
    return try_tokenizers(build, sized, list(processed_groups(build, run)))


def train_tokenizers(
    recipe: str | dict[str, Any],
    overrides: list[str],
    vocab_sizes: list[int],
    refit: bool,
    workers: int | None = None,
    store: str | None = None,
    cluster: str | None = None,
    rehash: bool = False,
) -> dict[str, Any]:
    """Train a recipe's tokenizers at the given sizes, or at the recipe's own, and compare them."""
    runtime = for_this_flow(Runtime.of(workers, cluster, store, rehash))
    build = retry_transient(lambda: Build.of(read_recipe(recipe, overrides), runtime, refit))
    uses_models = any(operation.operator.wants_gpu for operation in build.processing)
    with prefect_runner(build, "auto" if uses_models else None) as run:
        trials = run.rebuild_damaged(lambda: compare_sizes(build, run, vocab_sizes))
        header, *rows = trials.table()
        table = Table(list(map(str, header)), rows, name="tokenizers")
        create_artifact(Section("trained", "Trained tokenizers", [table]), build.store.output)
    return trials.model_dump(mode="json")


train_tokenizer = ServedFlow.of(train_tokenizers, "tokenizer", dataset_name_in)
