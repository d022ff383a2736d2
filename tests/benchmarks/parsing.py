"""From a source's files to parts: python -m tests.benchmarks.parsing CORPUS_DIR

All is timed in this process, by its CPU time. Without the JSON kernel, the same reader leaves every line to msgspec.
"""

import argparse
from pathlib import Path
from statistics import median
from unittest.mock import patch

from tests.benchmarks.inputs import FORMS, Inputs
from tests.benchmarks.measuring import cpu_seconds, report
from tests.sources.reading import prepare
from tokenmill.sources import read_parts
from tokenmill.sources.readers.json import lines as json_lines


def speed(base, path, repeats, column="text"):
    """In MB of text a second."""
    tasks, reading = prepare(base, path, [column])

    def read():
        return sum(len(part.columns[0].values) for pieces in tasks for part in read_parts(pieces, reading))

    return read() / 1e6 / median(cpu_seconds(read) for _ in range(repeats))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    inputs, repeats = Inputs(options.corpus), options.repeats
    for language, path in (("English", inputs.jsonl(1).name), ("Chinese", "zh.jsonl")):
        ours = speed(inputs.corpus, path, repeats)
        with patch.object(json_lines, "KERNEL_FROM", float("inf")):
            theirs = speed(inputs.corpus, path, repeats)
        report(f"reading JSONL with the kernel, {language}", "msgspec", ours, theirs, "MB/s", ours / theirs, 1.5)
    flat, nested = speed(inputs.jsonl(1), ".", repeats), speed(inputs.nested(1), ".", repeats, "page.body.text")
    report("reading a nested column of JSONL", "a flat one", nested, flat, "MB/s", nested / flat, 0.5)
    for form in FORMS[1:]:
        report(f"reading {form}", None, speed(inputs.in_form(form, 1), ".", repeats), None, "MB/s", None, None)


if __name__ == "__main__":
    main()
