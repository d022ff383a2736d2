"""Conversations: python -m tests.benchmarks.chat CORPUS_DIR [--conversations N]

Both sides have SmolLM2's tokenizer and Qwen2.5's template. transformers needs TRL's copy of that, which has
`generation` blocks and also trains the newline after each turn.
"""

import argparse
import hashlib
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
from huggingface_hub import hf_hub_download

import tokenmill
from tests.benchmarks.jobs import LIMIT, PEERS, Bench
from tests.benchmarks.measuring import report, take_turns
from tests.support.chats import published_templates

MODEL, END_OF_TURN = "HuggingFaceTB/SmolLM2-135M-Instruct", 2
TINY = 4
"""Enough conversations to start every worker."""


def _digest(ids, mask):
    return hashlib.sha1(ids.tobytes() + mask.tobytes()).digest()


def _ours(output):
    for row in tokenmill.open(output):
        ids, masks = (np.split(row[key], np.cumsum(row["document_lengths"]))[:-1] for key in ("input_ids", "loss_mask"))
        yield from map(_digest, ids, masks)


def _theirs(output):
    for path in output.glob("*.arrow"):
        with pa.memory_map(str(path)) as file:
            for batch in pa.ipc.open_stream(file):
                for both in zip(batch["ids"], batch["mask"], strict=True):
                    ids, mask = (one.values.to_numpy() for one in both)
                    yield _digest(ids, mask & (np.roll(ids, 1) != END_OF_TURN))


def conversations(bench, options):
    count, templates = options.conversations, published_templates()
    for name in ("qwen2_5", "qwen2_5_training"):
        (bench.folder / name).write_text(templates[name], "utf-8")
    settings = (
        f"tokenizer={{pretrained: {MODEL}}}",
        f"fields={{messages: {{kind: chat, chat_template: {bench.folder / 'qwen2_5'}}}}}",
        "layout={kind: pack, length: 8192}",
    )
    peer_files, sides = (hf_hub_download(MODEL, "tokenizer.json"), bench.folder / "qwen2_5_training"), {}
    for size in (TINY, count):
        source, output = bench.inputs.conversations(size), bench.output("theirs", size)
        for workers in (1, 2):
            ours = bench.output(workers, size)
            sides[workers, size] = bench.run(ours, source, *settings, options=["--workers", workers])
        script = sys.executable, PEERS / "by_chat_template.py"
        sides["theirs", size] = bench.side(output, *script, source, output, *peer_files)

    def check():
        found = Counter(_ours(bench.output(2, count)))
        assert found.total() == count
        assert found == Counter(_theirs(bench.output("theirs", count)))

    sides[2, TINY]()
    cost = take_turns(sides, bench.repeats, check)
    one, two, theirs = (cost[side, count].seconds - cost[side, TINY].seconds for side in (1, 2, "theirs"))
    job = f"{count:,} conversations to packed shards with masks"
    report(f"{job}, no start-up", "`apply_chat_template` in `datasets.map`", two, theirs, "s", theirs / two, 10)
    report(f"{job}, no start-up", "one worker", two, one, "s", one / two, 1.6)
    report(f"peak memory of {job}", None, cost[2, count].tree, None, "MiB", None, LIMIT, most=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--conversations", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.set_defaults(peers=None)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.corpus) as folder:
        conversations(Bench(options, Path(folder).resolve()), options)


if __name__ == "__main__":
    main()
