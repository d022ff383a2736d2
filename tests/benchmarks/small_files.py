"""Many small files beside one: python -m tests.benchmarks.small_files CORPUS_DIR

Both sides have the same 8 MB of text, gpt2's tokenizer, dedup and a 1% dev split. Such a build takes less time than
start-up varies by. So start-up is left out by running the flow in this process, which has imported all that it needs
and has started its server.
"""

import argparse
import json
import logging
import os
import tempfile
from itertools import accumulate, count, takewhile
from pathlib import Path

from huggingface_hub import hf_hub_download

from tests.benchmarks.inputs import Inputs
from tests.benchmarks.jobs import GPT2
from tests.benchmarks.measuring import medians, report
from tests.support.building import write_jsonl
from tokenmill.service.connection import Connection

SIZE, FILES, SOURCES = 8_000_000, 200, 4


def write_sides(folder, texts):
    """The sources of each side."""
    sizes = takewhile(lambda size: size <= SIZE, accumulate(len(text.encode()) for text in texts))
    texts = texts[: len(list(sizes))]
    for number in range(FILES):
        write_jsonl(folder / f"many-{number % SOURCES}/{number:03}.jsonl", texts[number::FILES])
    many = [str(folder / f"many-{source}") for source in range(SOURCES)]
    return {"many": many, "one": [str(write_jsonl(folder / "one.jsonl", texts))]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    tokenizer = {"path": hf_hub_download(GPT2, "tokenizer.json"), "eos": "<|endoftext|>"}
    keys, numbers = {"tokenizer": tokenizer, "clean": {"dedup": True}, "splits": {"dev": 0.01}}, count()
    with tempfile.TemporaryDirectory(dir=options.corpus) as name:
        folder = Path(name).resolve()
        os.environ["TOKENMILL_HOME"] = str(folder / "home")
        logging.disable(logging.INFO)
        sides = write_sides(folder, Inputs(options.corpus).texts())
        with Connection() as connection, connection.settings():
            from tokenmill.flows import prepare

            def build(side):
                return prepare({"output": str(folder / f"out-{next(numbers)}"), "sources": sides[side], **keys})

            counts = {json.dumps([summary["records"], summary["tokens"]["encoded"]]) for summary in map(build, sides)}
            assert len(counts) == 1, counts
            many, one = medians({side: lambda side=side: build(side) for side in sides}, options.repeats).values()
    job = f"{SIZE / 1e6:g} MB in {FILES} files and {SOURCES} sources, no start-up"
    report(job, "the same text in one file", many, one, "s", many / one, 2, most=True)


if __name__ == "__main__":
    main()
