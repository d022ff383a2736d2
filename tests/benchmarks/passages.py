"""`span_dedup` beside only building a suffix array: python -m tests.benchmarks.passages CORPUS_DIR

Its time is what it adds to a whole build, of which the tokenizer is given.
"""

import argparse
import json
import tempfile
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from pydivsufsort import divsufsort

import tokenmill
from tests.benchmarks.inputs import FILES_A_COPY, made
from tests.benchmarks.jobs import GPT2, LIMIT, Bench
from tests.benchmarks.measuring import medians, report, take_turns


def ciphered(inputs, copies):
    """The corpus so many times, each with its letters shifted further. So its passages repeat only as they did."""

    def make(folder):
        texts = inputs.texts()
        for copy in range(copies):
            shift = str.maketrans(ascii_lowercase, ascii_lowercase[copy:] + ascii_lowercase[:copy])
            for first in range(FILES_A_COPY):
                records = ({"text": text.translate(shift)} for text in texts[first::FILES_A_COPY])
                lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
                (folder / f"{copy}-{first}.jsonl").write_text("".join(lines), encoding="utf-8")

    return made(inputs.corpus / f"ciphered-{copies}x", make)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.set_defaults(peers=None)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.corpus) as folder:
        bench = Bench(options, Path(folder).resolve())
        jobs = {"without": (1, "[]"), "one": (1, "[span_dedup]"), "ten": (10, "[span_dedup]")}
        given = f"tokenizer={{pretrained: {GPT2}}}"
        sides = {
            name: bench.run(bench.output(name), ciphered(bench.inputs, copies), given, f"process={process}")
            for name, (copies, process) in jobs.items()
        }

        def check():
            without, one = (tokenmill.open(bench.output(name)).manifest.splits["train"] for name in ("without", "one"))
            assert sum(shard.tokens for shard in one.shards) < sum(shard.tokens for shard in without.shards)

        cost = take_turns(sides, bench.repeats, check)
        text = np.frombuffer(bytearray("\n".join(bench.inputs.texts()).encode()), np.uint8)
    theirs = medians({"suffix array": lambda: divsufsort(text)}, bench.repeats)["suffix array"]
    without, one, ten = (cost[name].seconds for name in jobs)
    report("what span_dedup adds to a build", "pydivsufsort", one - without, theirs, "s", theirs / (one - without), 5)
    report("a whole build with span_dedup", "pydivsufsort", one, theirs, "s", theirs / one, None)
    job = "ten times the text through span_dedup"
    report(job, "the text once", ten, one, "s", ten / one, 11, most=True)
    report(f"peak memory of {job}", None, cost["ten"].tree, None, "MiB", None, LIMIT, most=True)


if __name__ == "__main__":
    main()
