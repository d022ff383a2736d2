"""The flow `tokenizer`: only train and save a recipe's tokenizers. It shares its cache with `prepare`."""

from typing import Any

from tokenmill.recipe.reading import read_recipe
from tokenmill.releases.output import running
from tokenmill.report.blocks import Section, Table
from tokenmill.runtime import Runtime
from tokenmill.service.served_flow import ServedFlow, reported, take_job
from tokenmill.steps.job import Job
from tokenmill.steps.trial import try_tokenizers
from tokenmill.tasks.report import record
from tokenmill.tasks.runner import dataset_key, task_runner


@reported
def train_tokenizers(recipe: str, overrides: list[str], vocab_sizes: list[int], refit: bool) -> dict[str, Any]:
    """Train a recipe's tokenizers at the given sizes, or at the recipe's own, and compare them."""
    job = take_job(lambda: Job.of(read_recipe(recipe, overrides), Runtime.of(), refit))
    with running(job.store.output), task_runner(job) as run:
        trials = run.healing(lambda: try_tokenizers(job, vocab_sizes, run))
        header, *rows = trials.table()
        table = Table(list(map(str, header)), rows, name="tokenizers")
        record(Section("trained", "Trained tokenizers", [table]), dataset_key(job.store.output))
    return trials.model_dump(mode="json")


train_tokenizer = ServedFlow(train_tokenizers, name="tokenizer", persist_result=False)
