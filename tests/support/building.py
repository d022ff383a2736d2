"""Building datasets in the test's own process: the real pipeline, with a thread pool in place of Prefect."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from tokenmill.engine.rehearsal import rehearse
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import perform
from tokenmill.flows.build import build as pipeline
from tokenmill.recipe.reading import read_recipe
from tokenmill.releases.output import running
from tokenmill.releases.publish import publish
from tokenmill.runtime import Runtime
from tokenmill.steps.assemble import assemble
from tokenmill.steps.job import Job


class PoolRunner(Runner):
    def __init__(self, pool, workers, store):
        super().__init__(workers)
        self.pool, self.store = pool, store

    def submit(self, steps):
        return [self.pool.submit(perform, step, self.store).result for step in steps]


def write_recipe(folder, recipe, name="recipe.yaml"):
    """Save a recipe, whose output is `out` unless it says otherwise."""
    path = Path(folder, name)
    plain = json.loads(json.dumps({"output": "out", **recipe}, default=str))
    path.write_text(yaml.safe_dump(plain, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return path


def write_jsonl(path, records):
    """Save records; a string is the record {"text": it}."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = ({"text": record} if isinstance(record, str) else record for record in records)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def job_of(folder, recipe, *overrides, refit=False, workers=2):
    """A recipe is a dict, which is saved in the folder, or a file's path."""
    path = write_recipe(folder, recipe) if isinstance(recipe, dict) else recipe
    return Job.of(read_recipe(str(path), overrides), Runtime(workers), refit)


def carry_out(job, work):
    """The result of `work(run)`, done as a flow would do it."""
    with running(job.store.output), ThreadPoolExecutor(job.runtime.workers) as pool:
        run = PoolRunner(pool, job.runtime.workers, job.store)
        return run.healing(lambda: work(run))


def release(job):
    """Build and publish. Gives what was built, its manifest and the counts of steps."""

    def work(run):
        built = pipeline(job, run)
        manifest = assemble(built)
        publish(manifest, run.keys(), job.store)
        return built, manifest, run.counts()

    return carry_out(job, work)


def build(folder, recipe, *overrides, **options):
    """Build a recipe in a folder. Gives the main keys of `run --json`."""
    _, manifest, counts = release(job_of(folder, recipe, *overrides, **options))
    steps = {stage: count.model_dump() for stage, count in counts.items()}
    return {"release": manifest.release, "steps": steps, **manifest.ledger.model_dump()}


def plan(folder, recipe, *overrides, **options):
    return rehearse(job_of(folder, recipe, *overrides, **options), pipeline)
