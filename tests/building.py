"""Building datasets in the test's own process: the real pipeline, with a thread pool in place of Prefect."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from tokenmill.flows.build import build as pipeline
from tokenmill.recipe.reading import read_recipe
from tokenmill.releases.output import running
from tokenmill.releases.publish import publish
from tokenmill.runtime import Runtime
from tokenmill.steps.assemble import assemble
from tokenmill.steps.base import perform
from tokenmill.steps.job import Job
from tokenmill.steps.runner import Runner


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


def build(folder, recipe, *overrides, refit=False, workers=2):
    """Build a recipe (a dict, or a file's path) in a folder. Gives the main keys of `run --json`."""
    path = write_recipe(folder, recipe) if isinstance(recipe, dict) else recipe
    job = Job.of(read_recipe(str(path), overrides), Runtime(workers), refit)
    with running(job.store.output), ThreadPoolExecutor(workers) as pool:
        run = PoolRunner(pool, workers, job.store)

        def attempt():
            manifest = assemble(pipeline(job, run))
            publish(manifest, run.keys(), job.store)
            return manifest

        manifest = run.healing(attempt)
    steps = {stage: counts.model_dump() for stage, counts in run.counts().items()}
    return {"release": manifest.release, "steps": steps, **manifest.ledger.model_dump()}
