"""The pair loader's preprocessing: clean and segment question TAB answer, then number the commonest words.

Its corpus.pth is written a part at a time, since `torch.save` would need the whole corpus as lists. The file is what
`torch.save` makes of plain containers: a zip archive that holds one pickle of protocol 2. A pickled list is an empty
one and then instructions that append to it, so the instructions of several can be joined.
"""

import pickle
import re
import subprocess
import sys
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from tokenmill import sources
from tokenmill.compat import segmenting
from tokenmill.compat.lines import LoadLines, SkippedLine, load_lines
from tokenmill.compat.staging import build_for, replacing
from tokenmill.core.display import literal, plural
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Ragged, Texts
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage import arrays
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.part import Part
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.sources.readers.batch import columns_in
from tokenmill.stages.build import Build
from tokenmill.tokenizers import kinds

UNKNOWN, PADDING, START, END = "</UNK>", "</PAD>", "</SOS>", "</EOS>"

_DELETED = re.compile("[^\u4e00-\u9fa5a-zA-Z0-9\t]+")


class Options(Frozen):
    max_voc_length: int = Field(ge=0)
    min_word_appear: int
    max_sentence_length: int = Field(ge=0, lt=2**63)
    segmenter: Literal["jieba", "characters"]


def pair_build(file: str, output: str, options: Options, runtime: Runtime) -> Build:
    tokenizer = {"kind": "word", "segmenter": options.segmenter}
    return build_for(file, output, runtime, tokenizer=tokenizer, fields={"question": {}, "answer": {}})


class LoadPairs(LoadLines):
    version = 2
    columns = 2

    def cells(self, line: bytes) -> tuple[bytes, ...]:
        sides = _DELETED.sub("", line.decode()).encode().split(b"\t")
        if len(sides) != self.columns:
            raise SkippedLine(f"it has {columns_in(sides)}" if line else "it is blank")
        return tuple(sides)


class Stored(Frozen):
    file: File


class Segment(Step[Stored]):
    """A part's questions, then its answers. jieba is pure Python, so to use another core a step must run `apart`."""

    stage = "encode"
    version = 1
    result = Stored
    unkeyed = frozenset({"apart"})

    sides: tuple[TextColumn, ...]
    segmenter: str
    apart: bool

    def run(self, store: Store) -> Stored:
        texts = Texts.join([side.read(store) for side in self.sides])
        if not self.apart:
            return Stored(file=store.put_arrays(**segmenting.segment(texts, self.segmenter)))
        given = b"".join(arrays.pack({"values": texts.values, "offsets": texts.offsets}))
        command = [sys.executable, "-P", "-m", segmenting.__name__, self.segmenter]
        done = subprocess.run(command, input=given, capture_output=True, check=False)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {done.returncode}"
            raise TokenmillError(f"{self.label}: segmenting failed ({cause}). Run again, or set --workers 1.")
        return Stored(file=store.put([done.stdout]))


def _sentences(segmented: File, longest: int, store: Store) -> tuple[list[str], Ragged]:
    """A part's words, and its sentences as numbers into them, cut to `longest`."""
    found = store.read_arrays(segmented)
    offsets = found["offsets"]
    sentences = Ragged.from_spans(found["values"], offsets[:-1], np.minimum(np.diff(offsets), longest))
    return Texts(found["words"], found["word_offsets"]).strings(), sentences


class RankWords(Step[Stored]):
    """The words in the order of their ids. The end token is ranked like any other, and goes last if it fails."""

    stage = "tokenizer"
    version = 1
    result = Stored

    segmented: tuple[File, ...]
    options: Options

    def run(self, store: Store) -> Stored:
        counts: Counter[str] = Counter()
        for file in self.segmented:
            words, sentences = _sentences(file, self.options.max_sentence_length, store)
            counts.update(dict(zip(words, np.bincount(sentences.values, minlength=len(words)).tolist(), strict=True)))
            counts[END] += len(sentences)
        ranked = sorted(+counts, key=lambda word: (counts[word], word), reverse=True)[: self.options.max_voc_length]
        common = [word for word in ranked if counts[word] >= self.options.min_word_appear]
        return Stored(file=store.put_json(list(dict.fromkeys([UNKNOWN, PADDING, START, *common, END]))))


@dataclass(frozen=True, eq=False)
class Ranked:
    """The parts, the words of their sentences, and all the words in the order of their ids."""

    parts: Sequence[Part]
    segmented: Sequence[File]
    words: File


def rank_words(run: Runner, build: Build, options: Options) -> Ranked:
    has_many_parts = sources.expected_size(build.corpus.files[0][0]) > build.recipe.part_size

    def segment(part: Part) -> Segment:
        return Segment(
            **part.about(),
            libraries=kinds.libraries(build.recipe.tokenizer),
            sides=tuple(part.loaded.values()),
            segmenter=options.segmenter,
            apart=options.segmenter == "jieba" and has_many_parts and run.workers > 1,
        )

    parts = load_lines(run, build, LoadPairs)
    segmented = tuple(stored.file for stored in run.parallel(map(segment, parts)))
    if not any(part.records for part in parts):
        name = build.corpus.listing[0].name
        raise InputError(f"{name}: no line has exactly two columns. Write each as a question, a tab and an answer.")
    ranked = run.in_task(RankWords(label="(word)", segmented=segmented, options=options))
    return Ranked(list(parts), segmented, ranked.file)


def write_pairs(build: Build, ranked: Ranked, options: Options) -> dict[str, Any]:
    """Replace the build's file. Gives the counts of its pairs and words, and of the lines that were skipped."""
    vocabulary: Any = build.store.read_json(ranked.words)
    ids = {word: index for index, word in enumerate(vocabulary)}

    def pairs(segmented: File) -> list[list[list[int]]]:
        words, sentences = _sentences(segmented, options.max_sentence_length, build.store)
        table = np.array([ids.get(word, ids[UNKNOWN]) for word in words], np.int64)
        ended = np.insert(table[sentences.values], sentences.offsets[1:], ids[END])
        rows = Ragged(ended, sentences.offsets + np.arange(len(sentences) + 1)).tolist()
        return list(map(list, zip(rows[: len(rows) // 2], rows[len(rows) // 2 :], strict=True)))

    tokens = {"unknown": UNKNOWN, "eos": END, "sos": START, "padding": PADDING}
    with replacing(build) as draft:
        others = {"word2ix": ids, "ix2word": dict(enumerate(vocabulary)), **tokens}
        write_corpus(draft, map(pairs, ranked.segmented), others)
    first = None
    if part := next((part for part in ranked.parts if part.rejects.count), None):
        piece, line, why = part.rejects.read(build.store)[0]
        first = f"{part.origins.at(piece, line)}: {why}"
    return {
        "pairs": sum(part.records for part in ranked.parts),
        "words": len(ids),
        "skipped": sum(part.rejects.count for part in ranked.parts),
        "first_skipped": first,
    }


def summary_of(result: dict[str, Any]) -> str:
    """The flow's result, for people."""
    lines = [f"Wrote {plural(result['pairs'], 'pair')} and {plural(result['words'], 'word')} to {result['path']}."]
    if result["skipped"]:
        skipped = plural(result["skipped"], "line")
        lines.append(f"Skipped {skipped} without exactly two columns. The first is {result['first_skipped']}.")
    return "\n".join(map(literal, lines))


_PROTOCOL = 2
_EMPTY_LIST = pickle.dumps([], _PROTOCOL).removesuffix(pickle.STOP)
_END_OF_DICT = pickle.SETITEMS + pickle.STOP
_ARCHIVE_VERSION = "3\n"


def write_corpus(path: Path, corpus: Iterable[list[list[list[int]]]], others: Mapping[str, object]) -> None:
    """Save `{**others, "corpus": the lists joined}`. `others` has a few keys, and at least one."""
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open(zipfile.ZipInfo("corpus/data.pkl"), "w", force_zip64=True) as file:
            file.write(pickle.dumps({**others, "corpus": []}, _PROTOCOL).removesuffix(_END_OF_DICT))
            for pairs in corpus:
                file.write(pickle.dumps(pairs, _PROTOCOL).removeprefix(_EMPTY_LIST).removesuffix(pickle.STOP))
            file.write(_END_OF_DICT)
        archive.writestr(zipfile.ZipInfo("corpus/version"), _ARCHIVE_VERSION)
