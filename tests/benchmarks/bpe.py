"""Our BPE beside its peers: `python -m tests.benchmarks.bpe CORPUS_DIR` prints one JSON object a row.

Training is timed as whole processes, from the JSONL file. Encoding is timed in this process, from text in memory, with
empty caches and the same threads on both sides. `ratio` is how many times better ours is, in time or in memory.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median

import msgspec

from tests.benchmarks.measuring import report

VOCAB_SIZE = 32_000  # ours counts its end token, so the peers are asked for one less
PART = 16 << 20
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def documents_of(path):
    with open(path, "rb") as file:
        for line in file:
            yield msgspec.json.decode(line)["text"]


def parts_of(documents, size=PART):
    part, used = [], 0
    for document in documents:
        part.append(document)
        if (used := used + len(document)) >= size:
            yield part
            part, used = [], 0
    if part:
        yield part


def train_ours(path, split):
    """As a run does it: cut the file, then read and count each part on a thread."""
    from tests.sources.reading import prepare
    from tokenmill.sources import read_parts
    from tokenmill.tokenizers import kinds
    from tokenmill.tokenizers.settings import BpeSpec

    spec = BpeSpec(split=split, vocab_size=VOCAB_SIZE)
    groups, reading = prepare(Path(path).parent, Path(path).name, part_size=PART)

    def tallies(pieces):
        return [kinds.tally(spec, part.columns[0]) for part in read_parts(pieces, reading)]

    with ThreadPoolExecutor(THREADS) as pool:
        return kinds.fit(spec, chain.from_iterable(pool.map(tallies, groups)))


def merges_in(files, split):
    from tokenmill.tokenizers.bpe.merges import Merges

    return Merges(json.loads(files["bpe.json"])["merges"], split)


def vocabulary_by_tokenmill(path, split):
    return merges_in(train_ours(path, split), split).spellings


def vocabulary_by_rustbpe(path, split):
    import rustbpe

    pattern = {"whitespace": r"[\s\x1c-\x1f]+|[^\s\x1c-\x1f]+", "gpt4": None}[split]  # its default is GPT-4's
    tokenizer = rustbpe.Tokenizer()
    tokenizer.train_from_iterator(documents_of(path), VOCAB_SIZE - 1, pattern=pattern)
    return [bytes(spelling) for spelling, _ in tokenizer.get_mergeable_ranks()]


def vocabulary_by_tokenizers(path, split):
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    assert split == "gpt2"
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=VOCAB_SIZE - 1, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(documents_of(path), trainer)
    return [token.encode() for token in tokenizer.get_vocab()]


def vocabulary_by_gigatoken(path, split):
    import gigatoken

    assert split == "gpt2"
    return list(gigatoken.train_bpe(gigatoken.JsonlFileSource([path]), VOCAB_SIZE - 1, [])[0].values())


TRAINERS = {
    "tokenmill": vocabulary_by_tokenmill,
    "rustbpe": vocabulary_by_rustbpe,
    "tokenizers": vocabulary_by_tokenizers,
    "gigatoken": vocabulary_by_gigatoken,
}


def train_in_a_process(trainer, split, options):
    """Seconds, peak MiB, and the size and digest of the vocabulary."""
    command = [sys.executable, "-m", __spec__.name, options.corpus, "--train", trainer, split]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime if options.cpu_time else time.perf_counter() - start
    assert status == 0, output
    size, digest = output.split()[-2:]
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), int(size), digest


def report_medians(job, peer, ours, theirs, unit, target):
    report(job, peer, median(ours), median(theirs), unit, median(theirs) / median(ours), target)


def compare_training(split, targets, options):
    train_in_a_process("tokenmill", split, options)  # fills numba's cache
    runs = {trainer: [] for trainer in ["tokenmill", *targets]}
    for _ in range(options.repeats):
        for trainer, results in runs.items():
            results.append(train_in_a_process(trainer, split, options))
            assert results[-1][2] == VOCAB_SIZE - 1, f"{trainer} learnt another number of merges"
            # Only rustbpe breaks ties as we do.
            assert trainer != "rustbpe" or results[-1][3] == runs["tokenmill"][-1][3], "the merges differ"
    seconds, memory = ({trainer: [run[at] for run in runs[trainer]] for trainer in runs} for at in (0, 1))
    for peer, target in targets.items():
        job = f"BPE training, {split} split"
        report_medians(job, peer, seconds["tokenmill"], seconds[peer], "s", target)
        if split == "whitespace":
            report_medians(f"{job}, peak memory", peer, memory["tokenmill"], memory[peer], "MiB", 1)


def compare(job, start_ours, start_theirs, target, options):
    """Each `start` makes a tokenizer with empty caches, and returns the work to time."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    seconds = [], []
    for _ in range(options.repeats):
        for start, results in zip((start_ours, start_theirs), seconds, strict=True):
            work = start()
            began = clock()
            work()
            results.append(clock() - began)
    report_medians(job, "tiktoken", *seconds, "s", target)


def compare_encoding(language, name, split, target, options):
    import numpy as np
    import tiktoken

    from tokenmill.core.ragged import Texts
    from tokenmill.tokenizers import ByteBPE, kinds
    from tokenmill.tokenizers.bpe.splits import STAGES

    path = Path(options.corpus, f"{name}.jsonl")
    files, documents = train_ours(path, split), list(documents_of(path))
    merges = merges_in(files, split)
    parts = list(parts_of(documents, min(PART, sum(map(len, documents)) // THREADS + 1)))
    columns = list(map(Texts.of, parts))
    ranks = {spelling: token for token, spelling in enumerate(merges.spellings)}
    peer = tiktoken.Encoding("ours", pat_str=STAGES[split][0], mergeable_ranks=ranks, special_tokens={})

    def by_peer(part):
        return [peer.encode_to_numpy(document, disallowed_special=()) for document in part]

    def on_threads(encode, inputs):
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(encode, inputs))

    def start_parts():
        tokenizer = kinds.load_tokenizer(files)
        kinds.warm(tokenizer)
        return partial(on_threads, tokenizer.encode_texts, columns)

    def start_calls():
        tokenizer = ByteBPE(merges.pairs)
        tokenizer.encode("")
        return partial(deque, map(tokenizer.encode, documents), 0)

    with_lists = (name, split) == ("en", "whitespace")
    single = ByteBPE(merges.pairs)
    for part, ours, theirs in zip(parts, start_parts()(), on_threads(by_peer, parts), strict=True):
        assert all(np.array_equal(ours[row], ids) for row, ids in enumerate(theirs)), "the ids differ"
        assert not with_lists or list(map(single.encode, part)) == ours.tolist(), "the ids differ"
    job = f"BPE encoding, a part at a time, {language}, {split} split"
    compare(job, start_parts, lambda: partial(on_threads, by_peer, parts), target, options)
    if with_lists:
        job = f"ByteBPE.encode, one call a document, {language}"
        compare(job, start_calls, lambda: partial(deque, map(peer.encode_ordinary, documents), 0), None, options)


TRAINING_TARGETS = {"whitespace": {"rustbpe": 3}, "gpt4": {"rustbpe": 4}, "gpt2": {"tokenizers": 8, "gigatoken": 1}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="the folder of en.jsonl and zh.jsonl")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; the default is wall time")
    parser.add_argument("--train", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--only", action="append", choices=[*TRAINING_TARGETS, "encoding"])
    options = parser.parse_args()
    if options.train:
        vocabulary = TRAINERS[options.train[0]](str(Path(options.corpus, "en.jsonl")), options.train[1])
        print("\n", len(vocabulary), hashlib.sha256(repr(vocabulary).encode()).hexdigest())
        return
    # Training goes first: a child's peak memory starts from its parent's.
    jobs = options.only or [*TRAINING_TARGETS, "encoding"]
    for split in (split for split in TRAINING_TARGETS if split in jobs):
        compare_training(split, TRAINING_TARGETS[split], options)
    for split in ("gpt2", "whitespace") if "encoding" in jobs else ():
        compare_encoding("English", "en", split, 8, options)
        compare_encoding("Chinese", "zh", split, 4, options)


if __name__ == "__main__":
    main()
