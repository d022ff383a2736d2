"""The commands that take a recipe: run, plan and tokenizer."""

import gc
import json
import logging
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from tokenmill.errors import InputError
from tokenmill.runtime import Runtime
from tokenmill.service.connection import Connection
from tokenmill.storage.urls import redact, resolve

if TYPE_CHECKING:
    from tokenmill.steps.job import Job


def _is_recipe(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml"))


def _job(arguments: Namespace) -> "Job":
    from tokenmill.recipe.document import Document
    from tokenmill.recipe.reading import check_recipe
    from tokenmill.steps.job import Job

    inputs, output = arguments.inputs, arguments.output
    if any(map(_is_recipe, inputs)):
        if len(inputs) > 1:
            raise InputError(f"{next(filter(_is_recipe, inputs))}: give one recipe, or files with --output; not both.")
        document, base = Document.read(inputs[0]), os.path.dirname(os.path.abspath(inputs[0]))
    elif output is None:
        raise InputError(f"{redact(inputs[0])}: files need a place for their shards. Add --output DIR.")
    else:
        source = {"path": inputs if len(inputs) > 1 else inputs[0]}
        document, base = Document("command line", {"sources": [source]}), os.getcwd()
    if output is not None:
        document.values["output"] = resolve(output, os.getcwd())
    runtime = Runtime.of(arguments.workers, getattr(arguments, "cluster", None), arguments.store)
    return Job.of(check_recipe(document, base, arguments.set), runtime, arguments.refit)


@contextmanager
def connected(make_job: Callable[[], "Job"], verbose: bool) -> Iterator["Job"]:
    """Make a job, import Prefect and load the job's kernels, all while an embedded server starts."""
    with Connection() as connection:
        gc.disable()  # as in the server: imports make only lasting objects
        job = make_job()
        if not verbose:  # the flow's log lines still reach its server
            for handler in ("CONSOLE", "DEBUG"):
                os.environ[f"PREFECT_LOGGING_HANDLERS_{handler}_LEVEL"] = "CRITICAL"
        from tokenmill.cli.warming import warming
        from tokenmill.service.served_flow import handing_over

        if not verbose:  # a task's state says all that its line would
            logging.getLogger("prefect.task_runs").addFilter(lambda line: line.levelno > logging.INFO)
        with connection.settings(meanwhile=warming(job)), handing_over(job):
            gc.freeze()
            gc.enable()
            yield job


def _shown(arguments: Namespace) -> tuple[str, list[str]]:
    """The flow's first two parameters, as the Prefect UI will show them."""
    first = arguments.inputs[0]
    recipe = os.path.abspath(first) if _is_recipe(first) else redact(" ".join(arguments.inputs[:20]))
    output = [f"output={arguments.output}"] if arguments.output else []
    return recipe, list(map(redact, output + arguments.set))


def run(arguments: Namespace) -> None:
    with connected(partial(_job, arguments), arguments.verbose):
        from tokenmill.flows import prepare
        from tokenmill.report.summary import Summary

        summary = prepare(*_shown(arguments), arguments.refit, arguments.device)
    print(json.dumps(summary) if arguments.json else "\n".join(Summary.model_validate(summary).lines()))


def plan(arguments: Namespace) -> None:
    from tokenmill.engine.rehearsal import rehearse
    from tokenmill.flows.build import build

    found = rehearse(_job(arguments), build)
    print(json.dumps(found.model_dump(mode="json")) if arguments.json else "\n".join(found.lines()))


def tokenizer(arguments: Namespace) -> None:
    with connected(partial(_job, arguments), arguments.verbose):
        from tokenmill.flows.training import train_tokenizer
        from tokenmill.steps.trial import Trials

        trials = train_tokenizer(*_shown(arguments), arguments.vocab_size, arguments.refit)
    print(json.dumps(trials) if arguments.json else "\n".join(Trials.model_validate(trials).lines()))
