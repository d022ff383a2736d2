"""Benchmarks of what trainers are given: python -m tests.benchmarks.exporting CORPUS_DIR [--repeats 3] [--copies 10]

`dataset` is timed over one shuffled epoch. An export is timed beside `cp -r` of the folder that it made, inside this
process, and then as a whole command. Both sides read from the page cache, and neither waits for the disk.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from torch.utils.data import DataLoader

from tests.benchmarks.measuring import medians, report
from tests.benchmarks.reading import BATCH_SIZE, LENGTH, built, epoch, hf_loaders
from tests.support.running import COMMAND
from tokenmill.loaders.torch import dataset
from tokenmill.releases.exports.folder import export_release
from tokenmill.shards.release_folders import locate


def shuffled_rows(ds, folder, repeats):
    """Each side counts with its best of no workers and one for each core."""
    rows, ids = dataset(ds), np.concatenate([np.load(path) for path in ds.files("npy")])
    sides = {
        "ours": partial(DataLoader, rows, BATCH_SIZE, shuffle=True, collate_fn=rows.collate),
        "theirs": hf_loaders(ids, folder)["torch"],
    }
    jobs = {}
    for side, make_loader in sides.items():
        assert sorted(map(bytes, np.concatenate(epoch(make_loader, 0, keep=True)))) == sorted(map(bytes, ids)), side
        jobs |= {(side, workers): partial(epoch, make_loader, workers) for workers in (0, os.cpu_count())}
    seconds = medians(jobs, repeats)
    ours, theirs = (len(ids) / min(time for job, time in seconds.items() if job[0] == side) for side in sides)
    report(
        "`dataset`, shuffled by a DataLoader", "HF datasets in torch format", ours, theirs, "rows/s", ours / theirs, 3
    )


def exporting(ds, format, folder, repeats):
    output, made, to = ds.folder.url, folder / "made", folder / "to"
    export_release(locate(output), format, str(made))
    jobs = {
        "export": lambda: export_release(locate(output), format, str(to)),
        "command": partial(
            subprocess.run, [COMMAND, "export", output, "--format", format, "--to", to], check=True, capture_output=True
        ),
        "copy": partial(subprocess.run, ["cp", "-r", made, to], check=True),
    }
    times = {name: [] for name in jobs}
    for _ in range(2 * repeats + 1):
        for name, job in jobs.items():
            os.sync()
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
            shutil.rmtree(to)
    shutil.rmtree(made)
    export, command, copy = map(median, times.values())
    name = f"`{ds.manifest.layout.kind}` exported as `{format}`"
    report(f"{name}, no start-up", "copying its output", export, copy, "s", export / copy, 2, most=True)
    report(name, "copying its output", command, copy, "s", command / copy, None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--copies", type=int, default=10, help="how many times the text is in what is exported")
    arguments = parser.parse_args()
    corpus, repeats = (arguments.corpus / "en.jsonl").resolve(), arguments.repeats

    with tempfile.TemporaryDirectory() as temporary:
        folder, stream = Path(temporary), {"kind": "stream", "length": LENGTH}
        shuffled_rows(built(folder, [corpus], stream)[0], folder, repeats)
        (folder / "large").mkdir()
        for layout, formats in ((stream, ["megatron", "bin", "llmc"]), (stream | {"kind": "pack"}, ["megatron"])):
            ds, _ = built(folder / "large", [corpus] * arguments.copies, layout)
            for format in formats:
                exporting(ds, format, folder, repeats)


if __name__ == "__main__":
    main()
