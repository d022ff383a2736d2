"""The helper that finds each record's hash and length. Loading has found them already for text that is unchanged."""

from tokenmill.core.hashing import count_characters, hash_records
from tokenmill.operators.base import Operator
from tokenmill.operators.columns import Batch, Columns

HASHES = ".hashes"
"""Two uint64 for each record, which are equal where the text is."""
CHARACTERS = ".characters"
"""The number of code points in all of a record's text fields."""
LOADED_CHARACTERS = "record/characters"
"""The column of a part that has the same for its text as it was loaded."""


class HashText(Operator):
    version = 1
    cheap = True

    def writes(self) -> list[str]:
        return [HASHES, CHARACTERS]

    def compute(self, batch: Batch) -> Columns:
        return {HASHES: hash_records(batch.fields), CHARACTERS: count_characters(*batch.fields)}
