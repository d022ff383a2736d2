"""Fields that are made of whole values, or of several columns: a template's text, a conversation, or given ids.

Loading composes two columns for such a field. Its *text* is what splits, operators and tokenizer training see. Its
*detail* is JSON, with all else that encoding needs.
"""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import msgspec

from tokenmill.core.errors import RecordError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Texts
from tokenmill.fields.sandbox import LimitError, limited
from tokenmill.sources import Reading, Wanted
from tokenmill.sources.readers.batch import BadRecord, too_large
from tokenmill.sources.readers.cells import decode_value

Edit: TypeAlias = Callable[[str], str]

Compose: TypeAlias = Callable[[list[Any], int], tuple[str, object]]
"""Takes a record's values and their size in bytes, and gives its text and detail. It may raise BadRecord."""


def detail_of(field: str) -> str:
    """The name of a composed field's second column in a part."""
    return f"detail/{field}"


class Composer(Frozen, ABC):
    """How one field is composed. Its keys are all that decides the result."""

    @abstractmethod
    def inputs(self) -> list[Wanted]:
        """The columns that it reads, as JSON."""

    @abstractmethod
    def start(self, normalize: Edit) -> Compose:
        """The function for each record, with any templates compiled."""

    def prepared(self, inputs: Sequence[Texts]) -> Sequence[Texts]:
        """The columns as `start`'s function takes them. A template's limits do not hold here."""
        return inputs


class Composed(NamedTuple):
    """A field's two columns. Their cells are empty in the rows that have `problems`."""

    texts: Texts
    details: Texts
    problems: dict[int, str]


def compose(composer: Composer, inputs: Sequence[Texts], reading: Reading) -> Composed:
    """To be called through `in_process`."""
    normalize: Edit = partial(unicodedata.normalize, reading.normalize) if reading.normalize else str
    inputs, records = composer.prepared(inputs), len(inputs[0])
    texts, details, problems = [b""] * records, [b""] * records, {}
    with limited():
        one = composer.start(normalize)
        for row, cells in enumerate(zip(*(column.rows() for column in inputs), strict=True)):
            try:
                text, detail = one(decode_value(b"[%b]" % b",".join(cells)), sum(map(len, cells)))
                texts[row], details[row] = text.encode(), msgspec.json.encode(detail, enc_hook=float)
                if len(texts[row]) > reading.max_record_size:
                    raise BadRecord(too_large(reading))
            except (BadRecord, UnicodeEncodeError, RecursionError, msgspec.DecodeError) as error:
                problems[row] = str(error) if isinstance(error, BadRecord) else f"it is no valid text ({error})"
                if reading.bad_records == "fail":
                    break
            except LimitError as error:
                raise RecordError(row, str(error)) from None
    return Composed(Texts.from_bytes(texts), Texts.from_bytes(details), problems)
