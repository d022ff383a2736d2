"""Small datasets of every layout, each in several shards from two sources, built once for a test session."""

import random
import shutil
import tempfile
from atexit import register
from functools import cache
from pathlib import Path

import numpy as np

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.chats import chat, chat_project

WORDS = ["mill", "grain", "a", "stone", "turns", "the", "wind", "风车", "flour"]
FORMATS = ["npy", "tfrecord", "parquet"]
EVERY_FIELD = {
    "text": {"kind": "text"},
    "pair": {"kind": "text_pair", "columns": ["prompt", "text"]},
    "intent": {"kind": "label"},
    "slots": {"kind": "tags", "of": "text"},
    "stars": {"kind": "number"},
    "counts": {"kind": "numbers", "dtype": "int64"},
}
PROMPTED = {"prompt": {"loss": False, "end_token": False}, "text": {}}
RECIPES = {
    "stream": {"layout": {"kind": "stream", "length": 16}, "formats": FORMATS},
    "windows": {"layout": {"kind": "windows", "length": 12, "stride": 8, "tail": "overlap"}},
    "lanes": {"layout": {"kind": "windows", "length": 8, "lanes": 6}},
    "pack": {"layout": {"kind": "pack", "length": 24}, "formats": FORMATS},
    "prompts": {"layout": {"kind": "pack", "length": 96}, "fields": PROMPTED},
    "records": {"layout": {"kind": "records"}, "fields": EVERY_FIELD, "formats": FORMATS},
    "buckets": {"layout": {"kind": "buckets", "count": 4, "by": "text"}, "fields": {"prompt": {}, "text": {}}},
    "megatron": {"layout": {"kind": "records"}, "fields": {"text": {"end_token": True}}, "formats": ["megatron"]},
}


def records(source, count):
    rng = random.Random(source)
    for number in range(count):
        words = [f"{source[0]}{number}", *rng.choices(WORDS, k=rng.choice([0, 1, 2, 4, 7, 14]))]
        yield {
            "text": " ".join(words),
            "prompt": " ".join(rng.choices(WORDS, k=rng.randint(1, 3))),
            "intent": rng.choice(["ask", "buy", "cancel"]),
            "slots": " ".join(rng.choice(["O", "B-x"]) for _ in words),
            "stars": number / 4,
            "counts": [rng.randint(-5, 2**40) for _ in range(rng.randint(1, 3))],
        }


SOURCES = {"web": list(records("web", 70)), "books": list(records("books", 23))}


def build_sample(folder, name, weights=(None, None), **changes):
    sources = [
        {"path": write_jsonl(folder / f"{source}.jsonl", rows).name, "name": source, "weight": weight}
        for (source, rows), weight in zip(SOURCES.items(), weights, strict=True)
    ]
    recipe = {"sources": sources, "part_size": 2500, "tokenizer": {"kind": "bpe", "vocab_size": 280}}
    build(folder, {**recipe, **RECIPES[name], **changes})
    return tokenmill.open(folder / "out")


def _lasting_folder():
    folder = Path(tempfile.mkdtemp(prefix="tokenmill-sample-"))
    register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def sample(name):
    return chat_sample("records") if name == "chat" else build_sample(_lasting_folder(), name)


@cache
def chat_sample(layout):
    """Each prompt is a user's turn, and each text the assistant's."""
    folder, chats = _lasting_folder(), [chat(record["prompt"], record["text"]) for record in SOURCES["web"]]
    layout = {"kind": layout} | ({"length": 200} if layout == "pack" else {})
    build(folder, chat_project(folder, chats, layout=layout, part_size=2500))
    return tokenmill.open(folder / "out")


def record_at(stretch):
    """The record that one entry of a trace names."""
    return SOURCES[Path(stretch["file"]).stem][stretch["line"] - 1]


def sources_of_rows(ds):
    return np.array([shard.source for shard in ds.manifest.splits[ds.split].shards for _ in range(shard.rows)])


def plain(batches):
    """Batches or rows of any framework as lists, which compare with `==`. A torch batch's source counts too."""

    def items(batch):
        return [*batch.items(), *([] if getattr(batch, "source", None) is None else [("source", batch["source"])])]

    return [{key: np.asarray(value).tolist() for key, value in items(batch)} for batch in batches]
