"""`near_dedup` beside datatrove and rensa: python -m tests.benchmarks.copies CORPUS_DIR PUBLIC_DIR --peers PYTHON

PUBLIC_DIR is the folder of TOKENMILL_TEST_DATA, whose web pages are signed.
"""

import argparse
import json
import subprocess
import time
from statistics import median

import tokenmill
from tests.benchmarks.jobs import GPT2, LIMIT, PEERS, run_jobs
from tests.benchmarks.measuring import report, take_turns
from tests.support.curating import web_records
from tokenmill.core.ragged import Texts
from tokenmill.operators.duplicates.minhash import sign

MILLION = 1_000_000


def signatures(bench, options):
    """By the processor's time, from texts in memory, as each side holds them."""
    pages = [
        record["text"] for name in ("c4-en", "articles-trafilatura") for record in web_records(options.public, name)
    ]
    (path := bench.folder / "pages.json").write_text(json.dumps(pages))
    texts = Texts.of(pages)
    size = len(texts.values) / 1e6

    def ours():
        start = time.process_time()
        sign(texts, 5)
        return time.process_time() - start

    def theirs(peer):
        return float(subprocess.check_output([bench.peers, PEERS / "signing.py", peer, path], env=bench.env))

    mine = size / median(ours() for _ in range(21))
    for peer, target in (("datatrove", 500), ("rensa", 10)):
        speed = size / median(theirs(peer) for _ in range(bench.repeats))
        report("MinHash signatures from text, on one core", peer, mine, speed, "MB/s", mine / speed, target)


def records(bench, options):
    same = bench.folder / "one line.out"
    same.mkdir()
    with (bench.inputs.lines(MILLION) / "lines.txt").open() as lines:
        (same / "lines.txt").write_text(lines.readlines()[MILLION // 2] * MILLION)
    sources = {"tiny": bench.inputs.jsonl(0), "one": bench.inputs.lines(MILLION), "same": same}
    sources["ten"] = bench.inputs.lines(10 * MILLION)
    settings = f"tokenizer={{pretrained: {GPT2}}}", "process=[near_dedup]"
    sides = {name: bench.run(bench.output(name), source, *settings) for name, source in sources.items()}

    def check():
        kept = {name: tokenmill.open(bench.output(name)).manifest.ledger.records.kept for name in sides}
        assert (kept["same"], kept["ten"] > 9 * MILLION) == (1, True), kept

    sides["tiny"]()
    cost = take_turns(sides, bench.repeats, check)
    one, ten, copies = (cost[name].seconds for name in ("one", "ten", "same"))
    job = "ten million lines through near_dedup"
    report(f"peak memory of {job}", None, cost["ten"].tree, None, "MiB", None, LIMIT, most=True)
    report(job, "one million", ten, one, "s", ten / one, 11, most=True)
    net = [seconds - cost["tiny"].seconds for seconds in (ten, one)]
    report(f"{job}, no start-up", "one million", *net, "s", net[0] / net[1], None, most=True)
    report("a million copies of one line", "a million different ones", copies, one, "s", copies / one, 1, most=True)


JOBS = {job.__name__: job for job in (signatures, records)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    run_jobs(parser, JOBS)


if __name__ == "__main__":
    main()
