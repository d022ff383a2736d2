"""Writes the table, the plot and the estimate of docs/performance.md, from the rows in `figures.jsonl`.

`python -m tests.benchmarks.page` does so without measuring anything.
"""

import math
import re
from html import escape
from pathlib import Path

from tests.benchmarks.results import key_of, number, table, update

FIGURES, DOCS = Path(__file__).with_name("figures.jsonl"), Path(__file__).parents[2] / "docs"

_JSONL, _ZSTD, _PARQUET = (f"1.2 GB of {form} to Llama 3 shards" for form in ("JSONL", "zstd JSONL", "Parquet"))
_CURATION = "four rule sets, near_dedup and gpt2 shards, 1 GB of web text"
_LARGE = "curating 10 GB of zstd JSONL"
_PLAIN_STORE = "the store of a plain gpt2 build", "the text"

BESIDE_OTHERS = [
    *((job, "datatrove") for job in (_JSONL, _ZSTD, _PARQUET)),
    ("1.2 GB of JSONL to gpt2 shards", "HF datasets"),
    ("1.2 GB of JSONL to gpt2 shards, no start-up", "a lean script"),
    (_CURATION, "datatrove"),
    ("DCLM's recipe on 20,000 pages in WARC files", "datatrove"),
    ("100,000 conversations to packed shards with masks, no start-up", "`apply_chat_template` in `datasets.map`"),
    ("encoding, Llama 3, English", "tiktoken"),
    ("encoding, Llama 3, English", "gigatoken"),
    ("encoding, Llama 3, Chinese", "tokenizers"),
    ("encoding, WordPiece, English", "tokenizers"),
    ("reading JSONL with the kernel, English", "msgspec"),
    ("BPE training, gpt4 split", "rustbpe"),
    ("classifier of 192 records on cpu: time", "transformers"),
    ("shuffled batches into torch", "litdata"),
]
"""The job and the peer of each row that is in the plot too."""
COSTS = [
    ("a run on a tiny file", "an empty Prefect flow"),
    ("1.2 GB of JSONL to gpt2 shards, no start-up", "one worker"),
    ("curating 1 GB again with one file of 100 edited, no start-up", "a cold run"),
    ("curating 1 GB again with 1% more files, no start-up", "a cold run"),
    (f"{_LARGE}, no start-up", "itself at 1 GB"),
    (f"peak memory of {_JSONL}", None),
    (f"peak memory of {_CURATION}", None),
    (f"peak memory of {_LARGE}", "itself at 1 GB"),
    _PLAIN_STORE,
    (f"the store of {_LARGE}", "the text"),
    ("the store of four rewriting operators and near_dedup, after an edit and gc", "the text"),
]

_MARKS = "¹²³⁴⁵⁶⁷⁸⁹"
_LABELS, _BARS, _ROW = 640, 260, 22  # pixels
_SLOWER_CORES = 2


def _figures(rows):
    """The table, in which a mark says what each row was measured on."""
    measured = [f"tokenmill {row['version']} on {row['cores']} cores of {row['processor']}" for row in rows]
    marks = dict(zip(dict.fromkeys(measured), _MARKS, strict=False))
    if len(marks) == 1:
        return f"{table(rows, targets=False)}\nAll are of {measured[0]}.\n"
    marked = [row | {"job": f"{row['job']} {marks[how]}"} for row, how in zip(rows, measured, strict=True)]
    return f"{table(marked, targets=False)}\n{' '.join(f'{mark} {how}.' for how, mark in marks.items())}\n"


def _estimate(rows):
    """Each line is scaled from the first of its rows that has been measured, which had so many GB of text."""
    work = {
        "core-hours, to Llama 3 shards": [((_ZSTD, "datatrove"), 1.2), ((_JSONL, "datatrove"), 1.2)],
        "core-hours, with four rule sets and `near_dedup`": [
            ((f"{_LARGE}, no start-up", "itself at 1 GB"), 10),
            ((_CURATION, "datatrove"), 1),
        ],
    }
    lines = ["| | 10 TB | 100 TB | scaled from |", "|---|--:|--:|--:|"]
    for what, choices in work.items():
        row, gigabytes = next((rows[key], size) for key, size in choices if key in rows)
        hours = float(f"{_SLOWER_CORES * row['ours'] * row['cores'] / 3600 * 10_000 / gigabytes:.2g}")
        lines.append(f"| {what} | {number(hours)} | {number(10 * hours)} | {gigabytes} GB |")
    stores = {"a plain build": _PLAIN_STORE, "that curation": (f"the store of {_LARGE}", "the text")}
    for what, row in ((what, rows[key]) for what, key in stores.items() if key in rows):
        sizes = (
            f"{number(float(f'{terabytes * share:.2g}'))} TB" for share in [row["ratio"]] for terabytes in (10, 100)
        )
        lines.append(f"| the store of {what} | {' | '.join(sizes)} | {row['theirs'] / 1000:.2g} GB |")
    return "\n".join(lines) + "\n"


def plot(rows):
    """How many times as fast as each peer, on a logarithmic scale. The bar of a slower job points left."""
    speeds = [1 / row["ratio"] if row["most"] else row["ratio"] for row in rows]
    low, high = math.log(min(1, *speeds)), math.log(max(2, *speeds))

    def x(speed):
        return _LABELS + _BARS * (math.log(speed) - low) / (high - low)

    height = _ROW * (len(rows) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_LABELS + _BARS + 50} {height}" font-size="12" '
        'font-family="system-ui, sans-serif" fill="#24292f"><rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{x(1):.1f}" y="16">times as fast (log scale)</text>',
        f'<rect x="{x(1):.1f}" y="24" width="1" height="{_ROW * len(rows) + 2}"/>',
    ]
    for at, (row, speed) in enumerate(zip(rows, speeds, strict=True), 1):
        y, label = _ROW * at + 6, escape(" / ".join(key_of(row)).replace("`", ""))
        left, right = sorted([x(1), x(speed)])
        parts += [
            f'<text x="{_LABELS - 8}" y="{y + 12}" text-anchor="end">{label}</text>',
            f'<rect x="{left:.1f}" y="{y}" width="{right - left:.1f}" height="16" '
            f'fill="{"#3b7dd8" if speed >= 1 else "#c2410c"}"/>',
            f'<text x="{right + 6:.1f}" y="{y + 12}">{number(speed)}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def write(measured=(), figures=FIGURES, docs=DOCS):
    """Store those of some new rows that the page shows, and write it. A row that was never measured is left out."""
    shown = [*BESIDE_OTHERS, *COSTS]
    rows = {key_of(row): row for row in update(figures, [row for row in measured if key_of(row) in shown])}
    text = (docs / "performance.md").read_text()
    blocks = {"figures": _figures([rows[key] for key in shown if key in rows]), "estimate": _estimate(rows)}
    for name, block in blocks.items():
        before, start, end, after = re.split(rf"(<!-- {name}: .*? -->).*?(<!-- end -->)", text, flags=re.DOTALL)
        text = f"{before}{start}\n\n{block}\n{end}{after}"
    (docs / "performance.md").write_text(text)
    (docs / "images/performance.svg").write_text(plot([rows[key] for key in BESIDE_OTHERS if key in rows]))


if __name__ == "__main__":
    write()
