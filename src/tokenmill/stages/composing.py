"""Composing a field of a part in a worker process, a slice at a time, so that the worker's memory stays small."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tokenmill.core.errors import RecordError
from tokenmill.core.processes import in_process
from tokenmill.core.ragged import Texts
from tokenmill.fields.composing import Composed, Composer, compose
from tokenmill.sources import Note, Reading

SLICE = 1 << 21  # bytes


def compose_part(composer: Composer, inputs: Sequence[Texts], reading: Reading) -> Composed:
    starts = np.sum([column.offsets[:-1] for column in inputs], axis=0)
    bounds = [0, *(np.flatnonzero(np.diff(starts // SLICE)) + 1).tolist(), len(starts)]
    texts, details, problems, notes = [], [], dict[int, str](), list[tuple[int, Note]]()
    for start, stop in pairwise(bounds):
        try:
            made = in_process(compose, composer, [column.slice(start, stop) for column in inputs], reading)
        except RecordError as error:
            raise RecordError(start + error.row, error.cause) from None
        texts.append(made.texts)
        details.append(made.details)
        problems |= {start + row: problem for row, problem in made.problems.items()}
        notes += [(start + row, note) for row, note in made.notes]
    return Composed(Texts.join(texts), Texts.join(details), problems, notes)
