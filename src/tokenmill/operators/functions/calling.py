"""Calling a user's function on some records, in a worker process. Whatever goes wrong there is bad input."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from inspect import isawaitable, isgenerator
from multiprocessing.connection import wait
from typing import Any, ClassVar

import msgspec

from tokenmill.core.display import shorten
from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.ragged import Texts
from tokenmill.operators.functions.code import Code
from tokenmill.operators.functions.importing import importable

Check = Callable[[Any, Mapping[str, str], Mapping[str, Any]], Any]
"""Takes what the function returned, and the record's texts and other cells. It gives what is kept of the result."""


_FORK_SECONDS = 2


class WrongResult(Exception):
    """What a function should have returned, as a sentence."""


def as_verdict(result: Any, texts: Mapping[str, str], cells: Mapping[str, Any]) -> bool:
    if isinstance(result, Mapping) or isawaitable(result) or isgenerator(result):
        raise WrongResult("A filter returns whether to keep the record.")
    return bool(result)


def as_score(result: Any, texts: Mapping[str, str], cells: Mapping[str, Any]) -> float | bytes:
    if isinstance(result, str):
        return result.encode()
    if not hasattr(result, "__float__"):
        raise WrongResult("A score is a number or a string. Return NaN for a record that has none.")
    return float(result)


def as_edits(result: Any, texts: Mapping[str, str], cells: Mapping[str, Any]) -> dict[str, bytes]:
    """The texts that have changed. The function may give back its whole record."""
    if not isinstance(result, Mapping):
        raise WrongResult(f"A map returns a dict of new texts, such as {{{next(iter(texts))!r}: ...}}.")
    for key, value in result.items():
        if key in texts and not isinstance(value, str):
            raise WrongResult(f"{key!r} must be a string. To drop the record, make it empty.")
        if key not in texts and (key not in cells or cells[key] != value):
            raise WrongResult(f"A map can change only {', '.join(map(repr, texts))}, not {key!r}.")
    return {key: result[key].encode() for key, old in texts.items() if result.get(key, old) != old}


def _for_each(result: Any, count: int) -> Sequence[Any]:
    """What a function returned for a batch, record by record. It is a list or an array, or a dict of those."""
    if isinstance(result, Mapping):
        columns = {key: _for_each(values, count) for key, values in result.items()}
        return [{key: values[at] for key, values in columns.items()} for at in range(count)]
    values = result.tolist() if hasattr(result, "tolist") else result
    if not isinstance(values, list | tuple) or len(values) != count:
        raise WrongResult(f"With `batch`, each list needs one entry for each record, here {count}.")
    return values


@contextmanager
def _in_one_process() -> Iterator[Callable[[], None]]:
    """Gives what to call whenever the user's code has returned. If that is in a fork, the fork says so and ends.

    It would otherwise go on through the records, and answer beside this process. A fork that never returns, such as a
    pool's worker, is no fault.
    """
    own, (heard, said) = os.getpid(), os.pipe()

    def end_if_forked() -> None:
        if os.getpid() != own:
            if isinstance(ending := sys.exception(), SystemExit):
                os._exit(ending.code if isinstance(ending.code, int) else bool(ending.code))
            try:
                os.write(said, b"!")
            finally:
                os._exit(1)

    with open(heard, "rb", buffering=0) as pipe:
        try:
            yield end_if_forked
        finally:
            end_if_forked()
            os.close(said)
        if wait([heard], _FORK_SECONDS) and pipe.read(1):  # it has no wait unless a fork is still running
            raise InputError("it forks, and both processes return from it. End the new one with os._exit.")


@dataclass(frozen=True)
class Call:
    """A function with its keyword `args` as JSON, and the `check` of its results. `base` is the recipe's folder.

    With `batch`, it gets up to so many records at a time, as a dict of lists.
    """

    given: ClassVar[str] = "the text fields, and the columns that `columns` lists"

    code: Code
    base: str
    version: str | None
    args: bytes
    check: Check
    batch: int | None = None

    def on(self, texts: Mapping[str, Texts], cells: Mapping[str, Texts]) -> list[Any]:
        """A result for each record. `cells` are JSON. To be called through `in_process`."""
        results: list[Any] = []
        with _in_one_process() as end_if_forked, importable(self.code, self.base, self.version):
            function, args = self._function(), msgspec.json.decode(self.args)
            count, size = len(next(iter(texts.values()))), self.batch or 1
            for first in range(0, count, size):
                end_if_forked()
                rows = range(first, min(first + size, count))
                own = [{name: column.string(row) for name, column in texts.items()} for row in rows]
                others = [{name: msgspec.json.decode(one[row].data) for name, one in cells.items()} for row in rows]
                try:
                    result = function(self.argument(own, others), **args)
                    each = _for_each(result, len(rows)) if self.batch else [result]
                    for result, its_texts, its_cells in zip(each, own, others, strict=True):
                        results.append(self.check(result, its_texts, its_cells))
                except WrongResult as wrong:
                    raise RecordError(len(results), f"returned {shorten(repr(result), 80)}. {wrong}") from None
                except (Exception, SystemExit) as error:
                    end_if_forked()
                    where = f", on the {len(rows)} records from this one," if len(rows) > 1 else ""
                    raise RecordError(first, f"raised{where} {self._explain(error)}") from None
        return results

    def argument(self, own: Sequence[dict[str, Any]], others: Sequence[dict[str, Any]]) -> dict[str, Any]:
        records = [cells | texts for texts, cells in zip(own, others, strict=True)]
        return {name: [record[name] for record in records] for name in records[0]} if self.batch else records[0]

    def _function(self) -> Any:
        try:
            function = getattr(import_module(self.code.module), self.code.name)
        except (Exception, SystemExit) as error:
            raise InputError(f"importing it raised {self._explain(error)}") from None
        if not callable(function):
            raise InputError(f"it is a {type(function).__name__}, not a function. Name a function.")
        return function

    def _explain(self, error: BaseException) -> str:
        """With the user's own lines from the traceback: the one that failed, and the one that led there."""
        paths = {module.path for module in self.code.modules.values()}
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if frame.filename in paths] or [f for f in frames if f.filename != __file__]
        places = dict.fromkeys(f"{frame.filename}:{frame.lineno}" for frame in own[-1:] + own[:1])
        cause = shorten(" ".join(f"{type(error).__name__}: {error}".split()), 300).rstrip(":. ")
        at = f" at {', called from '.join(places)}" if places else ""
        if isinstance(error, KeyError):
            return f"{cause}{at}. A function is given {self.given}."
        return f"{cause}{at}. Correct the function" + ("." if places else ", or its `args`.")
