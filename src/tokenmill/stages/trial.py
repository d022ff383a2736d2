"""Training a recipe's tokenizers alone, at several sizes, and comparing them on text that they were not trained on."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import ValidationError

from tokenmill.core.display import aligned, literal, share
from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.settings import TRAIN
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.group import Collection
from tokenmill.engine.journal import StepCounts
from tokenmill.engine.masks import KEPT
from tokenmill.engine.part import Part
from tokenmill.engine.runner import Runner
from tokenmill.engine.splits import Selection, SplitRange
from tokenmill.engine.step import Step
from tokenmill.releases.output import TRAINED
from tokenmill.shards.manifest import SavedTokenizer
from tokenmill.stages.affixes import AffixedText, affixed_texts
from tokenmill.stages.build import Build, count_steps
from tokenmill.stages.counting import holding_out
from tokenmill.stages.parts import LoadedPart
from tokenmill.stages.quality import Quality, measure_quality
from tokenmill.stages.tokenizer import fit_tokenizer, open_tokenizer, train
from tokenmill.tokenizers.settings import TokenizerSpec, TrainedSpec

_HOLDING_OUT = (SplitRange(split="held out", start=0, stop=0.1),)
_MEASURED_PARTS = 8
_DECODED_BYTES = 100_000
_MEASURED_BYTES = 1_000_000


class SampleToMeasure(Step[TextColumn]):
    """Some parts' first records outside the train split, or with `on_train` in it. All the sizes share one reading."""

    stage = "measure"
    version = 1
    result = TextColumn
    counted = False

    parts: tuple[tuple[AffixedText, Selection], ...]
    on_train: bool

    def run(self, store: Store) -> TextColumn:
        samples = [Texts.of([])]
        for text, selection in self.parts:
            verdicts = selection.verdicts(store)
            rows = np.setdiff1d(np.flatnonzero(verdicts.reason == KEPT), verdicts.kept_in(TRAIN))
            samples.append(
                _first_bytes(text.read(store), verdicts.kept_in(TRAIN) if self.on_train else rows, _MEASURED_BYTES)
            )
        return TextColumn.put(Texts.join(samples), store)


class MeasureTokenizer(Step[Quality]):
    stage = "measure"
    version = 3
    result = Quality

    tokenizer: dict[str, File]
    sample: TextColumn

    def run(self, store: Store) -> Quality:
        tokenizer, texts = open_tokenizer(self.tokenizer, store), self.sample.read(store)
        return measure_quality(tokenizer, texts, tokenizer.encode_texts(texts), store, sample=_DECODED_BYTES)


def _first_bytes(texts: Texts, rows: Array, budget: int) -> Texts:
    """The given rows as far as the budget reaches. The last is cut between characters, so one huge text fits too."""
    whole = int(np.searchsorted(np.cumsum(texts.lengths[rows]), budget, "right"))
    taken = texts.take(rows[:whole])
    if whole == len(rows):
        return taken
    rest = bytes(texts[rows[whole]][: budget - len(taken.values)]).decode(errors="ignore")
    return Texts.join([taken, Texts.of([rest])]) if rest else taken


class Trial(Frozen):
    """One trained tokenizer's measurements. `unknown` and `exact` are shares."""

    tokenizer: str
    vocab_size: int
    path: str
    held_out: bool
    bytes_per_token: float
    unknown: float
    exact: float


class Trials(Frozen):
    """What `tokenmill tokenizer` reports."""

    steps: dict[str, StepCounts]
    tokenizers: tuple[Trial, ...]

    def table(self) -> list[tuple[str | int, ...]]:
        """A header, and a row for each tokenizer."""
        return [("entries", "bytes per token", "unknown", "decode back exactly", "measured on", "saved in")] + [
            (
                trial.vocab_size,
                f"{trial.bytes_per_token:.3f}",
                share(trial.unknown, 1),
                share(trial.exact, 1),
                "held-out text" if trial.held_out else "training text",
                trial.path,
            )
            for trial in self.tokenizers
        ]

    def lines(self) -> list[str]:
        return list(map(literal, aligned(self.table())))


def sized_specs(build: Build, sizes: Sequence[int]) -> dict[str, list[TokenizerSpec]]:
    """Each tokenizer that is trained, at each size. It refuses what cannot be tried."""
    specs = {name: spec for name, spec in build.recipe.tokenizers.items() if isinstance(spec, TrainedSpec)}
    if not specs:
        raise build.origin.error("tokenizer", "it is given, so there is nothing to train. Name a kind, such as bpe")
    return {name: [_resized(build, spec, size) for size in dict.fromkeys(sizes)] for name, spec in specs.items()}


def try_tokenizers(
    run: Runner, build: Build, sized: Mapping[str, Sequence[TokenizerSpec]], parts: Collection[LoadedPart]
) -> Trials:
    """A tokenizer that is given no sizes is fitted as a build would fit it."""
    trials, sample = [], parts.sample(8 * _MEASURED_PARTS)
    for name, specs in sized.items():
        fitted = [train(run, build, name, spec, parts) for spec in specs] or [fit_tokenizer(run, build, name, parts)]
        measured = _measure(run, build, name, fitted, sample, on_train=False)
        if not measured[0].size and len(fitted) > 1:
            # The recipe holds nothing out, so twins trained without a tenth of the records are compared on that tenth.
            twins = [train(run, build, name, spec, parts, held_out=_HOLDING_OUT) for spec in specs]
            divided = [holding_out(part, _HOLDING_OUT) for part in sample]
            measured = _measure(run, build, name, twins, divided, on_train=False)
        held_out = measured[0].size > 0
        if not held_out:
            measured = _measure(run, build, name, fitted, sample, on_train=True)
        trials += [_save(build, name, saved, how, held_out) for saved, how in zip(fitted, measured, strict=True)]
    return Trials(steps=count_steps(run.journal), tokenizers=tuple(trials))


def _resized(build: Build, spec: TokenizerSpec, size: int) -> TokenizerSpec:
    if "vocab_size" not in type(spec).model_fields:
        raise build.origin.error("tokenizer", f"the kind {spec.kind} has no vocab_size. Leave --vocab-size out")
    try:
        return type(spec).model_validate(spec.model_dump() | {"vocab_size": size})
    except ValidationError as error:
        raise InputError(f"--vocab-size {size}: {error.errors()[0]['msg'].removeprefix('Input ')}.") from None


def _measure(
    run: Runner, build: Build, name: str, fitted: Sequence[SavedTokenizer], parts: Sequence[Part], *, on_train: bool
) -> list[Quality]:
    parts = [part for part in parts if on_train or part.splitting.names != [TRAIN]]
    chosen, fields = parts[:: -(-len(parts) // _MEASURED_PARTS) or 1], build.recipe.fields_of(name)
    texts = tuple(
        (text, part.selection) for part in chosen for text in affixed_texts(build.schema, part, fields).values()
    )
    sample = run.in_task(SampleToMeasure(label=f"sample for {name}", parts=texts, on_train=on_train))
    steps = (
        MeasureTokenizer(label=f"{name} of {one.vocab_size:,}", tokenizer=one.files, sample=sample) for one in fitted
    )
    return list(run.parallel(steps))


def _save(build: Build, name: str, saved: SavedTokenizer, quality: Quality, held_out: bool) -> Trial:
    folder = f"{TRAINED}/{name}-{build.recipe.tokenizers[name].kind}-{saved.vocab_size}"
    for file_name, file in saved.files.items():
        build.store.output.write(f"{folder}/{file_name}", [build.store.read(file)])
    return Trial(
        tokenizer=name,
        vocab_size=saved.vocab_size,
        path=f"{build.store.output}/{folder}",
        held_out=held_out,
        bytes_per_token=quality.bytes_per_token,
        unknown=quality.unknown / max(quality.tokens, 1),
        exact=quality.exact / max(quality.sampled, 1),
    )
