"""Small corpora for the operators' tests, and what became of their records."""

import gzip
import json
import random

from tests.support.building import write_jsonl
from tests.support.projects import dropped_in, project

_WORDS = (
    "the miller and his daughter carried grain to market with some help from their neighbours, who have always thought "
    "that water would be cheaper than wind because every wheel of this valley turns slowly during autumn evenings"
)


def records(folder, texts, process, **keys):
    """A recipe for one file, whose rows are its records."""
    write_jsonl(folder / "raw/a.jsonl", texts)
    return project(folder, files=0, layout={"kind": "records"}, process=process, **keys)


def reasons(folder):
    return {entry["line"]: entry["reason"] for entry in dropped_in(folder / "out")}


def prose(seed, lines=8):
    """Lines of English words in any order, which every rule set keeps as they are."""
    rng = random.Random(seed)
    return "\n".join(" ".join(rng.sample(_WORDS.replace(",", "").split(), 14)).capitalize() + "." for _ in range(lines))


def web_records(public, name):
    with gzip.open(public / f"data/web/{name}.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]
