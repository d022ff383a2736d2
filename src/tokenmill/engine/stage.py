"""A stage is a function of a build and of what earlier stages made. This is how one is called, wherever that is.

A stage may run in another process, so the outcomes of its steps come back with its result. They ride on the first
product that it gives, until a runner takes them off, or until they reach publishing in a flow of someone's own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

from tokenmill.core.storage.store import Store
from tokenmill.engine.fingerprint import fingerprint
from tokenmill.engine.journal import Outcome
from tokenmill.engine.performer import Performer

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Product:
    """Something that a stage makes. `made_by` has the task runs that a task which reads it depends on."""

    made_by: frozenset[str] = frozenset()
    outcomes: frozenset[Outcome] = frozenset()


@dataclass(frozen=True, eq=False, kw_only=True)
class Bundle(Product, ABC):
    """What one task works on: some inputs, parts or steps.

    In a large build it has the fingerprint of the flow's `code`, and work on it gets a receipt of its own.
    """

    label: str
    code: str | None = None

    @property
    def is_large(self) -> bool:
        return self.code is not None

    @cached_property
    def digest(self) -> str:
        return fingerprint(self)

    @abstractmethod
    def items(self, store: Store) -> Iterator[Any]: ...

    def through(self, work: Callable[..., Any], build: "Context", shared: Sequence[Any]) -> Any:
        """The groups that a stage's function makes of its items."""
        raise NotImplementedError


class Context(Protocol):
    """A stage's first argument."""

    @property
    def performer(self) -> Performer: ...

    def using(self, performer: Performer) -> Self:
        """The same build, with its steps given to another performer."""

    def portable(self) -> "Context":
        """As little of the build as work on one part needs, for sending to a worker."""


class Stage(Protocol[T_co]):
    """A stage's function, under the stage's name."""

    name: str

    @property
    def work(self) -> Callable[..., T_co]: ...


def products_in(value: object) -> Iterator[Product]:
    if isinstance(value, Product):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from products_in(item)


def call_stage(work: Callable[..., T], build: Context, arguments: Sequence[Any]) -> tuple[T, bool]:
    """A stage's result, with the outcomes of all the steps behind it, and whether its own were all cached."""
    performer = build.performer.with_new_journal()
    journal = performer.journal
    journal.add(build.performer.journal.settled())
    journal.add({outcome for product in products_in(arguments) for outcome in product.outcomes})
    earlier = len(journal.outcomes)
    if arguments and isinstance(bundle := arguments[0], Bundle):
        result: T = bundle.through(work, build.using(performer), arguments[1:])
    else:
        result = work(build.using(performer), *arguments)
    own = journal.outcomes[earlier:]
    marked = with_marks(result, frozenset(), frozenset(journal.outcomes))
    return marked, bool(own) and not any(outcome.ran for outcome in own)


def with_marks(result: T, made_by: frozenset[str], outcomes: frozenset[Outcome]) -> T:
    """A stage's result, with `made_by` on all of its products, and `outcomes` on the first."""
    marked: Any = result
    if isinstance(result, Product):
        marked = replace(result, made_by=made_by, outcomes=outcomes)
    elif isinstance(result, list):
        marked = [with_marks(item, made_by, frozenset() if at else outcomes) for at, item in enumerate(result)]
    return marked  # type: ignore[no-any-return]
