"""Holding interactions out, to test a model on."""

import numpy as np
from scipy import sparse

from foldin.arrays import Array
from foldin.errors import InvalidInput
from foldin.trainer.matrix.checks import Matrix, as_csr, entry_rows


def divide(matrix: Matrix, held: Array) -> tuple[Matrix, Matrix]:
    """A CSR matrix without the entries that the mask `held` marks, and with only those."""
    rows = entry_rows(matrix)
    kept, out = (
        sparse.csr_array((matrix.data[part], (rows[part], matrix.indices[part])), shape=matrix.shape)
        for part in (~held, held)
    )
    return kept, out


def random_split(
    interactions: Matrix, test_share: float = 0.2, seed: int | np.random.Generator = 0
) -> tuple[Matrix, Matrix]:
    """Training and test matrices of the same shape. Every user and item keeps an interaction to train on."""
    if not 0 <= test_share <= 1:
        raise InvalidInput(f"test_share must be from 0 to 1, not {test_share!r}")
    matrix, rng = as_csr(interactions, "interactions"), np.random.default_rng(seed)
    order = rng.permutation(matrix.nnz)
    spare = np.ones(matrix.nnz, bool)
    for rows in (entry_rows(matrix), matrix.indices):
        spare[order[np.unique(rows[order], return_index=True)[1]]] = False
    held = np.zeros(matrix.nnz, bool)
    held[rng.permutation(np.flatnonzero(spare))[: round(test_share * matrix.nnz)]] = True
    return divide(matrix, held)
