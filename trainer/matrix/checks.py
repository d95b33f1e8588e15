"""Checks on the matrices and rows that callers give `Model`. Their data is never modified."""

from typing import Any

import numpy as np
from scipy import sparse

from foldin import limits
from foldin.arrays import Array
from foldin.errors import InvalidInput

Matrix = Any  # SciPy has no common type for its sparse formats
MAX_SIDE = np.iinfo(np.int32).max


def as_csr(matrix: Matrix, name: str) -> Matrix:
    """As float32 CSR with finite values, sorted, with repeats summed and zeros dropped."""
    if not sparse.issparse(matrix) or matrix.ndim != 2:
        raise InvalidInput(f"{name} must be a 2-D SciPy sparse matrix; try scipy.sparse.csr_array({name})")
    if matrix.dtype.kind not in "biuf":
        raise InvalidInput(f"{name} must hold real numbers, not {matrix.dtype}")
    if max(matrix.shape) > MAX_SIDE:
        raise InvalidInput(f"{name} has shape {matrix.shape}, but a side may be {MAX_SIDE:,} at most")
    try:
        result = _well_formed(matrix)
    except ValueError as error:
        raise InvalidInput(f"{name} is malformed: {error}") from error
    if not result.has_canonical_format or not result.data.all():
        result = result.copy()
        result.sum_duplicates()
        result.eliminate_zeros()
    finite = np.isfinite(result.data)
    if not finite.all():
        at = int(finite.argmin())
        row = np.searchsorted(result.indptr, at, side="right") - 1
        raise InvalidInput(f"{name}[{row}, {result.indices[at]}] is {result.data[at]}; values must be finite")
    return result


def _well_formed(matrix: Matrix) -> Matrix:
    """SciPy's conversions and our kernels both trust indices, so check them first, on a shallow copy."""
    if matrix.format == "coo":
        return sparse.coo_array((_floats(matrix.data), matrix.coords), shape=matrix.shape).tocsr()
    if matrix.format not in ("csr", "csc"):
        matrix = matrix.tocsr()
    result = type(matrix)((_floats(matrix.data), matrix.indices, matrix.indptr), shape=matrix.shape)
    result.check_format(full_check=True)
    if (np.diff(result.indptr) < 0).any():  # SciPy skips this test for a matrix with no entries
        raise ValueError("indptr must be a non-decreasing sequence")
    return sparse.csr_array(result)


def _floats(values: Array) -> Array:
    """Converted before repeats are summed, since small integers wrap. Huge values stay finite."""
    if values.itemsize > 4 and values.dtype.kind == "f":
        values = np.where(np.isfinite(values), values.clip(-1e30, 1e30), values)
    return values.astype(np.float32, copy=False)


def as_features(matrix: Matrix | None, name: str, rows: int = 0) -> Matrix | None:
    """A feature matrix with at least `rows` rows, or None."""
    if matrix is None:
        return None
    matrix = as_csr(matrix, name)
    if matrix.shape[0] < rows:
        raise InvalidInput(f"{name} has {matrix.shape[0]} rows, but the interactions need {rows}")
    largest = np.abs(matrix.data).max(initial=0)
    if largest > limits.WEIGHT:
        raise InvalidInput(f"{name} holds a weight of {largest:g}, over {limits.WEIGHT:g}; scale its column")
    return matrix


def check_shape(matrix: Matrix, name: str, users: int, items: int) -> None:
    if matrix.shape[0] > users or matrix.shape[1] > items:
        raise InvalidInput(f"{name} has shape {matrix.shape}, but there are {users} users and {items} items")


def pad_to(matrix: Matrix, name: str, users: int, items: int) -> Matrix:
    """A matrix of users by items, padded with empty rows and columns for those that are newer than it."""
    matrix = as_csr(matrix, name)
    check_shape(matrix, name, users, items)
    indptr = np.pad(matrix.indptr, (0, users - matrix.shape[0]), "edge")
    return sparse.csr_array((matrix.data, matrix.indices, indptr), shape=(users, items))


def as_positions(rows: Any, name: str, count: int) -> Array:
    """Positions below `count`, in the shape that they came in."""
    positions = np.asarray(rows)
    if not positions.size:
        return positions.astype(np.intp)
    if positions.dtype.kind not in "iu":
        raise InvalidInput(f"{name} must be integers, not {positions.dtype}")
    for extreme in (positions.item(),) if positions.size == 1 else (positions.min(), positions.max()):
        if not 0 <= extreme < count:
            raise InvalidInput(f"{name} holds {extreme}, which is out of range for {count} rows")
    return positions.astype(np.intp, copy=False)


def entry_rows(matrix: Matrix) -> Array:
    """The row of each stored value of a CSR matrix."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
