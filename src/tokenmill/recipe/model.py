"""The recipe, and the rules that tie its keys together."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Self, cast

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.settings import (
    TRAIN,
    Conflict,
    Location,
    Name,
    Size,
    SourceColumn,
    SourceColumns,
    one_or_many,
    path_alone,
)
from tokenmill.core.storage.urls import redact
from tokenmill.fields.base import MaskedField, TokenField, ValueField
from tokenmill.fields.chat.field import ChatField
from tokenmill.fields.kinds import AnyField
from tokenmill.fields.naming import check_template, is_template
from tokenmill.fields.text import TextField
from tokenmill.fields.tokens import TokensField
from tokenmill.operators.kinds import AnyModelOperator, AnyOperator
from tokenmill.operators.models.operators import Embedding, ModelOperator
from tokenmill.operators.operation import Operation, writers_among
from tokenmill.operators.rewrites.pii import Pii
from tokenmill.operators.rewrites.rewrite import Rewrite
from tokenmill.recipe.card import Card
from tokenmill.recipe.checks import Checks
from tokenmill.recipe.mix import MixSpec, check_mix
from tokenmill.recipe.operators import OWN_REASONS, list_operations
from tokenmill.recipe.own_fields import fields_of_source
from tokenmill.recipe.sizes import NOT_TAKEN, ShareOrSize, SplitSize
from tokenmill.shards.formats import FormatName
from tokenmill.shards.formats.documents import DOCUMENTS, DocumentFormat
from tokenmill.shards.layouts import AnyLayout
from tokenmill.shards.ledger import TRACING_KEYS
from tokenmill.sources.settings import Clean, Source
from tokenmill.tokenizers.settings import BpeSpec, TokenizerSpec, TrainedSpec

SHARED_TOKENIZER = "tokenizer"
_RELEASE_FOLDERS = ("index", SHARED_TOKENIZER)
_BATCH_SUFFIXES = ("_length", "_mask", "_segment_ids")
_TEXT_KEYS = ("prefix", "suffix", "template", "turns", "pattern", "with", "matches", "in", "not_in", "description")
_PLACE_KEYS = ("file", "line")


def _kind_alone(value: object) -> object:
    return {"kind": value} if isinstance(value, str) else value


def _is_text(key: str, value: object) -> bool:
    """Whether a key holds text for the data, in which a URL is no place to read from. A field may have such a name."""
    return key in _TEXT_KEYS and not isinstance(value, dict)


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if _is_text(key, item) else _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value


class Recipe(Frozen):
    """What to build. docs/recipe.md describes every key."""

    extends: Location | None = None
    output: Location
    seed: int = Field(0, ge=0, lt=2**63)
    sources: Annotated[
        tuple[Annotated[Source, BeforeValidator(path_alone)], ...], BeforeValidator(one_or_many), Field(min_length=1)
    ]
    carry: Annotated[SourceColumns, Field(max_length=100)] = ()
    part_size: Size = 32_000_000
    splits: dict[Name, ShareOrSize] = Field({}, max_length=100)
    split_by: SourceColumn | None = Field(None, exclude_if=lambda column: column is None)
    clean: Clean = Clean()
    process: Annotated[
        tuple[Annotated[AnyOperator, BeforeValidator(_kind_alone)], ...],
        BeforeValidator(one_or_many),
        Field(max_length=100),
    ] = ()
    annotate: dict[Name, AnyModelOperator] = Field({}, max_length=100)
    tokenizer: TokenizerSpec = BpeSpec()
    fields: dict[Name, AnyField] = {"text": TextField()}
    layout: AnyLayout = Field(default=cast(Any, {}), validate_default=True)
    formats: Annotated[tuple[FormatName, ...], BeforeValidator(one_or_many), Field(min_length=1)] = ("npy",)
    documents: DocumentFormat | None = None
    mix: MixSpec = Field((), exclude_if=lambda mix: not mix)
    checks: Checks = Checks()
    card: Card | None = Field(None, exclude_if=lambda card: card is None)

    @field_validator("layout", mode="before")
    @classmethod
    def _usual_layout(cls, layout: object, info: ValidationInfo) -> object:
        """`stream` would start rows inside an answer, without its prompt. So records that have a mask are packed."""
        shared = info.data.get("fields", {})
        fields = list(shared.values())
        with suppress(ValueError):  # `_check` reports it
            for number, source in enumerate(info.data.get("sources", ())):
                fields += fields_of_source(shared, source, number).values() if source.fields else ()
        is_masked = any(isinstance(field, TokenField) and not field.is_learnt for field in fields)
        return {"kind": "pack", **layout} if is_masked and isinstance(layout, dict) else layout

    @property
    def token_fields(self) -> dict[str, TokenField]:
        return {name: field for name, field in self.fields.items() if isinstance(field, TokenField)}

    @property
    def value_fields(self) -> dict[str, ValueField]:
        return {name: field for name, field in self.fields.items() if isinstance(field, ValueField)}

    @property
    def tagged_fields(self) -> set[str]:
        """The text fields whose words have tags."""
        return {field.tagged_field for field in self.fields.values() if field.tagged_field}

    @property
    def filled_layout(self) -> AnyLayout:
        """The layout, with the defaults that depend on the fields."""
        return self.layout.for_fields(list(self.token_fields))

    @property
    def operations(self) -> list[Operation]:
        """All that `clean`, `process` and `annotate` ask for, in the order that they apply."""
        splits = [frozenset([source.split] if source.split else [TRAIN, *self.splits]) for source in self.sources]
        if self.splits and (self.sized_splits or self.split_by is not None or any(one.fields for one in self.sources)):
            splits.append(frozenset([TRAIN]))  # equal texts may be parted, as if one came from a source of train
        return list_operations(self.clean, self.process, self.annotate, self.source_numbers, splits, self.carry)

    @property
    def sized_splits(self) -> dict[str, SplitSize]:
        return {name: size for name, size in sorted(self.splits.items()) if isinstance(size, SplitSize)}

    @property
    def masking(self) -> list[Pii]:
        return [operator for operator in self.process if isinstance(operator, Pii)]

    @property
    def source_columns(self) -> list[SourceColumn]:
        """The columns of the sources that are read beside those of the fields. An operator's name must not be one."""
        read = [cell.column for operation in self.operations for cell in operation.cells]
        return list(dict.fromkeys([*self.carry, *read, *([] if self.split_by is None else [self.split_by])]))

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

    def of_source(self, number: int) -> Self:
        """The recipe as it is for one source: with that source's own `fields` in place."""
        source = self.sources[number]
        return self.model_copy(update={"fields": fields_of_source(self.fields, source, number)})

    def fields_of(self, tokenizer: str) -> list[str]:
        return [field for field, name in self.field_tokenizers.items() if name == tokenizer]

    def source_numbers(self, names: Sequence[str] | None) -> frozenset[int]:
        """The sources with these names, or all. One that has no name goes by its path."""
        known_as = [source.name or source.path for source in self.sources]
        return frozenset(number for number, name in enumerate(known_as) if names is None or name in names)

    def stored(self) -> dict[str, Any]:
        """What a manifest keeps. Where the output lies is no part of a release, nor are checks or credentials."""
        stored: dict[str, Any] = _redacted(self.model_dump(mode="json", exclude={"extends", "output", "checks"}))
        return stored

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_mix(self.mix, self.sources, self.layout)
        self._check_splits()
        self._check_set()
        self._check_fields()
        self._check_layout()
        self._check_operators()
        self._check_documents()
        self._check_own_fields()
        if len(set(self.formats)) < len(self.formats):
            raise Conflict("formats", "a format is listed twice")
        return self

    def _check_splits(self) -> None:
        total = sum(share for share in self.splits.values() if not isinstance(share, SplitSize))
        self._check_sizes()
        if TRAIN in self.splits and abs(total - 1) > 1e-9:
            raise Conflict("splits", f"the shares add up to {total:g}, not 1. Leave train out: it gets the rest")
        if total > 1 + 1e-9:
            raise Conflict("splits", f"the shares add up to {total:g}, which is more than 1")
        for name in self.split_names:
            if name in _RELEASE_FOLDERS or (name == DOCUMENTS and self.documents):
                raise Conflict("splits", f"a release has a folder of its own named {name!r}. Rename the split")
        train = {index: source for index, source in enumerate(self.sources) if source.split in (None, TRAIN)}
        for index, source in train.items():
            if source.weight is None and any(other.weight for other in train.values()):
                raise Conflict(f"sources.{index}", "it has no weight. Give every train source one, or none")
        names = [source.name for source in self.sources]
        for index, given in enumerate(names):
            if given is not None and given in names[:index]:
                raise Conflict(f"sources.{index}.name", f"two sources are named {given!r}")

    def _check_sizes(self) -> None:
        for name in self.sized_splits:
            if name == TRAIN:
                raise Conflict(f"splits.{name}", "train gets the rest. To limit it, give the sources a `take`")
            if all(source.split for source in self.sources):
                raise Conflict(f"splits.{name}", "every source names its split, so none can fill this one")
            if any(source.split == name for source in self.sources):
                raise Conflict(f"splits.{name}", f"a source is all {name}, so it cannot have a size. Rename one")
        if self.split_by is not None and (writers := writers_among(self.operations, self.split_by)):
            problem = f"splits are drawn before {writers[-1].recipe_key} writes {self.split_by!r}"
            raise Conflict("split_by", f"{problem}. Name a column of the sources")

    def _check_set(self) -> None:
        for index, source in enumerate(self.sources):
            for name in (name for name, value in source.set.items() if is_template(value)):
                try:
                    check_template(str(source.set[name]))
                except InputError as error:
                    raise Conflict(f"sources.{index}.set.{name}", str(error)) from None

    def _check_fields(self) -> None:
        if not self.token_fields:
            raise Conflict("fields", "there is no text field. Add one, such as `text: {kind: text}`")
        keys = [(name, f"fields.{name}") for name in self.fields]
        keys += [(one.name, one.recipe_key) for one in self.operations if isinstance(one.operator, ModelOperator)]
        taken = {"index", *(name + suffix for name, _ in keys for suffix in _BATCH_SUFFIXES)}
        for name, key in keys:
            if name in taken:
                raise Conflict(key, f"batches already have a key named {name!r}. Choose another name")
            taken.add(name)
        for name, field in self.fields.items():
            field.check(name, self.fields)
            if isinstance(field, TokensField) and isinstance(field.tokenizer or self.tokenizer, TrainedSpec):
                raise Conflict(
                    f"fields.{name}", "ids need the tokenizer that made them. Set its `path` or `pretrained`"
                )

    def _check_own_fields(self) -> None:
        for number in (number for number, source in enumerate(self.sources) if source.fields):
            own = self.of_source(number)
            try:
                for name, field in own.fields.items():
                    field.check(name, own.fields)
                own._check_layout()
            except Conflict as conflict:
                raise Conflict(f"sources.{number}.{conflict.key}", str(conflict)) from None

    def _check_documents(self) -> None:
        """A document, and what `trace` and `why` give, are flat."""
        texts = [column for name, field in self.token_fields.items() for column in field.source_columns(name)]
        taken = {*TRACING_KEYS, *(texts if self.documents else ())}
        for index, column in enumerate(map(str, self.carry)):
            if column in taken:
                remedy = "Carry it once, under a name that its source's `rename` gives it"
                if writers := writers_among(self.operations, column):
                    remedy = f"Carry it once, and give {writers[-1].recipe_key} another `name`"
                raise Conflict(f"carry.{index}", f"a traced record already has a key named {column!r}. {remedy}")
            taken.add(column)
        for name in set(texts).intersection(_PLACE_KEYS) if self.documents else ():
            raise Conflict(f"fields.{name}", f"a document already has a key named {name!r}. Choose another name")

    def _check_layout(self) -> None:
        layout = self.layout
        if (by := layout.bucketed_by) is not None and by not in self.token_fields:
            raise Conflict("layout.by", f"{by!r} is not a text field. Choose from {', '.join(self.token_fields)}")
        if not layout.row_length:
            return
        for name, field in self.fields.items():
            if not field.joinable:
                raise Conflict(
                    f"fields.{name}",
                    f"the layout {layout.kind} holds only text, not a {field.kind} field. "
                    "Set `layout: {kind: records}` or `buckets`",
                )
        if len(chats := [name for name, field in self.fields.items() if isinstance(field, ChatField)]) > 1:
            problem = f"{layout.kind} would join {chats[0]} and {chats[1]} into one conversation"
            raise Conflict("layout", f"{problem}. Set layout.kind to records or buckets")
        for name, field in list(self.fields.items())[:-1]:
            if isinstance(field, TextField) and field.fim:
                problem = f"{layout.kind} would make the next field part of the middle"
                raise Conflict(f"fields.{name}.fim", f"{problem}. Put this field last, or join them with a `template`")
        if len(self.tokenizers) > 1:
            raise Conflict("layout", f"{layout.kind} joins the fields, so they must share one tokenizer")

    def _check_operators(self) -> None:
        for operation in self.operations:
            operator, key = operation.operator, operation.recipe_key
            if operation.deferred and operation.name in (*OWN_REASONS, NOT_TAKEN):
                raise Conflict(key, f"the ledger already has a reason named {operation.name!r}. Choose another name")
            if operation.deferred and operator.name:
                raise Conflict(f"{key}.name", "under annotate, a step is named by its key. Remove this")
            for name in operator.text_fields or ():
                if name not in self.token_fields:
                    problem = f"{name!r} is not a text field. Choose from {', '.join(self.token_fields)}"
                    raise Conflict(f"{key}.{'fields' if operator.fields else 'field'}", problem)
            for name in operator.sources or ():
                if not self.source_numbers([name]):
                    raise Conflict(f"{key}.sources", f"no source is named {name!r}. Give that `name` to one")
            if operation.rewrites:
                self._check_rewriting(operation)
            if isinstance(operator, Embedding) and self.layout.row_length:
                raise Conflict(key, f"an embedding needs the layout records or buckets, not {self.layout.kind}")

    def _check_rewriting(self, operation: Operation) -> None:
        operator, key = operation.operator, operation.recipe_key
        names = operator.text_fields or self.token_fields
        if tagged := self.tagged_fields & set(names):
            problem = f"rewriting {min(tagged)} would part its words from their tags. Leave it out of `fields`"
            raise Conflict(key, problem)
        for name in names:
            field = self.fields[name]
            if isinstance(field, MaskedField) and not (isinstance(field, ChatField) and isinstance(operator, Rewrite)):
                raise Conflict(key, f"it cannot rewrite {name}, a {field.kind} field. Leave that out of `fields`")
