"""Shuffles with many senders and buckets, made of tiny parts."""

import pytest

from tests.support.building import build_of, write_jsonl
from tests.support.curating import prose
from tests.support.projects import project
from tokenmill.core.storage.folder import LocalFolder
from tokenmill.engine import shuffle
from tokenmill.engine.group import Collection
from tokenmill.engine.runner import Runner
from tokenmill.stages.cut import cut
from tokenmill.stages.hashing import hash_files
from tokenmill.stages.load import load
from tokenmill.stages.process import process_part

RECORDS = 6


def repetitive(folder, files, **keys):
    """Each file is a source, so a part. Its records repeat, or nearly repeat, those of far earlier files."""
    for file in range(files):
        texts = [prose(RECORDS * file + number, 6) for number in range(RECORDS - 2)]
        copies = [prose(RECORDS * (file // 2), 6), f"{prose(RECORDS * (file // 3) + 1, 6)} Indeed{file}."]
        write_jsonl(folder / f"raw/{file}.jsonl", [*texts, *copies])
    return project(folder, files=0, sources=[f"raw/{file}.jsonl" for file in range(files)], **keys)


def shuffle_requests(folder, count):
    """What the shuffle of `near_dedup` asks of storage, with so many senders and as many buckets."""
    build = build_of(folder, repetitive(folder, count, process=["near_dedup"]))
    run, requests = Runner(build.store), 0
    build = hash_files(run, build)
    operations = build.schema.processing
    parts = [process_part(run, part, operations) for part in load(run, build, cut(run, build))]

    def counted(method):
        def request(*arguments):
            nonlocal requests
            requests += 1
            return method(*arguments)

        return request

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(shuffle, "KEYS_PER_TASK", 16 * RECORDS)
        for name in ("read", "write", "size"):  # on a disk, `read_range` calls `read`
            monkeypatch.setattr(LocalFolder, name, counted(getattr(LocalFolder, name)))
        last = operations[-1]
        each_alone = Collection.of(parts, build.store)
        whole = shuffle.Shuffle(run, each_alone, last.candidates, last.operator.count_keys, last.name)
        whole.run(last.operator.rounds, last.recipe_key)
    assert run.journal.counts(["cut", "load", "select", "process", "dedup", "encode"])["dedup"].ran == count
    return requests
