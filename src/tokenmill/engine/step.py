"""A step: a pure function of its fields, whose result the store remembers under a key."""

import secrets
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store, digest_of_json, object_path
from tokenmill.engine.journal import Outcome

if TYPE_CHECKING:
    from tokenmill.engine.performer import Performer

R = TypeVar("R", bound=Frozen)

library_version = cache(version)

_MODULES: dict[str, str] = {}
"""The module of each step's class, by its name."""


class Step(Frozen, Generic[R]):
    """One cached computation. Its fields hold references, never data.

    Its key is made of its class's name, its version and its fields, but for those that the class lists as `unkeyed`.
    """

    stage: ClassVar[str]
    version: ClassVar[int]
    """Raised whenever the same fields would give other bytes."""
    result: ClassVar[type[Frozen]]
    unkeyed: ClassVar[frozenset[str]] = frozenset()
    cheap: ClassVar[bool] = False
    """`plan` rehearses cheap steps, and calls `guess` on the others."""
    counted: ClassVar[bool] = True
    """Whether a run's summary counts it. Bookkeeping, whose amount depends on the grouping, is not counted."""
    wants_gpu: ClassVar[bool] = False
    """Such a step has a field `device`, which is set where it runs."""

    label: str
    """What the step works on, for people."""
    files: tuple[str, ...] = ()
    """The names of the input files behind it."""
    after: frozenset[str] = frozenset()
    """The task runs that made what it reads."""
    libraries: tuple[str, ...] = ()
    """The distributions whose versions decide its bytes."""
    force: bool = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "version" in vars(cls) and _MODULES.setdefault(cls.__name__, cls.__module__) != cls.__module__:
            raise TypeError(f"{_MODULES[cls.__name__]} has a step named {cls.__name__} too, so their keys could meet.")

    def key(self) -> str:
        versions = {name: library_version(name) for name in self.libraries}
        return digest_of_json([type(self).__name__, self.version, versions, self.keyed()])

    def keyed(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"label", "files", "after", "force", *self.unkeyed})

    def recall(self, store: Store) -> R | None:
        receipt = None if self.force else store.recall(self.key())
        return None if receipt is None else cast(R, self.result.model_validate(receipt.result))

    def remember(self, store: Store, result: R) -> None:
        store.remember(self.key(), result)

    def run(self, store: Store) -> R:
        raise NotImplementedError

    def run_by(self, performer: "Performer") -> R:
        """A step that is made of other steps gives them to the performer."""
        return self.run(performer.store)

    def was_idle(self, result: R) -> bool:
        """Whether running it found all of its work cached."""
        return False

    def outcomes(self, result: R, cached: bool) -> Sequence[Outcome]:
        """What the journal is told."""
        steps, serial = int(self.counted), secrets.randbits(64)
        return [
            Outcome(self.stage, self.key(), self.label, self.files, self.cheap, steps, steps * (not cached), serial)
        ]

    def guess(self, store: Store) -> R:
        """A stand-in for the result, whose files no store has, so that the steps that follow miss too."""
        raise NotImplementedError

    def unknown_file(self, role: str = "") -> File:
        digest = digest_of_json([self.key(), role])
        return File(path=object_path(digest), size=-1, digest=digest)
