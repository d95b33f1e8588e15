"""The measure that early stopping watches: the paper's mean per-user ROC AUC."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.errors import InvalidInput
from foldin.trainer.matrix.checks import Matrix, entry_rows

# A small validation set gets more negatives for each positive, which steadies its AUC.
WANTED_NEGATIVES = 100_000


class Pairs(NamedTuple):
    users: Array
    items: Array
    positive: Array


def mean_auc(pairs: Pairs, scores: Array) -> float:
    """How often a positive outscores a negative, averaged over users who have both. Ties count half."""
    order = np.lexsort((scores, pairs.users))
    users, scores, positive = pairs.users[order], scores[order], pairs.positive[order]
    changes = np.r_[True, (users[1:] != users[:-1]) | (scores[1:] != scores[:-1])]
    ties = np.flatnonzero(changes)
    middles = (ties + np.r_[ties[1:], len(users)] + 1) / 2
    counts, positives = np.bincount(users), np.bincount(users, positive)
    ranks = middles[np.cumsum(changes) - 1] - (np.cumsum(counts) - counts)[users]
    wins = np.bincount(users, ranks * positive) - positives * (positives + 1) / 2
    pair_counts = positives * (counts - positives)
    return float(np.mean(wins[pair_counts > 0] / pair_counts[pair_counts > 0]))


def _comparable(pairs: Pairs) -> bool:
    return bool(np.isin(pairs.users[pairs.positive], pairs.users[~pairs.positive]).any())


def validation_pairs(validation: Matrix, interactions: Matrix, seed: int) -> Pairs:
    """The validation set's positives and negatives. Where it lacks negatives, unseen items are drawn."""
    if validation.shape != interactions.shape:
        raise InvalidInput(f"validation has shape {validation.shape}, but interactions {interactions.shape}")
    pairs = Pairs(entry_rows(validation), validation.indices, validation.data > 0)
    if not pairs.positive.any():
        raise InvalidInput("validation holds no positive interaction")
    if pairs.positive.mean() <= 0.95 and _comparable(pairs):
        return pairs
    test_users = pairs.users[pairs.positive]
    users = np.repeat(test_users, np.clip(WANTED_NEGATIVES // len(test_users), 1, 100))
    items = np.random.default_rng(seed).integers(validation.shape[1], size=len(users))
    unseen = (validation[users, items] == 0) & (interactions[users, items] == 0)
    drawn = users[unseen], items[unseen], np.zeros(unseen.sum(), bool)
    pairs = Pairs(*(np.concatenate(parts) for parts in zip(pairs, drawn, strict=True)))
    if not _comparable(pairs):
        raise InvalidInput("validation needs a user who has both a positive and an unseen or negative item")
    return pairs
