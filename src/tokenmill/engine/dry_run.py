"""A dry run goes through a pipeline without changing anything, to see which of its steps would run.

Cheap steps really run, and write to a scratch folder, so the steps after them get their true keys. A costly step does
not: a placeholder stands for its result. No store has a placeholder's files, so every step that reads them counts as
work to do.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import UnionType
from typing import Annotated, Any, Union, cast, get_args, get_origin

from pydantic import BaseModel

from tokenmill.core.errors import DamagedError
from tokenmill.core.storage.arrays import Buffer
from tokenmill.core.storage.folder import File, Folder
from tokenmill.core.storage.store import Store, name_in_store
from tokenmill.engine.step import R, Step


@dataclass(frozen=True)
class ScratchStore(Store):
    """The store of a dry run. It writes only to the folder `scratch`, and reads from that and from the real ones.

    A damaged file is not removed, but noted in `found_damaged`.
    """

    scratch: Folder = field(kw_only=True)
    unwritten: set[str] = field(default_factory=set)
    found_damaged: set[str] = field(default_factory=set)

    @classmethod
    def over(cls, store: Store, scratch: str, damaged: Iterable[str] = ()) -> "ScratchStore":
        return cls(store.folder, store.output, store.damaged.union(damaged), store.doubts, scratch=Folder.at(scratch))

    def put_bulk(self, buffers: Sequence[Buffer]) -> File:
        """Only costly steps read such a file, so its name is enough."""
        file = name_in_store(buffers)
        self.unwritten.add(file.path)
        return file

    def has(self, file: File) -> bool:
        return file.path in self.unwritten or super().has(file)

    def write_sealed(self, path: str, body: bytes) -> None:
        """A dry run leaves no receipts."""

    def _home(self, file: File) -> Folder:
        return self.scratch if self.scratch.size(file.path) is not None else super()._home(file)

    def _write(self, folder: Folder, path: str, buffers: Iterable[Buffer]) -> None:
        self.scratch.write(path, buffers)

    def _discard(self, file: File) -> None:
        if super().has(file):
            self.found_damaged.add(file.path)

    def _mark_used(self, key: str) -> None:
        pass

    def _forget(self, key: str) -> None:
        pass


def foresee(step: Step[R], store: ScratchStore) -> R:
    """The result of a step that is not cached, as nearly as a dry run can know it."""
    if step.cheap:
        try:
            return step.run(store)
        except DamagedError:
            if store.found_damaged:
                raise
            # Otherwise it has tried to read a placeholder's file.
    # The same key gives the same bytes, so a receipt whose files are gone still tells what the step would make.
    if step.reusable and (receipt := store.receipt(step.key())):
        return cast(R, step.result.model_validate(receipt.result))
    return step.estimate(store) or cast(R, _placeholder(step.result, step, ""))


def _placeholder(kind: Any, step: Step[Any], role: str) -> Any:
    """A value of this type that claims there is something: numbers are 1, and containers have one item.

    `role` is the path to it within the result, which gives each of its files another name.
    """
    if kind is File:
        return step.unknown_file(role)
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        required = {name: one.annotation for name, one in kind.model_fields.items() if one.is_required()}
        return kind.model_construct(
            **{name: _placeholder(inner, step, f"{role}.{name}") for name, inner in required.items()}
        )
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Annotated, Union, UnionType):
        return _placeholder(arguments[0], step, role)
    if origin is tuple:
        return (_placeholder(arguments[0], step, role),)
    if origin is dict:
        return {_placeholder(arguments[0], step, role): _placeholder(arguments[1], step, role)}
    return {bool: False, int: 1, float: 1.0, str: "unknown"}[kind]
