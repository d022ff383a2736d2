"""What every export is given, and what it gives back."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from tokenmill.loaders.shards import Shards
from tokenmill.shards.manifest import Manifest, Shard

T = TypeVar("T")


@dataclass
class Export:
    """One export under way. Files are written in `partial`, and named as they will be once that is `target`.

    With `force`, it may leave out what a model was meant to learn from. `notes` say what the format could not carry.
    `extra` has the format's own keys of `export --json`.
    """

    manifest: Manifest
    splits: dict[str, Shards]
    partial: Path
    target: Path
    force: bool = False
    recipe: dict[str, Any] = field(default_factory=dict)
    """The keys that a dataset card shows."""
    files: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    usage: list[str] = field(default_factory=list)
    """Lines for a terminal that say how to use the files."""

    def new_file(self, split: str, name: str) -> Path:
        """Where to write one of a split's files."""
        self.files.setdefault(split, []).append(str(self.target / name))
        (path := self.partial / name).parent.mkdir(exist_ok=True)
        return path


def read_ahead(read: Callable[[Shard], T], shards: Iterable[Shard]) -> Iterator[T]:
    """Each shard's content in turn. A thread reads and checks the next while the caller writes this one."""
    with ThreadPoolExecutor(1, "export") as pool:
        futures = (pool.submit(read, shard) for shard in shards)
        ahead = next(futures, None)
        while ahead is not None:
            this, ahead = ahead, next(futures, None)
            yield this.result()
