"""Small datasets of several named sources, and plain ways to look at what their loaders give."""

from collections import Counter, defaultdict

import numpy as np

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import project, sentences

LENGTH = 16
RECORDS = {"web": 40, "code": 14, "books": 3}
MIX = [
    {"name": "main", "tokens": 150 * LENGTH - 5, "weights": {"web": 0.7, "code": 0.3}},
    {"name": "anneal", "tokens": 61 * LENGTH, "weights": {"web": 2, "code": 1, "books": 3}},
]
SHUFFLES = [True, False, "blocks"]


def mixed_project(folder, records=RECORDS, weights=None, **keys):
    """A recipe with a source for each name, of so many records, in several shards."""
    sources = []
    for name, count in records.items():
        write_jsonl(folder / f"{name}.jsonl", sentences(count, sum(name.encode())))
        sources.append({"name": name, "path": f"{name}.jsonl"} | ({"weight": weights[name]} if weights else {}))
    layout = {"kind": "stream", "length": LENGTH}
    return project(folder, files=0, **{"sources": sources, "layout": layout, "part_size": 400} | keys)


def build_mixed(folder, **keys):
    build(folder, mixed_project(folder, **keys))
    return tokenmill.open(folder / "out")


def rows_of(batches):
    return [row for batch in batches for row in batch["index"].tolist() if row >= 0]


def names_of_rows(ds):
    """Each stored row's source."""
    shards = ds.manifest.splits[ds.split].shards
    return np.array([ds.sources[shard.source] for shard in shards for _ in range(shard.rows)])


def by_source(ds, rows):
    """Each source's rows among these, numbered within that source."""
    names, found = names_of_rows(ds).tolist(), defaultdict(list)
    for row in rows:
        found[names[row]].append(row - names.index(names[row]))
    return found


def sizes_of(ds):
    return Counter(names_of_rows(ds).tolist())


def assert_whole_passes(given, size):
    """No row comes twice before all have come."""
    for start in range(0, len(given), size):
        assert len(set(some := given[start : start + size])) == len(some)
