"""Operators that compare records across parts, through the exchange: keys are scattered, judged, and collected."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from pydantic import InstanceOf, SkipValidation

from tokenmill.core.ragged import Array
from tokenmill.core.settings import TRAIN
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File, digest_of
from tokenmill.core.storage.sections import keep_sections
from tokenmill.core.storage.store import Store
from tokenmill.engine import exchange
from tokenmill.engine.exchange import Bookkeeping, Findings, FoundRows, GroupStep, Routed, Row, Scattered
from tokenmill.engine.group import Group
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Done, Pending, Performer, made_by
from tokenmill.engine.selection import KEPT, Listed
from tokenmill.engine.step import R, Step
from tokenmill.operators.base import Operation
from tokenmill.operators.corpus import CorpusOperator


@dataclass(frozen=True)
class Candidates:
    """The records of a part that are still kept, and whether each is in train. The rest numbers it in its group."""

    part: Part
    number: int
    first_piece: int
    records: Array
    in_train: Array

    @classmethod
    def of(cls, number: int, first_piece: int, part: Part, store: Store) -> "Candidates":
        verdicts = part.selection().verdicts(store)
        records = np.flatnonzero(verdicts.reason == KEPT)
        is_train = np.array([name == TRAIN for name in verdicts.splits])
        return cls(part, number, first_piece, records, is_train[verdicts.split[records]])

    def columns(self, store: Store) -> dict[str, Any]:
        """Those of RECORD and ORIGIN, and `train`."""
        origins = exchange.origins_in(self.part, self.first_piece, self.records, store)
        return {"part": self.number, "record": self.records, "train": self.in_train, **origins}


class Comparison(CorpusOperator):
    """An operator whose verdict on a record depends on those in other parts."""

    stage = "dedup"
    compares = True
    tasks_of_a_group = 5

    key_row: ClassVar[Row]
    """What it scatters. The column `key` chooses the bucket."""

    @abstractmethod
    def keys_in(self, use: Operation, group: Group) -> float:
        """About how many keys a group has."""

    @abstractmethod
    def key_rows(self, use: Operation, parts: Iterator[Candidates], store: Store) -> tuple[Array, File | None]:
        """A group's rows of `key_row`, and a file of whatever else it needs to have later."""

    @abstractmethod
    def judge(self, rows: Array, groups: Array) -> tuple[Array, Array]:
        """The verdicts on one bucket, and the group that each is for. Rows come in the corpus's order."""

    @abstractmethod
    def conclude(self, meeting: "Meeting", verdicts: Sequence[Done[Routed]]) -> list[Done[FoundRows]]:
        """The findings for each group, from the verdicts of all the buckets."""

    def start(self, use: Operation, groups: Sequence[Group], steps: Performer) -> Sequence[Pending[Done[Findings]]]:
        keys = [self.keys_in(use, group) for group in groups]
        joined, places = exchange.exchanging(groups, keys, steps.store)
        buckets, sources = exchange.bucket_count(sum(keys)), tuple(sorted(use.sources))
        scatters = (
            Scatter(
                label=f"keys of {group.label}",
                after=group.made_by,
                group=group,
                sources=sources,
                use=use,
                buckets=buckets,
            )
            for group in joined
        )
        meeting = Meeting(use, list(steps.all(scatters)), [group.label for group in joined], steps)
        shared: dict[str, Any] = {"after": made_by(meeting.scattered), "given": meeting.files("file"), "operator": self}
        judges = (Judge(label=f"bucket {at + 1} of {buckets}", bucket=at, **shared) for at in range(buckets))
        found = self.conclude(meeting, list(steps.all(judges)))
        return [partial(_from_part, found[group], first) for group, first in places]

    def finish(self, use: Operation, part: Part, found: dict[str, Array] | None, steps: Performer) -> Part:
        """Unless a subclass says otherwise, the findings are the records to drop."""
        if found is not None and not len(found["record"]):
            return part
        step = KeepRecords(label=part.label, records=b"" if found is None else found["record"].tobytes())
        file = step.unknown_file() if found is None else steps.perform(step).file
        return part.with_mask(Listed(reason=use.name, phase=use.phase, local=False, files=(file,)))


def _from_part(done: Done[FoundRows], first: int) -> Done[Findings]:
    return Done(done.result.from_part(first), done.cached, done.made_by)


@dataclass(frozen=True)
class Meeting:
    """The groups of one exchange, once they have scattered their keys."""

    use: Operation
    scattered: Sequence[Done[Scattered]]
    labels: Sequence[str]
    steps: Performer

    def files(self, name: str) -> tuple[File, ...]:
        return tuple(getattr(done.result, name) for done in self.scattered)

    def each_group(self, kind: type[Step[R]], what: str, given: Sequence[Done[Any]], **keys: Any) -> list[Done[R]]:
        """A step for each group, which reads its section of the `file` of every result that is `given`."""
        keys = {"after": made_by(given)} | keys | {"given": tuple(done.result.file for done in given)}
        steps = (
            kind(label=f"{what} of {label}", number=number, own=done.result.own, **keys)  # type: ignore[call-arg]
            for number, (label, done) in enumerate(zip(self.labels, self.scattered, strict=True))
        )
        return list(self.steps.all(steps))


class Scatter(GroupStep[Scattered]):
    version = 1
    result = Scattered
    unkeyed = frozenset({"group", "use"})

    use: InstanceOf[Operation]
    buckets: int

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"operator": self.use.operator.keyed(), "key": self.use.key, "of": self.use.columns}

    def run(self, store: Store) -> Scattered:
        operator, names = self.use.operator, list[tuple[str, int]]()
        assert isinstance(operator, Comparison)
        rows, own = operator.key_rows(
            self.use, (Candidates.of(*one, store) for one in self.numbered(store, names)), store
        )
        return Scattered(file=exchange.scatter(store, rows, self.buckets), names=store.keep_json(names), own=own)

    def guess(self, store: Store) -> Scattered:
        return Scattered(file=self.unknown_file(), names=self.unknown_file(), own=self.unknown_file())


class Judge(Step[Routed]):
    stage = "dedup"
    version = 1
    result = Routed
    unkeyed = frozenset({"operator"})
    cheap = True

    operator: SkipValidation[Comparison]
    given: SkipValidation[tuple[File, ...]]
    bucket: int

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"operator": self.operator.keyed()}

    def run(self, store: Store) -> Routed:
        verdicts, groups = self.operator.judge(*exchange.collect(store, self.given, self.bucket, self.operator.key_row))
        return Routed(file=keep_sections(store, verdicts, groups, len(self.given)))

    def guess(self, store: Store) -> Routed:
        return Routed(file=self.unknown_file())


class Collecting(Bookkeeping[R]):
    """A step for group `number`, which reads its section of the files that it is `given`, and its `own` file."""

    number: int
    given: SkipValidation[tuple[File, ...]]
    own: File | None

    def collect(self, store: Store, row: Row) -> tuple[Array, Array]:
        return exchange.collect(store, self.given, self.number, row)

    def read_own(self, store: Store) -> dict[str, Array]:
        assert self.own
        return store.read_arrays(self.own)


class KeepRecords(Bookkeeping[ArrayColumn]):
    """Puts one part's share of a group's findings in a file of its own, which no other part's change will alter."""

    version = 1
    result = ArrayColumn

    records: bytes

    def keyed(self) -> dict[str, Any]:
        return {"records": digest_of(self.records)}

    def run(self, store: Store) -> ArrayColumn:
        return ArrayColumn(file=store.keep_arrays(records=np.frombuffer(self.records, "<u4")), name="records")
