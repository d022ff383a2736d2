"""The benchmarks, by subject: python -m tests.benchmarks CORPUS_DIR [SUBJECT]... --peers PYTHON

The corpus is made if it is missing. Rows are printed as they come, and kept in its folder `results`. From the latest of
every subject, `results.md` and `results.svg` are made. Some subjects need the public files of TOKENMILL_TEST_DATA.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.inputs import require_corpus
from tests.benchmarks.results import chart, table

SUBJECTS = {
    "jobs": ["jobs {corpus} --peers {peers}"],
    "tokenizers": ["encoding {corpus}", "bpe {corpus}"],
    "curation": [
        "curation {corpus} {public} --peers {peers}",
        "copies {corpus} {public} --peers {peers}",
    ],
    "recipes": ["recipes {corpus} {public} --peers {peers}", "passages {corpus}", "ranking"],
    "finetuning": ["chat {corpus}"],
    "scale": ["scale {corpus}"],
    "reading": ["reading {corpus}", "mixing", "exporting {corpus}"],
    "records": ["looking {corpus}"],
    "models": ["models {corpus}"],
    "migration": ["compat {public}/data"],
}
"""Each subject's modules, with their arguments."""


def rows_from(command, **values):
    module, *arguments = (word.format(**values) for word in command.split())
    command = [sys.executable, "-m", f"{__package__}.{module}", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            if line.startswith('{"job"'):
                yield line
    if process.returncode:
        sys.exit(f"The benchmark {module} failed.")


def summarize(corpus):
    files = {subject: corpus / f"results/{subject}.jsonl" for subject in SUBJECTS}
    rows = {name: list(map(json.loads, file.read_text().splitlines())) for name, file in files.items() if file.exists()}
    text = "\n".join(f"### {subject.capitalize()}\n\n{table(some)}" for subject, some in rows.items())
    (corpus / "results.md").write_text(text)
    (corpus / "results.svg").write_text(chart([row for some in rows.values() for row in some]))
    print(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("subjects", nargs="*", metavar="SUBJECT", help=f"of {', '.join(SUBJECTS)} (default: all)")
    parser.add_argument("--peers", required=True, help="the Python that has datatrove")
    options = parser.parse_intermixed_args()
    corpus, public, subjects = options.corpus, os.environ.get("TOKENMILL_TEST_DATA"), options.subjects or SUBJECTS
    for subject in subjects:
        if subject not in SUBJECTS:
            parser.error(f"there is no subject {subject!r}. Choose from {', '.join(SUBJECTS)}.")
        if not public and "{public}" in "".join(SUBJECTS[subject]):
            parser.error(f"{subject} needs TOKENMILL_TEST_DATA. Set it, or name other subjects.")
    require_corpus(corpus)
    (corpus / "results").mkdir(exist_ok=True)
    for subject in subjects:
        with (corpus / f"results/{subject}.jsonl").open("w", buffering=1) as file:
            for command in SUBJECTS[subject]:
                file.writelines(rows_from(command, corpus=corpus, public=public, peers=options.peers))
    summarize(corpus)


if __name__ == "__main__":
    main()
