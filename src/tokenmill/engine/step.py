"""A step: a pure function of its fields, whose result is cached in the store."""

from typing import Any, ClassVar, Generic, TypeVar, cast

from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Receipt, Store, digest_of_json, object_path
from tokenmill.core.storage.texts import IN_KEY
from tokenmill.engine import keys

R = TypeVar("R", bound=Frozen)

_MODULE_OF_STEP: dict[str, str] = {}


class Step(Frozen, Generic[R]):
    """One cached computation. A subclass has its settings and inputs as fields, and does its work in `run`.

    Fields hold references to files in the store, never the data. The cache key is a digest of the class's name, its
    `version` and its fields, so a setting cannot be left out by mistake.
    """

    stage: ClassVar[str]
    """The name under which users see it."""
    version: ClassVar[int]
    """Raise it whenever the same fields would give other bytes."""
    result: ClassVar[type[Frozen]]
    unkeyed: ClassVar[frozenset[str]] = frozenset()
    """The fields that cannot change the result, or that `keyed` covers in a way of its own."""
    cheap: ClassVar[bool] = False
    """Whether it costs so little that `plan` may run it, in order to learn the keys of the steps after it."""
    counted: ClassVar[bool] = True
    """Whether a run's summary counts it. Mere bookkeeping is not counted."""
    reads_text: ClassVar[bool] = True
    """False for a step that needs only the lengths of the text columns among its fields."""
    reusable: ClassVar[bool] = True
    """False for a step that is never cached, and runs every time."""

    label: str
    """What the step works on, for people. It is not in the key, and nor are `files` and `force`."""
    files: tuple[str, ...] = ()
    """The names of the input files that its data came from."""
    libraries: tuple[str, ...] = ()
    """The distributions whose versions decide its bytes."""
    force: bool = False
    """Whether to run it even if it is cached."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "version" in vars(cls):
            module = _MODULE_OF_STEP.setdefault(cls.__name__, cls.__module__)
            if module != cls.__module__:
                raise TypeError(f"{module} has a step named {cls.__name__} too, so their keys could be equal.")

    def run(self, store: Store) -> R:
        """Read the inputs from the store, put the outputs there, and return references to them."""
        raise NotImplementedError

    def key(self) -> str:
        versions = {name: keys.library_version(name) for name in self.libraries}
        return digest_of_json([type(self).__name__, self.version, versions, self.keyed()])

    def keyed(self) -> dict[str, Any]:
        """The fields that decide the result, as JSON values."""
        return self.model_dump(mode="json", context=IN_KEY, exclude={"label", "files", "force", *self.unkeyed})

    def cached_result(self, store: Store, receipt: Receipt | None) -> R | None:
        """The result that spares running the step, given the receipt that the store has for it."""
        return None if receipt is None else cast(R, self.result.model_validate(receipt.result))

    def estimate(self, store: Store) -> R | None:
        """What can be told of the result without running the step, with `unknown_file` for each of its files.

        Only a step whose result has a shape that its type does not tell needs this.
        """
        return None

    def unknown_file(self, role: str = "") -> File:
        """A reference that stands for one of this step's outputs. No store has that file."""
        digest = digest_of_json([self.key(), role])
        return File(path=object_path(digest), size=-1, digest=digest)
