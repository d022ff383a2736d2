"""A typed value, from JSON, Parquet or Arrow, as the text of one cell."""

import math
import re

import msgspec

from tokenmill.core.settings import Spelt
from tokenmill.sources.inputs import SPACE_IN_WORD, Wanted
from tokenmill.sources.readers.batch import SKIP, BadRecord
from tokenmill.sources.readers.paths import ABSENT

_KEYS_SHOWN = 6
_SPACE = re.compile(r"\s")


def _in_json(value: object) -> object:
    return msgspec.Raw(value.spelling) if isinstance(value, Spelt) else str(value)


_JSON = msgspec.json.Encoder(decimal_format="number", enc_hook=_in_json)


def spelt_number(spelling: str) -> Spelt:
    """The `float_hook` for decoding records."""
    if math.isinf(number := Spelt(spelling)):
        raise msgspec.ValidationError("Number out of range")
    return number


decode_value = msgspec.json.Decoder(float_hook=spelt_number).decode
"""Any JSON value, with decimal numbers that keep their spelling."""


def cell_of(value: object, column: str | int, want: Wanted) -> bytes:
    if want.as_json:
        return _JSON.encode(None if value is ABSENT else value)
    if not isinstance(value, list):
        return _scalar(value, column, want, "").encode()
    if not want.many and len(value) != 1:
        raise BadRecord(
            f"column {column!r} is a list of {len(value)}, not one value. "
            "Give each record one value here, or use a field of the kind numbers or tags."
        )
    items = [_scalar(item, column, want, "a list that holds ") for item in value]
    if want.is_split:
        return join_items(items, column, want).encode()
    # A notebook's lines come with their newlines.
    return want.joiner.join([*(item.removesuffix(want.joiner) for item in items[:-1]), *items[-1:]]).encode()


def cells_of_texts(texts: list[bytes] | None, count: int, want: Wanted) -> list[bytes]:
    """A column of a format that has only text. None is one that the file lacks."""
    if texts is None:
        return [b"null"] * count
    return [_JSON.encode(text.decode(errors="replace")) for text in texts] if want.as_json else texts


def join_items(items: list[str], column: str | int, want: Wanted) -> str:
    """Words, tags or numbers joined by spaces, so that `str.split` gives as many again."""
    joined = " ".join(items)
    if joined.split() == items:
        return joined
    if want.text:
        return " ".join(map(_whole_word, items))
    for number, item in enumerate(items, 1):
        if not item.strip():
            raise BadRecord(f"item {number} of column {column!r} is empty. Fill it in, {SKIP}")
        if len(item.split()) > 1:
            raise BadRecord(
                f"item {number} of column {column!r} is {item!r:.60}, and a tag or a number cannot hold a space. "
                "Write it without one."
            )
    return joined


def _whole_word(word: str) -> str:
    """Space around a word parts nothing, and stays. A word that is empty or all space is still a word, with a tag."""
    if not (core := word.strip()):
        return SPACE_IN_WORD * max(len(word), 1)
    return word.replace(core, _SPACE.sub(SPACE_IN_WORD, core))


def _scalar(value: object, column: str | int, want: Wanted, within: str) -> str:
    if isinstance(value, str):
        return value
    is_missing = value is None or (isinstance(value, float) and not math.isfinite(value))
    if isinstance(value, int | float) and not want.text and not is_missing:
        return str(value).lower() if isinstance(value, bool) else str(value)
    if is_missing:
        kind, remedy = "null" if value is None else "NaN or Infinity", f"Fill it in, {SKIP}"
    elif isinstance(value, int | float):
        kind = "a boolean" if isinstance(value, bool) else "a number"
        remedy = f"Store it as a string, give the field the kind that fits (label, number or numbers), {SKIP}"
    elif isinstance(value, dict):
        kind = f"an object with the keys {', '.join(repr(key)[:30] for key in list(value)[:_KEYS_SHOWN]) or 'none'}"
        if within and value.keys() & {"role", "from"}:
            remedy = "It looks like a conversation: give the field kind: chat."
        else:
            path = f"{column}{'.0' if within else ''}.{next(iter(value), 'key')!s:.30}"
            remedy = f"Set the field's column: to the path of the value itself, such as {path!r}."
    else:
        kind, remedy = f"a {type(value).__name__}", "Set the field's column: to another, or store this one as text."
    due = "text" if want.text else "text or a number"
    raise BadRecord(f"column {column!r} is {within}{kind}, not {due}. {remedy}")
