"""Counting a corpus for a tokenizer: finding the bounds of its sample, and then the tallies of every group."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from math import ceil
from typing import Any

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.settings import TRAIN
from tokenmill.core.storage import arrays
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.bundles import gather, look_over
from tokenmill.engine.group import Group
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Done, Performer
from tokenmill.releases.splits import Ranges
from tokenmill.stages.affixes import AffixedText, affixed_texts
from tokenmill.stages.build import Setup
from tokenmill.stages.sample import Count, Sample, Survey, Surveyed
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.settings import TokenizerSpec

_MARGIN = 1.5  # a survey lists this many times the records that are expected to fill the sample
_SPARE_RECORDS = 64
_WIDER = 8
_JOINED_BYTES = 64 << 20


@dataclass(frozen=True)
class Sampling:
    """What a tokenizer is trained on: some text `fields` of train. With `held_out`, train loses those ranges too."""

    setup: Setup
    spec: TokenizerSpec
    fields: Sequence[str]
    held_out: Ranges = ()

    @property
    def cap(self) -> int | None:
        """The most bytes in the sample. Without one, every record of every split is counted."""
        cap: int | None = dict(self.spec).get("sample_size")
        return cap

    def parts(self, group: Group, store: Store) -> Iterator[tuple[Part, tuple[AffixedText, ...]]]:
        for part in group.parts(store):
            if self.cap is None or part.splitting.rest == TRAIN:
                yield holding_out(part, self.held_out), tuple(affixed_texts(self.setup, part, self.fields).values())

    def sample(self, part: Part, **bounds: Any) -> Sample:
        """The thresholds of `annotate` do not apply yet, so that a new one trains no tokenizer."""
        return Sample(selection=part.selection(without="annotate"), seed=self.setup.recipe.seed, **bounds)


def holding_out(part: Part, ranges: Ranges) -> Part:
    return replace(part, splitting=part.splitting.model_copy(update={"ranges": ranges})) if ranges else part


class Tallies(Frozen):
    """The `digests` of some parts' tallies, and `files` that hold one or several of those."""

    digests: tuple[str, ...]
    files: tuple[File, ...]


def count_groups(sampling: Sampling, groups: Sequence[Group], steps: Performer) -> list[Done[Tallies]]:
    groups = [group.without_copies() for group in groups]
    if cap := sampling.cap:
        sources = [number for number in range(len(sampling.setup.recipe.sources)) if _trains(sampling.setup, number)]
        groups = [group for group in groups if group.contents.sources.keys() & sources]
    bounds = _bounds(sampling, groups, cap, steps) if cap else {}
    return list(gather(steps, Count.stage, _count, groups, sampling, bounds))


def _trains(setup: Setup, source: int) -> bool:
    return setup.splitting(source).rest == TRAIN


def _count(steps: Performer, group: Group, sampling: Sampling, bounds: dict[str, float]) -> Tallies:
    spec, files = sampling.spec, []
    for part, texts in sampling.parts(group, steps.store):
        sample = sampling.sample(part, **bounds) if sampling.cap else None
        step = Count(**part.about(), libraries=kinds.libraries(spec), spec=spec, texts=texts, sample=sample)
        if (tallied := steps.perform(step)).size:
            files.append(tallied.tally)
    joined = files if len(files) == 1 or steps.is_rehearsal else _join_tallies(files, steps.store)
    return Tallies(digests=tuple(file.digest for file in files), files=tuple(joined))


def _join_tallies(files: Sequence[File], store: Store) -> Iterator[File]:
    """So that training reads a file for each group, and not for each part. Array `a` of tally 3 becomes `3/a`."""
    totals = accumulate(file.size for file in files)
    for _, batch in groupby(zip(totals, files, strict=True), lambda item: item[0] // _JOINED_BYTES):
        tallies = (arrays.unpack(bytes(store.read(file))) for _, file in batch)
        yield store.keep_arrays(**{f"{at}/{name}": a for at, one in enumerate(tallies) for name, a in one.items()})


def read_tallies(files: Sequence[File], store: Store) -> Iterator[dict[str, Array]]:
    for file in files:
        tallies: dict[int, dict[str, Array]] = defaultdict(dict)
        for key, array in store.read_arrays(file).items():
            number, _, name = key.rpartition("/")
            tallies[int(number or 0)][name] = array
        yield from (tallies[number] for number in sorted(tallies))


def _bounds(sampling: Sampling, groups: Sequence[Group], cap: int, steps: Performer) -> dict[str, float]:
    """The keys of a Sample that hold it to `cap` bytes. There are none if the whole train split fits."""
    sizes = list(look_over(steps, Count.stage, _train_size, groups, sampling))
    if (expected := sum(size for size, _ in sizes)) <= cap:
        return {}
    limit = _MARGIN * cap / expected + _SPARE_RECORDS / max(sum(records for _, records in sizes), 1)
    while True:
        surveys = [done.result for done in gather(steps, Survey.stage, _survey, groups, sampling, min(limit, 1))]
        if any(survey.candidates.size < 0 for survey in surveys):
            return {"threshold": 0, "huge": cap}  # `plan` has only guessed them
        if (total := sum(survey.size for survey in surveys)) <= cap:
            return {}
        room = cap * (1 - sum(survey.huge_size for survey in surveys) / total)
        threshold = _threshold([survey.candidates for survey in surveys], room, steps.store)
        if threshold is not None or limit >= 1:
            return {"threshold": 1 if threshold is None else threshold, "huge": cap, "share": cap / total}
        limit *= _WIDER  # many records were dropped, or a few hold most of the text


def _train_size(steps: Performer, group: Group, sampling: Sampling) -> tuple[int, int]:
    """The bytes that train is expected to have, and all the records. Integers, whose sum no grouping changes."""
    size = records = 0
    for part, texts in sampling.parts(group, steps.store):
        size += ceil(sum(text.column.size for text in texts) * part.splitting.rest_share)
        records += part.records
    return size, records


def _survey(steps: Performer, group: Group, sampling: Sampling, threshold: float) -> Surveyed:
    surveys = []
    for part, texts in sampling.parts(group, steps.store):
        sample = sampling.sample(part, threshold=threshold, huge=sampling.cap)
        step = Survey(**part.about(), texts=texts, sample=sample)
        surveys.append(steps.perform(step))
        if steps.is_rehearsal and not steps.store.has(surveys[-1].candidates):
            surveys[-1] = step.guess(steps.store)
    if len(surveys) == 1 or any(survey.candidates.size < 0 for survey in surveys):
        return min(surveys, key=lambda survey: survey.candidates.size)
    draws, sizes = _candidates([survey.candidates for survey in surveys], steps.store)
    return Surveyed(
        candidates=steps.store.keep_arrays(draws=draws, sizes=sizes),
        size=sum(survey.size for survey in surveys),
        huge_size=sum(survey.huge_size for survey in surveys),
    )


def _candidates(files: Sequence[File], store: Store) -> Array:
    """Two rows: the draws, and the sizes."""
    return np.concatenate([np.stack([one["draws"], one["sizes"]]) for one in map(store.read_arrays, files)], axis=1)


def _threshold(candidates: Sequence[File], room: float, store: Store) -> float | None:
    """The draw of the first record that does not fit, though one is always taken. None if they all fit."""
    draws, sizes = _candidates(candidates, store)
    order = np.argsort(draws)
    if (fitting := int(np.searchsorted(np.cumsum(sizes[order]), room, "right"))) == len(order):
        return None
    return float(max(draws[order[fitting]], np.nextafter(draws[sizes > 0].min(), 1)))
