"""`pack`: whole documents fitted into rows by best-fit decreasing. A longer one is split into full rows and a rest."""

import numpy as np

from tokenmill.layouts.plan import Plan
from tokenmill.ragged import Array, offsets_of, positions_in
from tokenmill.recipe.layouts import Pack


def plan_pack(layout: Pack, lengths: Array) -> Plan:
    """Lengths [3, 6, 1, 2] in rows of 4 give `aaac`, `bbbb`, `bbdd`."""
    from tokenmill.layouts.best_fit import best_fit

    width = layout.length
    pieces = -(-lengths // width)
    document = np.repeat(np.arange(len(lengths)), pieces)
    start = positions_in(pieces) * width
    length = np.minimum(lengths[document] - start, width)

    longest_first = np.argsort(-length, kind="stable")
    bins = np.empty_like(length)
    bins[longest_first] = best_fit(length[longest_first], width)

    # Bins come in order of their longest piece. Rows follow their first piece instead, so that a reader who does
    # not shuffle meets the documents roughly in the order of the input, and not from the longest to the shortest.
    _, first_piece = np.unique(bins, return_index=True)
    row = np.argsort(np.argsort(first_piece))[bins]
    order = np.argsort(row, kind="stable")
    return Plan.of_spans(offsets_of(np.bincount(row)), document[order], start[order], length[order])
