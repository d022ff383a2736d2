"""Whole jobs beside their peers: python -m tests.benchmarks.jobs CORPUS_DIR --peers PYTHON [--only NAME]...

Every figure is a whole process on an embedded server. Leaving start-up out means subtracting the time of the same
command on a tiny file. A slow peer is timed once on the first files, and its time without start-up is scaled to all.
"""

import argparse
import hashlib
import shutil
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from huggingface_hub import hf_hub_download

import tokenmill
from tests.benchmarks.inputs import FORMS, Inputs, bytes_in, first_files
from tests.benchmarks.measuring import cost_of, report, take_turns
from tests.support import published
from tests.support.running import COMMAND, without_server

PEERS = Path(__file__).with_name("peers")
GPT2, END = "openai-community/gpt2", 50256
LIMIT = 1536  # MiB
GPT2_SETTING = f"tokenizer={{pretrained: {GPT2}}}"
PEERS_FILES = 6
"""How many of the files a slow peer is given."""


def files_digest(paths):
    hasher = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as file:
            while chunk := file.read(1 << 24):
                hasher.update(chunk)
    return hasher.hexdigest()


def documents_in(runs, end=END):
    """The digest of each document in some runs of whole documents' ids."""
    documents = (document for ids in runs for document in np.split(ids, np.flatnonzero(ids == end) + 1)[:-1])
    return Counter(hashlib.sha1(document).digest() for document in documents)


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


def run_jobs(parser, jobs, *, public=True):
    """The command line of a module whose jobs need the peers, and perhaps the public files."""
    parser.add_argument("corpus", type=Path)
    if public:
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


def _text(options):
    return f"{options.copies * 0.119:.2g} GB of"


def gpt2(bench, options):
    definition, sides = hf_hub_download(GPT2, "tokenizer.json"), {}
    for copies in (0, options.copies):
        source, output = bench.inputs.jsonl(copies), bench.output("lean", copies)
        sides["tokenmill", bool(copies)] = bench.run(bench.output("tokenmill", copies), source, GPT2_SETTING)
        sides["lean", bool(copies)] = bench.side(output, sys.executable, PEERS / "lean.py", source, output, definition)
    sides["one worker", True] = bench.run(bench.output("one worker"), source, GPT2_SETTING, options=["--workers", 1])

    def check():
        ours, theirs = (documents_in(IDS[name](bench.output(name, options.copies))) for name in ("tokenmill", "lean"))
        assert ours == theirs != Counter()

    sides["tokenmill", False]()  # makes the server's database, and fills numba's cache
    cost = take_turns(sides, bench.repeats, check)
    two, lean = (cost[name, True].seconds - cost[name, False].seconds for name in ("tokenmill", "lean"))
    one, job = (
        cost["one worker", True].seconds - cost["tokenmill", False].seconds,
        f"{_text(options)} JSONL to gpt2 shards",
    )
    report(f"{job}, no start-up", "a lean script", two, lean, "s", two / lean, 1.6, most=True)
    report(f"{job}, no start-up", "one worker", two, one, "s", one / two, 1.7)
    report(f"peak memory of {job}", None, cost["tokenmill", True].tree, None, "MiB", None, LIMIT, most=True)


def growth(bench, _):
    sides = {copies: bench.run(bench.output(copies), bench.inputs.jsonl(copies), GPT2_SETTING) for copies in (0, 1, 10)}
    sides[0]()
    tiny, small, large = take_turns(sides, bench.repeats).values()
    ours, theirs = large.tree, small.tree
    report("peak memory of the gpt2 job, 10×", "itself at 1×", ours, theirs, "MiB", ours / theirs, 1.25, most=True)
    ours, theirs = large.seconds - tiny.seconds, small.seconds - tiny.seconds
    report("the gpt2 job, 10×, no start-up", "itself at 1×", ours, theirs, "s", ours / theirs, 11, most=True)


def beside_peer(bench, options, name, peer, target, forms=FORMS[:1]):
    """Both sides read the same files and the same tokenizer.json, and end each document with the same token."""
    definition, setting = (
        published.definition(name),
        f"tokenizer={{path: {published.definition(name)}, eos: '{published.END}'}}",
    )
    sources = {form: bench.inputs.in_form(form, options.copies) for form in forms}
    bench.run(bench.output("tiny"), bench.inputs.jsonl(0), setting)()
    cost = take_turns({form: bench.run(bench.output(form), sources[form], setting) for form in forms}, bench.repeats)

    end = published.library(definition).token_to_id(published.END)
    expected, *others = (documents_in(stream_ids(bench.output(form)), end) for form in forms)
    assert all(found == expected for found in others)
    output, dtype = bench.output("peer"), next(stream_ids(bench.output(forms[0]))).dtype
    script, read = {
        "datatrove": ((bench.peers, PEERS / "by_datatrove.py"), partial(datatrove_ids, output, dtype)),
        "HF datasets": ((sys.executable, PEERS / "by_datasets.py"), partial(arrow_ids, output)),
    }[peer]
    lines = sum(
        path.read_bytes().count(b"\n")
        for path in first_files(bench.inputs.jsonl(options.copies), PEERS_FILES).iterdir()
    )
    for form, source in sources.items():
        share = first_files(source, PEERS_FILES)
        tiny = bench.side(output, *script, bench.inputs.in_form(form, 0), output, definition)
        start = min(tiny().seconds for _ in range(2))
        seconds = bench.side(output, *script, share, output, definition)().seconds
        found = documents_in(read(), end)
        assert found.total() == lines
        assert found <= expected
        ours, theirs = cost[form].seconds, start + (seconds - start) * bytes_in(source) / bytes_in(share)
        job = f"{_text(options)} {form} to {name} shards"
        report(job, f"{peer}, scaled from {PEERS_FILES} files", ours, theirs, "s", theirs / ours, target)
        report(f"peak memory of {job}", None, cost[form].tree, None, "MiB", None, LIMIT, most=True)


def llama3(bench, options):
    beside_peer(bench, options, "Llama 3", "datatrove", 25, FORMS)


def smollm2(bench, options):
    beside_peer(bench, options, "SmolLM2", "datatrove", 25)


def datasets(bench, options):
    beside_peer(bench, options, "gpt2", "HF datasets", 12)


def plain(bench, name, source, copies):
    output = bench.output("plain", copies)
    return bench.side(output, sys.executable, PEERS / "plain_windows.py", name, source, output, bench.inputs.unigram())


def windows(bench, _):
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


def prepare_data(bench, _):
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


def rebuilding(bench, _):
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


def memory(bench, _):
    """Memory varies little between runs, so it runs once."""
    lines = bench.unigram(bench.output("lines"), bench.inputs.lines(10_000_000))()
    assert tokenmill.open(bench.output("lines")).manifest.ledger.records.kept == 10_000_000
    report("peak memory, ten million one-line records", None, lines.tree, None, "MiB", None, LIMIT, most=True)


def start_up(bench, _):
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


JOBS = {
    job.__name__: job
    for job in (llama3, smollm2, datasets, gpt2, growth, windows, prepare_data, rebuilding, memory, start_up)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=10, help="of the corpus, in the jobs that have peers")
    run_jobs(parser, JOBS, public=False)


if __name__ == "__main__":
    main()
