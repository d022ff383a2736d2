"""The columns that a recipe's `carry` takes from the sources into the release, to say which record is which."""

from collections.abc import Iterator, Mapping

import msgspec

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.columns import TextColumn
from tokenmill.core.storage.store import Store

CARRY = "carry/"
"""What the names of a part's carried columns start with."""


class Carried(Frozen):
    """A part's carried columns by name, as JSON."""

    columns: dict[str, TextColumn]

    @classmethod
    def among(cls, columns: Mapping[str, object]) -> "Carried | None":
        found = {name.removeprefix(CARRY): column for name, column in columns.items() if name.startswith(CARRY)}
        return cls.model_validate({"columns": found}) if found else None

    def objects(self, records: Array, store: Store) -> Iterator[bytes]:
        """A JSON object for each of these records."""
        columns = {name: column.read(store) for name, column in self.columns.items()}
        for record in records.tolist():
            yield msgspec.json.encode({name: msgspec.Raw(cells[record].data) for name, cells in columns.items()})

    def arrays(self, records: Array, store: Store) -> dict[str, Array]:
        """The same as a shard's origins have them."""
        objects = Texts.from_bytes(list(self.objects(records, store)))
        return {"carry": objects.values, "carry_length": objects.lengths}
