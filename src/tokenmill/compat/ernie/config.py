"""A field and a reader's settings, as the JSON configs spell them. Keys that are not ours are tolerated."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, field_validator

from tokenmill.compat.checking import checked
from tokenmill.compat.ernie.registry import RegisterSet
from tokenmill.core.errors import InputError


def nullable(value: Any) -> Any:
    """Senta's inference configs spell null as "None"."""
    return None if isinstance(value, str) and value == "None" else value


def _path(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


_Object = Annotated[dict[str, Any] | None, BeforeValidator(nullable)]
_Id = Annotated[int, pydantic.Field(ge=-(2**63), lt=2**63)]


class _Typed(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: str


class _TokenizerInfo(_Typed):
    split_char: str = " "
    unk_token: str = "[UNK]"
    params: _Object = None

    @field_validator("split_char")
    @classmethod
    def _code_point(cls, value: str) -> str:
        return chr(int(value, 16)) if re.fullmatch("0[xX][0-9a-fA-F]{1,6}", value) else value

    @field_validator("params")
    @classmethod
    def _nulls(cls, params: dict[str, Any] | None) -> dict[str, Any] | None:
        return params and {key: nullable(value) for key, value in params.items()}


class Field(BaseModel):
    """One column. `field_reader` is made on first use, which is when its vocabulary is read."""

    model_config = ConfigDict(extra="allow")

    name: str
    data_type: Literal["string", "int", "float"]
    reader_info: dict[str, Any] = pydantic.Field(alias="reader")
    tokenizer_info: _Object = pydantic.Field(None, alias="tokenizer")
    embedding_info: _Object = pydantic.Field(None, alias="embedding")
    need_convert: bool = True
    vocab_path: Annotated[str | None, BeforeValidator(_path), BeforeValidator(nullable)] = None
    max_seq_len: int = pydantic.Field(512, ge=0)
    truncation_type: int = 0
    padding_id: _Id = 0
    label_start_id: _Id = 4
    label_end_id: _Id = 5
    join_calculation: bool = True

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> Self:
        where = f"field {config['name']}: " if isinstance(config, Mapping) and "name" in config else "a field: "
        field = checked(cls, config, where)
        RegisterSet.field_reader[checked(_Typed, field.reader_info, f"{where}reader.").type]
        if field.tokenizer_info:
            field.tokenizer_info = checked(_TokenizerInfo, field.tokenizer_info, f"{where}tokenizer.").model_dump()
            RegisterSet.tokenizer[field.tokenizer_info["type"]]
        if field.embedding_info and field.embedding_info.get("use_reader_emb"):
            raise InputError(
                f"{where}embedding.use_reader_emb is true, but these readers give only ids. "
                "Set it to false, and make the embedding in the model."
            )
        return field

    @cached_property
    def field_reader(self) -> Any:
        return RegisterSet.field_reader[self.reader_info["type"]](self)


class ReaderConfig(BaseModel):
    model_config = ConfigDict(extra="allow")

    data_path: Annotated[str, BeforeValidator(_path)]
    shuffle: bool = False
    batch_size: int = pydantic.Field(8, ge=1)
    epoch: int = pydantic.Field(1, ge=0)
    sampling_rate: float = 1.0
    seed: int = pydantic.Field(0, ge=0)
    extra_params: _Object = {}
    need_data_distribute: bool = False
    need_generate_examples: bool = False

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> Self:
        return checked(cls, config, "config: ")

    @field_validator("sampling_rate")
    @classmethod
    def _whole(cls, rate: float) -> float:
        if rate != 1:
            raise ValueError(f"every row is read, so {rate:g} would have no effect. Set it to 1.0")
        return rate
