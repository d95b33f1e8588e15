"""Vectors of several shapes, and exhaustive search in float64 to judge answers by."""

import numpy as np


def clustered(random, count, dim=32, noise=0.4):
    centres = np.random.default_rng(7).standard_normal((60, dim))
    vectors = centres[random.integers(0, 60, count)] + noise * random.standard_normal((count, dim))
    return vectors.astype(np.float32)


DISTRIBUTIONS = {
    "gaussian": lambda random, count: random.standard_normal((count, 24)),
    "clustered": clustered,
    "near duplicates": lambda random, count: clustered(random, count, noise=0.01),
    "duplicates": lambda random, count: clustered(random, count, noise=0),
    "skewed lengths": lambda random, count: clustered(random, count) * random.lognormal(0, 1, (count, 1)),
    "far from the origin": lambda random, count: 30 + random.standard_normal((count, 17)),
    "two dimensions": lambda random, count: random.standard_normal((count, 2)),
    "sparse": lambda random, count: random.random((count, 50)) * (random.random((count, 50)) < 0.06),
    "wide": lambda random, count: clustered(random, count, dim=600),
}


def unit(vectors):
    vectors = np.asarray(vectors, np.float64)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)


def true_scores(queries, vectors, metric, biases=None):
    if metric == "cosine":
        return unit(queries) @ unit(vectors).T
    return np.asarray(queries, np.float64) @ np.asarray(vectors, np.float64).T + (
        0 if biases is None else biases
    )


def recall(answers, scores, n):
    """Scores of ineligible rows are -inf. A row that ties with the n-th best, to float32, counts as found."""
    found = 0
    for rows, every in zip(answers, scores, strict=True):
        assert len(set(rows.tolist())) == len(rows) == n
        assert np.isfinite(every[rows]).all()
        bar = np.partition(every, -n)[-n]
        found += np.count_nonzero(every[rows] >= bar - 1e-6 * abs(bar))
    return found / (n * len(answers))
