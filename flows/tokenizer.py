"""The flow `tokenizer`: only train and save a recipe's tokenizers. It shares its cache with `prepare`."""

from typing import Any

from tokenmill.core.blocks import Section, Table
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.faults import retry_transient
from tokenmill.engine.runner import Runner
from tokenmill.recipe.reading import dataset_name_in, read_recipe
from tokenmill.service.artifacts import create_artifact
from tokenmill.service.runner import for_this_flow, run_as_tasks
from tokenmill.service.served_flow import ServedFlow
from tokenmill.stages.build import Build
from tokenmill.stages.cut import cut
from tokenmill.stages.divide import split_by
from tokenmill.stages.hashing import hash_files
from tokenmill.stages.load import load
from tokenmill.stages.process import process
from tokenmill.stages.reserving import reserve
from tokenmill.stages.trial import Trials, sized_specs, try_tokenizers


def compare_sizes(run: Runner, build: Build, vocab_sizes: list[int]) -> Trials:
    sized = sized_specs(build, vocab_sizes)
    build = hash_files(run, build)
    loaded = split_by(run, build.schema, load(run, build, cut(run, build)))
    divided, _ = reserve(run, build, loaded, build.history.split_pins(build.store))
    parts = process(run, divided, build.schema.processing)
    return try_tokenizers(run, build, sized, parts)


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
    device = "auto" if any(operation.operator.wants_gpu for operation in build.schema.processing) else None
    trials = run_as_tasks(build, lambda run: compare_sizes(run, build, vocab_sizes), device)
    header, *rows = trials.table()
    table = Table(list(map(str, header)), rows, name="tokenizers")
    create_artifact(Section("trained", "Trained tokenizers", [table]), build.store.output)
    return trials.model_dump(mode="json")


train_tokenizer = ServedFlow.of(train_tokenizers, "tokenizer", dataset_name_in)
