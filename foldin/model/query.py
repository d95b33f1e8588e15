"""One user, session or item, ready to score items against."""

import numpy as np

from foldin.arrays import Array, heap
from foldin.arrays.jit import bare_kernel, kernel
from foldin.arrays.rowset import RowSet, has
from foldin.arrays.simd import prefetch
from foldin.data.corpus import Corpus
from foldin.model.config import TermWeight
from foldin.model.context import Context, Subject, local
from foldin.model.encoders.items import Records, arrays_of
from foldin.model.encoders.sums import AHEAD, ZERO, dot, prefetch_row
from foldin.model.table import SIMILAR_FEATURES, SIMILAR_VECTOR, USER_FEATURES, ItemTable
from foldin.model.terms import Terms

LEADING_FEATURES = 8  # how many of a profile's strongest features suggest candidates


@bare_kernel
def _score(
    table: tuple[Array, Array, Array],
    records: Records,
    query: tuple[Array, Array, Array, bool, float],
    rows: Array,
    scores: Array,
) -> None:
    (vectors, biases, scales), (starts, stops, features, values) = table, records
    vector, profile, item_scores, for_item, bias_weight = query
    last = rows.size - 1
    for k in range(rows.size):
        later, coming = rows[min(k + 2 * AHEAD, last)], rows[min(k + AHEAD, last)]
        prefetch(starts, later)
        prefetch(stops, later)
        prefetch(scales, later * scales.shape[1])
        prefetch_row(vectors, coming, vector.size)
        prefetch(features, starts[coming])
        prefetch(values, starts[coming])
        item, match = np.uint32(rows[k]), ZERO
        product = dot(vector, vectors[item], vector.size)
        for at in range(np.uint64(starts[item]), np.uint64(stops[item])):
            match += profile[np.uint32(features[at])] * values[at]
        if for_item:
            scores[k] = product * scales[item, SIMILAR_VECTOR] + match * scales[item, SIMILAR_FEATURES]
        else:
            bias = np.float32(bias_weight) * biases[item]
            scores[k] = product + match * scales[item, USER_FEATURES] + item_scores[item] + bias


@kernel
def _sparse_candidates(
    item_scores: tuple[Array, Array, Array],
    profile: tuple[Array, Array],
    postings: tuple[Array, Array],
    rules: tuple[Array, Array, Array],
    near: Array,
    count: int,
) -> Array:
    """`near`, and up to `count` more rows: half by item scores, and the rest from posting lists."""
    (amounts, scored, biases), (strengths, features) = item_scores, profile
    (bounds, items), (allowed, banned, taken) = postings, rules
    for item in banned:
        taken[item] = True
    best, rows = np.full(count - count // 2, heap.EMPTY), np.empty(near.size + count, np.int32)
    for at, item in enumerate(near):
        rows[at], taken[item] = item, True
    bar = heap.least_score(best)
    for at, item in enumerate(scored):
        prefetch(biases, scored[min(at + 4 * AHEAD, scored.size - 1)])
        score = amounts[np.uint32(item)] + biases[np.uint32(item)]
        if score > bar and has(allowed, item) and not taken[item]:
            heap.replace_least(best, best.size, heap.pack_row(score, item))
            bar = heap.least_score(best)
    found = near.size
    for entry in best:
        if entry != heap.EMPTY:
            rows[found], taken[heap.row_of(entry)] = heap.row_of(entry), True
            found += 1

    leading = np.full(LEADING_FEATURES, heap.EMPTY)
    for feature in features:
        if strengths[feature] > max(0, heap.least_score(leading)) and feature < bounds.size - 1:
            heap.replace_least(leading, leading.size, heap.pack_row(strengths[feature], feature))
    heap.sort_descending(leading, leading.size)
    # The leading features take turns to name the next item on their posting lists.
    for turn in range(4 * count):
        for entry in leading:
            feature = heap.row_of(entry)
            if found < rows.size and entry != heap.EMPTY and bounds[feature] + turn < bounds[feature + 1]:
                item = items[bounds[feature] + turn]
                if has(allowed, item) and not taken[item]:
                    rows[found], taken[item] = item, True
                    found += 1
        if found == rows.size:
            break
    for item in rows[:found]:
        taken[item] = False
    for item in banned:
        taken[item] = False
    return rows[:found]


class Query(Context):
    """Valid until its scorer or corpus changes."""

    __slots__ = ("answered", "terms", "weights")

    def __init__(
        self, table: ItemTable, corpus: Corpus, subject: Subject, terms: Terms, weights: dict[str, TermWeight]
    ) -> None:
        Context.__init__(self, table, corpus, subject)
        self.terms, self.weights = terms, weights
        self._add_terms()
        # Whether anything is known about the subject. If not, only the items' biases differ.
        self.answered = bool(self.item_scores.count or self.profile.count or np.count_nonzero(self.vector))

    def _add_terms(self) -> None:
        self.start()
        terms, concentration = vars(self.terms), self.concentration
        for name, (long, short, _) in self.weights.items():
            terms[name].add(self, long + (short - long) * concentration)

    def resume(self) -> None:
        """Fill this thread's scratch again, if another query has used it since."""
        if local.scratch.owner is not self.vector:
            self._add_terms()

    def reweighted(self, weights: dict[str, TermWeight]) -> "Query":
        return Query(self.table, self.corpus, self.subject, self.terms, weights)

    def score(self, rows: Array, bias_weight: float = 1.0) -> Array:
        """The scores of known item rows. Each depends on the query and that item alone, to the bit."""
        self.resume()
        table, scores = self.table, np.empty(len(rows), np.float32)
        _score(
            (table.vectors, table.biases, table.scales),
            arrays_of(self.corpus.item_features),
            (self.vector, self.profile.totals, self.item_scores.totals, self.for_item, bias_weight),
            np.ascontiguousarray(rows, np.int32),
            scores,
        )
        return scores

    def scan(self) -> Array:
        return self.score(np.arange(len(self.table.biases), dtype=np.int32))

    def with_sparse_candidates(self, near: Array, count: int, allowed: RowSet, banned: Array) -> Array:
        """`near`, and up to `count` allowed rows that the sparse terms favour, which an index may miss.

        `count` is at least one. `near` has distinct rows that are not banned, and so has the result.
        """
        self.resume()
        scores, profile = self.item_scores, self.profile
        return _sparse_candidates(
            (scores.totals, scores.listed[: scores.count], self.table.biases),
            (profile.totals, profile.listed[: profile.count]),
            self.table.postings[:2],
            (allowed.bits, np.ascontiguousarray(banned, np.int32), local.scratch.marks),
            near,
            count,
        )
