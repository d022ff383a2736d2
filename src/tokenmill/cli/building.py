"""The commands that take a recipe: run, plan, preview and tokenizer."""

import gc
import json
import math
import os
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import yaml
from tqdm import tqdm

from tokenmill.core.errors import InputError
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.urls import redact, resolve
from tokenmill.report.previewing import is_recipe, preview_of
from tokenmill.service.connection import Connection

if TYPE_CHECKING:
    from tokenmill.stages.build import Build

# Its own lock is a semaphore between processes, which Python 3.14 reports as leaked when the command exits at once.
tqdm.set_lock(threading.RLock())


def recipe_and_overrides(arguments: Namespace) -> tuple[str | dict[str, Any], list[str]]:
    """A flow's first two parameters: the recipe, and its overrides."""
    inputs = arguments.inputs
    output = None if arguments.output is None else resolve(arguments.output, os.getcwd())
    if not any(map(is_recipe, inputs)):
        if output is None:
            raise InputError(f"{redact(inputs[0])}: files need a folder for their shards. Add --output DIR.")
        return {"output": output, "sources": [{"path": inputs if len(inputs) > 1 else inputs[0]}]}, arguments.set
    if len(inputs) > 1:
        raise InputError(f"{next(filter(is_recipe, inputs))}: give one recipe, or files with --output; not both.")
    quoted = yaml.safe_dump(output, default_style='"', width=math.inf, allow_unicode=True).strip()
    return inputs[0], [f"output={quoted}"] * (output is not None) + arguments.set


def runtime_options(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name, None) for name in ("workers", "cluster", "store", "rehash")}


def planned_build(arguments: Namespace, *, foreseen: bool = False) -> "Build":
    """One that is only `foreseen` hashes no file that its flow would hash again, or on other machines."""
    from tokenmill.recipe.reading import read_recipe
    from tokenmill.stages.build import Build

    runtime = Runtime.of(**runtime_options(arguments))
    runtime = replace(runtime, hash_later=foreseen and bool(runtime.cluster or runtime.rehash))
    return Build.of(read_recipe(*recipe_and_overrides(arguments)), runtime, arguments.refit, only_planned=True)


@contextmanager
def connected(foresee: Callable[[], "Build"], verbose: bool) -> Iterator[None]:
    """Connect to a server. While an embedded one starts, refuse a bad build, import Prefect and load the kernels.

    The flow reads its own arguments afterwards. What `foresee` makes only tells what it will need.
    """
    with Connection() as connection:
        gc.disable()  # as in the server: imports make only lasting objects
        if not verbose:  # the flow's log lines still reach its server
            for handler in ("CONSOLE", "DEBUG"):
                os.environ[f"PREFECT_LOGGING_HANDLERS_{handler}_LEVEL"] = "CRITICAL"
        from tokenmill.cli.warming import warming

        meanwhile = warming(foresee()) if connection.is_embedded else ()
        import_module("prefect.flows")  # sets up logging
        with connection.settings(meanwhile):
            gc.freeze()
            gc.enable()
            yield


def run(arguments: Namespace) -> None:
    recipe, overrides = recipe_and_overrides(arguments)
    with connected(partial(planned_build, arguments, foreseen=True), arguments.verbose):
        from tokenmill.flows import prepare
        from tokenmill.report.summary import Summary

        summary = prepare(
            recipe, overrides, arguments.refit, arguments.device, force=arguments.force, **runtime_options(arguments)
        )
    print(json.dumps(summary) if arguments.json else "\n".join(Summary.model_validate(summary).lines()))


def plan(arguments: Namespace) -> None:
    from tokenmill.flows.prepare import pipeline
    from tokenmill.stages.forecast import forecast

    found = forecast(planned_build(arguments), pipeline)
    print(json.dumps(found.model_dump(mode="json")) if arguments.json else "\n".join(found.lines()))


def preview(arguments: Namespace) -> None:
    found = preview_of(arguments.inputs, arguments.records, arguments.set, arguments.format)
    print(json.dumps(found.facts) if arguments.json else "\n".join(found.lines()))


def tokenizer(arguments: Namespace) -> None:
    recipe, overrides = recipe_and_overrides(arguments)
    with connected(partial(planned_build, arguments, foreseen=True), arguments.verbose):
        from tokenmill.flows.tokenizer import train_tokenizer
        from tokenmill.stages.trial import Trials

        trials = train_tokenizer(recipe, overrides, arguments.vocab_size, arguments.refit, **runtime_options(arguments))
    print(json.dumps(trials) if arguments.json else "\n".join(Trials.model_validate(trials).lines()))
