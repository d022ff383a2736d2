"""Tokenizer: train one, download one, or adopt one that is given or pinned."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence

from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.errors import DamagedError, InputError
from tokenmill.manifest import SavedTokenizer
from tokenmill.steps import sample
from tokenmill.steps.dedup import Selector
from tokenmill.steps.job import Job
from tokenmill.steps.load import Part
from tokenmill.steps.pins import new_pin, settings_of, standing_pin
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store, digest_of_json, name_in_output
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.base import Files, Tokenizer
from tokenmill.tokenizers.settings import CharSpec, PretrainedSpec, TokenizerSpec, TrainedSpec

_KEPT_OPEN = 4
_open: OrderedDict[tuple[str, ...], Tokenizer] = OrderedDict()
_opening = threading.Lock()


def open_files(files: Files) -> Tokenizer:
    """One object for each tokenizer in this process, since engines keep caches that should outlive a part."""
    key = tuple(sorted(file.path for file in _references(files).values()))
    with _opening:
        if key not in _open:
            _open[key] = kinds.load_tokenizer(files)
            while len(_open) > _KEPT_OPEN:
                _open.popitem(last=False)
        return _open[key]


def open_tokenizer(files: dict[str, File], store: Store) -> Tokenizer:
    return _open.get(tuple(sorted(file.path for file in files.values()))) or open_files(_read(files, store))


def _read(files: dict[str, File], store: Store) -> Files:
    return {name: bytes(store.read(file)) for name, file in files.items()}


def _references(files: Files) -> dict[str, File]:
    return name_in_output({name: [data] for name, data in sorted(files.items())})


def _keep(files: Files, store: Store) -> SavedTokenizer:
    """The store's copy lets a later run mend the release's."""
    for data in files.values():
        store.keep([data])
    tokenizer = open_files(files)
    return SavedTokenizer(
        files=_references(files), vocab_size=tokenizer.vocab_size, eos_id=tokenizer.eos_id, pad_id=tokenizer.pad_id
    )


class TokenizerStep(Step[SavedTokenizer]):
    stage = "tokenizer"
    result = SavedTokenizer

    def recall(self, store: Store) -> SavedTokenizer | None:
        saved = super().recall(store)
        return saved if saved and all(map(store.intact, saved.files.values())) else None

    def guess(self, store: Store) -> SavedTokenizer:
        return SavedTokenizer(files={"unknown": self.unknown_file()}, vocab_size=1 << 16, eos_id=0, pad_id=None)

    @staticmethod
    def _ship(saved: SavedTokenizer, store: Store) -> SavedTokenizer:
        for file in saved.files.values():
            store.restore(file)
        return saved


class Train(TokenizerStep):
    version = 1

    spec: TokenizerSpec
    tallies: tuple[File, ...]
    previous: dict[str, File] | None = None

    def run(self, store: Store) -> SavedTokenizer:
        assert isinstance(self.spec, TrainedSpec)
        previous = _read(self.previous, store) if self.previous else None
        return self._ship(_keep(kinds.fit(self.spec, map(store.read_arrays, self.tallies), previous), store), store)


class Download(TokenizerStep):
    version = 1

    spec: PretrainedSpec

    def run(self, store: Store) -> SavedTokenizer:
        return self._ship(_keep(kinds.obtain(self.spec, ""), store), store)


class Adopt(TokenizerStep):
    """A tokenizer that exists already. It is cached whenever the output holds it whole."""

    version = 1
    cheap = True

    saved: SavedTokenizer

    def recall(self, store: Store) -> SavedTokenizer | None:
        return self.saved if all(map(store.intact, self.saved.files.values())) else None

    def run(self, store: Store) -> SavedTokenizer:
        return self._ship(self.saved, store)

    def guess(self, store: Store) -> SavedTokenizer:
        return self.run(store)


def fields_of(job: Job, tokenizer: str) -> list[str]:
    return [field for field, name in job.recipe.field_tokenizers.items() if name == tokenizer]


def text_of(job: Job, tokenizer: str, parts: Iterable[Part]) -> str:
    """A digest of all the text that a tokenizer gets, prefixes and suffixes included."""
    fields = fields_of(job, tokenizer)
    cells = (cell for part in parts for cell in sample.text_cells(job, part, fields))
    return digest_of_json([(cell.prefix, cell.file.digest, cell.suffix) for cell in cells])


def _label(name: str, what: str) -> str:
    field = name.partition(".")[2]
    return f"of {field} ({what})" if field else f"({what})"


def fit_tokenizers(job: Job, parts: Iterable[Part], select: Selector, run: Runner) -> dict[str, SavedTokenizer]:
    """Only training waits for the parts."""
    return {name: fit_tokenizer(job, name, spec, parts, select, run) for name, spec in job.recipe.tokenizers.items()}


def fit_tokenizer(
    job: Job, name: str, spec: TokenizerSpec, parts: Iterable[Part], select: Selector, run: Runner
) -> SavedTokenizer:
    if name in job.given:
        return run.one(Adopt(label=_label(name, "given"), saved=_keep(job.given[name], job.store)))
    settings = settings_of(spec)
    before = job.previous.tokenizers.get(name) if job.previous else None
    pin = standing_pin(job, before.pin if before else None, settings, needs_files=isinstance(spec, TrainedSpec))
    if before and pin:
        try:
            if not isinstance(spec, CharSpec) or pin.data == text_of(job, name, parts):
                return run.one(Adopt(label=_label(name, "pinned"), saved=before.model_copy(update={"pin": pin})))
            for file in before.files.values():
                job.store.restore(file)
        except DamagedError as error:
            if any(file.digest in str(error) for file in before.files.values()):
                raise InputError(
                    f"{job.store.output}: the pinned {name} is damaged, and the store has no copy. Put its files back "
                    "from a backup, or make a new one with --refit, which may change the ids."
                ) from None
            raise
    if isinstance(spec, PretrainedSpec):
        saved, data = run.one(Download(label=spec.pretrained, force=job.refit, spec=spec)), ""
    else:
        previous = before.files if before and pin else None
        saved, data = train(job, name, spec, list(parts), select, run, previous), text_of(job, name, parts)
    return saved.model_copy(update={"pin": new_pin(job, settings, data)})


def train(
    job: Job,
    name: str,
    spec: TokenizerSpec,
    parts: Sequence[Part],
    select: Selector,
    run: Runner,
    previous: dict[str, File] | None = None,
) -> SavedTokenizer:
    fields = fields_of(job, name)
    key = f"fields.{fields[0]}.tokenizer" if job.recipe.token_fields[fields[0]].tokenizer else "tokenizer"
    tallies = [tallied for tallied in run.all(sample.counts(job, spec, fields, parts, select)) if tallied.size]
    if not tallies:
        raise InputError(
            f"{parts[0].label}: no usable record to train the tokenizer on: the train split has no text. "
            "Check the files, `splits` and `clean`, or give a tokenizer with `path` or `pretrained`."
        )
    step = Train(
        label=_label(name, spec.kind),
        libraries=kinds.libraries(spec),
        force=job.refit,
        spec=spec,
        tallies=tuple(tallied.tally for tallied in tallies),
        previous=previous,
    )
    try:
        return run.one(step)
    except InputError as error:
        raise job.origin.error(key, str(error)) from None
