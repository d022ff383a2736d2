"""A matrix of a fastText model, in the form that the kernels take."""

from typing import NamedTuple

import numpy as np

from tokenmill.core.ragged import Array

CENTROIDS = 256


class Matrix(NamedTuple):
    """A dense matrix has its rows as `values`, and no `codes`.

    In a quantised one, row r is the centroids `codes[r]` joined, times `norms[norm_codes[r]]` if there are norms.
    `values` then has all the centroids. Each is `piece_width` wide, but those of the last piece may be narrower.
    """

    rows: int
    width: int
    values: Array
    codes: Array
    piece_width: int
    norm_codes: Array
    norms: Array

    @classmethod
    def dense(cls, values: Array) -> "Matrix":
        rows, width = values.shape
        no_codes = np.empty(0, np.uint8)
        return cls(rows, width, values.reshape(-1), no_codes, 0, no_codes, np.empty(0, np.float32))
