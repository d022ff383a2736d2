"""What every kind of field answers, and the two families: text for a tokenizer, and values that are converted."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.settings import Conflict, SourceColumn
from tokenmill.core.storage.columns import RaggedColumn
from tokenmill.fields.composing import Composer
from tokenmill.fields.content import Text, Value
from tokenmill.fields.framing import Frame
from tokenmill.fields.masks import LossMask
from tokenmill.fields.values import Names, Numbers
from tokenmill.shards.columns import LABELS, LOSS_MASK, Column
from tokenmill.tokenizers.base import Template, Tokenizer
from tokenmill.tokenizers.settings import TokenizerSpec

_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


def _switch(value: object) -> object:
    """Most vocabularies have a token `no`, which `end_token: no` must not add."""
    return _SWITCHES.get(value.lower(), value) if isinstance(value, str) else value


Token = Annotated[bool | str, BeforeValidator(_switch)]
"""Whether to add the tokenizer's own token, or the spelling of another."""


class Position(Frozen):
    """Where a text field stands in its record, which decides the tokens that it gets by default."""

    gets_usual_start: bool = False
    gets_usual_end: bool = False
    """Whether it gets what its tokenizer adds in transformers, before a text and after it."""
    ends_document: bool = False
    is_joined: bool = False
    """Whether the layout joins it with other text, for a language model."""


class BaseField(Frozen, ABC):
    """One entry of a recipe's `fields`. Its methods take the `name` that it has there."""

    joinable: ClassVar[bool] = False
    """Whether it can be one stretch of a document, in a layout that joins the fields."""

    @abstractmethod
    def source_columns(self, name: str) -> dict[str, SourceColumn]:
        """The columns that it gives a part, each with the column of the source that it is read from."""

    def composer(self, name: str) -> Composer | None:
        """How its cells are made, unless they are read as they are."""
        return None

    @property
    def tagged_field(self) -> str | None:
        """The text field whose words it labels."""
        return None

    def check(self, name: str, fields: Mapping[str, "BaseField"]) -> None:
        """Raise a Conflict if it does not go with the other fields."""


class TokenField(BaseField):
    """A field that goes through a tokenizer. `max_length` counts the tokens added around the text."""

    is_pair: ClassVar[bool] = False

    max_length: int | None = Field(None, gt=0)
    keep: Literal["start", "end"] = "start"
    start_token: Token | None = None
    end_token: Token | None = None
    special_tokens: bool | None = None
    tokenizer: TokenizerSpec | None = None
    parse_special: bool = False

    @property
    def affixes(self) -> tuple[str, str]:
        """The text that goes before and after each cell."""
        return "", ""

    @property
    def is_learnt(self) -> bool:
        """Whether all its tokens count toward the loss."""
        return True

    @property
    def may_spell_tokens(self) -> bool:
        """Whether its ids can hold special tokens before any is added."""
        return self.parse_special or any(self.affixes)

    def frame(self, tokenizer: Tokenizer, position: Position) -> Frame:
        """Its settings in ids. A token that both a key and the tokenizer's template ask for is added once."""
        template = self._template(tokenizer, position)
        start_id = tokenizer.eos_id if tokenizer.bos_id is None else tokenizer.bos_id
        start = _ids_of(self.start_token or False, start_id, tokenizer)
        end = _ids_of(position.ends_document if self.end_token is None else self.end_token, tokenizer.eos_id, tokenizer)
        frame = Frame(
            head=template.head if template.head[:1] == start else start + template.head,
            middle=template.middle,
            tail=template.tail if template.tail[-1:] == end else template.tail + end,
            second_segment=template.second_segment,
            max_length=self.max_length,
            keep=self.keep,
            ends_cut_text=not (position.is_joined and self.is_learnt and self.max_length),
            may_be_spelt=self.may_spell_tokens,
        )
        if self.max_length is not None and self.max_length <= frame.added:
            raise InputError(f"max_length leaves no room for text beside {frame.added} special tokens. Raise it.")
        return frame

    def _template(self, tokenizer: Tokenizer, position: Position) -> Template:
        if self.special_tokens is False:
            return Template()
        template = tokenizer.template(self.is_pair)
        middle = template.middle or ((tokenizer.eos_id,) if self.is_pair else ())
        if self.special_tokens:
            return replace(template, middle=middle)
        usual = template if tokenizer.template_is_usual else Template()
        head = usual.head if position.gets_usual_start and self.start_token is not False else ()
        tail = usual.tail if position.gets_usual_end and self.end_token is not False else ()
        return replace(template, head=head, middle=middle, tail=tail)

    def row_columns(self, ids: Column) -> list[Column]:
        """What it adds to a row of one record, given the column of its ids."""
        return [ids]

    def content(self, ids: Sequence[RaggedColumn], frame: Frame) -> Text:
        return Text(sides=tuple(ids), frame=frame, loss=self.is_learnt)


def _ids_of(choice: bool | str, default: int, tokenizer: Tokenizer) -> tuple[int, ...]:
    if isinstance(choice, bool):
        return (default,) if choice else ()
    if (found := tokenizer.token_id(choice)) is None:
        raise InputError(f"the tokenizer has no token {choice!r}. Name one that it has, or use true for its own.")
    return (found,)


class ValueField(BaseField):
    """A field whose cells become numbers without a tokenizer."""

    @abstractmethod
    def converter(self, base: str) -> Names | Numbers:
        """How its cells become numbers. A file that it names starts at the folder `base`."""

    def row_column(self, name: str, converter: Names | Numbers) -> Column:
        return Column(name=name, dtype=converter.dtype, shape="ragged" if converter.many else "scalar")

    def content(self, numbers: RaggedColumn) -> Value:
        return Value(numbers=numbers, of=self.tagged_field)


class MaskedField(TokenField):
    """A field whose data says which of its tokens are learnt. A record with none is dropped."""

    joinable = True

    def source_columns(self, name: str) -> dict[str, SourceColumn]:
        return {name: name}

    def row_columns(self, ids: Column) -> list[Column]:
        mask = Column(name=ids.name + LOSS_MASK, dtype="uint8", shape="ragged", follows=ids.name)
        return [ids] if self.is_learnt else [ids, mask]

    def check(self, name: str, fields: Mapping[str, BaseField]) -> None:
        for taken in {name + LOSS_MASK, name + LABELS, f"{name}_loss"} & fields.keys():
            raise Conflict(f"fields.{taken}", f"this name clashes with the loss mask of {name}. Choose another")

    @abstractmethod
    def masked(self, text: Text, mask: LossMask, longest: int | None) -> Text:
        """Its content, given the spans that encoding found, and the `longest` record that the layout keeps whole."""
