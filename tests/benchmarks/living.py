"""The shuffle of a growing corpus: python -m tests.benchmarks.living CORPUS_DIR PUBLIC_DIR --peers PYTHON

`more_files` times whole commands. `requests` only counts, in this process, so it needs no quiet machine.
"""

import argparse
import shutil
from functools import partial

from tests.benchmarks.curation import PIPELINE, TINY
from tests.benchmarks.jobs import GPT2, run_jobs
from tests.benchmarks.measuring import report, take_turns
from tests.benchmarks.web_text import web_files
from tests.support.building import write_recipe
from tests.support.projects import released
from tests.support.running import COMMAND
from tests.support.shuffling import shuffle_requests
from tokenmill.engine.exchange import FAN_OUT


def more_files(bench, options):
    """The new file sorts into the middle, and has near copies both before and after it."""
    whole = web_files(options.corpus, options.public, options.size * 101 // 100, 101)
    source = shutil.copytree(whole, bench.folder / "living")

    def ours(name, source, process, fresh=True):
        recipe = {"output": bench.output(name), "sources": [source], "process": process}
        path = write_recipe(bench.folder, recipe | {"tokenizer": {"pretrained": GPT2}}, f"{name}.yaml")
        return bench.side(bench.output(name), COMMAND, "run", path, fresh=fresh)()

    def grown(process):
        (source / "050.jsonl").unlink()
        ours("living", source, process)
        shutil.copy(whole / "050.jsonl", source)
        return ours("living", source, process, fresh=False)

    def check():
        assert released(bench.output("cold")) == released(bench.output("living"))

    for what, process in {"curating": PIPELINE, "near_dedup of": ["near_dedup"]}.items():
        tiny = partial(ours, "tiny", web_files(options.corpus, options.public, TINY, 2), process)
        tiny()
        sides = {"tiny": tiny, "cold": partial(ours, "cold", source, process), "grown": partial(grown, process)}
        cost = take_turns(sides, options.repeats, check)
        cold, warm = (cost[name].seconds - cost["tiny"].seconds for name in ("cold", "grown"))
        job = f"{what} {options.size / 1e9:g} GB again with 1% more files, no start-up"
        report(job, "a cold run", warm, cold, "s", warm / cold, 0.05, most=True)


def requests(bench, options):
    """With tiny parts, each of which is a group, and a bucket for each."""
    few, many = (shuffle_requests(bench.output(count), count) for count in (options.groups, 4 * options.groups))
    job = f"storage requests of near_dedup with {4 * options.groups} groups and buckets"
    report(job, f"with {options.groups}", many, few, "requests", many / few, 5, most=True)


JOBS = {job.__name__: job for job in (more_files, requests)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10**9, help="bytes of text")
    parser.add_argument("--groups", type=int, default=2 * FAN_OUT, help="a power of two, over the relay's fan-out")
    run_jobs(parser, JOBS)


if __name__ == "__main__":
    main()
