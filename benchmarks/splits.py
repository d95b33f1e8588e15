"""The paper's ways to hold interactions out (Kula 2015, §5)."""

import numpy as np
from scipy import sparse

from foldin.trainer.matrix.checks import Matrix, entry_rows
from foldin.trainer.matrix.splits import divide, random_split


def warm_split(interactions: Matrix, rng: np.random.Generator, share: float = 0.2) -> tuple[Matrix, Matrix]:
    """Hold out a share of the interactions, leaving every user and item at least one to train on."""
    train, test = random_split(interactions, share, rng)
    return sparse.csr_matrix(train), sparse.csr_matrix(test)  # LightFM and implicit take no sparse arrays.


def cold_split(interactions: Matrix, rng: np.random.Generator, share: float = 0.2) -> tuple[Matrix, Matrix]:
    """Hold out every interaction of a share of the items."""
    train, test = divide(interactions, (rng.random(interactions.shape[1]) < share)[interactions.indices])
    return sparse.csr_matrix(train), sparse.csr_matrix(test)


def against_unseen(positives: Matrix, seen: Matrix, rng: np.random.Generator, each: int) -> Matrix:
    """`positives`, and about `each` negatives for each, drawn from the items that its user has not `seen`."""
    users = np.repeat(entry_rows(positives), each)
    drawn = sparse.csr_matrix(
        (np.ones(len(users), bool), (users, rng.integers(seen.shape[1], size=len(users)))), shape=seen.shape
    )
    return (positives - (drawn > (seen != 0))).astype(np.float32)
