"""The list of a release's input files. It is apart from the manifest, which stays small with any number of files."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from tokenmill.core.storage.arrays import Buffer

VERSION = 1


class ListedFile(NamedTuple):
    name: str
    fingerprint: str
    source: int


@dataclass(frozen=True)
class Inputs:
    """For each piece of each part, `parts` has the number of its file and its first line there.

    The `members` of archives are numbered and stored after the files, so that any reader finds their names.
    """

    files: Sequence[ListedFile]
    parts: Sequence[Sequence[tuple[int, int]]]
    members: Sequence[ListedFile] = ()

    @classmethod
    def of(cls, files: Sequence[ListedFile], parts: Iterable[tuple[int, Sequence[tuple[str, int]]]]) -> "Inputs":
        """Each part is its source, and its pieces' names and first lines. An archive is followed by its members."""
        listed, numbered = list(files), []
        numbers = {(file.source, file.name): number for number, file in enumerate(files)}
        for source, pieces in parts:
            for (before, _), (name, _) in pairwise(pieces):
                if numbers.setdefault((source, name), len(listed)) == len(listed):
                    listed.append(listed[numbers[source, before]]._replace(name=name))
            numbered.append([(numbers[source, name], line) for name, line in pieces])
        return cls(files, numbered, listed[len(files) :])

    def dump(self) -> bytes:
        files = [file._asdict() for file in (*self.files, *self.members)]
        content = {"version": VERSION, "files": files, "parts": self.parts}
        members = {"members": len(self.members)} if self.members else {}
        return json.dumps(content | members, separators=(",", ":")).encode()

    @classmethod
    def parse(cls, data: Buffer) -> "Inputs":
        content = json.loads(bytes(data))
        listed = [ListedFile(**file) for file in content["files"]]
        files = len(listed) - content.get("members", 0)
        return cls(listed[:files], content["parts"], listed[files:])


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
