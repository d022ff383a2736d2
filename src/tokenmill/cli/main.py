"""The command line. It imports only what the chosen command needs, and is the one place where errors are caught."""

import argparse
import os
import select
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import NoReturn

from tokenmill.cli import compat
from tokenmill.cli.examples import add_command
from tokenmill.core.display import literal
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.runtime import DEVICES
from tokenmill.service import NO_TELEMETRY
from tokenmill.service.pools import CPU_POOL, GPU_POOL

BAD_INPUT, FAILED, INTERRUPTED = 2, 1, 130
_STDOUT = 1


class _Version(argparse.Action):
    """Looking the version up takes as long as the rest of `--help`, so it is done only when asked for."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> NoReturn:
        print("tokenmill", import_module("importlib.metadata").version("tokenmill"))
        parser.exit()


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="tokenmill", description="Turn raw text into token shards for training.")
    top.add_argument("--version", action=_Version, nargs=0, help="show the version, and exit")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, function: str, summary: str, *, json: bool = True) -> argparse.ArgumentParser:
        added = add_command(commands, name, summary)
        added.set_defaults(function=function)
        if json:
            added.add_argument("--json", action="store_true", help="print the result as JSON, and nothing else")
        return added

    def settings(added: argparse.ArgumentParser, *, runs: bool = True) -> None:
        option = added.add_argument
        option("--set", action="append", default=[], metavar="KEY=VALUE", help="change a key: layout.length=2048")
        option(
            "--store",
            metavar="DIR",
            help="the cache's folder or URL (default: .store in the output, or with pii beside it)",
        )
        option("--workers", type=int, metavar="N", help="steps at once (default: one for each core)")
        option("--rehash", action="store_true", help="read every file, even one whose size and times are unchanged")
        if runs:
            option("--cluster", metavar="ADDRESS", help="run the steps on Dask: tcp://HOST:PORT, or local")

    def deploying(added: argparse.ArgumentParser) -> argparse.ArgumentParser:
        schedule = added.add_mutually_exclusive_group()
        schedule.add_argument("--cron", metavar="EXPR", help='when to build: "0 2 * * *" is two o\'clock every night')
        schedule.add_argument("--interval", type=float, metavar="SECONDS", help="how often to build")
        schedule.add_argument("--no-schedule", action="store_true", help="remove the schedule that tokenmill made")
        added.add_argument("--timezone", metavar="NAME", help="the schedule's, such as Europe/Paris (default: UTC)")
        settings(added)
        return added

    def building(added: argparse.ArgumentParser, *, runs: bool = True) -> argparse.ArgumentParser:
        option = added.add_argument
        option("inputs", nargs="+", metavar="RECIPE | FILE", help="a .yaml recipe, or files, folders and globs")
        option("--output", metavar="DIR", help="the dataset's folder or URL; needed where there is no recipe")
        option("--refit", action="store_true", help="train the tokenizers and number the labels again")
        settings(added, runs=runs)
        if runs:
            option("--verbose", action="store_true", help="show Prefect's log lines")
        return added

    def reading(added: argparse.ArgumentParser, *, one_release: bool = True) -> argparse.ArgumentParser:
        added.add_argument("folder", metavar="DIR", help="a dataset's folder or URL")
        if one_release:
            added.add_argument("--release", help="one that `releases` lists (default: the current one)")
        return added

    def loading(added: argparse.ArgumentParser) -> argparse.ArgumentParser:
        option = added.add_argument_group("the loader whose steps are meant").add_argument
        option("--batch-size", type=int, metavar="N", help="the rows of each rank")
        option("--world-size", type=int, metavar="N", help="default: 1")
        option("--rank", type=int, metavar="N", help="only this rank's rows (default: all)")
        option("--seed", type=int, metavar="N", help="default: 0")
        option("--shuffle", choices=("rows", "blocks", "none"), help="default: rows")
        option("--state", metavar="FILE", help="the JSON of its state_dict(), in place of the size, seed and shuffle")
        return added

    init = command("init", "starting.init", "look at your files, and write a first recipe.yaml", json=False)
    init.add_argument("files", nargs="+", metavar="FILE", help="files, folders and globs")
    init.add_argument("--output", default="dataset", metavar="DIR", help="the recipe's output (default: dataset)")
    init.add_argument("--format", help="the files' format, where their names do not say it")
    run = building(command("run", "building.run", "build a dataset, redoing only what changed"))
    run.add_argument("--device", choices=DEVICES, default="auto", help="where model steps run (default: auto)")
    run.add_argument("--force", action="store_true", help="publish the build even if it fails the recipe's checks")
    building(command("plan", "building.plan", "say what a run would redo, and why"), runs=False)
    option = command("preview", "building.preview", "say what is in files, or try a recipe on a sample").add_argument
    option("inputs", nargs="+", metavar="RECIPE | FILE", help="a .yaml recipe, or files, folders and globs")
    option("--format", help="the files' format, where their names do not say it")
    option("--records", type=int, default=1000, metavar="N", help="how many of each source (default: 1000)")
    option("--set", action="append", default=[], metavar="KEY=VALUE", help="change a key: process.0.min=0.8")
    train = building(command("tokenizer", "building.tokenizer", "train only the tokenizer, and compare sizes"))
    train.add_argument("--vocab-size", type=int, action="append", default=[], metavar="N", help="may be repeated")

    inspect = reading(command("inspect", "reading.inspect", "describe a dataset, and show some of its rows"))
    inspect.add_argument("--split", help="the split whose rows to show (default: the first)")
    inspect.add_argument("--rows", type=int, default=3, metavar="N", help="how many rows to show (default: 3)")
    reading(command("verify", "reading.verify", "check every digest and count, and mark what must be made again"))
    trace = reading(command("trace", "reading.trace", "name the files and lines behind a row, or a step of training"))
    traced = trace.add_mutually_exclusive_group(required=True)
    traced.add_argument("--row", type=int, metavar="N", help="counted from 0")
    traced.add_argument("--step", type=int, metavar="N", help="counted from 0, through all epochs")
    loading(trace).add_argument("--split", help="default: train")
    why = reading(command("why", "reading.why", "say what became of a record"))
    why.add_argument("record", metavar="FILE:LINE", help="as trace names it; the end of the file's path is enough")
    find = reading(command("find", "reading.find", "list the records that hold a text, or have a carried value"))
    find.add_argument("text", nargs="?", metavar="TEXT", help="it must match exactly")
    find.add_argument("--where", action="append", default=[], metavar="COLUMN=VALUE", help="may be repeated")
    loading(find).add_argument("--epochs", type=int, metavar="N", help="those whose steps to give (default: 1)")
    export = reading(command("export", "reading.export", "merge the shards into the files of another program"))
    export.add_argument(
        "--format",
        required=True,
        choices=("megatron", "bin", "llmc", "hf", "messages"),
        help="bin is nanoGPT's; messages is for TRL",
    )
    export.add_argument("--to", required=True, metavar="FOLDER", help="a new folder, which appears whole")
    export.add_argument("--force", action="store_true", help="go on if the format would lose a mask, label or text")

    reading(command("releases", "releases.releases", "list a dataset's releases, newest first"), one_release=False)
    diff = reading(command("diff", "releases.diff", "compare two releases, or two datasets"), one_release=False)
    diff.add_argument("old", nargs="?", metavar="OLD", help="a release, or a dataset (default: the one before NEW)")
    diff.add_argument("new", nargs="?", metavar="NEW", help="default: the current one")
    diff.add_argument("--release", help="another way to give NEW")
    rollback = reading(command("rollback", "releases.rollback", "make an earlier release current"), one_release=False)
    rollback.add_argument("earlier", nargs="?", metavar="RELEASE", help="default: the one before the current one")
    rollback.add_argument("--release", help="another way to give RELEASE")
    gc = reading(command("gc", "reading.gc", "drop old releases, and whatever only they need"), one_release=False)
    gc.add_argument("--keep", type=int, default=1, metavar="N", help="how many releases to keep (default: 1)")
    gc.add_argument("--dry-run", action="store_true", help="only say what would go")
    forget = command("forget", "forgetting.forget", "remove records from every release, for good")
    option = forget.add_argument
    option("recipe", metavar="RECIPE", help="the .yaml recipe of the current release")
    option("places", nargs="*", metavar="FILE:LINE", help="records, as trace and find name them")
    option("--text-file", metavar="FILE", help="the records that hold the text in this file")
    option("--domain", action="append", default=[], help="the records whose carried url is in it; may be repeated")
    option("--yes", action="store_true", help="do it; without this, only list what would go")
    option("--output", metavar="DIR", help="the dataset's folder or URL, if it is not the recipe's")
    option("--verbose", action="store_true", help="show Prefect's log lines")
    settings(forget)

    serve = deploying(command("serve", "service.serve", "run a Prefect server, its UI and workers", json=False))
    serve.add_argument("recipes", nargs="*", metavar="RECIPE", help="each gets a deployment named after its file")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    serve.add_argument("--port", type=int, default=4200, help="default: 4200")
    serve.add_argument("--no-workers", action="store_true", help="leave the runs to workers started elsewhere")
    deploy = deploying(command("deploy", "service.deploy", "register a recipe on a running server", json=False))
    deploy.add_argument("recipe", metavar="RECIPE", help="workers must find it at the same path")
    deploy.add_argument("--pool", default=CPU_POOL, metavar="NAME", help=f"default: {CPU_POOL}")
    deploy.add_argument("--name", help="the deployment's name (default: that of the recipe's file)")
    worker = command("worker", "service.worker", "run one more worker for a running server", json=False)
    worker.add_argument("--pool", default=CPU_POOL, metavar="NAME", help=f"{CPU_POOL} (the default) or {GPU_POOL}")
    worker.add_argument("--name", help="its name in the UI (default: the host's, and the process id)")
    worker.add_argument("--limit", type=int, metavar="N", help="runs at once (default: 2, and 1 on the GPU pool)")
    worker.add_argument("--device", choices=("gpu", "cpu"), default="gpu", help="what a GPU worker computes on")
    command("schema", "starting.schema", "print the JSON Schema of recipes, for an editor", json=False)
    compat.register(commands)
    return top


def _parsed(argv: Sequence[str] | None) -> argparse.Namespace:
    """Before Python 3.12, argparse misses a positional that may be left out, if an option comes before it."""
    arguments, rest = (top := parser()).parse_known_args(argv)
    late = rest[1:] if rest[:1] == ["--"] else [] if any(one.startswith("-") for one in rest) else rest
    if late and hasattr(arguments, "places"):
        arguments.places += late
    elif len(late) == 1 and getattr(arguments, "text", "") is None:
        arguments.text = late[0]
    elif rest:
        top.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def _output_is_closed() -> bool:
    """Whether a program that was reading our output, such as `head`, has ended. That is nothing to report."""
    pipe = select.poll()
    pipe.register(_STDOUT, select.POLLERR | select.POLLHUP)
    return bool(pipe.poll(0))


def run_command(argv: Sequence[str] | None = None) -> int:
    """Carry out a command line, and give its exit status."""
    arguments = _parsed(argv)
    module, function = arguments.function.split(".")
    from tokenmill.core.storage.faults import as_user_error

    try:
        with as_user_error():
            return getattr(import_module(f"tokenmill.cli.{module}"), function)(arguments) or 0
    except TokenmillError as error:
        if isinstance(error.__context__, BrokenPipeError) and _output_is_closed():
            return FAILED
        print(f"tokenmill: {literal(str(error))}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except KeyboardInterrupt:
        print("tokenmill: interrupted. Finished steps are kept for the next run.", file=sys.stderr)
        return INTERRUPTED


def main() -> NoReturn:
    os.environ.update(NO_TELEMETRY)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, for text that the terminal's encoding lacks
    status = run_command()
    if "prefect" in sys.modules:
        from tokenmill.service.prefect_private import send_queued

        send_queued(seconds=1 if status == INTERRUPTED else 30)
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        status = FAILED
    # Everything is on disk by now. A normal exit would wait for interrupted steps, then spend a second unloading.
    os._exit(status)
