"""Many queries at once, for blocked matrix products."""

import threading
from collections.abc import Iterable

import numpy as np

from foldin.arrays import NO_ROWS, Array, grow_to
from foldin.arrays.csr import NO_WEIGHTS, Csr, bounds_of
from foldin.arrays.jit import bare_kernel, helper, kernel
from foldin.data.corpus import Corpus
from foldin.index import top_n
from foldin.model.encoders.items import Records, arrays_of
from foldin.model.query import Query
from foldin.model.table import SIMILAR_FEATURES, SIMILAR_VECTOR, USER_FEATURES, ItemTable

LANES, COLUMNS = 64, 32  # how many queries and items are matched at a time
BAND = 2_048  # item scores are grouped by runs of this many rows, so that a block finds its own quickly


@helper
def _set_profiles(lanes: Array, profiles: Csr, first: int, count: int, factor: float) -> None:
    for lane in range(count):
        for at in range(profiles.bounds[first + lane], profiles.bounds[first + lane + 1]):
            lanes[profiles.indices[at], lane] = factor * profiles.weights[at]


@kernel
def _add_profiles(
    records: Records,
    feature_scales: Array,
    profiles: Csr,
    scratch: tuple[Array, Array],
    corner: tuple[int, int],
    scores: Array,
) -> None:
    """Add the product of profiles and features to a block of scores, for LANES queries at once.

    `corner` is the block's first query and item. `scratch` holds an array of features by lanes, which is
    zero before and after, and one of COLUMNS items by lanes.
    """
    (starts, stops, features, values), (lanes, matches) = records, scratch
    for top in range(0, scores.shape[0], lanes.shape[1]):
        first, count = corner[0] + top, min(lanes.shape[1], scores.shape[0] - top)
        _set_profiles(lanes, profiles, first, count, 1.0)
        for left in range(0, scores.shape[1], matches.shape[0]):
            width = min(matches.shape[0], scores.shape[1] - left)
            for column in range(width):
                item = corner[1] + left + column
                for lane in range(lanes.shape[1]):
                    matches[column, lane] = 0
                for at in range(np.uint64(starts[item]), np.uint64(stops[item])):
                    feature, value = np.uint32(features[at]), values[at] * feature_scales[item]
                    for lane in range(lanes.shape[1]):
                        matches[column, lane] += value * lanes[feature, lane]
            for lane in range(count):
                for column in range(width):
                    scores[np.uint64(top + lane), np.uint64(left + column)] += matches[column, lane]
        _set_profiles(lanes, profiles, first, count, 0.0)


@bare_kernel
def _copy_by_band(totals: Array, listed: Array, bounds: Array, items: Array, amounts: Array) -> None:
    """A counting sort of one query's item scores. `bounds` is zero but for its first, where they start."""
    for item in listed:
        bounds[np.uint32(item) // BAND + 2] += 1
    # Each band's start is first put one place late, and moves to the band's end as the band fills.
    bounds[1] = bounds[0]
    for band in range(2, bounds.size):
        bounds[band] += bounds[band - 1]
    for item in listed:
        at = np.uint64(bounds[np.uint32(item) // BAND + 1])
        bounds[np.uint32(item) // BAND + 1] += 1
        items[at], amounts[at] = item, totals[np.uint32(item)]


@kernel
def _add_item_scores(banded: tuple[Array, Array, Array], corner: tuple[int, int], scores: Array) -> None:
    (bounds, items, amounts), (first_query, first_row), width = banded, corner, scores.shape[1]
    for row in range(scores.shape[0]):
        own = bounds[first_query + row]
        for at in range(own[first_row // BAND], own[(first_row + width - 1) // BAND + 1]):
            if 0 <= items[at] - first_row < width:
                scores[row, items[at] - first_row] += amounts[at]


class Batch:
    """Queries of one kind: all users, or all items."""

    def __init__(self, table: ItemTable, corpus: Corpus, queries: Iterable[Query]) -> None:
        vectors, answered, bands, features, strengths = [], [], [], [NO_ROWS], [NO_WEIGHTS]
        items, amounts, end, self._for_items = NO_ROWS, NO_WEIGHTS, 0, False
        band_count = len(table.biases) // BAND + 3
        for query in queries:
            query.resume()
            profile, scores, self._for_items = query.profile, query.item_scores, query.for_item
            features.append(profile.listed[: profile.count].copy())
            strengths.append(profile.totals.take(features[-1]))
            bands.append(np.zeros(band_count, np.int64))
            bands[-1][0], end = end, end + scores.count
            if end > len(items):
                items, amounts = grow_to(items, 2 * end), grow_to(amounts, 2 * end)
            _copy_by_band(scores.totals, scores.listed[: scores.count], bands[-1], items, amounts)
            vectors.append(query.vector)
            answered.append(query.answered)
        self.vectors = np.array(vectors, np.float32).reshape(-1, table.vectors.shape[1])
        self.answered = np.array(answered, np.bool_)
        bounds = bounds_of(np.array([len(listed) for listed in features[1:]]))
        self._profiles = Csr(bounds, np.concatenate(features), np.concatenate(strengths))
        self._item_scores = (np.array(bands, np.int64).reshape(-1, band_count), items, amounts)
        self._table, self._records, self._local = table, arrays_of(corpus.item_features), threading.local()

    def top_n(
        self,
        n: int,
        allowed: Array | None = None,
        excluded: tuple[Array, Array] | None = None,
        threads: int = 1,
    ) -> tuple[Array, Array]:
        """Each query's best rows and their scores, as `index.top_n` gives them."""
        vectors, biases = self._table.vectors, None if self._for_items else self._table.biases
        return top_n(
            self.vectors,
            vectors,
            n,
            biases=biases,
            allowed=allowed,
            excluded=excluded,
            adjust=self.adjust,
            threads=threads,
        )

    def adjust(self, scores: Array, queries: slice, rows: slice) -> None:
        """Make whole scores, in place, of a block of the vectors' products plus the biases."""
        table, corner = self._table, (int(queries.start or 0), int(rows.start or 0))
        if not hasattr(self._local, "scratch"):  # the pages of features that no query has stay unmapped
            sizes = len(table.weights.idf), COLUMNS
            self._local.scratch = tuple(np.zeros((size, LANES), np.float32) for size in sizes)
        if self._for_items:
            scores *= table.scales[rows, SIMILAR_VECTOR].copy()
        scales = table.scales[:, SIMILAR_FEATURES if self._for_items else USER_FEATURES]
        _add_profiles(self._records, scales, self._profiles, self._local.scratch, corner, scores)
        _add_item_scores(self._item_scores, corner, scores)
