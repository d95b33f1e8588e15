"""Two kinds of users and items, even and odd. Users like their own kind."""

import numpy as np
from scipy import sparse

DIM = 12  # each new multiple of 8 is compiled anew
LOSSES = ["logistic", "bpr", "warp", "warp-kos", "climf", "softmax"]


def tastes(users=80, items=60, share=0.4, seed=0):
    """Which pairs match, and a share of those as interactions."""
    matching = (np.arange(users)[:, None] - np.arange(items)) % 2 == 0
    seen = np.random.default_rng(seed).random(matching.shape) < share
    return matching, sparse.csr_array(matching & seen, dtype=np.float32)


def kinds(rows):
    """A feature for each kind, then one for each row."""
    tags = sparse.csr_array((np.ones(rows), (np.arange(rows), np.arange(rows) % 2)))
    return sparse.hstack([tags, sparse.eye_array(rows)], format="csr")


def all_scores(model, shape, **features):
    return model.predict(np.arange(shape[0])[:, None], np.arange(shape[1]), **features)


def auc(scores, good, bad):
    """By comparing every pair."""
    rows = zip(scores, good, bad, strict=True)
    return np.mean([(row[up, None] > row[down]).mean() for row, up, down in rows if up.any() and down.any()])
