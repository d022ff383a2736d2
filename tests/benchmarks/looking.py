"""`find` beside decoding the rows, and `preview` of large files: python -m tests.benchmarks.looking CORPUS

`find` and its peer run in this process, and are timed by its CPU time, so their speeds are those of one core. `preview`
is the whole command, by the clock.
"""

import argparse
import gzip
import json
import os
import shutil
import statistics
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import tokenizers

import tokenmill
from tests.benchmarks.inputs import Inputs
from tests.benchmarks.measuring import cost_of, cpu_seconds, report
from tests.support.building import build
from tests.support.curating import page, response
from tests.support.running import COMMAND

_LAYOUTS = ("stream", "pack")
_ROWS_AT_ONCE = 256


def decode_and_search(dataset, text):
    """The rows that hold it whole, which misses a text across the end of a row."""
    library = tokenizers.Tokenizer.from_file(f"{dataset.folder}/current/tokenizer/tokenizer.json")
    found = 0
    for start in range(0, len(dataset), _ROWS_AT_ONCE):
        rows = [dataset[row]["input_ids"].tolist() for row in range(start, min(start + _ROWS_AT_ONCE, len(dataset)))]
        found += sum(text in row for row in library.decode_batch(rows))
    return found


def finding(inputs, copies, folder, repeats):
    """The texts start with common letters, which is the slow case."""
    texts = inputs.texts()
    sought = [text[text.index("e") :][:40] for text in texts[:: len(texts) // repeats] if "e" in text[:-40]][:repeats]
    megabytes = copies * sum(len(text.encode()) for text in texts) / 1e6
    for layout in _LAYOUTS:
        recipe = {"sources": str(inputs.jsonl(copies)), "layout": {"kind": layout}}
        build(folder, recipe | {"tokenizer": {"pretrained": "openai-community/gpt2"}})
        dataset = tokenmill.open(folder / "out")
        assert all(map(dataset.find, sought))
        ours = statistics.median(cpu_seconds(lambda: dataset.find(text)) for text in sought)  # noqa: B023
        theirs = cpu_seconds(lambda: decode_and_search(dataset, sought[0]))  # noqa: B023
        job = f"find in {megabytes:,.0f} MB of text, {layout}"
        report(f"{job}, on a core", None, megabytes / ours, None, "MB/s", None, 300)
        report(job, "decoding with tokenizers", megabytes / ours, megabytes / theirs, "MB/s", theirs / ours, 10)


def large_files(texts, megabytes, folder):
    """Each is some thousand records, over and over."""
    texts = texts[:2000]
    times = max(1, megabytes * 10**6 // sum(len(text.encode()) for text in texts))
    lines = "".join(json.dumps({"text": text, "id": number}) + "\n" for number, text in enumerate(texts)).encode()
    pages = b"".join(gzip.compress(response(page(text).encode()), 1) for text in texts)
    contents = {
        "a.jsonl": (b"", lines, b""),
        "a.jsonl.gz": (b"", gzip.compress(lines, 1), b""),
        "a.json": (b"[", lines.replace(b"}\n", b"},\n"), b'{"text": ""}]'),
        "a.warc.gz": (b"", pages, b""),
    }
    for name, (head, body, tail) in contents.items():
        with (folder / name).open("wb") as file:
            file.writelines([head, *[body] * times, tail])
        yield folder / name
    table = pa.concat_tables([pa.table({"text": texts})] * times)
    pq.write_table(table, folder / "a.parquet", row_group_size=len(table), use_dictionary=False)
    yield folder / "a.parquet"


def previewing(inputs, megabytes, folder, repeats):
    for path in large_files(inputs.texts(), megabytes, folder):
        seconds = statistics.median(cost_of([COMMAND, "preview", str(path)]).seconds for _ in range(repeats))
        job = f"preview of {megabytes:,} MB of text, as {path.name.removeprefix('a.')}"
        report(job, None, seconds, None, "s", None, 3, most=True)
        path.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--copies", type=int, default=10, help="of the corpus, for find")
    parser.add_argument("--megabytes", type=int, default=1000, help="of each file, for preview")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    inputs = Inputs(options.corpus)
    with tempfile.TemporaryDirectory(dir=inputs.corpus) as name:
        finding(inputs, options.copies, Path(name), options.repeats)
        shutil.rmtree(Path(name, "out"))
        previewing(inputs, options.megabytes, Path(name), options.repeats)


if __name__ == "__main__":
    main()
