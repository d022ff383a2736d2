"""Some twenty recipes give what recorded_builds.json says: the same shards, dropped lists, steps and batches.

Most other tests compare the code with itself. This one compares it with an earlier version, so it notices a change
that nobody meant. When a result is meant to change, record it anew and read the difference in git:

    RECORD_BUILDS=1 pytest tests/promises/test_recorded_builds.py
"""

import gzip
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import tokenmill
from tests.operators.models import tiny
from tests.support.building import build, plan, write_jsonl
from tests.support.chats import CHATML
from tests.support.curating import prose
from tests.support.projects import LAYOUTS, dropped_in, released, sentences
from tokenmill.core.storage.folder import digest_of
from tokenmill.tokenizers import ByteBPE

RECORDED = Path(__file__).with_name("recorded_builds.json")

FUNCTIONS = """
def is_even(record):
    return record["id"] % 2 == 0

def sign(record):
    return {"text": record["text"].replace("mill", "MILL")}

def words(record):
    return len(record["text"].split())
"""
FOOTER = "All of this page may be copied by anyone who asks."
GERMAN = "Der Müller und seine Tochter trugen das Korn mit der Hilfe ihrer Nachbarn auf den Markt."

BPE = {"kind": "bpe", "vocab_size": 300}
PAGES = {"sources": "pages", "part_size": 12000, "layout": {"kind": "pack", "length": 256}}
CHATS = {"sources": "chats.jsonl", "tokenizer": BPE | {"special_tokens": ["<|im_start|>", "<|im_end|>"]}}
CHAT = {"kind": "chat", "chat_template": "chat.jinja"}
TABLE = {"sources": "table.csv", "tokenizer": {"kind": "word"}}
SKIP = {"bad_records": "skip", "max_bad_share": 0.2}

# Each recipe comes with a key to change after its first build.
RECIPES = {
    **{name: ({"layout": layout, "splits": {"dev": 0.1}}, "seed=1") for name, layout in LAYOUTS.items()},
    "formats": ({"layout": LAYOUTS["records"], "formats": ["npy", "tfrecord", "megatron"]}, "documents=jsonl"),
    "weights": (
        {"sources": [{"path": "lines/0*", "weight": 3}, {"path": "lines/cut.jsonl", "weight": 1}]},
        "layout.length=20",
    ),
    "clean": (
        {
            "sources": ["lines", "broken.jsonl.gz", {"path": "lines/001.jsonl", "split": "test"}],
            "clean": {"dedup": True, "min_chars": 8, "max_chars": 60, **SKIP},
        },
        "clean.min_chars=12",
    ),
    "bpe on a sample": ({"tokenizer": BPE | {"sample_size": 4000}, "splits": {"dev": 0.2}}, "tokenizer.vocab_size=290"),
    "sentencepiece": (
        PAGES
        | {
            "tokenizer": {"kind": "sentencepiece", "vocab_size": 350},
            "fields": {"title": {"suffix": ":", "loss": False}, "text": {}},
        },
        "fields.title.suffix=;",
    ),
    "labels": (
        TABLE
        | {
            "fields": {"text": {"max_length": 6}, "label": {"kind": "label"}, "score": {"kind": "number"}},
            "layout": {"kind": "buckets", "count": 3},
        },
        "fields.text.max_length=4",
    ),
    "pairs": (
        TABLE
        | {
            "fields": {"pair": {"kind": "text_pair", "columns": ["text", "other"]}},
            "layout": {"kind": "records"},
            "process": [{"kind": "replace", "pattern": "ka", "with": ""}, "dedup"],
        },
        "process.0.with=x",
    ),
    "chats": (
        CHATS
        | {
            "fields": {"messages": CHAT},
            "clean": SKIP,
            "process": ["pii", {"kind": "replace", "pattern": "sun", "with": "moon"}],
            "layout": {"kind": "pack", "length": 200},
        },
        "fields.messages.loss=last",
    ),
    "rules": (
        PAGES | {"process": ["gopher_repetition", "gopher_quality", "c4", "fineweb", "pii"], "tokenizer": BPE},
        "process.1.min_doc_words=100",
    ),
    "columns": (
        PAGES
        | {
            "carry": ["id", "meta.score"],
            "documents": "jsonl",
            "process": [
                {"kind": "where", "column": "meta.score", "min": 0.1},
                {"kind": "where", "name": "titled", "column": "title", "matches": "[0-8]$"},
                {"kind": "language", "in": ["en"]},
                {"kind": "sample", "share": 0.9},
                {"kind": "length", "max": 900},
            ],
        },
        "process.2.in=[en, de]",
    ),
    "copies": (
        PAGES
        | {
            "splits": {"dev": 0.2},
            "process": ["dedup", "near_dedup", "line_dedup", {"kind": "decontaminate", "against": "benchmark.jsonl"}],
        },
        "process.1.threshold=0.9",
    ),
    "functions": (
        PAGES
        | {
            "clean": {"dedup": True},
            "process": [
                {"kind": "filter", "function": "own.py:is_even", "columns": "id"},
                {"kind": "map", "function": "own.py:sign"},
                {"kind": "score", "function": "own.py:words", "min": 90},
            ],
        },
        "process.2.min=100",
    ),
    "models": (
        {
            "sources": "lines/00[0-4].jsonl",
            "tokenizer": {"kind": "char"},
            "process": [{"kind": "length", "min": 9}, {"kind": "perplexity", "model": "model", "max": 900}],
            "annotate": {"again": {"kind": "perplexity", "model": "model", "max_tokens": 8, "min": 500}},
        },
        "annotate.again.min=600",
    ),
}


def write_inputs(folder, edited=False):
    """The edit changes one record of each kind of input."""
    mark = " the" if edited else ""
    for number in range(6):
        write_jsonl(folder / f"lines/{number:03}.jsonl", [*sentences(30, number), f"ka lo{mark * (number == 4)}", ""])
    write_jsonl(folder / "lines/cut.jsonl", [*sentences(200, 50), *sentences(9, 1)])
    whole = "".join(json.dumps({"text": text}) + "\n" for text in sentences(150, 51))
    (folder / "broken.jsonl.gz").write_bytes(gzip.compress(f"{whole}{{broken\n".encode(), mtime=0))

    pages = [f"{prose(seed, 5 + seed % 7)}\n{FOOTER}" for seed in range(80)]
    pages += [*pages[:4], *(f"Again, {page}" for page in pages[10:16]), GERMAN, f"{prose(99)}\nWrite to ann@mill.org."]
    pages[30] += mark
    rows = [
        {"id": n, "title": f"Page {n}", "text": text, "meta": {"score": n % 11 / 10}} for n, text in enumerate(pages)
    ]
    for number in range(3):
        write_jsonl(folder / f"pages/{number}.jsonl", rows[number::3])
    write_jsonl(folder / "benchmark.jsonl", [" ".join(page.split()[10:40]) for page in pages[40:44]])

    texts = [f"ka{mark}", *sentences(120, 60), *sentences(3, 60)]
    lines = [f"{text},{text[::-1]},{'abc'[n % 3]},{n / 4}\n" for n, text in enumerate(texts)]
    (folder / "table.csv").write_text("text,other,label,score\n" + "".join(lines), encoding="utf-8")
    chats = [
        [{"role": "user", "content": f"{text} ann@mill.org"}, {"role": "assistant", "content": text[::-1] * (n % 9)}]
        for n, text in enumerate(texts)
    ]
    write_jsonl(folder / "chats.jsonl", [{"messages": messages} for messages in [*chats, "none", chats[1][:1]]])
    (folder / "chat.jinja").write_text(CHATML)
    (folder / "own.py").write_text(FUNCTIONS)
    ByteBPE().save(folder / "bytes.json")


def digest(value):
    return digest_of(json.dumps(value, sort_keys=True).encode())[:12]


def counts(steps):
    return ", ".join(f"{stage} {count['ran']}/{count['ran'] + count['cached']}" for stage, count in steps.items())


def observe(folder, recipe, *overrides):
    """What `plan` foresees, and what the build then gives."""
    foreseen = plan(folder, recipe, *overrides).model_dump()["steps"]
    summary, output = build(folder, recipe, *overrides), folder / "out"
    dropped = dropped_in(output) if summary["dropped_file"] else []
    if "annotate" in recipe:  # a model's scores differ in their last digits from one processor to another
        dropped = [entry | {"value": None} for entry in dropped]
    dataset = tokenmill.open(output)
    orders = {
        str(options): digest([np.asarray(batch["index"]).tolist() for batch in dataset.batches(**options)])
        for options in loader_options(recipe)
    }
    tokens = re.sub(r"[{}\"]", "", json.dumps(summary["tokens"]))
    return {
        "plan": counts(foreseen),
        "steps": counts(summary["steps"]),
        "records": re.sub(r"[{}\"]", "", json.dumps(summary["records"])),
        "tokens": tokens,
        "shards": digest(released(output)),
        "dropped": digest(dropped),
        "orders": digest(orders),
    }


def loader_options(recipe):
    if lanes := recipe["layout"].get("lanes"):
        return [{"batch_size": lanes, "seed": 3}]
    shuffled = {"batch_size": 4, "seed": 3, "epochs": 2}
    return [shuffled, shuffled | {"rank": 1, "world_size": 2}, {"batch_size": 4, "shuffle": False}]


@pytest.mark.parametrize("size", ["small", "grouped"])
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_what_was_recorded(tmp_path, make_large, name, size):
    keys, change = RECIPES[name]
    recipe = {"sources": "lines", "part_size": 2000, "tokenizer": {"path": "bytes.json"}, "layout": LAYOUTS["stream"]}
    recipe |= keys
    if size == "grouped":
        make_large()
    if "annotate" in recipe:
        tiny.causal(tmp_path / "model")
    write_inputs(tmp_path)
    found = {"first": observe(tmp_path, recipe), "unchanged": observe(tmp_path, recipe)}
    write_inputs(tmp_path, edited=True)
    found["edited"] = observe(tmp_path, recipe)
    found[change] = observe(tmp_path, recipe, change)

    recorded = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
    if os.environ.get("RECORD_BUILDS"):
        RECORDED.write_text(json.dumps(recorded | {f"{name}, {size}": found}, indent=1) + "\n")
    else:
        assert found == recorded[f"{name}, {size}"]
