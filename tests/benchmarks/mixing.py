"""Batches of a mix of 56 sources beside those of one source: python -m tests.benchmarks.mixing

Both datasets have the same text. The mix has three phases, with weights from 0.00005 up. Each side is timed by its CPU
time, from making the iterator on, after an epoch that brings the shards into memory.
"""

import argparse
import statistics
import tempfile
from collections import deque
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

import tokenmill
from tests.benchmarks.measuring import cpu_seconds, report
from tests.support.building import build
from tests.support.projects import project

_SOURCES = 56
_LENGTH = 1024
_BATCH = 8


def build_both(folder, size):
    rng, names = np.random.default_rng(0), [f"s{number:02}" for number in range(_SOURCES)]
    (folder / "raw").mkdir()
    for name in names:
        lines = rng.integers(ord("a"), ord("z"), (size // _SOURCES // 3000, 3000), np.uint8)
        lines[:, -1] = ord("\n")
        (folder / f"raw/{name}.txt").write_bytes(lines.tobytes())
    weights = [
        dict(zip(names, rng.permutation(np.geomspace(0.00005, 0.2, _SOURCES)).tolist(), strict=True)) for _ in "abc"
    ]
    recipe = project(folder, files=0, layout={"kind": "stream", "length": _LENGTH})
    sources = [{"name": name, "path": f"raw/{name}.txt", "format": "lines"} for name in names]
    mix = [{"tokens": size, "weights": some} for some in weights]
    build(folder, recipe | {"output": "mixed", "sources": sources, "mix": mix})
    build(folder, recipe | {"output": "one", "sources": {"path": "raw", "format": "lines"}})
    return tokenmill.open(folder / "mixed"), tokenmill.open(folder / "one")


def read(ds, steps, shuffle):
    deque(islice(ds.batches(_BATCH, epochs=None, shuffle=shuffle), steps), maxlen=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        both = build_both(Path(name), options.megabytes * 10**6)
        for ds in both:
            deque(ds.batches(256, weights={}), maxlen=0)
        for shuffle in (True, "blocks"):
            jobs = [partial(read, ds, options.steps, shuffle) for ds in both]
            timed = [list(map(cpu_seconds, jobs)) for _ in range(options.repeats)]
            mixed, one = (options.steps / statistics.median(some) for some in zip(*timed, strict=True))
            job = f"batches of a mix of {_SOURCES} sources" + ", in blocks" * (shuffle == "blocks")
            report(job, "those of one source", mixed, one, "batches/s", mixed / one, 0.5)


if __name__ == "__main__":
    main()
