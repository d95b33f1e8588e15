"""Each item's neighbours: those that the same people touched (RP3beta; Paudel et al. 2016)."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import helper, kernel
from foldin.model.lists import Lists
from foldin.model.sums import bounds_of
from foldin.trainer.fit.events import Events

LONGEST_LIST, SHORTEST_LIST = 200, 8
ENTRIES = 24_000_000  # in all lists together, where the shortest allow it
NEARBY = 128  # places in a history, either way, within which two items count as touched together
MOST_READERS = 4_096  # of one item, spread evenly, that are asked what else they touched
HALF_LIFE = 0.2
BUSY_POWER, SOURCE_POWER, TARGET_POWER = 0.7, 0.9, 0.6


@kernel
def grouped(keys: Array, bounds: Array) -> Array:
    """The positions of `keys` in the order of a stable sort, given the bounds of each key's run."""
    order, ends = np.empty(keys.size, np.int64), bounds.copy()
    for at in range(keys.size):
        order[ends[keys[at]]] = at
        ends[keys[at]] += 1
    return order


@helper
def _sift(items: Array, weights: Array, first: int, size: int, item: int, weight: float) -> None:
    """Replace the root of the min-heap that starts at `first`."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and weights[first + child + 1] < weights[first + child]:
            child += 1
        if weights[first + child] >= weight:
            break
        items[first + at], weights[first + at] = items[first + child], weights[first + child]
        at = child
    items[first + at], weights[first + at] = item, weight


@kernel
def _fill(
    by_user: tuple[Array, Array, Array, Array],
    by_item: tuple[Array, Array, Array],
    lists: tuple[Array, Array, Array],
    sums: Array,
    touched: Array,
    rows: Array,
) -> None:
    """Write these items' lists, best first. Unused places keep a weight of zero."""
    user_bounds, users, items, weights = by_user
    item_bounds, positions, discounts = by_item
    bounds, best, best_weights = lists
    for item in rows:
        count, readers = 0, item_bounds[item + 1] - item_bounds[item]
        stride = readers // MOST_READERS + 1
        for k in range(item_bounds[item], item_bounds[item + 1], stride):
            at = positions[k]
            start, stop = (
                max(user_bounds[users[at]], at - NEARBY),
                min(user_bounds[users[at] + 1], at + NEARBY),
            )
            share = np.float32(stride * (stop - start) ** -BUSY_POWER)
            for other in range(np.uint64(start), np.uint64(stop)):
                neighbour = np.uint32(items[other])
                touched[np.uint64(count)] = neighbour
                count += int(sums[neighbour] == 0)
                sums[neighbour] += share * weights[other]
        sums[item] = 0
        first, size = bounds[item], bounds[item + 1] - bounds[item]
        for k in range(count):
            neighbour = np.uint32(touched[k])
            weight, sums[neighbour] = sums[neighbour] * discounts[neighbour], 0
            if size and weight > best_weights[first]:
                _sift(best, best_weights, first, size, touched[k], weight)
        for last in range(size - 1, 0, -1):
            least, lightest = best[first], best_weights[first]
            _sift(best, best_weights, first, last, best[first + last], best_weights[first + last])
            best[first + last], best_weights[first + last] = least, lightest


def find_neighbours(events: Events, shares: Array, item_count: int, threads: int) -> Lists:
    """`shares` are the events' weights before ageing. The lists' weights average 1, whatever the data."""
    liked = shares > 0
    users, items = events.users[liked], events.items[liked]
    if not len(items):
        return Lists()
    weights = (shares * np.exp2(-events.ages / HALF_LIFE))[liked]
    weights /= weights.mean()
    lengths, readers = np.bincount(users), np.bincount(items, minlength=item_count)
    counts = 1 + np.bincount(items, weights, item_count).astype(np.float32)
    # Items that many have touched are in many queries, and have the evidence for a long list.
    sizes = np.minimum(np.bincount(items, lengths[users] - 1, item_count), LONGEST_LIST)
    sizes = np.minimum(sizes, np.maximum(readers * (ENTRIES / len(items)), SHORTEST_LIST)).astype(np.int64)
    bounds, item_bounds = bounds_of(sizes), bounds_of(readers)
    best, best_weights = np.zeros(bounds[-1], np.int32), np.zeros(bounds[-1], np.float32)
    by_user = (bounds_of(lengths), users, items, weights)
    by_item = (item_bounds, grouped(items, item_bounds), counts**-TARGET_POWER)

    def fill(thread: int) -> None:
        rows = np.flatnonzero(sizes)
        sums, touched = np.zeros(item_count, np.float32), np.empty(item_count + 1, np.int32)
        _fill(by_user, by_item, (bounds, best, best_weights), sums, touched, rows[thread::threads].copy())

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, range(threads)))
    used = best_weights > 0
    best_weights *= np.repeat(counts**-SOURCE_POWER, sizes)
    best_weights = best_weights[used]
    return Lists(
        bounds_of(used)[bounds], best[used], best_weights / (best_weights.mean() if used.any() else 1)
    )
