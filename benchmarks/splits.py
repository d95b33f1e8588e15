"""The paper's ways to hold interactions out (Kula 2015, §5)."""

import numpy as np
from scipy import sparse

from foldin.arrays import Array
from foldin.trainer.matrix.checks import Matrix, entry_rows


def _divide(interactions: Matrix, held: Array) -> tuple[Matrix, Matrix]:
    cells = interactions.tocoo()
    kept, out = (
        sparse.csr_matrix((cells.data[part], (cells.row[part], cells.col[part])), shape=cells.shape)
        for part in (~held, held)
    )
    return kept, out


def warm_split(interactions: Matrix, rng: np.random.Generator, share: float = 0.2) -> tuple[Matrix, Matrix]:
    """Hold out a share of the interactions, leaving every user and item at least one to train on."""
    order = rng.permutation(interactions.nnz)
    spare = np.ones(interactions.nnz, bool)
    for rows in (entry_rows(interactions), interactions.indices):
        spare[order[np.unique(rows[order], return_index=True)[1]]] = False
    held = np.zeros(interactions.nnz, bool)
    held[rng.permutation(np.flatnonzero(spare))[: round(share * interactions.nnz)]] = True
    return _divide(interactions, held)


def cold_split(interactions: Matrix, rng: np.random.Generator, share: float = 0.2) -> tuple[Matrix, Matrix]:
    """Hold out every interaction of a share of the items."""
    return _divide(interactions, (rng.random(interactions.shape[1]) < share)[interactions.indices])


def against_unseen(positives: Matrix, seen: Matrix, rng: np.random.Generator, each: int) -> Matrix:
    """`positives`, and about `each` negatives for each, drawn from the items that its user has not `seen`."""
    users = np.repeat(entry_rows(positives), each)
    drawn = sparse.csr_matrix(
        (np.ones(len(users), bool), (users, rng.integers(seen.shape[1], size=len(users)))), shape=seen.shape
    )
    return (positives - (drawn > (seen != 0))).astype(np.float32)
