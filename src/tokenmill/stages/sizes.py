"""Sizes: choosing records in the order of their hashes, until there are so many records or tokens.

That is how a source's `take` is met, and how a sized split is first chosen. Both come after encoding, and look only at
the records that train would get.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tokenmill.core.display import plural
from tokenmill.core.errors import InputError
from tokenmill.core.hashing import draw
from tokenmill.core.settings import TRAIN, Amount
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.keys import key_of
from tokenmill.engine.masks import Mask
from tokenmill.engine.runner import Runner
from tokenmill.engine.step_runner import StepRunner
from tokenmill.operators.hash_text import LOADED_HASHES
from tokenmill.recipe.schema import Schema
from tokenmill.recipe.sizes import NOT_TAKEN, SplitSize
from tokenmill.stages.build import Build
from tokenmill.stages.parts import EncodedPart
from tokenmill.stages.rank import Entrants, Quota, Search, find_cuts, place_of, rank
from tokenmill.stages.reserving import Entries, Identities, JoinEntries, ListEntries
from tokenmill.stages.window import FitStep, fit_fields

_TAKE, _SPLIT = 0x9FB21C651E98DF25, 0xD6E8FEB86659FD93
"""They make the two orders independent of each other, and of the draw for a share."""


class Weigh(FitStep[File]):
    """Each record's `draw` and its `weight`. Only those that train would get are `entered`, and the others draw NaN.

    Nor are those entered that have a text or a value of the `excluded` pins.
    """

    stage = "select"
    version = 1
    result = File
    counted = False

    seed: int
    salt: int
    amounts_to_tokens: bool
    excluded: tuple[File, ...]
    texts: ArrayColumn

    def run(self, store: Store) -> File:
        verdicts = self.selection.verdicts(store)
        tokens = np.sum(list(self.fit(verdicts, store).lengths.values()), axis=0)
        entered = np.zeros(len(tokens), bool)
        entered[verdicts.kept_in(TRAIN)] = True
        for pin in map(store.read_arrays, self.excluded):
            entered &= ~np.isin(verdicts.hashes[:, 0], pin["value"])
            entered &= ~np.isin(self.texts.read(store)[:, 0], pin["text"])
        return store.put_arrays(
            draw=np.where(entered, draw(verdicts.hashes[:, :1] ^ np.uint64(self.salt), self.seed, purpose=0), np.nan),
            weight=tokens if self.amounts_to_tokens else np.ones_like(tokens),
            entered=entered.view(np.uint8),
        )


@dataclass(frozen=True)
class BySize:
    """The contest for the `amounts` of some sources. If they are `pooled`, they fill one amount together."""

    schema: Schema
    name: str
    amounts: Mapping[int, Amount]
    salt: int
    keeps_ties: bool
    pooled: bool = False
    excluded: tuple[File, ...] = ()

    @property
    def recipe_key(self) -> str:
        return self.name

    @property
    def quota(self) -> Quota:
        sizes = {self._class_of(source): amount.count for source, amount in self.amounts.items()}
        return Quota(sizes=sizes, in_tokens=any(amount.tokens for amount in self.amounts.values()))

    def _class_of(self, source: int) -> int:
        return min(self.amounts) if self.pooled else source

    def entrants(self, run: StepRunner, part: EncodedPart) -> Entrants | None:
        if part.source not in self.amounts:
            return None
        weighed = self.weigh(run, part)
        return Entrants(
            values=ArrayColumn(file=weighed, name="draw"),
            weights=ArrayColumn(file=weighed, name="weight"),
            classes=self._class_of(part.source),
            hashes=part.hashes,
            place=place_of(part),
            keeps_ties=self.keeps_ties,
        )

    def weigh(self, run: StepRunner, part: EncodedPart) -> File:
        step = Weigh(
            **part.about(self.name),
            **fit_fields(self.schema, part),
            seed=self.schema.recipe.seed,
            salt=self.salt,
            amounts_to_tokens=bool(self.amounts[part.source].tokens),
            excluded=self.excluded,
            texts=part.column(LOADED_HASHES, ArrayColumn),
        )
        return run.cached(step)

    def key(self) -> str:
        return key_of(*vars(self).values())


def take(run: Runner, build: Build, parts: Collection[EncodedPart]) -> Collection[EncodedPart]:
    """The parts, with a mask for the records of train that are past their source's `take`."""
    recipe = build.recipe
    if not (amounts := {number: source.take for number, source in enumerate(recipe.sources) if source.take}):
        return parts
    contest = BySize(build.schema, "take", amounts, _TAKE, keeps_ties=recipe.split_by is not None)
    cuts = find_cuts(run, parts, contest)
    for source, found in cuts.shortfalls.items():
        problem = f"it asks for {_shown(amounts[source])}, but train gets only {found:,} from this source"
        raise build.origin.error(f"sources.{source}.take", f"{problem}. Lower it, or remove it to take them all")
    return run.map("process", _take_of, parts, contest, cuts, about="take", light=True)


def _take_of(run: StepRunner, part: EncodedPart, contest: BySize, cuts: Search) -> EncodedPart:
    if not (ranked := rank(run, part, contest, cuts)):
        return part
    entered = ArrayColumn(file=contest.weigh(run, part), name="entered")
    return part.with_masks(Mask(reason=NOT_TAKEN, column=ArrayColumn(file=ranked.outranked), max=0, among=entered))


def choose(
    run: Runner, build: Build, parts: Collection[EncodedPart], name: str, size: SplitSize, others: Mapping[str, File]
) -> File:
    """The pin of a new sized split. It has nothing in common with the pins of the `others`."""
    recipe, key = build.recipe, f"splits.{name}"
    amounts = {number: size for number, source in enumerate(recipe.sources) if source.split is None}
    keeps_ties = build.schema.splits_by_value
    contest = BySize(build.schema, key, amounts, _SPLIT, keeps_ties, size.per is None, tuple(others.values()))
    cuts = find_cuts(run, parts, contest)
    for source, found in cuts.shortfalls.items():
        subject = f"{build.corpus.sources[source].name} has" if size.per else "the sources have"
        problem = f"it asks for {_shown(size)}{' of each source' * bool(size.per)}, but {subject} only {found:,}"
        raise build.origin.error(key, f"{problem} left for it. Lower the size, or add data")
    try:
        chosen = run.reduce("process", _chosen_of, parts, contest, cuts, about=key, light=True)
        return run.cached(JoinEntries(label=key, lists=chosen.lists))
    except InputError as error:
        raise build.origin.error(key, f"{error}. Lower the size, or give a share, such as 0.01") from None


def _chosen_of(run: StepRunner, part: EncodedPart, contest: BySize, cuts: Search) -> Entries:
    if not (ranked := rank(run, part, contest, cuts)):
        return Entries()
    outranked = ArrayColumn(file=ranked.outranked)
    step = ListEntries(**part.about(contest.name), identities=Identities.of(part, contest.schema), outranked=outranked)
    return Entries(lists=(run.cached(step),))


def _shown(amount: Amount) -> str:
    return plural(amount.count, amount.unit)
