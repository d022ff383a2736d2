"""A config's `dataset_reader` object as up to four readers."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel

from tokenmill.compat.checking import checked
from tokenmill.compat.ernie.config import Field, ReaderConfig, nullable
from tokenmill.compat.ernie.registry import RegisterSet
from tokenmill.core.errors import InputError

_READERS = ("train_reader", "dev_reader", "test_reader", "predict_reader")


class _Settings(BaseModel):
    type: str
    fields: list[dict[str, Any]]
    config: dict[str, Any]


class DataSet:
    """`build` sets the readers. One that the config lacks is None, but `predict_reader` falls back on train's files."""

    def __init__(self, params_dict: Mapping[str, Any]) -> None:
        self.params_dict = params_dict
        self.train_reader: Any = None
        self.dev_reader: Any = None
        self.test_reader: Any = None
        self.predict_reader: Any = None

    def build(self) -> Self:
        given = {name: nullable(self.params_dict.get(name)) for name in _READERS}
        readers = {name: checked(_Settings, keys, f"{name}: ") for name, keys in given.items() if keys is not None}
        if not readers:
            raise InputError(f"The config has none of {', '.join(_READERS)}. Give the object under dataset_reader.")
        if "predict_reader" not in readers and (train := readers.get("train_reader")):
            in_order = {**train.config, "shuffle": False, "epoch": 1}
            readers["predict_reader"] = train.model_copy(update={"config": in_order})
        for name, settings in readers.items():
            try:
                make = RegisterSet.data_set_reader[settings.type]
                fields = list(map(Field.from_dict, settings.fields))
                setattr(self, name, make(name=name, fields=fields, config=ReaderConfig.from_dict(settings.config)))
            except InputError as error:
                if not str(error).startswith(name):
                    error.args = (f"{name}: {error}",)
                raise
        return self
