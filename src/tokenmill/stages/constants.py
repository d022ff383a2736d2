"""A source's `set`: columns that are the same for all of a file's records: constants, or made from its name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.processes import in_process
from tokenmill.core.ragged import Array, Texts
from tokenmill.fields.naming import filled_in, is_template
from tokenmill.sources import Reading
from tokenmill.sources.readers.batch import BadRecord
from tokenmill.sources.readers.cells import cell_of
from tokenmill.sources.readers.paths import find


def uses_names(reading: Reading) -> bool:
    return any(map(is_template, reading.set.values()))


def set_columns(reading: Reading, names: Sequence[str], pieces: Array) -> dict[int, Texts]:
    """The columns that `set` gives, by position. Record i is from the file `names[pieces[i]]`."""
    used, positions = np.unique(pieces, return_inverse=True)
    files = [names[piece] for piece in used.tolist()]
    values: Sequence[Mapping[str, Any]] = [reading.set] * len(files)
    if uses_names(reading):
        values = in_process(filled_in, reading.set, files)
    try:
        return {
            at: Texts.from_bytes([cell_of(find(one, want.column), want.column, want) for one in values]).take(positions)
            for at, want in reading.unread.items()
        }
    except BadRecord as error:
        raise InputError(f"{files[0]}: its source's set: {error}") from None
