"""Building datasets in the test's own process: the product's pipeline, on its runner that needs no server."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import yaml

from tokenmill.core.runtime import Runtime
from tokenmill.engine.job import ThreadExecutor
from tokenmill.engine.runner import Runner
from tokenmill.engine.threads import SharedThreads
from tokenmill.flows.prepare import pipeline
from tokenmill.recipe.reading import read_recipe
from tokenmill.releases.leases import running
from tokenmill.stages.build import Build
from tokenmill.stages.forecast import forecast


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


def build_of(folder, recipe, *overrides, refit=False, workers=2, rehash=False, force=False, only_planned=False):
    """A recipe is a dict, which is saved in the folder, or a file's path.

    An override of a dict's output is saved in it too, so that the build shares no store or pin with another.
    """
    if isinstance(recipe, dict):
        recipe = recipe | dict(one.split("=", 1) for one in overrides if one.startswith("output="))
    path = write_recipe(folder, recipe) if isinstance(recipe, dict) else recipe
    return Build.of(
        read_recipe(str(path), overrides),
        Runtime(workers, rehash=rehash),
        refit,
        force=force,
        only_planned=only_planned,
    )


class WatchedRunner(Runner):
    """Keeps what the last stage was given: the build and the release."""

    def call(self, function, *arguments):
        self.last = arguments
        return super().call(function, *arguments)


@contextmanager
def runner_for(opened):
    workers = opened.runtime.workers
    with running(opened.store.output), SharedThreads(workers) as threads, ThreadPoolExecutor(workers) as pool:
        yield WatchedRunner(opened.store, ThreadExecutor(pool, threads), workers, opened.runtime.processes)


def carry_out(opened, work):
    """The result of `work(run)`."""
    with runner_for(opened) as run:
        return run.attempt(lambda: work(run))


def build(folder, recipe, *overrides, **options):
    """Build a recipe in a folder. Gives what `run --json` prints."""
    opened = build_of(folder, recipe, *overrides, **options)
    return carry_out(opened, lambda run: pipeline(run, opened))


def build_release(folder, recipe, *overrides, **options):
    """The same, but it gives the arguments of the task `report`: the build, and the release with its parts."""
    opened = build_of(folder, recipe, *overrides, **options)
    return carry_out(opened, lambda run: pipeline(run, opened) and run.last)


def plan(folder, recipe, *overrides, **options):
    return forecast(build_of(folder, recipe, *overrides, only_planned=True, **options), pipeline)
