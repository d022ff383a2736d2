"""The vocabulary: the tokenizers, the label maps, and the special tokens that frame each field."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import InstanceOf

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.fields.base import MaskedField, Position, TokenField
from tokenmill.fields.chat.field import ChatSettings
from tokenmill.fields.framing import Frame
from tokenmill.fields.text import TextField
from tokenmill.recipe.model import Recipe
from tokenmill.recipe.reading import RecipeFile
from tokenmill.recipe.schema import Schema
from tokenmill.shards.manifest import LabelMap, SavedTokenizer
from tokenmill.stages.build import Build
from tokenmill.stages.labels import fit_label_maps
from tokenmill.stages.parts import LoadedPart
from tokenmill.stages.pins import digest_of_text
from tokenmill.stages.tokenizer import fit_tokenizer, needs_parts, open_tokenizer, read_files
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.settings import TrainedSpec


class Framing(Frozen):
    """How a text field meets its neighbours in a row."""

    frame: Frame
    changes_edges: bool = False
    """Whether its tokenizer encodes a text otherwise if that runs on from another."""
    reserved: tuple[str, ...] = ()
    """Those of its tokens for `fim` that the tokenizer would find in any text."""


class Vocabulary(Frozen):
    """All that turns cells into ids: the tokenizers by name, and each field's label map or framing."""

    tokenizers: dict[str, SavedTokenizer]
    labels: dict[str, LabelMap]
    framings: dict[str, Framing]
    own_framings: dict[int, dict[str, Framing]] = {}
    """Those of each source that has `fields` of its own."""

    def of_source(self, number: int) -> "Vocabulary":
        return self.model_copy(update={"framings": self.own_framings.get(number, self.framings)})

    def reserved_by(self, fields: Sequence[str]) -> tuple[str, ...]:
        """The `reserved` tokens of some fields, in any source."""
        every = (self.framings, *self.own_framings.values())
        return tuple(sorted({token for framings in every for name in fields for token in framings[name].reserved}))

    @property
    def frames(self) -> dict[str, Frame]:
        return {name: framing.frame for name, framing in self.framings.items()}


def adopt_tokenizers(run: Runner, build: Build) -> Build:
    """The build with the tokenizers that need no data: those that are given or pinned."""
    no_parts = Collection[LoadedPart]((), run.store)
    names = [name for name in build.recipe.tokenizers if not needs_parts(build, name)]
    return replace(build, tokenizers={name: fit_tokenizer(run, build, name, no_parts) for name in names})


def fit_vocabulary(run: Runner, build: Build, parts: Collection[LoadedPart]) -> Vocabulary:
    """Only training a tokenizer and numbering labels go through the parts. What is pinned or given does not wait."""
    tokenizers = {name: _tokenizer(run, build, name, parts) for name in build.recipe.tokenizers}
    labels = fit_label_maps(run, build, parts)
    return frame_fields(run, build, tokenizers).model_copy(update={"labels": labels})


def frame_fields(run: Runner, build: Build, tokenizers: dict[str, SavedTokenizer]) -> Vocabulary:
    """The vocabulary without its label maps."""
    return Vocabulary(
        tokenizers=tokenizers,
        labels={},
        framings=_frame_fields(run, build.origin, build.schema, tokenizers),
        own_framings={
            source: _frame_fields(run, build.origin.of_source(source), schema, tokenizers)
            for source, schema in build.schema.own.items()
        },
    )


def _tokenizer(run: Runner, build: Build, name: str, parts: Collection[LoadedPart]) -> SavedTokenizer:
    """One that was trained before a sized split was chosen is pinned to the text as the next build will find it."""
    if name in build.tokenizers:
        return build.tokenizers[name]
    if (saved := build.division.tokenizers.get(name)) is None:
        return fit_tokenizer(run, build, name, parts)
    before = build.history.tokenizer(name)
    if not (saved.pin and saved.pin.data) or (before and before.pin == saved.pin):
        return saved
    pin = saved.pin.model_copy(update={"data": digest_of_text(run, build.schema, name, parts)})
    return saved.model_copy(update={"pin": pin})


def _frame_fields(
    run: Runner, origin: RecipeFile, schema: Schema, tokenizers: dict[str, SavedTokenizer]
) -> dict[str, Framing]:
    recipe, framings = schema.recipe, {}
    joined = list(recipe.token_fields) if recipe.layout.row_length else []
    for name, field in recipe.token_fields.items():
        step = FrameField(
            label=name,
            field=field,
            tokenizer=tokenizers[recipe.field_tokenizers[name]].files,
            chat=schema.chats.get(name),
            position=_position_of(recipe, name),
            follows_another=name in joined[1:],
        )
        try:
            framings[name] = run.cached(step)
        except InputError as error:
            raise origin.error(f"fields.{name}", str(error)) from None
    return framings


def _position_of(recipe: Recipe, name: str) -> Position:
    """A given tokenizer frames each record as it does in transformers, unless a field of that record says otherwise."""
    is_joined = bool(recipe.layout.row_length)
    names = list(recipe.token_fields) if is_joined else [name]
    is_given = not isinstance(recipe.tokenizers[recipe.field_tokenizers[name]], TrainedSpec)
    fields = [recipe.token_fields[one] for one in names]
    is_usual = is_given and all(field.special_tokens is None and not isinstance(field, MaskedField) for field in fields)
    return Position(
        gets_usual_start=is_usual and name == names[0],
        gets_usual_end=is_usual and name == names[-1],
        ends_document=name == names[-1] and (is_joined or "megatron" in recipe.formats),
        is_joined=is_joined,
    )


class FrameField(Step[Framing]):
    """Looks up a field's special tokens, and so checks that its tokenizer has them."""

    stage = "tokenizer"
    version = 1
    result = Framing
    unkeyed = frozenset({"field"})
    cheap = True
    counted = False
    reusable = False

    field: InstanceOf[TokenField]
    tokenizer: dict[str, File]
    chat: ChatSettings | None
    position: Position
    follows_another: bool

    def run(self, store: Store) -> Framing:
        tokenizer = open_tokenizer(self.tokenizer, store)
        frame = self.field.frame(tokenizer, self.position)
        if self.chat:
            self.chat.rules(read_files(self.tokenizer, store))
        fim = self.field.fim if isinstance(self.field, TextField) else None
        ids = zip(fim.tokens, fim.ids(tokenizer), strict=True) if fim else ()
        reserved = tuple(token for token, id in ids if _is_found_in_text(tokenizer, token, id))
        return Framing(frame=frame, changes_edges=self.follows_another and tokenizer.changes_edges, reserved=reserved)

    def estimate(self, store: Store) -> Framing:
        return Framing(frame=Frame())


def _is_found_in_text(tokenizer: Tokenizer, token: str, id: int) -> bool:
    return all(special.id != id for special in tokenizer.specials) and id in tokenizer.encode(token)
