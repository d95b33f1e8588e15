"""Companion lists: the items that share most baskets with an item or a feature, and the features that do."""

from typing import NamedTuple, cast

import numpy as np
from scipy.sparse import csr_array

from foldin.arrays import Array, heap
from foldin.arrays.csr import Csr, bounds_of
from foldin.arrays.jit import bare_helper, bare_kernel
from foldin.arrays.keytable import MISSING

MOST_READ = 30_000  # lines of a source's latest baskets; more would hardly change its list
RARITY_PRIOR = 5  # baskets added to an item's sales before their root divides its counts
LIFT_PRIOR = 1.0  # added to a feature's expected weight, so that a few baskets prove no complement
# A counter that starts at a plain 0 makes Numba compile each helper that takes it twice.
ZERO = cast(int, np.int64(0))


class _Sums(NamedTuple):
    """A sparse vector while it is added up."""

    values: Array  # all zero between sources
    touched: Array  # where the values are not zero
    priorities: Array  # one for each of `touched`

    @classmethod
    def blank(cls, size: int) -> "_Sums":
        return cls(np.zeros(size, np.float32), np.empty(size + 1, np.int32), np.empty(size, np.float32))


@bare_helper
def _add(sums: _Sums, count: int, index: int, amount: float) -> int:
    """Add a positive amount, and return how many values are not zero."""
    sums.touched[np.uint64(count)] = index
    count += int(sums.values[np.uint32(index)] == 0)
    sums.values[np.uint32(index)] += amount
    return count


@bare_helper
def _keep_best(sums: _Sums, count: int, best: Array, found: Csr, source: int) -> None:
    """Make the entries of highest priority the source's list, as far as they are positive. Clears `sums`."""
    size = min(count, best.size)
    for at in range(size):
        best[at] = heap.EMPTY
    for at in range(count):
        entry = heap.pack_row(sums.priorities[at], sums.touched[at])
        if entry > best[0]:
            heap.replace_least(best, size, entry)
    heap.sort_descending(best, size)
    end = found.bounds[source]
    for at in range(size):
        if heap.score_of(best[at]) > 0:
            found.indices[end], found.weights[end] = heap.row_of(best[at]), sums.values[heap.row_of(best[at])]
            end += 1
    found.bounds[source + 1] = end
    for at in range(count):
        sums.values[sums.touched[at]] = 0


@bare_helper
def _lift_features(items: _Sums, count: int, source: int, leading: Array, usual: Array, sums: _Sums) -> int:
    """Turn a feature's sums by item into lifts by feature, less one, with their significance as priority."""
    features, total = ZERO, 0.0
    for item in items.touched[:count]:
        shared = False  # then the item may be the very one that brought the source into the basket
        for feature in leading[item]:
            shared |= feature == source
        if not shared:
            total += items.values[item]
            for feature in leading[item]:
                if feature != MISSING:
                    features = _add(sums, features, feature, items.values[item])
    for at in range(features):
        expected = total * usual[sums.touched[at]]
        excess = sums.values[sums.touched[at]] - expected
        sums.priorities[at] = excess / np.sqrt(expected + LIFT_PRIOR)
        sums.values[sums.touched[at]] = excess / (expected + LIFT_PRIOR)
    return features


class Companions(NamedTuple):
    items: Csr  # by source, best first. A weight is that of the baskets that hold the item.
    totals: Array  # by source, the weight of all the baskets that were read
    complements: Csr  # by feature, the features that go with it. A weight is the lift less one.


@bare_kernel
def _count(
    sources: Csr, lines: Csr, tables: tuple[Array, ...], sums: tuple[_Sums, _Sums], found: Companions
) -> None:
    (rarities, leading, usual, best_items, best_features), (by_item, by_feature) = tables, sums
    for source in range(found.totals.size):
        count, read = ZERO, 0
        for at in range(sources.bounds[source + 1] - 1, sources.bounds[source] - 1, -1):
            basket, weight = sources.indices[at], sources.weights[at]
            found.totals[source] += weight
            for line in range(lines.bounds[basket], lines.bounds[basket + 1]):
                count = _add(by_item, count, lines.indices[np.uint64(line)], weight)
            read += lines.bounds[basket + 1] - lines.bounds[basket]
            if read > MOST_READ:
                break
        if usual.size:
            features = _lift_features(by_item, count, source, leading, usual, by_feature)
            _keep_best(by_feature, features, best_features, found.complements, source)
        for at in range(count):
            by_item.priorities[at] = by_item.values[by_item.touched[at]] * rarities[by_item.touched[at]]
        _keep_best(by_item, count, best_items, found.items, source)


def find_companions(
    holdings: csr_array, lines: Csr, sales: Array, depths: tuple[int, int], leading: Array, usual: Array
) -> Companions:
    """`holdings[b, s]` is the weight of basket b for source s, and `depths` limit the two kinds of list.

    Items are chosen by their weight over the root of their sales. If the sources are features, `usual` has
    each feature's share of the lines of any basket, and complements are found too. Otherwise it is empty.
    """
    by_source = holdings.tocsc()
    sources = Csr.of(by_source.indptr, by_source.indices, by_source.data)
    reachable = np.diff(bounds_of(lines.lengths[sources.indices])[sources.bounds])

    def with_room(size: int) -> Csr:
        return Csr(
            np.zeros(len(reachable) + 1, np.int64), np.empty(size, np.int32), np.empty(size, np.float32)
        )

    def trimmed(lists: Csr) -> Csr:
        return Csr.of(lists.bounds, lists.indices[: lists.bounds[-1]], lists.weights[: lists.bounds[-1]])

    items = with_room(int(np.minimum(reachable, depths[0]).sum()))
    complements = with_room(int(np.count_nonzero(reachable)) * depths[1])
    found = Companions(items, np.zeros(len(reachable), np.float32), complements)
    rarities = ((sales + RARITY_PRIOR) ** -0.5).astype(np.float32)
    tables = rarities, leading, usual.astype(np.float32), *(np.empty(depth, np.int64) for depth in depths)
    _count(sources, lines, tables, (_Sums.blank(len(sales)), _Sums.blank(len(usual))), found)
    return Companions(trimmed(items), found.totals, trimmed(complements))
