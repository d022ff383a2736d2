"""Curation beside datatrove: python -m tests.benchmarks.curation CORPUS_DIR PUBLIC_DIR --peers PYTHON [--only NAME]...

PUBLIC_DIR is the folder of TOKENMILL_TEST_DATA. `web_text` says how the corpus is made from its real pages.
"""

import argparse
import json
import shutil
import subprocess
from functools import partial
from itertools import count
from statistics import median

import numpy as np
from huggingface_hub import hf_hub_download

import tokenmill
from tests.benchmarks.jobs import END, GPT2, IDS, LIMIT, PEERS, files_digest, run_jobs
from tests.benchmarks.measuring import cpu_seconds, report, take_turns
from tests.benchmarks.web_text import real_pages, web_files
from tests.support.building import write_recipe
from tests.support.running import COMMAND
from tokenmill.core.ragged import Texts
from tokenmill.operators.duplicates.ngrams import hash_ngrams
from tokenmill.operators.duplicates.overlaps import find_overlaps
from tokenmill.operators.duplicates.passages import index_passages
from tokenmill.operators.kinds import OPERATORS
from tokenmill.operators.quality.splitters import ENGLISH

RULE_SETS = ["gopher_repetition", "gopher_quality", "c4", "fineweb"]
PIPELINE = [*RULE_SETS[:2], {"kind": "c4", "filter_no_terminal_punct": False}, "fineweb", "near_dedup"]
TINY, SAMPLE = 20_000, 8_000_000
"""Bytes. datatrove is timed on the sample, and its time without start-up is scaled to the whole."""
FUNCTION = """
def tidy(record):
    lines = [" ".join(word.strip("*_") for word in line.split()) for line in record["text"].splitlines()]
    return {"text": "\\n".join(line for line in lines if sum(letter.isalpha() for letter in line) > len(line) / 2)}
"""


def _bytes_in(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def _ours(bench, name, source, process, *options, fresh=True):
    recipe = {"output": bench.output(name), "sources": [source], "process": process, "tokenizer": {"pretrained": GPT2}}
    path = write_recipe(bench.folder, recipe, f"{name}.yaml")
    return bench.side(bench.output(name), COMMAND, "run", path, *options, fresh=fresh)


def pipeline(bench, options):
    files = partial(web_files, options.corpus, options.public)
    whole, sample, tiny = files(options.size, 100), files(SAMPLE, 16), files(TINY, 2)
    script = [bench.peers, PEERS / "by_datatrove_pipeline.py"]

    def theirs(name, source):
        return bench.side(
            bench.output(name), *script, source, bench.output(name), hf_hub_download(GPT2, "tokenizer.json")
        )

    def check():
        _ours(bench, "ours on the sample", sample, PIPELINE)()
        ours = tokenmill.open(bench.output("ours on the sample")).manifest.ledger.records.kept
        kept = sum(int((ids == END).sum()) for ids in IDS["datatrove"](bench.output("sample")))
        assert abs(ours - kept) < 0.05 * kept, (ours, kept)

    _ours(bench, "warm", tiny, PIPELINE)()
    sides = {"ours": _ours(bench, "ours", whole, PIPELINE), "sample": theirs("sample", sample)}
    cost = take_turns(sides | {"tiny": theirs("tiny", tiny)}, bench.repeats, check)
    start, mine = cost["tiny"].seconds, cost["ours"].seconds
    scaled = start + (cost["sample"].seconds - start) * _bytes_in(whole) / _bytes_in(sample)
    job = f"four rule sets, near_dedup and gpt2 shards, {options.size / 1e9:g} GB of web text"
    report(job, f"datatrove, scaled from {SAMPLE / 1e6:g} MB", mine, scaled, "s", scaled / mine, 100)
    report(f"peak memory of {job}", None, cost["ours"].tree, None, "MiB", None, LIMIT, most=True)


def edit(bench, options):
    files = partial(web_files, options.corpus, options.public)
    source, edits = shutil.copytree(files(options.size, 100), bench.folder / "edited.out-source"), count()
    again = _ours(bench, "cold", source, PIPELINE, fresh=False)

    def edited():
        with (source / "050.jsonl").open("a") as file:
            file.write(json.dumps({"text": f"{real_pages(options.public)[1]} Edit {next(edits)}."}) + "\n")
        return again()

    sides = {"tiny": _ours(bench, "tiny", files(TINY, 2), PIPELINE), "cold": _ours(bench, "cold", source, PIPELINE)}
    sides["tiny"]()
    cost = take_turns(sides | {"edited": edited}, bench.repeats)
    cold, warm = (cost[name].seconds - cost["tiny"].seconds for name in ("cold", "edited"))
    job = f"curating {options.size / 1e9:g} GB again with one file of 100 edited, no start-up"
    report(job, "a cold run", warm, cold, "s", warm / cold, 0.08, most=True)


def function(bench, options):
    (bench.folder / "own.py").write_text(FUNCTION)
    files, process = partial(web_files, options.corpus, options.public), [{"kind": "map", "function": "own.py:tidy"}]
    sides = {
        workers: _ours(bench, workers, files(options.size // 4, 10), process, "--workers", workers)
        for workers in (1, 2)
    }
    sides["tiny"] = _ours(bench, "tiny", files(TINY, 2), process)

    def check():
        assert len({files_digest(tokenmill.open(bench.output(workers)).files("npy")) for workers in (1, 2)}) == 1

    sides["tiny"]()
    cost = take_turns(sides, bench.repeats, check)
    one, two = (cost[workers].seconds - cost["tiny"].seconds for workers in (1, 2))
    job = f"a pure-Python map of {options.size / 4e6:g} MB on two workers, no start-up"
    report(job, "one worker", two, one, "s", one / two, 1.6)


def _keeps(kind, texts):
    operator, kept = OPERATORS[kind](), np.ones(len(texts), bool)
    values = operator.columns_of([texts], ENGLISH)
    for rule in operator.rules():
        kept &= values[rule.column] >= (-np.inf if rule.min is None else rule.min)
        kept &= values[rule.column] <= (np.inf if rule.max is None else rule.max)
    return kept


def datatrove_step(bench, texts_file, step, *more):
    command = [bench.peers, PEERS / "by_datatrove_steps.py", step, texts_file, *more]
    return json.loads(subprocess.run(command, check=True, capture_output=True, env=bench.env).stdout.splitlines()[-1])


def cores(bench, options):
    """By the processor's time, on the real pages, in memory."""
    pages, benchmark = real_pages(options.public), options.public / "data/benchmarks/gsm8k-test.jsonl"
    (path := bench.folder / "pages.json").write_text(json.dumps(pages))
    texts, three = Texts.of(pages), [kind for kind in RULE_SETS if kind != "c4"]
    items = [list(json.loads(line).values()) for line in benchmark.read_text().splitlines()]
    index = np.unique(hash_ngrams(Texts.of(cell for item in items for cell in item), 13).values)
    passages, _ = index_passages(items, 8, 13)

    theirs = partial(datatrove_step, bench, path)
    jobs = {
        "decontamination against GSM8K": (
            lambda: find_overlaps(texts, index, passages, 13),
            ("decontaminate", benchmark),
            500,
        ),
        "Gopher's and FineWeb's rules": (lambda: [_keeps(kind, texts) for kind in three], (",".join(three),), 300),
        "pii": (lambda: OPERATORS["pii"]().rewrite_all(texts), ("pii",), 25),
    }
    for job, (work, step, target) in jobs.items():
        mine = len(texts.values) / 1e6 / median(cpu_seconds(work) for _ in range(21))
        peers = len(texts.values) / 1e6 / median(theirs(*step)["seconds"] for _ in range(bench.repeats))
        report(f"{job}, on one core", "datatrove", mine, peers, "MB/s", mine / peers, target)
    for kind in RULE_SETS:
        alike = 100 * float(np.mean(_keeps(kind, texts) == theirs(kind)["results"]))
        report(f"pages on which {kind} decides as datatrove does with spaCy", None, alike, None, "%", None, 95)


JOBS = {job.__name__: job for job in (cores, pipeline, edit, function)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10**9, help="bytes of text")
    run_jobs(parser, JOBS)


if __name__ == "__main__":
    main()
