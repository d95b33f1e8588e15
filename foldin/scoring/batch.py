"""Many queries at once, for blocked matrix products."""

from collections.abc import Iterable

import numpy as np

from foldin.arrays import Array
from foldin.scoring import kernels
from foldin.scoring.query import NO_FEATURES, Query
from foldin.scoring.sums import bounds_of


def _stacked(rows: list[tuple[Array, Array]]) -> tuple[Array, Array, Array]:
    indices, values = zip(NO_FEATURES, *rows, strict=True)
    return bounds_of(np.array([len(row[0]) for row in rows])), np.concatenate(indices), np.concatenate(values)


class Batch:
    """`vectors` give the dense scores, and `adjust` turns a block of those into the full ones."""

    def __init__(self, tables: kernels.Tables, queries: Iterable[Query]) -> None:
        vectors, mixes, answered, profiles, votes = [], [], [], [], []
        for query in queries:
            scratch = query.scratch
            features = scratch.profile_features[: scratch.used[kernels.FEATURES]].copy()
            items = scratch.voted_items[: scratch.used[kernels.NEIGHBOURS]].copy()
            profiles.append((features, scratch.profile.take(features)))
            votes.append((items, scratch.votes.take(items)))
            vectors.append(query.vector)
            mixes.append(query.mix)
            answered.append(query.answered)
        self.vectors = np.array(vectors, np.float32).reshape(-1, tables.vectors.shape[1])
        self.answered = np.array(answered, np.bool_)
        self._mixes = np.array(mixes, np.float32).reshape(-1, kernels.MIX)
        self._tables, self._profiles, self._votes = tables, _stacked(profiles), _stacked(votes)

    def adjust(self, scores: Array, queries: slice, rows: slice) -> None:
        """Edit, in place, the dense scores of `queries` for the item `rows`."""
        profile = np.zeros(len(self._tables.idf), np.float32)
        firsts = int(queries.start or 0), int(rows.start or 0)
        kernels.adjust(self._tables, profile, self._profiles, self._votes, self._mixes, *firsts, scores)
