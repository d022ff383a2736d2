"""`filter`, `map` and `score`: operators that call a function of the user's own on each record that is still kept."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

import msgspec
import numpy as np
from pydantic import ConfigDict, Field, FiniteFloat, JsonValue, field_serializer, field_validator, model_validator

from tokenmill.core.blocks import Section
from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.processes import ProcessDiedError, in_process
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.settings import SourceColumns, check_bounds
from tokenmill.core.storage.folder import digest_of
from tokenmill.core.storage.store import digest_of_json
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import CHANGED, TEXT, VALUE, Batch, Cell, ColumnName, Columns, Rule
from tokenmill.operators.evidence import Evidence, Passage, Tally
from tokenmill.operators.functions.calling import Call, Check, as_edits, as_score, as_verdict
from tokenmill.operators.functions.code import Code, checked_name, find_code
from tokenmill.operators.patterns import NO_DECIMAL
from tokenmill.operators.sections import distribution, drop_blocks, edit_blocks, tally_changes

_DROPPED = ".dropped"
_CALLS_IN_PART = 32
_LARGEST_CALL = 1 << 20


class FunctionOperator(Operator):
    model_config = ConfigDict(serialize_by_alias=True)

    version = 2
    check: ClassVar[Check]
    """Checks what the function returns for one record."""

    function: str
    args: dict[str, JsonValue] = {}
    columns: SourceColumns = ()
    batch: int | None = Field(None, ge=1, le=1 << 31, strict=True)
    edition: Annotated[str | None, Field(alias="version", coerce_numbers_to_str=True), NO_DECIMAL] = None
    _code: Code | None = None
    _base: str = ""
    _field_names: tuple[str, ...] = ()

    @field_validator("function")
    @classmethod
    def _names_one(cls, function: str) -> str:
        return checked_name(function)

    @field_serializer("args", when_used="json")
    def _as_digest(self, args: dict[str, JsonValue]) -> str | dict[str, JsonValue]:
        """They may hold a secret, such as the key of an API."""
        return digest_of_json(args) if args else {}

    def resolve(self, context: Context) -> Self:
        resolved = self.model_copy()
        resolved._code = find_code(self.function, context.base)
        resolved._base, resolved._field_names = context.base, context.fields
        return resolved

    def contents(self) -> dict[str, str]:
        assert self._code is not None
        if self._code.library:
            return {self._code.module: digest_of(self._code.library.encode())}
        found = ((module.file_name(name), module.source) for name, module in self._code.modules.items())
        return {file: digest_of(source.encode()) for file, source in sorted(found) if source}

    def keyed(self) -> dict[str, Any]:
        assert self._code is not None
        own = [self.edition, self.args, self._field_names, *([self.batch] if self.batch else [])]
        return {"version": self.version, "code": self._code.digest, "own": own}

    def reads(self) -> list[ColumnName]:
        return [TEXT, *(Cell(column, key="columns") for column in self.columns)]

    def skips_dropped(self) -> bool:
        return True

    def as_call(self) -> Call:
        assert self._code is not None
        args = msgspec.json.encode(self.args)
        return Call(self._code, self._base, self.edition, args, type(self).check, self.batch)

    def results(self, batch: Batch) -> Iterator[Any]:
        """What the function returns for each record. It runs in other processes, as many as the batch allows."""
        call, named = self.as_call(), f"{batch.recipe_key}: {self.function}"
        texts = dict(zip(self._field_names, batch.fields, strict=True))
        cells = {str(column): batch[Cell(column)] for column in self.columns}

        context = copy_context()

        def call_on(positions: Array) -> list[Any]:
            given = ({name: column.take(positions) for name, column in some.items()} for some in (texts, cells))
            try:
                return context.copy().run(lambda: in_process(call.on, *given))
            except RecordError as error:
                raise RecordError(int(positions[error.row]), f"{self.function} {error.cause}") from None
            except InputError as error:
                raise InputError(f"{named}: {error}") from None
            except ProcessDiedError as error:
                raise ProcessDiedError(f"{batch.origin(positions[0])} or soon after: {named}: {error}") from None

        each: Callable[..., Iterator[list[Any]]] = _callers(batch.processes).map if batch.processes > 1 else map
        return (result for some in each(call_on, _in_calls(batch, self.batch or 1)) for result in some)


@cache
def _callers(processes: int) -> ThreadPoolExecutor:
    """All the tasks of a process share these threads, each of which waits for one process."""
    return ThreadPoolExecutor(processes, thread_name_prefix="functions")


def _in_calls(batch: Batch, together: int) -> Sequence[Array]:
    """The batch's positions in runs, of which there are enough for one part to keep many cores busy.

    The function gets so many records `together`, so each run but the last has a multiple of that.
    """
    size = sum(int(texts.lengths.sum()) for texts in batch.fields)
    units = -(-len(batch) // together)
    calls = min(max(_CALLS_IN_PART, size // _LARGEST_CALL), units)
    return np.split(np.arange(len(batch)), np.arange(1, calls) * units // calls * together) if calls else []


class Filter(FunctionOperator):
    """Keeps the records for which the function is true."""

    check = as_verdict

    kind: Literal["filter"] = "filter"

    def writes(self) -> list[str]:
        return [_DROPPED]

    def compute(self, batch: Batch) -> Columns:
        return {_DROPPED: (~np.fromiter(self.results(batch), bool)).astype(np.uint8)}

    def rules(self) -> list[Rule]:
        return [Rule(_DROPPED, max=0, shows_value=False)]

    def section(self, evidence: Evidence) -> Section:
        return Section(evidence.section_key, f"Filter: {evidence.name}", drop_blocks(evidence, self.function))


class Map(FunctionOperator):
    """Gives each record the texts that the function returns."""

    check = as_edits

    kind: Literal["map"] = "map"

    def writes(self) -> list[str]:
        return [TEXT, CHANGED]

    def compute(self, batch: Batch) -> Columns:
        fields: dict[str, list[Any]] = {
            name: [texts[position].data for position in range(len(batch))]
            for name, texts in zip(self._field_names, batch.fields, strict=True)
        }
        changed = np.zeros(len(batch), np.uint8)
        for position, edits in enumerate(self.results(batch)):
            changed[position] = bool(edits)
            for name, text in edits.items():
                fields[name][position] = text
        return {TEXT: [Texts.from_bytes(texts) for texts in fields.values()], CHANGED: changed}

    def tally(self, passage: Passage) -> Tally:
        return tally_changes(passage)

    def section(self, evidence: Evidence) -> Section:
        return Section(evidence.section_key, f"Rewriting: {evidence.name}", edit_blocks(evidence))


class Score(FunctionOperator):
    """Gives each record the number or the string that the function returns. With `min` or `max` it filters."""

    check = as_score
    thresholds = frozenset({"min", "max"})

    kind: Literal["score"] = "score"
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        check_bounds(self.min, self.max)
        return self

    def compute(self, batch: Batch) -> Columns:
        scores = list(self.results(batch))
        if not any(isinstance(score, bytes) for score in scores):
            return {VALUE: np.array(scores, np.float64)}
        for position, score in enumerate(scores):
            if isinstance(score, float) and not math.isnan(score):
                problem = f"returned {score:g}, and strings for other records. Return only one of the two"
                raise RecordError(position, f"{self.function} {problem}.")
        return {VALUE: Texts.from_bytes([score if isinstance(score, bytes) else b"" for score in scores])}

    def rules(self) -> list[Rule]:
        return [] if (self.min, self.max) == (None, None) else [Rule(min=self.min, max=self.max)]

    def section(self, evidence: Evidence) -> Section:
        blocks = distribution(evidence, f"Scores by {self.function}")
        return Section(evidence.section_key, f"Score: {evidence.name}", blocks)
