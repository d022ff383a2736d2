"""Runs benchmarks: python -m tests.benchmarks CORPUS_DIR [JOB]... --peers PYTHON [the jobs' own options]

A job is a module, such as `jobs`, or one of the names that its `--only` takes, such as `jobs.llama3`. With none, those
behind docs/performance.md are run, and `all` is every module. The corpus is made if it is missing.

Rows replace the same rows of earlier runs: all of them in the corpus's `results.md`, with their targets, and some in
docs/performance.md. Some jobs need the public files of TOKENMILL_TEST_DATA.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from tests.benchmarks import page
from tests.benchmarks.inputs import require_corpus
from tests.benchmarks.results import conditions, table, update

_CORPUS, _PEERS = "{corpus}", "{corpus} --peers {peers}"
_PUBLIC = "{corpus} {public} --peers {peers}"
MODULES = {
    "jobs": _PEERS,
    **dict.fromkeys(["sizes", "curation", "copies", "living", "recipes"], _PUBLIC),
    **dict.fromkeys(["parsing", "encoding", "bpe", "passages", "chat", "scale", "small_files"], _CORPUS),
    **dict.fromkeys(["reading", "exporting", "looking", "models"], _CORPUS),
    **dict.fromkeys(["ranking", "mixing"], ""),
    "compat": "{public}/data",
}
"""Each module's arguments."""

PAGE_JOBS = [
    *("jobs.llama3", "jobs.datasets", "jobs.gpt2", "jobs.start_up", "sizes.store", "sizes.large"),
    *(
        "curation.pipeline",
        "curation.edit",
        "living.more_files",
        "recipes.dclm",
        "chat",
        "encoding.llama3",
        "encoding.wordpiece",
        "parsing",
        "bpe.gpt4",
        "reading",
    ),
    "models.classifier",
]
"""They run with `--repeats 1`, under which a whole process that takes less than 30 seconds still runs three times."""


def command_of(job, **values):
    module, _, only = job.partition(".")
    arguments = [word.format(**values) for word in MODULES[module].split()]
    arguments += ["--only", only] if only else []
    arguments += ["--repeats", "1"] if job in PAGE_JOBS else []
    return [sys.executable, "-m", f"{__package__}.{module}", *arguments]


def rows_from(command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            if line.startswith('{"job"'):
                yield json.loads(line) | conditions()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of the modules {', '.join(MODULES)}")
    parser.add_argument("--peers", required=True, help="the Python that has datatrove")
    options, more = parser.parse_known_args()
    corpus, public = options.corpus, os.environ.get("TOKENMILL_TEST_DATA")
    jobs = list(MODULES) if options.jobs == ["all"] else options.jobs or PAGE_JOBS
    for job in jobs:
        if (module := job.partition(".")[0]) not in MODULES:
            parser.error(f"there is no module {module!r}. Choose from {', '.join(MODULES)}.")
        if not public and "{public}" in MODULES[module]:
            parser.error(f"{job} needs TOKENMILL_TEST_DATA. Set it, or name other jobs.")
    require_corpus(corpus)
    rows, failed = [], []
    for job in jobs:
        try:
            for row in rows_from([*command_of(job, corpus=corpus, public=public, peers=options.peers), *more]):
                rows.append(row)
                (corpus / "results.md").write_text(table(update(corpus / "results.jsonl", [row]), targets=True))
                page.write([row])
        except subprocess.CalledProcessError:
            failed.append(job)
    print(table(rows, targets=True))
    sys.exit(f"These jobs failed: {', '.join(failed)}." if failed else None)


if __name__ == "__main__":
    main()
