"""The list of a release's input files. It is apart from the manifest, which stays small with any number of files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tokenmill.storage.arrays import Buffer

VERSION = 1


class ListedFile(NamedTuple):
    name: str
    fingerprint: str
    source: int


@dataclass(frozen=True)
class Inputs:
    """For each piece of each part, `parts` has the number of its file and its first line there."""

    files: Sequence[ListedFile]
    parts: Sequence[Sequence[tuple[int, int]]]

    def dump(self) -> bytes:
        files = [file._asdict() for file in self.files]
        return json.dumps({"version": VERSION, "files": files, "parts": self.parts}, separators=(",", ":")).encode()

    @classmethod
    def parse(cls, data: Buffer) -> "Inputs":
        content = json.loads(bytes(data))
        return cls([ListedFile(**file) for file in content["files"]], content["parts"])


def changed_files(before: Sequence[ListedFile], after: Sequence[ListedFile]) -> dict[str, str]:
    """`added`, `edited`, `renamed` or `removed`, by file name."""
    old, new = ({file.name: file.fingerprint for file in files} for files in (before, after))
    gone = {content for name, content in old.items() if name not in new}
    come = {content for name, content in new.items() if name not in old}
    changes = {
        name: "edited" if name in old else "renamed" if content in gone else "added"
        for name, content in new.items()
        if old.get(name) != content
    }
    return changes | {name: "removed" for name, content in old.items() if name not in new and content not in come}
