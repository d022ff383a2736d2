"""`top` beside loading the records that it ranks: python -m tests.benchmarks.ranking

Both stages run in this process, on one thread, and are timed by its CPU time. The records have about 200 bytes.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.benchmarks.measuring import report
from tests.support.building import build_of
from tests.support.projects import project
from tokenmill.engine.runner import Runner
from tokenmill.stages.cut import cut
from tokenmill.stages.hashing import hash_files
from tokenmill.stages.load import load
from tokenmill.stages.losses import count_records
from tokenmill.stages.process import process

_IN_FILE = 100_000
_SHARE = 0.3


def write_corpus(folder, files):
    (folder / "raw").mkdir()
    rng, words = np.random.default_rng(0), " ".join(f"w{number}" for number in range(40))
    for file in range(files):
        scores = enumerate(rng.random(_IN_FILE).tolist())
        lines = (f'{{"text": "{file} {row} {words}", "score": {score}}}\n' for row, score in scores)
        (folder / f"raw/{file}.jsonl").write_text("".join(lines))


def seconds(folder, output):
    """Of loading, and of ranking, into an empty store."""
    ranked = [{"kind": "where", "column": "score", "top": _SHARE}]
    build = build_of(folder, project(folder, files=0, process=ranked, output=output))
    run = Runner(build.store)
    build = hash_files(run, build)
    started = time.process_time()
    parts = load(run, build, cut(run, build))
    parts.wait()
    loaded = time.process_time()
    parts = process(run, parts, build.schema.processing)
    parts.wait()
    ended = time.process_time()
    records = count_records(parts, build.store)
    assert records.kept == round(_SHARE * records.read)
    return loaded - started, ended - loaded


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_corpus(Path(name), options.records // _IN_FILE)
        timed = []
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory() as output:
                timed.append(seconds(Path(name), output))
    loading, ranking = map(statistics.median, zip(*timed, strict=True))
    job = f"top over {options.records:,} records"
    report(job, "loading them", ranking, loading, "s", ranking / loading, 0.1, most=True)


if __name__ == "__main__":
    main()
