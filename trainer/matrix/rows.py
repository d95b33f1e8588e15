"""Reading some rows of a caller's matrix, at a cost that follows those rows and not the whole matrix."""

import numpy as np
from scipy import sparse

from foldin.arrays import Array
from foldin.arrays.csr import Csr
from foldin.arrays.jit import kernel
from foldin.errors import InvalidInput
from foldin.trainer.matrix.checks import Matrix, as_csr, as_features


def readable(matrix: Matrix | None, name: str) -> Matrix | None:
    """A CSR matrix for `take_rows`. One that is CSR already is passed on with its entries unchecked."""
    if matrix is None or (
        sparse.issparse(matrix)
        and (matrix.format, matrix.ndim) == ("csr", 2)
        and matrix.dtype.char in "?ilfd"
        and (len(matrix.indptr), len(matrix.data)) == (matrix.shape[0] + 1, len(matrix.indices))
    ):
        return matrix
    return as_csr(matrix, name)


def take_rows(matrix: Matrix, name: str, rows: Array, largest: float = np.finfo(np.float64).max) -> Csr:
    """The entries of these rows that are not 0. A row past the end of the matrix is empty."""
    bounds, indices, weights, sound = _take(
        matrix.indptr, matrix.indices, matrix.data, rows, matrix.shape[1], largest
    )
    if not sound:
        as_features(matrix, name)  # This names the fault, unless repeated entries cancel it.
        raise InvalidInput(f"{name} holds a weight over {largest:g}; scale its column")
    return Csr(bounds, indices, weights)


@kernel
def _take(
    indptr: Array, indices: Array, data: Array, rows: Array, columns: int, largest: float
) -> tuple[Array, Array, Array, bool]:
    most, sound = 0, True
    for row in rows:
        if row + 1 < indptr.size:
            sound &= 0 <= indptr[row] <= indptr[row + 1] <= indices.size
            most += indptr[row + 1] - indptr[row]
    most = most if sound else 0
    bounds, taken, weights = (
        np.zeros(rows.size + 1, np.int64),
        np.empty(most, np.int32),
        np.empty(most, np.float32),
    )
    count = np.uint64(0)
    for place, row in enumerate(rows):
        if sound and row + 1 < indptr.size:
            for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                sound &= (indices[at] >= 0) & (indices[at] < columns) & (abs(np.float64(data[at])) <= largest)
                taken[count], weights[count] = indices[at], data[at]
                count += np.uint64(data[at] != 0)
        bounds[place + 1] = count
    return bounds, taken[: bounds[-1]], weights[: bounds[-1]], sound


@kernel
def sum_rows(bounds: Array, features: Array, weights: Array, table: Array) -> Array:
    """Each row's weighted sum of its features' rows of `table`. Features past its end add nothing."""
    sums = np.zeros((bounds.size - 1, table.shape[1]), np.float32)
    for row in range(len(sums)):
        for at in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
            feature, weight = np.uint32(features[at]), weights[at]
            if feature < len(table):
                for column in range(table.shape[1]):
                    sums[row, column] += weight * table[feature, column]
    return sums


@kernel
def sum_numbers(bounds: Array, features: Array, weights: Array, numbers: Array) -> Array:
    """As `sum_rows`, where each feature has one number."""
    totals = np.zeros(features.size + 1)
    # Running totals need no loop for each row, whose unforeseeable length would cost more than its sum.
    for at in range(features.size):
        feature = np.uint32(features[at])
        totals[at + 1] = totals[at] + (weights[at] * numbers[feature] if feature < numbers.size else 0)
    return (totals[bounds[1:]] - totals[bounds[:-1]]).astype(np.float32)
