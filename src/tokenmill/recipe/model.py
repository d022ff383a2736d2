"""The recipe, and the rules that tie its keys together."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tokenmill.frozen import Frozen
from tokenmill.recipe.annotate import Annotation, Embedding, Score
from tokenmill.recipe.fields import FieldSpec, TagsField, TextField, TextPairField, TokenField
from tokenmill.recipe.layouts import Buckets, FixedLayout, FormatName, Layout, Stream
from tokenmill.settings import Location, Name, Size
from tokenmill.sources.settings import Clean, Source
from tokenmill.storage.urls import redact
from tokenmill.tokenizers.settings import BpeSpec, TokenizerSpec

TRAIN = "train"
SHARED_TOKENIZER = "tokenizer"
DROP_REASONS = ("bad_record", "empty", "too_short", "too_long", "duplicate", "longer_than_row")
_RELEASE_FOLDERS = ("index", SHARED_TOKENIZER)
_BATCH_SUFFIXES = ("_length", "_mask", "_segment_ids")


class Conflict(ValueError):
    """Keys that are valid apart but not together. `key` is the one to point at."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


def _path_alone(value: object) -> object:
    return {"path": value} if isinstance(value, str) else value


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value


class Recipe(Frozen):
    output: Location
    seed: int = Field(0, ge=0, lt=2**63)
    sources: Annotated[
        tuple[Annotated[Source, BeforeValidator(_path_alone)], ...], BeforeValidator(_one_or_many), Field(min_length=1)
    ]
    part_size: Size = 32_000_000
    splits: dict[Name, Annotated[float, Field(gt=0, le=1)]] = Field({}, max_length=100)
    clean: Clean = Clean()
    annotate: dict[Name, Annotation] = Field({}, max_length=100)
    tokenizer: TokenizerSpec = BpeSpec()
    fields: dict[Name, FieldSpec] = {"text": TextField()}
    layout: Layout = Stream()
    formats: Annotated[tuple[FormatName, ...], BeforeValidator(_one_or_many), Field(min_length=1)] = ("npy",)

    @property
    def token_fields(self) -> dict[str, TextField | TextPairField]:
        return {name: field for name, field in self.fields.items() if isinstance(field, TextField | TextPairField)}

    @property
    def field_tokenizers(self) -> dict[str, str]:
        """The name of each text field's tokenizer, which is also its folder in a release."""
        return {
            name: f"{SHARED_TOKENIZER}.{name}" if field.tokenizer else SHARED_TOKENIZER
            for name, field in self.token_fields.items()
        }

    @property
    def tokenizers(self) -> dict[str, TokenizerSpec]:
        """The tokenizers in use, by name."""
        fields = self.token_fields
        return {name: fields[field].tokenizer or self.tokenizer for field, name in self.field_tokenizers.items()}

    @property
    def split_names(self) -> list[str]:
        """Every split that can get a record, train first."""
        names = {source.split for source in self.sources if source.split}
        if not all(source.split for source in self.sources):
            names |= {TRAIN, *self.splits}
        return sorted(names, key=lambda name: (name != TRAIN, name))

    def stored(self) -> dict[str, Any]:
        """What a manifest keeps. Where the output lies is no part of a release, and neither are credentials."""
        stored: dict[str, Any] = _redacted(self.model_dump(mode="json", exclude={"output"}))
        return stored

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_splits()
        self._check_fields()
        self._check_layout()
        self._check_annotate()
        if len(set(self.formats)) < len(self.formats):
            raise Conflict("formats", "a format is listed twice")
        return self

    def _check_splits(self) -> None:
        total = sum(self.splits.values())
        if TRAIN in self.splits and abs(total - 1) > 1e-9:
            raise Conflict("splits", f"the shares add up to {total:g}, not 1. Leave train out: it gets the rest")
        if total > 1 + 1e-9:
            raise Conflict("splits", f"the shares add up to {total:g}, which is more than 1")
        for name in self.split_names:
            if name in _RELEASE_FOLDERS:
                raise Conflict("splits", f"a release has a folder of its own named {name!r}. Rename the split")
        train = {index: source for index, source in enumerate(self.sources) if source.split in (None, TRAIN)}
        for index, source in train.items():
            if source.weight is None and any(other.weight for other in train.values()):
                raise Conflict(f"sources.{index}", "it has no weight. Give every train source one, or none")
        names = [source.name for source in self.sources]
        for index, given in enumerate(names):
            if given is not None and given in names[:index]:
                raise Conflict(f"sources.{index}.name", f"two sources are named {given!r}")

    def _check_fields(self) -> None:
        if not self.token_fields:
            raise Conflict("fields", "there is no text field. Add one, such as `text: {kind: text}`")
        names = [*self.fields, *self.annotate]
        taken = {"index", *(name + suffix for name in names for suffix in _BATCH_SUFFIXES)}
        for name in names:
            if name in taken or names.count(name) > 1:
                key = "annotate" if name in self.annotate else "fields"
                raise Conflict(f"{key}.{name}", f"batches already have a key named {name!r}. Choose another name")
        for name, field in self.fields.items():
            if isinstance(field, TagsField):
                words = self.fields.get(field.of)
                if not isinstance(words, TextField):
                    raise Conflict(f"fields.{name}.of", f"{field.of!r} is not a field of kind text")
                if words.prefix or words.suffix:
                    raise Conflict(f"fields.{field.of}", "a text that has tags takes no prefix or suffix")

    def _check_layout(self) -> None:
        layout = self.layout
        if isinstance(layout, Buckets) and layout.by is not None and layout.by not in self.token_fields:
            raise Conflict(
                "layout.by", f"{layout.by!r} is not a text field. Choose from {', '.join(self.token_fields)}"
            )
        if not isinstance(layout, FixedLayout):
            return
        for name, field in self.fields.items():
            if not isinstance(field, TextField):
                raise Conflict(
                    f"fields.{name}",
                    f"the layout {layout.kind} holds only text, not a {field.kind} field. "
                    "Set `layout: {kind: records}` or `buckets`",
                )
        if len(self.tokenizers) > 1:
            raise Conflict("layout", f"{layout.kind} joins the fields, so they must share one tokenizer")

    def _check_annotate(self) -> None:
        for name, step in self.annotate.items():
            key = f"annotate.{name}"
            if name in DROP_REASONS:
                raise Conflict(key, f"the ledger already has a reason named {name!r}. Choose another name")
            if step.field is not None and not isinstance(self.fields.get(step.field), TokenField):
                raise Conflict(f"{key}.field", f"{step.field!r} is not a text field")
            if isinstance(step, Embedding) and isinstance(self.layout, FixedLayout):
                raise Conflict(key, f"an embedding needs the layout records or buckets, not {self.layout.kind}")
            if isinstance(step, Score) and step.min is not None and step.max is not None and step.min > step.max:
                raise Conflict(key, "min is above max, which would drop everything")
