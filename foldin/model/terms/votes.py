"""For terms in which each past item votes for a short list of other items."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from foldin.arrays import Array, heap
from foldin.arrays.csr import Csr, bounds_of, counting_sort
from foldin.arrays.jit import bare_helper, helper, kernel
from foldin.arrays.simd import prefetch
from foldin.model.context import CANCELLED, Context, add_entry
from foldin.model.encoders.sums import AHEAD, LINE, ONE, single

# Lists are made for a group of items at a time, so that the positions of all events are never held at once.
GROUP_EVENTS, MOST_GROUPS = 2**24, 8
CACHED_SUMS = 400_000  # With up to this many, a processor's cache holds the sums, and a prefetch only costs.


@bare_helper
def _damped(votes: float) -> float:
    """Close to log(1 + votes), and odd, at the price of two square roots."""
    size: float = (np.sqrt(np.sqrt(ONE + abs(votes + votes))) - ONE) * single(2)
    return size if votes > 0 else -size


@kernel
def _add_votes(
    lists: tuple[Array, Array, Array],
    voters: tuple[Array, Array, float],
    depth: int,
    weight: float,
    item_scores: tuple[Array, Array, Array, int],
) -> int:
    (bounds, candidates, strengths), (items, weights, scale) = lists, voters
    sums, totals, listed, count = item_scores
    first = end = count
    known, last = bounds.size - 1, items.size - 1
    for item in items[:AHEAD]:  # The loop below fetches only later lists, and most histories are short.
        prefetch(candidates, bounds[min(item, known)])
        prefetch(strengths, bounds[min(item, known)])
    for k in range(items.size):
        prefetch(bounds, items[min(k + 2 * AHEAD, last)])
        coming = bounds[min(items[min(k + AHEAD, last)], known)]
        for line in (0, LINE):
            prefetch(candidates, coming + line)
            prefetch(strengths, coming + line)
        item, factor = items[k], weights[k] * np.float32(scale)
        following = items[min(k + 1, last)]
        if following < known and sums.size > CACHED_SUMS:
            for at in range(bounds[following], min(bounds[following] + depth, bounds[following + 1])):
                prefetch(sums, candidates[np.uint64(at)])
        if item < known:
            for at in range(np.uint64(bounds[item]), np.uint64(min(bounds[item] + depth, bounds[item + 1]))):
                end = add_entry(sums, listed, end, candidates[at], factor * strengths[at])
    # Gathered into one run, the square roots are vectorised.
    amounts = np.empty(end - first, np.float32)
    for k in range(amounts.size):
        amounts[k] = sums[np.uint32(listed[np.uint64(first + k)])]
    for k in range(amounts.size):
        amounts[k] = single(weight) * _damped(amounts[k]) or CANCELLED
    if not first:  # the sums are the totals, and are listed already
        for k in range(end):
            totals[np.uint32(listed[k])] = amounts[k]
        return end
    for k in range(amounts.size):
        sums[listed[first + k]] = 0
        count = add_entry(totals, listed, count, listed[first + k], amounts[k])
    return count


def add_votes(
    context: Context, lists: Csr, voters: tuple[Array, Array, float], depth: int, weight: float
) -> None:
    """`voters` are items, their weights and a common factor. Each votes for the first `depth` on its list.

    An item's votes are summed and then damped, so that many weak ones do not outweigh all other terms.
    """
    scores = context.item_scores
    scores.count = _add_votes(lists[:], voters, depth, weight, scores.arrays())


def votes_for(row: int, lists: Csr, items: Array, depth: int) -> Array:
    """The strength of `row` on each item's list."""
    heads = lists.take(items, depth)
    found = np.flatnonzero(heads.indices == row)
    return np.bincount(np.searchsorted(heads.bounds, found, "right") - 1, heads.weights[found], len(items))


@helper
def keep_best(
    sums: Array, listed: Array, discounts: Array, best: Array, items: Array, weights: Array
) -> None:
    """Write the listed items with the highest discounted sums into one list, and clear their sums."""
    best[: items.size] = heap.pack_row(0.0, 0)
    for item in listed:
        entry, sums[item] = heap.pack_row(sums[item] * discounts[item], item), 0
        if entry > best[0]:
            heap.replace_least(best, items.size, entry)
    heap.unpack_best(best, items.size, items, weights)


def build_lists(
    items: Array,
    event_counts: Array,
    sizes: Array,
    fill: Callable[[tuple[Array, Array], Csr, Array], None],
    scales: Array,
    threads: int,
) -> Csr:
    """Lists of at most these sizes, each multiplied by its scale. `items` has each event's item.

    `fill(by_item, lists, rows)` writes some of them, given the bounds and positions of each item's events.
    """
    bounds, rows = bounds_of(sizes), np.flatnonzero(sizes)
    if not len(rows):
        return Csr(bounds)
    indices, weights = np.zeros(bounds[-1], np.int32), np.zeros(bounds[-1], np.float32)
    groups = np.cumsum(event_counts[rows]) // max(GROUP_EVENTS, len(items) // MOST_GROUPS)
    with ThreadPoolExecutor(threads) as pool:
        for group in np.split(rows, np.flatnonzero(np.diff(groups)) + 1):
            item_bounds = bounds_of(event_counts * np.bincount(group, minlength=len(sizes)))
            work = partial(
                fill, (item_bounds, counting_sort(items, item_bounds)), Csr(bounds, indices, weights)
            )
            list(pool.map(work, (group[thread::threads].copy() for thread in range(threads))))
            del work
    used, lengths = weights > 0, np.zeros_like(sizes)
    lengths[rows] = np.add.reduceat(used, bounds[rows], dtype=np.int16)
    indices = indices[used]
    weights = weights[used]
    weights *= np.repeat(scales, lengths)
    weights /= weights.mean() if len(weights) else 1  # so that one default weight suits any data
    return Csr(bounds_of(lengths), indices, weights)
