"""The working tree beside a commit, by turns: python -m tests.benchmarks.quick CORPUS_DIR COMMIT [--only NAME]...

It takes about five minutes, and shows whether a change has cost time. Both sides use the libraries that are installed
now. The curation job needs the public files of TOKENMILL_TEST_DATA.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from tests.benchmarks import scale
from tests.benchmarks.curation import PIPELINE
from tests.benchmarks.inputs import made, require_corpus
from tests.benchmarks.jobs import GPT2, Bench
from tests.benchmarks.measuring import cost_of
from tests.benchmarks.web_text import web_files
from tests.support.building import write_jsonl, write_recipe
from tests.support.projects import project, released, sentences

ROOT = Path(__file__).parents[2]
MAIN = "import sys; from tokenmill.cli.main import main; sys.exit(main())"
WITHOUT_SERVER = "import sys; from tests.support.building import build; build(None, sys.argv[1], *sys.argv[2:])"


def arrange(checkout, folder):
    """Put a checkout's package, and the helpers of its tests, where PYTHONPATH can name them."""
    places = {"src/tokenmill": "tokenmill", "flows": "tokenmill/flows", "tasks": "tokenmill/tasks", "tests": "tests"}
    for source, place in places.items():
        shutil.copytree(checkout / source, folder / place)


def tree_of_commit(corpus, commit):
    name = subprocess.check_output(["git", "rev-parse", "--short", commit], cwd=ROOT, text=True).strip()

    def make(folder):
        with tempfile.TemporaryDirectory() as checkout:
            archive = subprocess.check_output(["git", "archive", name], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", checkout], input=archive, check=True)
            arrange(Path(checkout), folder)

    return made(corpus / f"commit-{name}", make)


class Side:
    """One version of the code. Each method gives a function that runs a command and measures it."""

    def __init__(self, bench, name, tree):
        self.bench, self.name = bench, name
        self.env = bench.env | {"PYTHONPATH": str(tree), "TOKENMILL_HOME": str(bench.folder / f"home-{name}")}

    @property
    def output(self):
        return self.bench.output(self.name)

    def python(self, code, *arguments, fresh=False):
        command = [sys.executable, "-P", "-c", code, *arguments]
        return partial(cost_of, command, fresh=self.output if fresh else None, env=self.env)

    def run(self, source, *settings, fresh=True):
        sets = [word for setting in settings for word in ("--set", setting)]
        return self.python(MAIN, "run", source, "--output", self.output, *sets, fresh=fresh)


def gpt2(side):
    return side.run(side.bench.inputs.jsonl(3), f"tokenizer={{pretrained: {GPT2}}}")


def curation(side):
    source = web_files(side.bench.inputs.corpus, os.environ["TOKENMILL_TEST_DATA"], 100_000_000, 20)
    recipe = {"sources": [source], "process": PIPELINE, "tokenizer": {"pretrained": GPT2}}
    return side.run(write_recipe(side.bench.folder, recipe))


def tiny(side):
    return side.run(side.bench.inputs.jsonl(0))


def unchanged(side):
    return side.run(scale.corpus_of(side.bench, 600), *scale.SETTINGS, fresh=False)


def usage(side):
    return side.python(MAIN, "--help")


def inspect(side):
    tiny(side)()
    return side.python(MAIN, "inspect", side.output)


def sources(side, count):
    folder = side.bench.folder / f"{count}-sources"
    files = [write_jsonl(folder / f"{number}.jsonl", sentences(5, number)) for number in range(count)]
    recipe = write_recipe(folder, project(folder, files=0, sources=files))
    return side.python(WITHOUT_SERVER, recipe, f"output={side.output}", fresh=True)


JOBS = {
    "gpt2": ("gpt2 shards of three copies of the corpus", gpt2, 2),
    "curation": ("four rule sets, near_dedup and gpt2 shards, 100 MB", curation, 2),
    "tiny": ("a tiny run", tiny, 3),
    "unchanged": ("an unchanged run of about 600 parts", unchanged, 2),
    "help": ("--help", usage, 9),
    "inspect": ("inspect", inspect, 7),
    "200": ("200 sources, no server", partial(sources, count=200), 1),
    "400": ("400 sources, no server", partial(sources, count=400), 1),
}
"""Each job's title, its function, and how often it is timed. One more run comes first, which compiles the kernels."""


def compare(title, job, turns, sides):
    """A row of the table. The noise is the widest spread of one side's times, as a share of their median."""
    commands = [job(side) for side in sides]
    for command in commands:
        command()
    if all(side.output.exists() for side in sides):
        ours, theirs = (released(side.output) for side in sides)
        title += "" if ours == theirs else " (the shards differ)"
    times = list(zip(*([command().seconds for command in commands] for _ in range(turns)), strict=True))
    ours, theirs = map(median, times)
    noise = max((max(some) - min(some)) / median(some) for some in times)
    spread = f"{noise:.0%}" if turns > 1 else ""
    return f"| {title} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} | {spread} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=lambda path: Path(path).resolve())
    parser.add_argument("commit")
    parser.add_argument("--only", action="append", choices=JOBS)
    parser.add_argument("--turns", type=int, help="how often each job is timed")
    parser.set_defaults(repeats=None, peers=None)
    options = parser.parse_args()
    names = options.only or JOBS
    if "curation" in names and not os.environ.get("TOKENMILL_TEST_DATA"):
        parser.error("the curation job needs TOKENMILL_TEST_DATA. Set it, or name other jobs with --only.")
    require_corpus(options.corpus)
    with tempfile.TemporaryDirectory(dir=options.corpus) as folder:
        bench = Bench(options, Path(folder))
        arrange(ROOT, bench.folder / "tree")
        theirs = tree_of_commit(options.corpus, options.commit)
        sides = [Side(bench, "ours", bench.folder / "tree"), Side(bench, "theirs", theirs)]
        print(f"| job | working tree | {options.commit} | ratio | noise |\n|---|--:|--:|--:|--:|")
        for title, job, turns in map(JOBS.get, names):
            print(compare(title, job, options.turns or turns, sides), flush=True)
            bench.clear()


if __name__ == "__main__":
    main()
