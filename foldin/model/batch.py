"""Many queries at once, for blocked matrix products."""

import threading
from collections.abc import Iterable

import numpy as np

from foldin.arrays import Array, grown
from foldin.arrays.jit import helper, kernel
from foldin.model import kernels
from foldin.model.kernels import Tables
from foldin.model.query import NO_FEATURES, Query
from foldin.model.sums import bounds_of

LANES, COLUMNS = 64, 32  # queries and items that are matched at a time


@helper
def _set_profiles(
    lanes: Array, profiles: tuple[Array, Array, Array], first: int, count: int, factor: float
) -> None:
    bounds, features, values = profiles
    for lane in range(count):
        for at in range(bounds[first + lane], bounds[first + lane + 1]):
            lanes[features[at], lane] = factor * values[at]


@kernel
def _add_content(
    tables: Tables,
    profiles: tuple[Array, Array, Array],
    factors: tuple[Array, Array, int],
    scratch: tuple[Array, Array],
    first_query: int,
    first_row: int,
    scores: Array,
) -> None:
    """Weigh a block of dense scores, and add the match of features, for a vector's worth of queries at once.

    `factors` are each query's weights for the two, and the trait that scales an item's features.
    `scratch` is features by lanes, zero before and after, and a few items by lanes.
    """
    dense, content, trait = factors
    lanes, matches = scratch
    for top in range(0, scores.shape[0], lanes.shape[1]):
        first, count = first_query + top, min(lanes.shape[1], scores.shape[0] - top)
        _set_profiles(lanes, profiles, first, count, 1.0)
        for left in range(0, scores.shape[1], matches.shape[0]):
            width = min(matches.shape[0], scores.shape[1] - left)
            for column in range(width):
                item = first_row + left + column
                for lane in range(lanes.shape[1]):
                    matches[column, lane] = 0
                for at in range(np.uint64(tables.starts[item]), np.uint64(tables.stops[item])):
                    feature, value = (
                        np.uint32(tables.features[at]),
                        tables.values[at] * tables.traits[item, trait],
                    )
                    for lane in range(lanes.shape[1]):
                        matches[column, lane] += value * lanes[feature, lane]
            for lane in range(count):
                row, kept, added = np.uint64(top + lane), dense[first + lane], content[first + lane]
                for column in range(width):
                    place = np.uint64(left + column)
                    scores[row, place] = kept * scores[row, place] + added * matches[column, lane]
        _set_profiles(lanes, profiles, first, count, 0.0)


@kernel
def _add_votes(
    votes: tuple[Array, Array, Array], band: int, first_query: int, first_row: int, scores: Array
) -> None:
    bounds, items, amounts = votes
    width = scores.shape[1]
    for row in range(scores.shape[0]):
        own = bounds[first_query + row]
        for at in range(own[first_row // band], own[(first_row + width - 1) // band + 1]):
            if 0 <= items[at] - first_row < width:
                scores[row, items[at] - first_row] += amounts[at]


def _stacked(rows: list[tuple[Array, Array]]) -> tuple[Array, Array, Array]:
    indices, values = zip(NO_FEATURES, *rows, strict=True)
    return bounds_of(np.array([len(row[0]) for row in rows])), np.concatenate(indices), np.concatenate(values)


class Batch:
    """Of users, or else of items. `vectors` give the dense scores, and `adjust` makes full ones of them."""

    def __init__(self, tables: Tables, queries: Iterable[Query]) -> None:
        vectors, mixes, answered, profiles, bands = [], [], [], [], []
        items, amounts, end = np.zeros(0, np.int32), np.zeros(0, np.float32), 0
        band_count = len(tables.biases) // kernels.BAND + 3
        for query in queries:
            scratch = query.scratch
            features = scratch.profile_features[: scratch.used[kernels.FEATURES]].copy()
            profiles.append((features, scratch.profile.take(features)))
            bands.append(np.zeros(band_count, np.int64))
            bands[-1][0], end = end, end + scratch.used.item(kernels.NEIGHBOURS)
            if end > len(items):
                items, amounts = grown(items, 2 * end), grown(amounts, 2 * end)
            kernels.copy_votes(scratch, query.mix[kernels.NEIGHBOUR_WEIGHT], bands[-1], items, amounts)
            vectors.append(query.vector)
            mixes.append(query.mix)
            answered.append(query.answered)
        self.vectors = np.array(vectors, np.float32).reshape(-1, tables.vectors.shape[1])
        self.answered = np.array(answered, np.bool_)
        mix = np.array(mixes, np.float32).reshape(-1, kernels.MIX).T.copy()
        trait = kernels.FEATURES_GATED if mix[kernels.BIAS_WEIGHT].any() else kernels.FEATURES_TO_UNIT
        self._factors = (mix[kernels.COSINE] + mix[kernels.BIAS_WEIGHT], mix[kernels.CONTENT_WEIGHT], trait)
        self._tables, self._profiles, self._local = tables, _stacked(profiles), threading.local()
        self._votes = (np.array(bands, np.int64).reshape(-1, band_count), items, amounts)

    def adjust(self, scores: Array, queries: slice, rows: slice) -> None:
        """Edit, in place, the dense scores of `queries` for the item `rows`."""
        if not hasattr(self._local, "scratch"):  # pages of features that no query has stay unmapped
            self._local.scratch = tuple(
                np.zeros((size, LANES), np.float32) for size in (len(self._tables.idf), COLUMNS)
            )
        first_query, first_row = int(queries.start or 0), int(rows.start or 0)
        _add_content(
            self._tables, self._profiles, self._factors, self._local.scratch, first_query, first_row, scores
        )
        _add_votes(self._votes, kernels.BAND, first_query, first_row, scores)
