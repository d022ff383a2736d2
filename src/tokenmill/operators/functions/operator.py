"""What `filter`, `map` and `score` share. A step gives a part's kept records to the function, in several processes."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Annotated, Any, ClassVar, Self

import msgspec
import numpy as np
from pydantic import ConfigDict, Field, JsonValue, field_validator

from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.frozen import Frozen
from tokenmill.core.processes import ProcessDiedError, in_process
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.settings import SourceColumn, SourceColumns
from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.results import Origins
from tokenmill.engine.step import Step
from tokenmill.engine.subset import Select, Subset
from tokenmill.operators.base import Operation, Operator
from tokenmill.operators.functions.calling import Call, Check
from tokenmill.operators.functions.code import Code, find_code
from tokenmill.operators.patterns import NO_DECIMAL

_FUNCTION = re.compile(r"([^\0]+\.py|\w+(\.\w+)*):\w+")
_CALLS_IN_PART = 32
_LARGEST_CALL = 1 << 20


class Called(Frozen):
    """A function's results for a part: a number for each record, and any new texts."""

    values: ArrayColumn
    texts: tuple[TextColumn, ...] = ()


class FunctionOperator(Operator):
    """An operator that calls a function of the user's own on each record that is still kept."""

    model_config = ConfigDict(serialize_by_alias=True)

    version = 1
    check: ClassVar[Check]

    function: str
    args: dict[str, JsonValue] = {}
    columns: SourceColumns = ()
    edition: Annotated[str | None, Field(alias="version", coerce_numbers_to_str=True), NO_DECIMAL] = None
    _code: Code | None = None
    _base: str = ""

    @field_validator("function")
    @classmethod
    def _names_one(cls, function: str) -> str:
        if not _FUNCTION.fullmatch(function):
            raise ValueError(f"{function!r} names no function. Write file.py:name, or package.module:name")
        return function

    @property
    def source_columns(self) -> tuple[SourceColumn, ...]:
        return self.columns

    def resolve(self, base: str, seed: int) -> Self:
        resolved = self.model_copy()
        resolved._code, resolved._base = find_code(self.function, base), base
        return resolved

    def keyed(self) -> dict[str, Any]:
        assert self._code is not None
        return {"kind": [self.kind_name, self.version], "code": self._code.digest, "own": [self.edition, self.args]}

    def as_call(self) -> Call:
        assert self._code is not None
        return Call(self._code, self._base, self.edition, msgspec.json.encode(self.args), type(self).check)

    def call_on(self, use: Operation, part: Part, steps: Performer) -> Called:
        about = part.about(use.name)
        step = CallFunction(
            **about,
            operator=self,
            texts=dict(zip(use.columns, use.texts(part), strict=True)),
            cells={str(column): part.cells(column) for column in self.columns},
            subset=steps.perform(Select(**about, masks=part.masks, records=part.records)),
            origins=part.origins,
            recipe_key=use.key,
        )
        return steps.perform(step)

    @abstractmethod
    def keep(self, results: Iterator[Any], records: Array, texts: dict[str, Texts], store: Store) -> Called:
        """The step's result, from the function's for these records of a part with these texts."""


@cache
def _callers(processes: int) -> ThreadPoolExecutor:
    """All the tasks of a process share these threads, each of which waits for one process."""
    return ThreadPoolExecutor(processes, thread_name_prefix="functions")


class CallFunction(Step[Called]):
    stage = "process"
    version = 1
    result = Called
    unkeyed = frozenset({"operator", "origins", "recipe_key"})

    operator: FunctionOperator
    texts: dict[str, TextColumn]
    cells: dict[str, TextColumn]
    subset: Subset
    origins: Origins
    recipe_key: str

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"operator": self.operator.keyed()}

    def run_by(self, performer: Performer) -> Called:
        store, call, named = performer.store, self.operator.as_call(), f"{self.recipe_key}: {self.operator.function}"
        texts, cells = ({name: one.read(store) for name, one in some.items()} for some in (self.texts, self.cells))
        sizes = np.sum([column.lengths for column in texts.values()], axis=0)
        records = self.subset.numbers(len(sizes), store)

        def on(some: Array) -> list[Any]:
            given = ({name: column.take(some) for name, column in columns.items()} for columns in (texts, cells))
            try:
                return in_process(call.on, *given)
            except RecordError as error:
                raise InputError(f"{self.origins.of(some[error.row], store)}: {named} {error.cause}") from None
            except InputError as error:
                raise InputError(f"{named}: {error}") from None
            except ProcessDiedError as error:
                raise ProcessDiedError(f"{self.origins.of(some[0], store)} or soon after: {named}: {error}") from None

        each: Callable[..., Iterator[list[Any]]] = _callers(performer.processes).map if performer.processes > 1 else map
        results = (result for some in each(on, _in_calls(records, sizes)) for result in some)
        return self.operator.keep(results, records, texts, store)

    def guess(self, store: Store) -> Called:
        texts = [TextColumn(file=self.unknown_file(name), size=old.size) for name, old in self.texts.items()]
        return Called(values=ArrayColumn(file=self.unknown_file()), texts=tuple(texts) * self.operator.rewrites)


def _in_calls(records: Array, sizes: Array) -> Sequence[Array]:
    """Runs of records, of which there are enough for one part to keep many cores busy."""
    calls = max(_CALLS_IN_PART, int(sizes[records].sum()) // _LARGEST_CALL)
    return np.array_split(records, min(calls, len(records))) if len(records) else []
