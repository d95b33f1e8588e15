"""The paper's content-based baselines (Kula 2015, §5). Each gives user and item vectors to multiply."""

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from foldin.arrays import Array
from foldin.trainer.matrix.checks import Matrix


def _topics(matrix: Matrix, dim: int) -> TruncatedSVD:
    return TruncatedSVD(min(dim, min(matrix.shape) - 1), random_state=0).fit(matrix)


def lsi_lr(train: Matrix, tags: Matrix, dim: int, users: Array) -> tuple[Array, Array]:
    """Items as mixtures of latent topics, and a logistic regression on those for each of `users`."""
    items = _topics(tags, dim).transform(tags).astype(np.float64)
    tastes = np.zeros((train.shape[0], items.shape[1]))
    regression = LogisticRegression(solver="liblinear")
    for user in users:
        history = slice(train.indptr[user], train.indptr[user + 1])
        liked = train.data[history] > 0
        if liked.any() and not liked.all():
            tastes[user] = regression.fit(items[train.indices[history]], liked).coef_[0]
    return tastes, items


def lsi_up(train: Matrix, tags: Matrix, dim: int) -> tuple[Array, Array]:
    """Latent topics of user profiles, each the normalised sum of the tags of what the user liked."""
    profiles = normalize(train.maximum(0) @ tags)
    topics = _topics(profiles, dim)
    return topics.transform(profiles), topics.transform(tags)
