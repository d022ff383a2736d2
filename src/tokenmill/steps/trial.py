"""Training a recipe's tokenizers alone, at several sizes, and comparing them on text that they were not trained on."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import ValidationError

from tokenmill.display import aligned, literal, share
from tokenmill.engine.runner import Runner, StepCounts
from tokenmill.engine.step import Step
from tokenmill.errors import InputError
from tokenmill.frozen import Frozen
from tokenmill.manifest import SavedTokenizer
from tokenmill.ragged import Texts
from tokenmill.recipe.model import TRAIN
from tokenmill.releases.output import TRAINED
from tokenmill.steps.dedup import Selector, select_records
from tokenmill.steps.encode import Quality, measure
from tokenmill.steps.job import Job
from tokenmill.steps.load import Part, load_parts
from tokenmill.steps.sample import Cell, first_bytes, text_cells
from tokenmill.steps.selection import KEPT, Selection
from tokenmill.steps.tokenizer import fields_of, fit_tokenizer, open_tokenizer, train
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store
from tokenmill.tokenizers.settings import TokenizerSpec, TrainedSpec

_HELD_OUT = "held out"
_HELD_OUT_SHARE = 0.1
_MEASURED_PARTS = 8
_MEASURED_BYTES = 1_000_000


class Measure(Step[Quality]):
    """On the records outside the train split, or with `on_train` on those in it."""

    stage = "measure"
    version = 1
    result = Quality

    tokenizer: dict[str, File]
    parts: tuple[tuple[Cell, Selection], ...]
    on_train: bool

    def run(self, store: Store) -> Quality:
        samples = [Texts.of([])]
        for cell, selection in self.parts:
            verdicts = selection.verdicts(store)
            rows = np.setdiff1d(np.flatnonzero(verdicts.reason == KEPT), verdicts.rows(TRAIN))
            samples.append(
                first_bytes(cell.read(store), verdicts.rows(TRAIN) if self.on_train else rows, _MEASURED_BYTES)
            )
        tokenizer, texts = open_tokenizer(self.tokenizer, store), Texts.join(samples)
        return measure(tokenizer, texts, tokenizer.encode_texts(texts), store)


class Trial(Frozen):
    tokenizer: str
    vocab_size: int
    path: str
    held_out: bool
    bytes_per_token: float
    unknown: float
    exact: float


class Trials(Frozen):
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


def try_tokenizers(job: Job, sizes: Sequence[int], run: Runner) -> Trials:
    specs = {name: spec for name, spec in job.recipe.tokenizers.items() if isinstance(spec, TrainedSpec)}
    if not specs:
        raise job.origin.error("tokenizer", "it is given, so there is nothing to train. Name a kind, such as bpe")
    sized = {name: [_resized(job, spec, size) for size in dict.fromkeys(sizes)] for name, spec in specs.items()}
    parts = list(load_parts(job, run))
    select = select_records(job, parts, run)
    trials = []
    for name, spec in specs.items():
        if sizes:
            fitted = [train(job, name, resized, parts, select, run) for resized in sized[name]]
        else:
            fitted = [fit_tokenizer(job, name, spec, parts, select, run)]
        measured = list(_measure(job, name, fitted, parts, select, run, on_train=False))
        if not measured[0].size and len(fitted) > 1:
            # The recipe holds nothing out, so twins trained without a tenth of the records are compared on that tenth.
            apart = _holding_out(select)
            twins = [train(job, name, resized, parts, apart, run) for resized in sized[name]]
            measured = list(_measure(job, name, twins, parts, apart, run, on_train=False))
        held_out = measured[0].size > 0
        if not held_out:
            measured = list(_measure(job, name, fitted, parts, select, run, on_train=True))
        trials += [_save(job, name, *tried, held_out) for tried in zip(fitted, measured, strict=True)]
    return Trials(steps=run.counts(), tokenizers=tuple(trials))


def _resized(job: Job, spec: TokenizerSpec, size: int) -> TokenizerSpec:
    if "vocab_size" not in type(spec).model_fields:
        raise job.origin.error("tokenizer", f"the kind {spec.kind} has no vocab_size. Leave --vocab-size out")
    try:
        return type(spec).model_validate(spec.model_dump() | {"vocab_size": size})
    except ValidationError as error:
        raise InputError(f"--vocab-size {size}: {error.errors()[0]['msg'].removeprefix('Input ')}.") from None


def _holding_out(select: Selector) -> Selector:
    return lambda part: select(part).model_copy(update={"shares": ((_HELD_OUT, _HELD_OUT_SHARE),)})


def _measure(
    job: Job,
    name: str,
    fitted: Sequence[SavedTokenizer],
    parts: Sequence[Part],
    select: Selector,
    run: Runner,
    *,
    on_train: bool,
) -> Iterator[Quality]:
    parts = [part for part in parts if on_train or select(part).rest != TRAIN or select(part).shares]
    chosen = parts[:: -(-len(parts) // _MEASURED_PARTS) or 1]
    cells = tuple((cell, select(part)) for part in chosen for cell in text_cells(job, part, fields_of(job, name)))
    yield from run.all(
        Measure(label=f"{name} of {saved.vocab_size:,}", tokenizer=saved.files, parts=cells, on_train=on_train)
        for saved in fitted
    )


def _save(job: Job, name: str, saved: SavedTokenizer, quality: Quality, held_out: bool) -> Trial:
    folder = f"{TRAINED}/{name}-{job.recipe.tokenizers[name].kind}-{saved.vocab_size}"
    for file_name, file in saved.files.items():
        job.store.output.write(f"{folder}/{file_name}", [job.store.read(file)])
    return Trial(
        tokenizer=name,
        vocab_size=saved.vocab_size,
        path=f"{job.store.output}/{folder}",
        held_out=held_out,
        bytes_per_token=quality.size / max(quality.tokens, 1),
        unknown=quality.unknown / max(quality.tokens, 1),
        exact=quality.exact / max(quality.sampled, 1),
    )
