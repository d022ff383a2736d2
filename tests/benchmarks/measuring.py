"""Timing whole processes, and printing a benchmark's result as one line of JSON."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

SLOW = 300
"""A side that takes this many seconds is run only once."""
QUICK = 30
"""A side that takes fewer is run over twice as often: with start-up subtracted, its noise counts for more."""


def report(job, peer, ours, theirs, unit, ratio, target, *, most=False):
    """`ratio`, or `ours` where there is none, must reach `target`; with `most`, it must not pass it."""
    figures = {"ours": ours, "theirs": theirs, "unit": unit, "ratio": ratio, "target": target, "most": most}
    rounded = {key: float(f"{value:.4g}") if isinstance(value, float) else value for key, value in figures.items()}
    print(json.dumps({"job": job, "peer": peer, **rounded}), flush=True)


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def medians(jobs, repeats):
    """Each function's median wall time, with the functions taking turns."""
    times = {name: [] for name in jobs}
    for _ in range(repeats):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
    return {name: median(seconds) for name, seconds in times.items()}


@dataclass
class Cost:
    """`tree` and `own` are peaks of resident MiB: summed over all the command's processes, and of its first.

    `cpu` is the first's processor time.
    """

    seconds: float
    tree: float
    own: float
    cpu: float


def _read_inputs(command):
    """Otherwise the side that goes first would fetch the corpus from the disk for the others."""
    for path in (word for word in command if isinstance(word, Path)):
        for file in path.iterdir() if path.is_dir() else [path]:
            if file.suffix in (".jsonl", ".txt", ".zst", ".parquet"):
                with file.open("rb") as stream:
                    while stream.read(1 << 22):
                        pass


def cost_of(command, *, fresh=None, env=None):
    """Run a command. `fresh` is its output, which is removed first with everything whose name starts like it."""
    for path in fresh.parent.glob(f"{fresh.name}*") if fresh else ():
        shutil.rmtree(path)
    os.sync()  # so that no run pays for the writing of the one before
    _read_inputs(command)
    tree = own = cpu = 0
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log, env=env)
        while process.poll() is None:
            with suppress(psutil.Error):
                sizes = [member.memory_info().rss for member in (process, *process.children(recursive=True))]
                tree, own = max(tree, sum(sizes)), max(own, sizes[0])
                cpu = sum(process.cpu_times()[:2])
            for _ in range(20):
                if process.poll() is None:
                    time.sleep(0.005)
        seconds = time.perf_counter() - start
        log.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(log.read().decode(errors="replace")[-3000:])
    return Cost(seconds, tree / 2**20, own / 2**20, cpu)


def take_turns(sides, repeats, check=lambda: None):
    """Each side's median cost. `check` compares the outputs of the first round."""
    costs = {name: [] for name in sides}
    for turn in range(2 * repeats + 1):
        for name, run in sides.items():
            if not turn or costs[name][0].seconds < (SLOW if turn < repeats else QUICK):
                costs[name].append(run())
                print(name, costs[name][-1], file=sys.stderr, flush=True)
        if not turn:
            check()
    return {
        name: Cost(*(median(getattr(cost, figure) for cost in runs) for figure in ("seconds", "tree", "own", "cpu")))
        for name, runs in costs.items()
    }
