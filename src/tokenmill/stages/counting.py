"""Counting a corpus for a tokenizer: finding the bounds of its sample, and then the tallies of all its parts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from math import ceil
from typing import Self

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.settings import TRAIN
from tokenmill.core.storage import arrays
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.keys import key_of
from tokenmill.engine.part import Part, from_source
from tokenmill.engine.runner import Runner
from tokenmill.engine.splits import Selection
from tokenmill.engine.stats import Stats
from tokenmill.engine.step import Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.recipe.schema import Schema
from tokenmill.releases.splits import Ranges
from tokenmill.stages.affixes import AffixedText, affixed_texts
from tokenmill.stages.parts import LoadedPart
from tokenmill.stages.sample import Bounds, Count, Sample, Survey
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.settings import TokenizerSpec

_MARGIN = 1.5  # a survey lists this many times the records that are expected to fill the sample
_SPARE_RECORDS = 64
_WIDER = 8
_JOINED_BYTES = 64 << 20


@dataclass(frozen=True)
class Sampling:
    """What a tokenizer is trained on: some text `fields` of train. With `held_out`, train loses those ranges too."""

    schema: Schema
    spec: TokenizerSpec
    fields: Sequence[str]
    held_out: Ranges = ()

    def key(self) -> str:
        return key_of(self.schema, self.spec, self.fields, self.held_out)

    @property
    def cap(self) -> int | None:
        """The most bytes in the sample. Without one, every record of every split is counted."""
        cap: int | None = dict(self.spec).get("sample_size")
        return cap

    def covers(self, source: int) -> bool:
        return self.cap is None or self.schema.splitting(source).rest == TRAIN

    def texts(self, part: Part) -> tuple[AffixedText, ...]:
        return tuple(affixed_texts(self.schema, part, self.fields).values())

    def sample(self, part: Part, bounds: Bounds) -> Sample:
        """The thresholds of `annotate` do not apply yet, so that a new one trains no tokenizer."""
        masks = tuple(mask for mask in part.masks if not mask.is_late)
        selection = Selection(hashes=part.hashes, splitting=holding_out(part, self.held_out).splitting, masks=masks)
        return Sample(selection=selection, seed=self.schema.recipe.seed, **dict(bounds))


def holding_out(part: Part, ranges: Ranges) -> Part:
    splitting = part.splitting.model_copy(update={"ranges": ranges})
    return part.model_copy(update={"splitting": splitting}) if ranges else part


def count_corpus(run: Runner, sampling: Sampling, parts: Collection[LoadedPart]) -> "Tallies":
    sources = range(len(sampling.schema.recipe.sources))
    parts = parts.having(from_source(source) for source in sources if sampling.covers(source))
    bounds = _find_bounds(run, sampling, parts, sampling.cap) if sampling.cap else Bounds()
    return run.reduce(Count.stage, _count, parts, sampling, bounds)


class Tallies(Stats):
    """The `digests` of some parts' tallies, and `files` that hold one or several of those."""

    digests: tuple[str, ...] = ()
    files: tuple[File, ...] = ()

    def compact(self, run: StepRunner) -> Self:
        if len(self.files) < 2:
            return self
        return self.model_copy(update={"files": run.cached(JoinTallies(label="tallies", tallies=self.files)).files})


def _count(run: StepRunner, part: Part, sampling: Sampling, bounds: Bounds) -> Tallies:
    if not sampling.covers(part.source):
        return Tallies()
    step = Count(
        **part.about(),
        libraries=kinds.libraries(sampling.spec),
        spec=sampling.spec,
        texts=sampling.texts(part),
        sample=sampling.sample(part, bounds) if sampling.cap else None,
    )
    tallied = run.cached(step)
    return Tallies(digests=(tallied.tally.digest,), files=(tallied.tally,)) if tallied.size else Tallies()


class Joined(Frozen):
    files: tuple[File, ...]


class JoinTallies(Step[Joined]):
    """Joins tallies, so that training does not read a file for each part. The array `a` of tally 3 becomes `3/a`."""

    stage = "count"
    version = 1
    result = Joined
    counted = False

    tallies: tuple[File, ...]

    def run(self, store: Store) -> Joined:
        joined, totals = [], accumulate(file.size for file in self.tallies)
        for _, batch in groupby(zip(totals, self.tallies, strict=True), lambda item: item[0] // _JOINED_BYTES):
            tallies = enumerate(arrays.unpack(bytes(store.read(file))) for _, file in batch)
            named = {f"{number}/{name}": array for number, tally in tallies for name, array in tally.items()}
            joined.append(store.put_arrays(**named))
        return Joined(files=tuple(joined))


def read_tallies(files: Sequence[File], store: Store) -> Iterator[dict[str, Array]]:
    for file in files:
        tallies: dict[int, dict[str, Array]] = defaultdict(dict)
        for key, array in store.read_arrays(file).items():
            number, _, name = key.rpartition("/")
            tallies[int(number or 0)][name] = array
        yield from (tallies[number] for number in sorted(tallies))


def _find_bounds(run: Runner, sampling: Sampling, parts: Collection[LoadedPart], cap: int) -> Bounds:
    """The bounds that hold the sample to `cap` bytes. Ever wider surveys are made until one lists enough records."""
    expected = run.reduce(Count.stage, _train_size, parts, sampling, about="size", light=True)
    if expected.size <= cap:
        return Bounds()
    limit = _MARGIN * cap / expected.size + _SPARE_RECORDS / max(expected.records, 1)
    while True:
        surveys = run.reduce(Survey.stage, _survey, parts, sampling, min(limit, 1), about=f"survey to {limit:.3g}")
        if bounds := run.cached(ChooseBounds(label="sample", surveys=surveys, cap=cap, lists_all=limit >= 1)).bounds:
            return bounds
        limit *= _WIDER  # many records were dropped, or a few hold most of the text


class TrainSize(Stats):
    """The bytes that train is expected to have, and all the records. They are integers, so any sum is exact."""

    size: int = 0
    records: int = 0


def _train_size(run: StepRunner, part: Part, sampling: Sampling) -> TrainSize:
    if not sampling.covers(part.source):
        return TrainSize()
    share = holding_out(part, sampling.held_out).splitting.rest_share
    return TrainSize(size=ceil(sum(text.column.size for text in sampling.texts(part)) * share), records=part.records)


class Surveys(Stats):
    """The sum of some parts' surveys."""

    candidates: tuple[File, ...] = ()
    size: int = 0
    huge_size: int = 0

    def compact(self, run: StepRunner) -> Self:
        if len(self.candidates) < 2:
            return self
        joined = run.cached(JoinCandidates(label="candidates", candidates=self.candidates))
        return self.model_copy(update={"candidates": joined.files})


def _survey(run: StepRunner, part: Part, sampling: Sampling, threshold: float) -> Surveys:
    if not sampling.covers(part.source):
        return Surveys()
    sample = sampling.sample(part, Bounds(threshold=threshold, huge=sampling.cap))
    found = run.cached(Survey(**part.about(), texts=sampling.texts(part), sample=sample))
    return Surveys(candidates=(found.candidates,), size=found.size, huge_size=found.huge_size)


class JoinCandidates(Step[Joined]):
    stage = "count"
    version = 1
    result = Joined
    cheap = True
    counted = False

    candidates: tuple[File, ...]

    def run(self, store: Store) -> Joined:
        draws, sizes = _candidates(self.candidates, store)
        return Joined(files=(store.put_arrays(draws=draws, sizes=sizes),))


class Chosen(Frozen):
    """There are no `bounds` if the surveys have listed too few records to fill the sample."""

    bounds: Bounds | None


class ChooseBounds(Step[Chosen]):
    stage = "count"
    version = 1
    result = Chosen
    cheap = True
    counted = False

    surveys: Surveys
    cap: int
    lists_all: bool

    def run(self, store: Store) -> Chosen:
        draws, sizes = _candidates(self.surveys.candidates, store)
        if (total := self.surveys.size) <= self.cap:
            return Chosen(bounds=Bounds())
        threshold = _threshold(draws, sizes, room=self.cap * (1 - self.surveys.huge_size / total))
        if threshold is None and not self.lists_all:
            return Chosen(bounds=None)
        threshold = 1 if threshold is None else threshold
        return Chosen(bounds=Bounds(threshold=threshold, huge=self.cap, share=self.cap / total))

    def estimate(self, store: Store) -> Chosen:
        """Bounds that no real sample has, so that every part counts as still to be counted."""
        return Chosen(bounds=Bounds(threshold=0, huge=self.cap))


def _candidates(files: Sequence[File], store: Store) -> Array:
    """Two rows: the draws, and the sizes."""
    return np.concatenate([np.stack([one["draws"], one["sizes"]]) for one in map(store.read_arrays, files)], axis=1)


def _threshold(draws: Array, sizes: Array, room: float) -> float | None:
    """The draw of the first record that does not fit, though one is always taken. None if they all fit."""
    order = np.argsort(draws)
    if (fitting := int(np.searchsorted(np.cumsum(sizes[order]), room, "right"))) == len(order):
        return None
    return float(max(draws[order[fitting]], np.nextafter(draws[sizes > 0].min(), 1)))
