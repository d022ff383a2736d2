"""Small seeded projects, and ways of looking at what was built from them."""

import json
import os
import random
from pathlib import Path

import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tokenmill.core.storage.folder import Folder, digest_of
from tokenmill.releases.verify import verify
from tokenmill.tokenizers import ByteBPE

_SYLLABLES = ["ka", "lo", "mi", "ter", "sun", "é", "ra", "水", "on", "the"]
LAYOUTS = {
    "stream": {"kind": "stream", "length": 32},
    "windows": {"kind": "windows", "length": 16, "stride": 12},
    "overlap": {"kind": "windows", "length": 16, "tail": "overlap"},
    "lanes": {"kind": "windows", "length": 16, "lanes": 3},
    "pack": {"kind": "pack", "length": 32},
    "records": {"kind": "records"},
    "buckets": {"kind": "buckets", "count": 3},
}


def sentences(count, seed=0):
    """Texts of 1 to 12 words, each with its seed and number, so that no two are equal."""
    rng = random.Random(seed)

    def word():
        return "".join(rng.choices(_SYLLABLES, k=rng.randint(1, 3)))

    return [" ".join([f"{seed}.{n}", *(word() for _ in range(rng.randint(0, 11)))]) for n in range(count)]


def project(folder, files=3, records=20, **keys):
    """Write raw/000.jsonl and so on, and give a recipe for them.

    Unless the keys name another tokenizer, a text's ids are its bytes, and the end token is 256.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    ByteBPE().save(Path(folder, "bytes.json"))
    for number in range(files):
        write_jsonl(Path(folder, f"raw/{number:03}.jsonl"), sentences(records, number))
    return {"sources": [{"path": "raw"}], "tokenizer": {"path": "bytes.json"}, "layout": LAYOUTS["stream"], **keys}


def text_of(ids):
    """What the byte tokenizer's ids spell, with | for the end token."""
    return bytes(ord("|") if token == 256 else token for token in map(int, ids)).decode()


def texts_in(output, split="train", field="text"):
    """The texts of a dataset of records."""
    dataset = tokenmill.open(output, split)
    return [dataset.tokenizers[field].decode(row[field]) for row in dataset]


def released(output):
    """The digest of every shard, index and tokenizer file of the current release, as a user finds them."""
    current = Path(output, "current")
    files = (path for path in current.rglob("*") if path.is_file() and path.parent != current)
    found = {str(path.relative_to(current)): digest_of(path.read_bytes()) for path in files}
    assert found
    return found


def snapshot(folder):
    """Every file below a folder, with its content."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def ran(result):
    """The stages that ran, with their counts."""
    return {stage: counts["ran"] for stage, counts in result["steps"].items() if counts["ran"]}


def dropped_in(output):
    return [json.loads(line) for line in Path(output, "current/dropped.jsonl").read_bytes().splitlines()]


def whole_release(output):
    """The current release's name, once it has passed `verify`."""
    verified = verify(Folder.at(str(output)))
    assert verified.problems == []
    return verified.release


def flip(path, at=-1):
    """Damage one byte in place."""
    data = bytearray(Path(path).read_bytes())
    data[at] ^= 0x55
    with open(path, "r+b") as file:
        file.write(data)


def refusal(folder, recipe, *overrides, **options):
    """The message with which a build refuses bad input."""
    with pytest.raises(tokenmill.InputError) as error:
        build(folder, recipe, *overrides, **options)
    return str(error.value)
