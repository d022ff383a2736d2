"""`forget` with no server, and looking for a phrase in every form that a file can have it in."""

import gzip
import io
import os
from pathlib import Path

import numpy as np

import tokenmill
from tests.support.building import build, build_of
from tokenmill.stages.forget import Forgetting
from tokenmill.stages.survey import Request


def surveyed(folder, *places, recipe="recipe.yaml", text=None, domains=()):
    return Forgetting(build_of(folder, Path(folder, recipe), only_planned=True), Request(places, text, tuple(domains)))


def forget(folder, *places, recipe="recipe.yaml", **request):
    """It gives what was listed, and the summary of the build."""
    forgetting = surveyed(folder, *places, recipe=recipe, **request)
    with forgetting.listed():
        summary = build(folder, Path(folder, recipe), force=True)
    assert forgetting.sweep(summary["release"]) == forgetting.doomed.releases
    assert forgetting.search().left == []
    return forgetting.doomed, summary


def _forms(path):
    content = path.read_bytes()
    yield content
    if content.startswith(b"\x1f\x8b"):
        yield gzip.decompress(content)
    elif content.startswith(b"\x28\xb5\x2f\xfd"):
        import pyarrow as pa

        yield pa.CompressedInputStream(pa.BufferReader(content), "zstd").read()
    elif content.startswith(b"PAR1"):
        import pyarrow.parquet as pq

        yield str(pq.read_table(io.BytesIO(content)).to_pylist()).encode()


def files_with(phrase, *folders):
    """The files that have it as text, or as the ids of a tokenizer of bytes, compressed or not."""
    data = np.frombuffer(phrase.encode(), np.uint8)
    spellings = [*(data.astype(type).tobytes() for type in ("u1", "<u2", "<u4")), str(data.tolist())[1:-1].encode()]
    paths = (Path(parent, name) for folder in folders for parent, _, names in os.walk(folder) for name in names)
    return [path for path in paths if any(one in form for form in _forms(path) for one in spellings)]


def decoded(output):
    """All the rows of every release, as one text."""
    texts = []
    for release in os.listdir(Path(output, "releases")):
        if Path(output, "releases", release, "manifest.json").exists():
            for split in tokenmill.open(output, release=release).manifest.splits:
                dataset = tokenmill.open(output, split, release=release)
                texts += [dataset.tokenizer.decode(next(iter(row.values()))) for row in dataset]
    return "".join(texts)
