"""Benchmarks of the output side: python -m tests.benchmarks.reading CORPUS_DIR [--repeats 3]

Prints one JSON object for each job. For times, `ratio` is the peer's over ours, so more is better, and it must reach
`target`. Where tokenmill is its own peer, and for padding, less is better. Imports and set-up are not timed.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import tokenmill
from tests.benchmarks.measuring import medians, report
from tests.support.building import build
from tokenmill.shards.formats.tfrecord import encode_examples

LENGTH, BATCH_SIZE = 1024, 32
TFRECORD_ROWS = 8192


def built(folder, paths, layout):
    recipe = {"sources": [{"path": path} for path in paths], "tokenizer": {"pretrained": "openai-community/gpt2"}}
    summary = build(folder, {**recipe, "layout": layout}, workers=os.cpu_count())
    return tokenmill.open(folder / "out"), summary


def tfrecord_writing(ids, folder, repeats):
    import tensorflow as tf

    # New files, as shards are: replacing one makes the file system write it out at once.
    paths = (folder / f"{number}.tfrecord" for number in itertools.count())

    def ours():
        with (path := next(paths)).open("wb") as file:  # a million ids at a time, as `prepare-data` writes them
            file.writelines(encode_examples({"ids": ids[at : at + 1024]}).values for at in range(0, len(ids), 1024))
        return path

    def theirs():
        with tf.io.TFRecordWriter(str(path := next(paths))) as writer:
            for row in ids:
                example = tf.train.Example()
                example.features.feature["ids"].int64_list.value.extend(row.tolist())
                writer.write(example.SerializeToString())
        return path

    written = ours().read_bytes()
    assert written == theirs().read_bytes()
    seconds = medians({"ours": ours, "theirs": theirs}, 3 * repeats)
    megabytes = len(written) / 1e6
    ours, theirs = (megabytes / seconds[side] for side in ("ours", "theirs"))
    report("TFRecord writing", "TensorFlow's writer", ours, theirs, "MB/s", ours / theirs, None)


def hf_loaders(ids, folder):
    import datasets
    import pyarrow as pa
    from torch.utils.data import DataLoader

    datasets.disable_progress_bars()
    column = pa.FixedSizeListArray.from_arrays(ids.reshape(-1).astype(np.int32), LENGTH)
    datasets.Dataset(pa.table({"input_ids": column})).save_to_disk(folder / "hf")
    rows = datasets.load_from_disk(folder / "hf")
    return {
        form: partial(DataLoader, rows.with_format(form), batch_size=BATCH_SIZE, shuffle=True)
        for form in ("torch", "numpy")
    }


def litdata_loaders(ids, folder):
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    import torch
    from litdata import StreamingDataLoader, StreamingDataset, TokensLoader
    from litdata.streaming.cache import Cache

    cache = Cache(str(folder / "litdata"), chunk_size=LENGTH * 8192, item_loader=TokensLoader(LENGTH))
    for number, row in enumerate(ids):
        cache[number] = torch.from_numpy(row.astype(np.int32))
    cache.done()
    cache.merge()

    def loader(num_workers):
        rows = StreamingDataset(str(folder / "litdata"), item_loader=TokensLoader(LENGTH), shuffle=True)
        return StreamingDataLoader(rows, batch_size=BATCH_SIZE, num_workers=num_workers)

    return {"tokens": loader}


def epoch(make_loader, workers, keep=False):
    batches = (b["input_ids"] if isinstance(b, dict) else b for b in make_loader(num_workers=workers))
    return [batch.numpy().astype(np.uint16) for batch in batches] if keep else sum(map(len, batches))


def shuffled_batches(ds, ids, folder, repeats):
    """One epoch into torch. Each side counts with its best of no workers and one for each core."""
    from tokenmill.loaders.torch import loader

    sides = {
        "tokenmill": {"": partial(loader, ds, BATCH_SIZE)},
        "HF datasets": hf_loaders(ids, folder),
        "litdata": litdata_loaders(ids, folder),
    }
    expected, jobs = sorted(map(bytes, ids)), {}
    for side, loaders in sides.items():
        for form, make_loader in loaders.items():
            assert sorted(map(bytes, np.concatenate(epoch(make_loader, 0, keep=True)))) == expected, side
            jobs |= {(side, form, workers): partial(epoch, make_loader, workers) for workers in (0, os.cpu_count())}
    seconds = medians(jobs, repeats)
    speed = {side: len(ids) / min(time for job, time in seconds.items() if job[0] == side) for side in sides}
    for peer, target in (("HF datasets", 5), ("litdata", 2)):
        ours, theirs = speed["tokenmill"], speed[peer]
        report("shuffled batches into torch", peer, ours, theirs, "rows/s", ours / theirs, target)


def opening_and_resuming(small, large, repeats):
    """Resuming is loading a state from the middle of an epoch, and taking a batch from files that are not yet open."""
    assert len(large) == 10 * len(small)
    count = 20 * repeats

    def resume(fresh, state):
        batches = fresh.pop().batches(BATCH_SIZE)
        batches.load_state_dict(state)
        next(batches)

    jobs, programs = {}, {}
    for size, ds in (("1x", small), ("10x", large)):
        batches = ds.batches(BATCH_SIZE)
        batches.skip(len(batches) // 2)
        jobs["opening", size] = partial(tokenmill.open, ds.folder.url)
        jobs["resuming", size] = partial(resume, [jobs["opening", size]() for _ in range(count)], batches.state_dict())
        script = (
            f"import tokenmill; batches = tokenmill.open({ds.folder.url!r}).batches({BATCH_SIZE}); "
            f"batches.load_state_dict({batches.state_dict()}); next(batches)"
        )
        programs[size] = partial(subprocess.run, [sys.executable, "-c", script], check=True)
    seconds = medians(jobs, count)
    for job in ("opening", "resuming"):
        ours, theirs = seconds[job, "10x"] * 1000, seconds[job, "1x"] * 1000
        report(f"{job} at 10×", "itself at 1×", ours, theirs, "ms", ours / theirs, 1, most=True)
    seconds = medians(programs, 7 * repeats)
    ours, theirs = seconds["10x"], seconds["1x"]
    report("a process that opens and resumes at 10×", "itself at 1×", ours, theirs, "s", ours / theirs, None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    corpus, repeats = (arguments.corpus / "en.jsonl").resolve(), arguments.repeats

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        tokens = built(folder, [corpus], {"kind": "pack", "length": 2048})[1]["tokens"]
        padding = 100 * tokens["padding"] / (tokens["written"] + tokens["padding"])
        report("padding of pack at 2,048", None, padding, None, "%", None, 0.2, most=True)

        stream = {"kind": "stream", "length": LENGTH}
        ds, _ = built(folder, [corpus], stream)
        ids = np.concatenate([np.load(path) for path in ds.files("npy")])
        # Opening reads no shard, so ten sources of the same text stand for ten times the text.
        (folder / "large").mkdir()
        opening_and_resuming(ds, built(folder / "large", [corpus] * 10, stream)[0], repeats)
        shuffled_batches(ds, ids, folder, repeats)
        tfrecord_writing(ids[:TFRECORD_ROWS], folder, repeats)


if __name__ == "__main__":
    main()
