"""Finding equal keys among the rows of a shuffle's bucket."""

import numpy as np

from tokenmill.core.ragged import Array
from tokenmill.engine.increment import KeySet


def run_starts(*keys: Array) -> Array:
    """For each row of some sorted columns, the first row that is equal to it in all of them."""
    is_first = np.ones(len(keys[0]), bool)
    is_first[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return np.maximum.accumulate(np.where(is_first, np.arange(len(is_first)), 0))


def repeated_keys(keys: Array) -> Array:
    """The rows whose key another row has too, rising. Nearly all keys are alone, so this spares sorting most rows."""
    ordered = np.sort(keys)
    is_second = np.zeros(len(keys), bool)
    is_second[1:] = ordered[1:] == ordered[:-1]
    is_second[1:] &= ~is_second[:-1]
    return KeySet(ordered[is_second]).find(keys)


def distinct_pairs(first: Array, second: Array) -> tuple[Array, Array]:
    """Each pair once, in rising order."""
    order = np.lexsort((second, first))
    first, second = first[order], second[order]
    is_new = run_starts(first, second) == np.arange(len(order))
    return first[is_new], second[is_new]
