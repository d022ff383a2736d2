"""Whole jobs beside their peers: python -m tests.benchmarks.jobs CORPUS_DIR [--peers PYTHON] [--only NAME]...

Every figure is a whole process on an embedded server. Leaving start-up out means subtracting the time of the same
command on a tiny file.
"""

import argparse
import hashlib
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from huggingface_hub import hf_hub_download

import tokenmill
from tests.benchmarks.inputs import Inputs
from tests.benchmarks.measuring import cost_of, report, take_turns
from tests.support import published
from tests.support.running import COMMAND, without_server

PEERS = Path(__file__).with_name("peers")
GPT2, END = "openai-community/gpt2", 50256
LIMIT = 1536  # MiB


def files_digest(paths):
    hasher = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as file:
            while chunk := file.read(1 << 24):
                hasher.update(chunk)
    return hasher.hexdigest()


def documents_digest(runs, end=END):
    """Of runs of whole documents' ids, in whatever order the documents come."""
    documents = (document for ids in runs for document in np.split(ids, np.flatnonzero(ids == end) + 1)[:-1])
    digests = sorted(hashlib.sha1(document).digest() for document in documents)
    return len(digests), hashlib.sha256(b"".join(digests)).hexdigest()


def stream_ids(output):
    dataset = tokenmill.open(output)
    for path, shard in zip(dataset.files("npy"), dataset.manifest.splits["train"].shards, strict=True):
        yield np.load(path).reshape(-1)[: shard.tokens]


def arrow_ids(output):
    for path in sorted(output.glob("*.arrow")):
        with pa.memory_map(str(path)) as file:
            yield from (batch["ids"].flatten().to_numpy() for batch in pa.ipc.open_stream(file))


def datatrove_ids(output, dtype=np.uint16):
    return (np.fromfile(path, dtype) for path in sorted(output.glob("*.ds")))


IDS = {
    "tokenmill": stream_ids,
    "datatrove": datatrove_ids,
    "HF datasets": arrow_ids,
    "lean": lambda output: map(np.load, sorted(output.glob("*.npy"))),
}


class Bench:
    def __init__(self, options, folder):
        self.inputs, self.folder, self.repeats, self.peers = (
            Inputs(options.corpus),
            folder,
            options.repeats,
            options.peers,
        )
        self.env = without_server(folder / "home", PREFECT_HOME=folder / "prefect", DO_NOT_TRACK=1)
        self.env |= {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}

    def output(self, *side):
        return self.folder / f"{' '.join(map(str, side))}.out"

    def side(self, output, *command, fresh=True):
        return partial(cost_of, command, fresh=output if fresh else None, env=self.env)

    def run(self, output, source, *settings, options=(), fresh=True):
        sets = [word for setting in settings for word in ("--set", setting)]
        return self.side(output, COMMAND, "run", source, "--output", output, *sets, *options, fresh=fresh)

    def unigram(self, output, source, *settings, **how):
        return self.run(output, source, f"tokenizer={{path: {self.inputs.unigram()}}}", *settings, **how)

    def clear(self):
        for path in self.folder.glob("*.out*"):
            shutil.rmtree(path)


def run_jobs(parser, jobs):
    """The command line of a module whose jobs need the public files and the peers."""
    parser.add_argument("corpus", type=Path)
    parser.add_argument("public", type=Path)
    parser.add_argument("--peers", required=True, help="the Python that has the packages of peers.txt")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", action="append", choices=jobs)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.corpus) as folder:
        bench = Bench(options, Path(folder).resolve())
        for name in options.only or jobs:
            jobs[name](bench, options)
            bench.clear()


def gpt2(bench):
    peers = bench.peers is not None
    definition = hf_hub_download(GPT2, "tokenizer.json")

    def ours(name, copies, *options):
        source = bench.inputs.jsonl(copies)
        return bench.run(bench.output(name, copies), source, f"tokenizer={{pretrained: {GPT2}}}", options=options)

    def script(name, copies, python, file):
        output = bench.output(name, copies)
        return bench.side(output, python, PEERS / file, bench.inputs.jsonl(copies), output, definition)

    sides = {}
    for copies in (0, 1, 10):
        sides["tokenmill", copies] = ours("tokenmill", copies)
        sides["lean", copies] = script("lean", copies, sys.executable, "lean.py")
        if copies and peers:
            sides["datatrove", copies] = script("datatrove", copies, bench.peers, "by_datatrove.py")
            sides["HF datasets", copies] = script("HF datasets", copies, sys.executable, "by_datasets.py")
    sides["one worker", 10] = ours("one worker", 10, "--workers", 1)

    def check():
        for copies in (1, 10):
            found = {
                name: documents_digest(IDS[name](bench.output(name, copies))) for name in IDS if (name, copies) in sides
            }
            assert len(set(found.values())) == 1 < found["lean"][0], found

    sides["tokenmill", 0]()  # makes the server's database, and fills numba's cache
    cost = take_turns(sides, bench.repeats, check)

    def net(name, copies, start=None):
        return cost[name, copies].seconds - cost[start or name, 0].seconds

    for copies in (10, 1):
        job, target = f"JSONL to gpt2 shards, {copies}×", copies == 10
        for peer in ("datatrove", "HF datasets") if peers else ():
            mine, theirs = cost["tokenmill", copies].seconds, cost[peer, copies].seconds
            report(job, peer, mine, theirs, "s", theirs / mine, 12 if target else None)
        mine, theirs = net("tokenmill", copies), net("lean", copies)
        report(
            f"{job}, no start-up", "a lean script", mine, theirs, "s", mine / theirs, 2 if target else None, most=True
        )
    large, small = cost["tokenmill", 10].tree, cost["tokenmill", 1].tree
    report("peak memory of the gpt2 job, 10×", None, large, None, "MiB", None, LIMIT, most=True)
    report("peak memory of the gpt2 job, 10×", "itself at 1×", large, small, "MiB", large / small, 1.25, most=True)
    large, small = net("tokenmill", 10), net("tokenmill", 1)
    report("the gpt2 job, 10×, no start-up", "itself at 1×", large, small, "s", large / small, 11, most=True)
    one = net("one worker", 10, "tokenmill")
    report("the gpt2 job, 10×, no start-up", "one worker", large, one, "s", one / large, 1.6)


def with_published(bench, name):
    """Both sides read the same tokenizer.json, and end each document with the same token."""
    definition, source = published.definition(name), bench.inputs.jsonl(10)
    setting = f"tokenizer={{path: {definition}, eos: '{published.END}'}}"
    ours, theirs = bench.output("tokenmill"), bench.output("datatrove")
    sides = {"tokenmill": bench.run(ours, source, setting)}
    if bench.peers:
        sides["datatrove"] = bench.side(theirs, bench.peers, PEERS / "by_datatrove.py", source, theirs, definition)

    def check():
        end, dtype = published.library(definition).token_to_id(published.END), next(stream_ids(ours)).dtype
        found = documents_digest(stream_ids(ours), end)
        assert found[0] > 1
        assert not bench.peers or documents_digest(datatrove_ids(theirs, dtype), end) == found

    bench.run(bench.output("tiny"), bench.inputs.jsonl(0), setting)()
    cost = take_turns(sides, bench.repeats, check)
    job, mine = f"JSONL to {name} shards, 10×", cost["tokenmill"]
    if bench.peers:
        other = cost["datatrove"].seconds
        report(job, "datatrove", mine.seconds, other, "s", other / mine.seconds, 25)
    else:
        report(job, None, mine.seconds, None, "s", None, None)
    report(f"peak memory of {job}", None, mine.tree, None, "MiB", None, LIMIT, most=True)


def llama3(bench):
    with_published(bench, "Llama 3")


def smollm2(bench):
    with_published(bench, "SmolLM2")


def plain(bench, name, source, copies):
    output = bench.output("plain", copies)
    return bench.side(output, sys.executable, PEERS / "plain_windows.py", name, source, output, bench.inputs.unigram())


def windows(bench):
    layout = "layout={kind: windows, length: 512, pad_id: 0}"
    sides = {}
    for copies in (0, 1):
        source = bench.inputs.jsonl(copies)
        sides["ours", copies] = bench.unigram(bench.output("ours", copies), source, layout, "formats=[tfrecord]")
        sides["plain", copies] = plain(bench, "recipe", source, copies)

    def check():
        ours = tokenmill.open(bench.output("ours", 1)).files("tfrecord")
        assert files_digest(ours) == files_digest(bench.output("plain", 1).iterdir())

    sides["ours", 0]()
    cost = take_turns(sides, bench.repeats, check)
    ours, theirs = (cost[side, 1].seconds - cost[side, 0].seconds for side in ("ours", "plain"))
    job = "JSONL to unigram windows in TFRecord, 1×"
    report(f"{job}, no start-up", "a plain script", ours, theirs, "s", theirs / ours, 3)
    report(f"peak memory of {job}", None, cost["ours", 1].tree, None, "MiB", None, LIMIT, most=True)


def prepare_data(bench):
    def ours(copies):
        output, source = bench.output("ours", copies), bench.inputs.lists(copies) / "train.txt"
        paths = ["--spm_model_path", bench.inputs.unigram(), "--raw_data_path", source, "--save_tfrecord_path", output]
        return bench.side(output, COMMAND, "prepare-data", *paths, "--batch_size", 1, "--no_shuffle")

    sides = {}
    for copies in (1, 10):
        sides["ours", copies] = ours(copies)
        sides["plain", copies] = plain(bench, "prepare-data", bench.inputs.lists(copies), copies)

    def check():
        for copies in (1, 10):
            found = {files_digest(bench.output(side, copies).glob("*.tfrecord")) for side in ("ours", "plain")}
            assert len(found) == 1

    ours(0)()
    cost = take_turns(sides, bench.repeats, check)
    for copies, target in ((10, 4), (1, None)):
        mine, theirs = cost["ours", copies].seconds, cost["plain", copies].seconds
        report(f"`prepare-data`, {copies}×", "a plain script", mine, theirs, "s", theirs / mine, target)


def rebuilding(bench):
    """A cold build on threads, the same again, the same after an edit, and cold builds on Dask and on one thread."""
    source = Path(shutil.copytree(bench.inputs.jsonl(10), bench.folder / "edited.out"))
    tiny, threads, dask = bench.inputs.jsonl(0), bench.output("threads"), bench.output("dask")
    cluster = ["--cluster", "local"]

    def edited():
        with (source / "050.jsonl").open("a") as file:
            file.write('{"text": "One more document."}\n')
        return bench.unigram(threads, source, fresh=False)()

    sides = {
        "start-up": bench.unigram(bench.output("tiny"), tiny),
        "cold": bench.unigram(threads, source),
        "nothing changed": bench.unigram(threads, source, fresh=False),
        "one file edited": edited,
        "Dask's start-up": bench.unigram(bench.output("tiny"), tiny, options=cluster),
        "Dask": bench.unigram(dask, source, options=cluster),
        "one worker": bench.unigram(bench.output("one worker"), source, options=["--workers", 1]),
    }

    def check():
        assert len({files_digest(tokenmill.open(output).files("npy")) for output in (threads, dask)}) == 1

    sides["start-up"]()
    cost = take_turns(sides, bench.repeats, check)
    net = {name: side.seconds - cost["start-up"].seconds for name, side in cost.items()}
    for name in ("nothing changed", "one file edited"):
        job = f"unigram, 10× in 100 files, {name}, no start-up"
        report(job, "the cold run", net[name], net["cold"], "s", net[name] / net["cold"], 0.1, most=True)
    spread = net["Dask"] - net["Dask's start-up"]
    job = "unigram, 10×, two Dask workers, no start-up"
    report(job, "two threads", spread, net["cold"], "s", spread / net["cold"], 1.5, most=True)
    one = net["one worker"]
    report("unigram, 10×, no start-up", "one worker", net["cold"], one, "s", one / net["cold"], 1.6)


def memory(bench):
    """Memory varies little between runs, so it runs once."""
    lines = bench.unigram(bench.output("lines"), bench.inputs.lines(10_000_000))()
    assert tokenmill.open(bench.output("lines")).manifest.ledger.records.kept == 10_000_000
    report("peak memory, ten million one-line records", None, lines.tree, None, "MiB", None, LIMIT, most=True)


def start_up(bench):
    tiny, output = bench.inputs.jsonl(0), bench.output("tiny")
    bench.env |= {"PREFECT_SERVER_EPHEMERAL_ENABLED": "true", "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120"}
    sides = {
        "run": bench.run(output, tiny),
        "empty": bench.side(None, sys.executable, PEERS / "empty_flow.py"),
        "`--help`": bench.side(None, COMMAND, "--help"),
        "`inspect`": bench.side(None, COMMAND, "inspect", output),
        "`plan`": bench.side(None, COMMAND, "plan", tiny, "--output", output),
        "import": bench.side(None, sys.executable, "-c", "import prefect"),
    }
    sides["run"](), sides["empty"]()
    cost = {name: side.seconds for name, side in take_turns(sides, bench.repeats).items()}
    ours, theirs = cost["run"], cost["empty"]
    report("a run on a tiny file", "an empty Prefect flow", ours, theirs, "s", ours / theirs, 1.3, most=True)
    for name, target in (("`--help`", 0.5), ("`inspect`", 0.5), ("`plan`", None)):
        ours, theirs = cost[name], cost["import"]
        report(name, "importing Prefect", ours, theirs, "s", ours / theirs, target, most=True)


JOBS = {job.__name__: job for job in (llama3, smollm2, gpt2, windows, prepare_data, rebuilding, memory, start_up)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", help="the Python that has datatrove; without it, the slow peers are left out")
    parser.add_argument("--only", action="append", choices=JOBS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.corpus) as folder:
        bench = Bench(options, Path(folder).resolve())
        for name in options.only or JOBS:
            JOBS[name](bench)
            bench.clear()


if __name__ == "__main__":
    main()
