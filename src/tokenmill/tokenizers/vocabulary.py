"""Vocabulary files: one token a line, or token TAB id."""

import re
from dataclasses import dataclass

from tokenmill.core.errors import InputError


@dataclass(frozen=True)
class Vocabulary:
    """A vocabulary file's entries. Ids may have gaps. A repeated token has its last id, though both map back to it."""

    token_to_id: dict[str, int]
    id_to_token: dict[int, str]


def parse_vocabulary(data: bytes, name: str) -> Vocabulary:
    """Read a file's bytes; `name` is for messages. A line without an id has its number from 0, an empty one too."""
    try:
        lines = re.split(r"\r?\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{number}: not valid UTF-8. Save the vocabulary as UTF-8.") from None
    if not lines[-1]:
        lines.pop()
    entries = [_entry(line, number, name) for number, line in enumerate(lines)]
    return Vocabulary(dict(entries), {token_id: token for token, token_id in entries})


def _entry(line: str, number: int, name: str) -> tuple[str, int]:
    token, *rest = line.rstrip().split("\t") if line.strip() else [line]
    if len(rest) > 1:
        raise InputError(f"{name}:{number + 1}: more than two columns. Write a token, or a token, a tab and its id.")
    if rest and not re.fullmatch(r"\s*[0-9]{1,9}", rest[0]):
        raise InputError(f"{name}:{number + 1}: {rest[0]!r} is not an id. Write an integer from 0 after the tab.")
    return token.strip() or token, int(rest[0]) if rest else number
