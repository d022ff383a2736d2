"""Builds of very many small parts: python -m tests.benchmarks.scale CORPUS_DIR [--parts N] [--only NAME]...

All have dedup and a 1% dev split. They run on a local Dask cluster, so that the flow's process does only its own work.
The job `storage` needs SeaweedFS's `weed` on the PATH.
"""

import argparse
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

import tokenmill
from tests.benchmarks.jobs import GPT2, Bench
from tests.benchmarks.measuring import cost_of, medians, report
from tests.support.serving import S3
from tests.support.web import Relay

FILES, LINES_IN_PART = 100, 80
SETTINGS = (f"tokenizer={{pretrained: {GPT2}}}", "part_size=8000", "clean.dedup=true", "splits={dev: 0.01}")
SETTINGS += ("layout={kind: stream, length: 128}",)


def corpus_of(bench, parts):
    """A hundred files that give about so many parts. One line in fifty is a copy of one in another file."""
    folder = bench.folder / f"{parts}.out-raw"
    folder.mkdir(exist_ok=True)
    lines = (bench.inputs.lines(parts * LINES_IN_PART) / "lines.txt").read_bytes().splitlines(keepends=True)
    lines[::50] = lines[:0:-50][: len(lines[::50])]
    for number in range(FILES):
        share = lines[number * len(lines) // FILES : (number + 1) * len(lines) // FILES]
        (folder / f"{number:03}.txt").write_bytes(b"".join(share))
    return folder


def task_runs(bench):
    with closing(sqlite3.connect(next((bench.folder / "home").rglob("*.db")))) as database:
        return database.execute("select count(*) from task_run").fetchone()[0]


def measured(bench, name, source):
    """A run's cost, its task runs, and its requests to the output and the store."""
    output, counted = bench.output(name), bench.folder / "requests"
    counted.write_bytes(b"")
    bench.env |= {"COUNT_FOLDER": str(output), "COUNT_FILE": str(counted)}
    bench.env |= {"PYTHONPATH": str(Path(__file__).with_name("counting"))}
    before = task_runs(bench)
    cost = bench.run(output, source, *SETTINGS, options=["--cluster", "local"], fresh=False)()
    print(name, cost, file=sys.stderr, flush=True)
    return cost, task_runs(bench) - before, 100 * counted.stat().st_size


def parts_in(bench, name):
    return len(tokenmill.open(bench.output(name)).manifest.splits["train"].shards)


def growth(bench, parts):
    tiny = corpus_of(bench, 5)
    bench.run(bench.output("first"), tiny, *SETTINGS)()
    starts = [measured(bench, f"tiny {turn}", bench.inputs.jsonl(0))[0] for turn in range(3)]
    start, start_cpu = median(cost.seconds for cost in starts), median(cost.cpu for cost in starts)
    measured(bench, "small", corpus_of(bench, parts // 25))
    quarter, _, quarter_requests = measured(bench, "quarter", corpus_of(bench, parts // 4))
    source = corpus_of(bench, parts)
    cold, tasks, requests = measured(bench, "all", source)
    count = parts_in(bench, "all")
    job, beside = f"{count:,} parts", f"{parts_in(bench, 'quarter'):,} parts"
    report(f"{job}: Prefect task runs", None, tasks, None, "", None, 2500, most=True)
    report(f"{job}: time", beside, cold.seconds, quarter.seconds, "s", cold.seconds / quarter.seconds, 4.5, most=True)
    report(
        f"{job}: storage requests", beside, requests, quarter_requests, "", requests / quarter_requests, 4.5, most=True
    )
    report(f"{job}: the flow's memory", beside, cold.own, quarter.own, "MiB", cold.own / quarter.own, 1.25, most=True)
    report(f"{job}: the flow's memory", None, cold.own, None, "MiB", None, 1024, most=True)
    report(
        f"{job}: the flow's CPU time a part",
        None,
        1000 * (cold.cpu - start_cpu) / count,
        None,
        "ms",
        None,
        1,
        most=True,
    )

    def edited():
        with (source / "050.txt").open("a") as file:
            file.write(f"One more line, {os.urandom(4).hex()}.\n")

    for name, change, target in (("nothing changed", lambda: None, 0.03), ("one file of 100 edited", edited, 0.1)):
        again = median((change(), measured(bench, "all", source))[1][0].seconds for _ in range(3)) - start
        whole = cold.seconds - start
        report(f"{job}, {name}, no start-up", "the cold run", again, whole, "s", again / whole, target, most=True)

    first_row = {name: partial(lambda path: tokenmill.open(path)[0], bench.output(name)) for name in ("all", "small")}
    large, small = (1000 * seconds for seconds in medians(first_row, 51).values())
    job, beside = f"opening {count:,} shards, and a first row", f"{parts_in(bench, 'small'):,} shards"
    report(job, beside, large, small, "ms", large / small, 2, most=True)


_EPOCH = """
import sys, tokenmill
dataset = tokenmill.open("s3://data/out", cache_size="2MB")
for batch in dataset.batches(8, shuffle="blocks", rank=int(sys.argv[1]), world_size=4):
    pass
"""


def storage(bench, parts):
    source = corpus_of(bench, parts // 25)
    (folder := bench.folder / "s3.out").mkdir()
    with S3(folder) as s3, Relay(s3.port) as relay:
        bench.env |= s3.variables
        build = bench.run("s3://data/out", source, *SETTINGS, fresh=False)
        build()
        bench.env |= {"AWS_ENDPOINT_URL": relay.url}
        build()
        s3.filesystem().get("data/out/", f"{bench.output('copy')}/", recursive=True)
        shards, requests = tokenmill.open(bench.output("copy")).manifest.splits["train"].shards, len(relay.requests)
        job = f"requests to S3 for each of {len(shards):,} unchanged parts"
        report(job, None, requests / len(shards), None, "", None, 1, most=True)

        sizes = {path.name: path.stat().st_size for path in (bench.output("copy") / "shards").iterdir()}
        quarter, fetched = sum(file.size for shard in shards for file in shard.files["npy"].values()) / 4e6, []
        for node in range(4):
            relay.requests.clear()
            cost_of([sys.executable, "-c", _EPOCH, node], env=bench.env | {"TOKENMILL_HOME": f"{folder}/{node}"})
            names = (path.rpartition("/")[2] for method, path in relay.requests if method == "GET")
            fetched.append(sum(sizes.get(name, 0) for name in names) / 1e6)
        job = "the most that one of 4 nodes fetches in an epoch of `blocks`"
        report(job, "its quarter", max(fetched), quarter, "MB", max(fetched) / quarter, 1.3, most=True)


JOBS = {job.__name__: job for job in (growth, storage)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--parts", type=int, default=50_000)
    parser.add_argument("--only", action="append", choices=JOBS)
    parser.set_defaults(repeats=1, peers=None)
    options = parser.parse_args()
    for name in options.only or JOBS:
        with tempfile.TemporaryDirectory(dir=options.corpus) as folder:
            JOBS[name](Bench(options, Path(folder).resolve()), options.parts)


if __name__ == "__main__":
    main()
