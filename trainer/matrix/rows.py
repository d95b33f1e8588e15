"""Reading some rows of a caller's matrix, at a cost that follows those rows and not the whole matrix."""

import numpy as np
from scipy import sparse

from foldin.arrays import Array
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


def take_rows(
    matrix: Matrix, name: str, rows: Array | None, largest: float = np.inf
) -> tuple[Array, Array, Array]:
    """The checked indptr, indices and data of these rows, without their zeros; or of all, with no copy.

    A row past the end of the matrix is empty.
    """
    arrays = matrix.indptr, matrix.indices, matrix.data
    if rows is not None:
        arrays = _take(*arrays, rows)
    if not _is_sound(*arrays, matrix.shape[1], largest):
        as_features(matrix, name)  # This names the fault, unless repeated entries cancel it.
        raise InvalidInput(f"{name} holds a weight over {largest:g}; scale its column")
    return arrays


@kernel
def _take(indptr: Array, indices: Array, data: Array, rows: Array) -> tuple[Array, Array, Array]:
    """If `indptr` is malformed at one of the rows, so is the result's."""
    bounds, most = np.zeros(rows.size + 1, np.int64), 0
    for row in rows:
        if row + 1 < indptr.size:
            if not 0 <= indptr[row] <= indptr[row + 1] <= indices.size:
                return bounds - 1, indices[:0].copy(), data[:0].copy()
            most += indptr[row + 1] - indptr[row]
    taken, weights, count = np.empty(most, indices.dtype), np.empty(most, data.dtype), 0
    for place, row in enumerate(rows):
        if row + 1 < indptr.size:
            for at in range(indptr[row], indptr[row + 1]):
                taken[count], weights[count] = indices[at], data[at]
                count += data[at] != 0
        bounds[place + 1] = count
    return bounds, taken[:count], weights[:count]


@kernel
def _is_sound(indptr: Array, indices: Array, data: Array, columns: int, largest: float) -> bool:
    """Faults are counted rather than sought, so that the loops run in vector registers."""
    faults = int(indptr[0] != 0) + int(indptr[-1] > indices.size)
    for row in range(indptr.size - 1):
        faults += indptr[row] > indptr[row + 1]
    for at in range(indices.size):
        faults += (indices[at] < 0) | (indices[at] >= columns) | (not abs(np.float64(data[at])) <= largest)
    return faults == 0


@kernel
def sum_rows(bounds: Array, features: Array, weights: Array, table: Array) -> Array:
    """Each row's weighted sum of its features' rows of `table`. Features past its end add nothing."""
    sums = np.zeros((bounds.size - 1, table.shape[1]), np.float32)
    for row in range(len(sums)):
        for at in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
            feature, weight = np.uint32(features[at]), np.float32(weights[at])
            if feature < len(table):
                for column in range(table.shape[1]):
                    sums[row, column] += weight * table[feature, column]
    return sums


@kernel
def sum_numbers(bounds: Array, features: Array, weights: Array, numbers: Array) -> Array:
    """As `sum_rows`, where each feature has one number."""
    totals, total = np.zeros(features.size + 1), 0.0
    # Running totals need no loop for each row, whose unforeseeable length would cost more than its sum.
    for at in range(features.size):
        feature = np.uint32(features[at])
        total += weights[at] * numbers[feature] if feature < numbers.size else 0
        totals[at + 1] = total
    return (totals[bounds[1:]] - totals[bounds[:-1]]).astype(np.float32)
