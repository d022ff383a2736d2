"""What a build takes in disk, and at size: python -m tests.benchmarks.sizes CORPUS_DIR PUBLIC_DIR --peers PYTHON

The store's size does not depend on the machine, or on what else runs there.
"""

import argparse
import json
import shutil

import tokenmill
from tests.benchmarks.curation import PIPELINE, TINY
from tests.benchmarks.inputs import bytes_in, first_files
from tests.benchmarks.jobs import GPT2_SETTING, LIMIT, run_jobs
from tests.benchmarks.measuring import report, take_turns
from tests.benchmarks.web_text import FILE_SIZE, compressed_web_files, web_files
from tests.support.running import COMMAND
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.stores import store_in_use


def _report_store(job, output, source, target, *, has_pii=False):
    lines = (line for path in source.iterdir() for line in path.read_bytes().splitlines())
    text = sum(len(json.loads(line)["text"].encode()) for line in lines) / 1e6
    stored = bytes_in(store_in_use(Folder.at(str(output)), has_pii=has_pii).url) / 1e6
    assert stored > 0
    report(f"the store of {job}", "the text", stored, text, "MB", stored / text, target, most=True)


def store(bench, options):
    source, output = bench.inputs.jsonl(1), bench.output("plain")
    bench.run(output, source, GPT2_SETTING)()
    _report_store("a plain gpt2 build", output, source, 0.7)

    source = shutil.copytree(web_files(options.corpus, options.public, 100_000_000, 20), bench.folder / "edited.out")
    output, later = bench.output("rewritten"), [PIPELINE[2], "pii", "line_dedup", "near_dedup"]
    for quotes in ("[\u2019]", "[\u2019\u2018\u201c\u201d]"):  # the edit is to the first operator, and to a file
        process = json.dumps([{"kind": "replace", "pattern": quotes, "with": "'"}, *later])
        bench.run(output, source, GPT2_SETTING, f"process={process}", fresh=False)()
        with (source / "010.jsonl").open("a") as file:
            file.write('{"text": "One more document."}\n')
    bench.side(None, COMMAND, "gc", output)()
    _report_store("four rewriting operators and near_dedup, after an edit and gc", output, source, 2, has_pii=True)


def large(bench, options):
    """The curation job on zstd files, once, beside the median of the same on a tenth of them."""
    whole = compressed_web_files(options.corpus, options.public, options.size)
    tenth = first_files(whole, options.size // 10 // FILE_SIZE)
    sources = {"tiny": web_files(options.corpus, options.public, TINY, 2), "tenth": tenth, "whole": whole}
    settings = GPT2_SETTING, f"process={json.dumps(PIPELINE)}"
    sides = {name: bench.run(bench.output(name), source, *settings) for name, source in sources.items()}
    run_whole = sides.pop("whole")
    sides["tiny"]()
    tiny, small = take_turns(sides, bench.repeats).values()
    big = run_whole()

    job, peer = f"curating {options.size / 1e9:g} GB of zstd JSONL", f"itself at {options.size / 1e10:g} GB"
    ours, theirs = big.seconds - tiny.seconds, small.seconds - tiny.seconds
    report(f"{job}, no start-up", peer, ours, theirs, "s", ours / theirs, 11, most=True)
    report(f"peak memory of {job}", peer, big.tree, small.tree, "MiB", big.tree / small.tree, 1.25, most=True)
    report(f"peak memory of {job}", None, big.tree, None, "MiB", None, LIMIT, most=True)
    stored = bytes_in(store_in_use(Folder.at(str(bench.output("whole"))), has_pii=False).url)
    report(
        f"the store of {job}",
        "the text",
        stored / 1e6,
        options.size / 1e6,
        "MB",
        stored / options.size,
        None,
        most=True,
    )
    counts = (tokenmill.open(bench.output(name)).manifest.ledger.records for name in ("whole", "tenth"))
    ours, theirs = (100 * records.dropped.get("near_dedup", 0) / records.read for records in counts)
    report(f"near copies dropped in {job}", peer, ours, theirs, "%", None, None)


JOBS = {job.__name__: job for job in (store, large)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10**10, help=f"bytes of text, a multiple of {10 * FILE_SIZE:,}")
    run_jobs(parser, JOBS)


if __name__ == "__main__":
    main()
