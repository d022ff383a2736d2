"""Tokenizer: train one, download one, or adopt one that is given or pinned."""

import threading
from collections import OrderedDict

from tokenmill.core.errors import DamagedError, InputError
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Receipt, Store, digest_of_json, name_in_output
from tokenmill.core.storage.urls import resolve
from tokenmill.engine.group import Collection
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.fields.chat.field import ChatSettings, read_template
from tokenmill.releases.history import settings_of
from tokenmill.releases.splits import Ranges
from tokenmill.shards.manifest import SavedTokenizer
from tokenmill.stages.build import Build
from tokenmill.stages.counting import Sampling, count_corpus, read_tallies
from tokenmill.stages.losses import count_records, refuse_emptied
from tokenmill.stages.parts import LoadedPart
from tokenmill.stages.pins import digest_of_text
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.base import Files, Tokenizer
from tokenmill.tokenizers.chat_templates import DISPLACED, with_chat_template, with_own_template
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
    return _open.get(tuple(sorted(file.path for file in files.values()))) or open_files(read_files(files, store))


def read_files(files: dict[str, File], store: Store) -> Files:
    return {name: bytes(store.read(file)) for name, file in files.items()}


def _references(files: Files) -> dict[str, File]:
    return name_in_output({name: [data] for name, data in sorted(files.items())})


def _put(files: Files, store: Store) -> SavedTokenizer:
    """The store's copy lets a later run mend the release's."""
    for data in files.values():
        store.put([data])
    tokenizer = open_files(files)
    return SavedTokenizer(
        files=_references(files), vocab_size=tokenizer.vocab_size, eos_id=tokenizer.eos_id, pad_id=tokenizer.pad_id
    )


class TokenizerStep(Step[SavedTokenizer]):
    """A step that puts a tokenizer in the output. It is cached only while those files are whole."""

    stage = "tokenizer"
    result = SavedTokenizer

    def cached_result(self, store: Store, receipt: Receipt | None) -> SavedTokenizer | None:
        saved = super().cached_result(store, receipt)
        return saved if saved and all(map(store.intact, saved.files.values())) else None

    def estimate(self, store: Store) -> SavedTokenizer:
        return SavedTokenizer(files={"unknown": self.unknown_file()}, vocab_size=1 << 16, eos_id=0, pad_id=None)

    @staticmethod
    def _publish(saved: SavedTokenizer, store: Store) -> SavedTokenizer:
        for file in saved.files.values():
            store.restore(file)
        return saved


class Train(TokenizerStep):
    """`digest` is that of the parts' tallies, which stays the same however `tallies` has them in files."""

    version = 2
    unkeyed = frozenset({"tallies"})

    spec: TokenizerSpec
    tallies: tuple[File, ...]
    digest: str
    previous: dict[str, File] | None = None

    def run(self, store: Store) -> SavedTokenizer:
        assert isinstance(self.spec, TrainedSpec)
        previous = read_files(self.previous, store) if self.previous else None
        return self._publish(_put(kinds.fit(self.spec, read_tallies(self.tallies, store), previous), store), store)


class Download(TokenizerStep):
    version = 3

    spec: PretrainedSpec

    def run(self, store: Store) -> SavedTokenizer:
        return self._publish(_put(kinds.obtain(self.spec, ""), store), store)


class Adopt(TokenizerStep):
    """A tokenizer that exists already. It is cached whenever the output holds it whole."""

    version = 1
    cheap = True

    saved: SavedTokenizer

    def cached_result(self, store: Store, receipt: Receipt | None) -> SavedTokenizer | None:
        return self.saved if all(map(store.intact, self.saved.files.values())) else None

    def run(self, store: Store) -> SavedTokenizer:
        return self._publish(self.saved, store)

    def estimate(self, store: Store) -> SavedTokenizer:
        return self.run(store)


class SetTemplate(TokenizerStep):
    """Gives a tokenizer the chat template that its field renders with, or else its own again.

    `own` is the template that the recipe's `tokenizer` names.
    """

    version = 1
    cheap = True
    counted = False

    tokenizer: dict[str, File]
    own: str | None
    chat: ChatSettings | None

    def run(self, store: Store) -> SavedTokenizer:
        return self._publish(_put(_for_field(read_files(self.tokenizer, store), self.own, self.chat), store), store)


def _for_field(files: Files, template: str | None, chat: ChatSettings | None) -> Files:
    own = with_chat_template(files, None) if template is None else with_own_template(files, template)
    return with_chat_template(own, chat.template_for_release(own)) if chat else own


def _label(name: str, what: str) -> str:
    field = name.partition(".")[2]
    return f"of {field} ({what})" if field else f"({what})"


def fit_tokenizer(run: Runner, build: Build, name: str, parts: Collection[LoadedPart]) -> SavedTokenizer:
    """A tokenizer as the release will have it, with the template of the first chat field that uses it.

    That is as the recipe's `fields` have it, unless every source has other settings. Then the first source's count.
    """
    by_source = [build.schema.of_source(number).chats for number in range(len(build.recipe.sources))]
    chats = build.schema.chats if build.schema.chats in by_source else by_source[0]
    chat = next((chats[field] for field in build.recipe.fields_of(name) if field in chats), None)
    own = _own_template(build, name)
    if name in build.given:
        given = _put(_for_field(build.given[name], own, chat), build.store)
        return run.in_task(Adopt(label=_label(name, "given"), saved=given))
    saved = _pinned_or_new(run, build, name, parts)
    if DISPLACED in saved.files or own is not None or (chat and (chat.template is not None or chat.variables)):
        step = SetTemplate(label=_label(name, "template"), tokenizer=saved.files, own=own, chat=chat)
        return run.cached(step).model_copy(update={"pin": saved.pin})
    return saved


def recipe_key(build: Build, name: str) -> str:
    """Where the recipe describes a tokenizer."""
    field = build.recipe.fields_of(name)[0]
    return f"fields.{field}.tokenizer" if build.recipe.token_fields[field].tokenizer else "tokenizer"


def _own_template(build: Build, name: str) -> str | None:
    spec, key = build.recipe.tokenizers[name], f"{recipe_key(build, name)}.chat_template"
    if isinstance(spec, TrainedSpec) or spec.chat_template is None:
        return None
    try:
        return read_template(resolve(spec.chat_template, build.origin.base_of(key)))
    except InputError as error:
        raise build.origin.error(key, str(error)) from None


def needs_parts(build: Build, name: str) -> bool:
    """Training does. So does a pinned `char`, which may need more characters, and a pin from before `pii`."""
    spec, history = build.recipe.tokenizers[name], build.history
    if not isinstance(spec, TrainedSpec):
        return False
    before = history.tokenizer(name)
    is_pinned = history.standing_pin(before.pin if before else None, settings_of(spec), build.store) is not None
    return not is_pinned or isinstance(spec, CharSpec) or history.masks_more


def _pinned_or_new(run: Runner, build: Build, name: str, parts: Collection[LoadedPart]) -> SavedTokenizer:
    spec, history = build.recipe.tokenizers[name], build.history
    settings, before = settings_of(spec), history.tokenizer(name)
    pin = history.standing_pin(before.pin if before else None, settings, build.store)
    if pin and isinstance(spec, TrainedSpec) and history.masks_more:
        _refuse_unmasked(build, name, is_same_text=pin.data == digest_of_text(run, build.schema, name, parts))
    if before and pin:
        try:
            if not isinstance(spec, CharSpec) or pin.data == digest_of_text(run, build.schema, name, parts):
                return run.in_task(Adopt(label=_label(name, "pinned"), saved=before.model_copy(update={"pin": pin})))
            for file in before.files.values():
                build.store.restore(file)
        except DamagedError as error:
            if any(file.digest in str(error) for file in before.files.values()):
                raise InputError(
                    f"{build.store.output}: the pinned {name} is damaged, and the store has no copy. Put its files "
                    "back from a backup, or make a new one with --refit, which may change the ids."
                ) from None
            raise
    if isinstance(spec, PretrainedSpec):
        model = spec.model_copy(update={"chat_template": None})
        saved, data = run.in_task(Download(label=spec.pretrained, force=history.refit, spec=model)), ""
    else:
        saved = train(run, build, name, spec, parts, previous=before.files if before and pin else None)
        data = digest_of_text(run, build.schema, name, parts)
    return saved.model_copy(update={"pin": history.new_pin(settings, data, build.store)})


def _refuse_unmasked(build: Build, name: str, *, is_same_text: bool) -> None:
    if not is_same_text:
        raise build.origin.error(
            "process",
            f"the pinned {name} was trained before `pii` masked the text, so its vocabulary may spell addresses. "
            "Train it again with --refit, which changes the ids, or keep it by setting tokenizer.path to a copy of it",
        )


def train(
    run: Runner,
    build: Build,
    name: str,
    spec: TokenizerSpec,
    parts: Collection[LoadedPart],
    *,
    previous: dict[str, File] | None = None,
    held_out: Ranges = (),
) -> SavedTokenizer:
    fields = build.recipe.fields_of(name)
    tallies = count_corpus(run, Sampling(build.schema, spec, fields, held_out), parts)
    if not tallies.files:
        refuse_emptied(build, count_records(parts, build.store))
        raise InputError(
            f"{next(iter(parts)).label}: no usable record to train the tokenizer on: the train split has no text. "
            "Check the files, `splits`, `clean` and `process`, or give a tokenizer with `path` or `pretrained`."
        )
    step = Train(
        label=_label(name, spec.kind),
        libraries=kinds.libraries(spec),
        force=build.history.refit,
        spec=spec,
        tallies=tallies.files,
        digest=digest_of_json(tallies.digests),
        previous=previous,
    )
    try:
        return run.in_task(step)
    except InputError as error:
        raise build.origin.error(recipe_key(build, name), str(error)) from None
