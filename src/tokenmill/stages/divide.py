"""Divide: what decides each record's split, beyond the hash of its text. That is `split_by`, and the sized splits."""

from dataclasses import replace

import numpy as np

from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.group import Collection
from tokenmill.engine.journal import Outcome
from tokenmill.engine.runner import Runner
from tokenmill.engine.step_runner import StepRunner
from tokenmill.operators.cells import NULL, classes_of
from tokenmill.recipe.schema import Schema
from tokenmill.stages.build import Build, Division
from tokenmill.stages.encode import encode
from tokenmill.stages.losses import refuse_misjudged
from tokenmill.stages.parts import LoadedPart
from tokenmill.stages.process import process
from tokenmill.stages.rank import RankStep
from tokenmill.stages.reserving import reserve
from tokenmill.stages.sizes import choose
from tokenmill.stages.vocabulary import fit_vocabulary

_NOT_REPEATED = ("cut", "load", "count", "tokenizer")
_NO_VALUE = (NULL, b'""')
"""A table has no null, and leaves the cell empty."""


class HashValues(RankStep[File]):
    """A part's `hashes`, with the half that draws the split replaced by the hash of a cell, where that has a value."""

    version = 1
    result = File

    hashes: ArrayColumn
    cells: TextColumn

    def run(self, store: Store) -> File:
        hashes, cells = self.hashes.read(store).copy(), self.cells.read(store)
        has_value = np.array([cell not in _NO_VALUE for cell in cells.rows()], bool)
        hashes[has_value, 0] = classes_of(cells)[has_value]
        return store.put_arrays(values=hashes)


def split_by(run: Runner, schema: Schema, parts: Collection[LoadedPart]) -> Collection[LoadedPart]:
    if schema.recipe.split_by is None:
        return parts
    return run.map("process", split_part_by, parts, schema, about="split_by", light=True)


def split_part_by(run: StepRunner, part: LoadedPart, schema: Schema) -> LoadedPart:
    if (column := schema.recipe.split_by) is None:
        return part
    hashes = run.cached(HashValues(**part.about("split_by"), hashes=part.hashes, cells=part.cells(column)))
    return part.model_copy(update={"hashes": ArrayColumn(file=hashes)})


def hold_out(run: Runner, build: Build, parts: Collection[LoadedPart]) -> tuple[Build, Collection[LoadedPart]]:
    """The parts with the records of the sized splits reserved, and the build with their pins.

    A split that has no pin is chosen here, from a trial of the stages up to encoding. The real ones then find most of
    their steps cached.
    """
    reserved, pins = reserve(run, build, parts, build.history.split_pins(build.store))
    if not (unchosen := {name: size for name, size in build.recipe.sized_splits.items() if name not in pins}):
        return replace(build, division=Division(pins=pins)), reserved
    first_of_trial = len(run.journal.outcomes)
    processed = refuse_misjudged(run, build, process(run, reserved, build.schema.operations))
    vocabulary = fit_vocabulary(run, build, processed)
    encoded = encode(run, build.schema, processed, vocabulary)
    for name, size in unchosen.items():
        pins[name] = choose(run, build, encoded, name, size, others=pins)
    run.journal.outcomes[first_of_trial:] = map(_counted_once, run.journal.outcomes[first_of_trial:])
    reserved, pins = reserve(run, build, parts, pins)
    return replace(build, division=Division(pins=pins, tokenizers=vocabulary.tokenizers)), reserved


def _counted_once(outcome: Outcome) -> Outcome:
    """A step of the trial is counted when the real stage asks for it again. `gc` still needs its key."""
    return outcome if outcome.stage in _NOT_REPEATED else outcome._replace(steps=0, ran=0)
