"""Groups and collections. A group is the items that one task works on, and a collection is all the groups.

The items are parts, or whatever else a function has made of each part. In a small build a group has one item, which it
holds in memory. In a large build it has many, as lines of JSON in the store, and only tasks read those. So a flow's
memory and its requests to storage grow with the groups, which are few. No result depends on how items are grouped.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count, pairwise
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextSource
from tokenmill.engine.keys import key_of

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_adapter_for: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass(frozen=True, eq=False)
class Group(Generic[T]):
    """`count` consecutive items of one type, which are either `held` or in a `file`.

    `totals` is the sum of the items' `totals`, for those that have such an attribute. `made_by` has the ids of the
    tasks that made the items. What a task makes of them is divided into at most `fanout` groups.
    """

    label: str
    count: int
    item_type: Any
    held: Iterable[T] = ()
    file: File | None = None
    totals: dict[str, int] = field(default_factory=dict)
    made_by: frozenset[str] = frozenset()
    fanout: int = 1

    @classmethod
    def holding(cls, items: Sequence[T], label: str = "") -> "Group[T]":
        (group,) = pack(items, type(items[0]), label)
        return group

    def key(self) -> str:
        return self.file.digest if self.file else key_of(self.held)

    def items(self, store: Store, positions: Iterable[int] | None = None) -> Iterator[T]:
        """All the items, or only those at some positions."""
        if self.file is None:
            return iter(self.held) if positions is None else map(list(self.held).__getitem__, positions)
        lines = bytes(store.read(self.file)).splitlines()
        wanted = lines if positions is None else [lines[position] for position in positions]
        return map(_adapter_for(self.item_type).validate_json, wanted)


def totals_of(item: object) -> dict[str, int]:
    return {name: total for name, total in getattr(item, "totals", {}).items() if total}


def source_of(item: object) -> TextSource | None:
    """Where an item's text is read again, if the store does not keep it. A part says so with `reread`."""
    return getattr(item, "reread", None)


def pack(
    items: Iterable[T], item_type: Any, label: str, *, fanout: int = 1, store: Store | None = None
) -> list[Group[T]]:
    """Items as at most `fanout` groups of equal size. They are put in the `store`, if one is given.

    A group is named after its first item. `label` is for items that have none. Items whose text is read from
    their source again are never parted, so that one task streams it once.
    """
    contents: list[Any] = []
    labels, totals = [], []
    for item in items:
        contents.append(_adapter_for(item_type).dump_json(item) + b"\n" if store else item)
        labels.append(getattr(item, "label", None))
        totals.append(totals_of(item))
        if source_of(item):
            fanout = 1
    groups: list[Group[T]] = []
    group_count = min(len(contents), fanout)
    for start, stop in pairwise(number * len(contents) // (group_count or 1) for number in range(group_count + 1)):
        some = contents[start:stop]
        groups.append(
            Group(
                label=label_for(first, len(some)) if (first := labels[start]) else label,
                count=len(some),
                item_type=item_type,
                held=() if store else some,
                file=store.put([b"".join(some)]) if store else None,
                totals=_summed(totals[start:stop]),
            )
        )
    return groups


def label_for(first: str, items: int, noun: str = "parts") -> str:
    return first if items == 1 else f"{first} and {items - 1:,} more {noun}"


def _summed(totals: Iterable[dict[str, int]]) -> dict[str, int]:
    summed = Counter[str]()
    for some in totals:
        summed.update(some)
    return dict(summed)


class Collection(Generic[T_co]):
    """All of a build's parts, or one value for each of them, in the corpus's order.

    It is lazy: a group is computed when something first needs it, so stages that follow each other overlap. It can be
    gone through any number of times. `on_read` is told of each item that the flow itself reads.
    """

    def __init__(
        self, groups: Iterable[Group[T_co]], store: Store, on_read: Callable[[Group[T_co], T_co], None] | None = None
    ) -> None:
        self._source, self._store, self._on_read = iter(groups), store, on_read
        self._known: list[Group[T_co]] = []
        self._failure: BaseException | None = None

    @classmethod
    def of(cls, items: Iterable[T], store: Store) -> "Collection[T]":
        """A collection of items that are at hand, each in a group of its own."""
        return Collection((Group.holding([item]) for item in items), store)

    def groups(self) -> Iterator[Group[T_co]]:
        for position in count():
            if position == len(self._known) and not self._compute_next():
                return
            yield self._known[position]

    def _compute_next(self) -> bool:
        if self._failure:
            raise self._failure  # a generator that has failed would pass for one that has ended
        try:
            self._known.append(next(self._source))
        except StopIteration:
            return False
        except BaseException as error:
            self._failure = error
            raise
        return True

    def __iter__(self) -> Iterator[T_co]:
        for group in self.groups():
            yield from self._read(group)

    def _read(self, group: Group[T_co], positions: Iterable[int] | None = None) -> Iterator[T_co]:
        for item in group.items(self._store, positions):
            if self._on_read:
                self._on_read(group, item)
            yield item

    def wait(self) -> None:
        """Compute all of it now."""
        while self._compute_next():
            pass

    @property
    def count(self) -> int:
        return sum(group.count for group in self.groups())

    @property
    def totals(self) -> Counter[str]:
        """The sum of all the items' `totals`. It reads no item."""
        return Counter(_summed(group.totals for group in self.groups()))

    def having(self, names: Iterable[str]) -> "Collection[T_co]":
        """A collection with all the items that have one of these totals. It may have some of their neighbours too."""
        wanted = frozenset(names)
        groups = (group for group in self.groups() if not wanted.isdisjoint(group.totals))
        return Collection(groups, self._store, self._on_read)

    def validated(self, validate: Callable[["Collection[T_co]"], None]) -> "Collection[T_co]":
        """The same items. When the last has been computed, `validate` is given them all, and may raise an error."""

        def groups() -> Iterator[Group[T_co]]:
            yield from self.groups()
            validate(self)

        return Collection(groups(), self._store, self._on_read)

    def sample(self, size: int) -> list[T_co]:
        """`size` items from all over the build, or all if it has no more. The choice does not depend on the groups.

        For each name among the totals, the sample also has the first item with that total: a part of every source, say.
        """
        whole, start = self.count, 0
        wanted = [number * whole // size for number in range(size)]
        seen, sample = set[str](), list[T_co]()
        for group in self.groups():
            positions = {position - start for position in wanted if start <= position < start + group.count}
            start += group.count
            if not seen.issuperset(group.totals):
                positions.update(self._first_with_new_totals(group, seen))
            if positions:
                sample += self._read(group, sorted(positions))
        return sample

    def _first_with_new_totals(self, group: Group[T_co], seen: set[str]) -> Iterator[int]:
        """The positions of the items that have a total which is not yet in `seen`. It adds their names to that."""
        for position, item in enumerate(group.items(self._store)):
            if not seen.issuperset(names := totals_of(item)):
                seen.update(names)
                yield position
                if seen.issuperset(group.totals):
                    return
