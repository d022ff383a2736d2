"""How much of a text, or of each text of a pair, fits in a budget of tokens."""

import numpy as np

from tokenmill.core.ragged import Array


def fit_pair(first: Array, second: Array, budget: Array | int) -> tuple[Array, Array]:
    """The lengths left by removing one token at a time from the longer side, and from the second on a tie.

    Lengths 5 and 2 in a budget of 5 give 3 and 2; 4 and 4 give 3 and 2.
    """
    kept_second = np.minimum(second, np.maximum(budget // 2, budget - first))
    return np.minimum(first, budget - kept_second), kept_second
