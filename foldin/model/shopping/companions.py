"""Companion lists: for an item or a feature, the items that share its baskets most."""

import numpy as np
from scipy.sparse import csr_array

from foldin.arrays import Array, heap
from foldin.arrays.csr import Csr, bounds_of
from foldin.arrays.jit import bare_kernel

MOST_READ = 60_000  # lines of a source's latest baskets; more would hardly change its list
RARITY_PRIOR = 5  # baskets added to an item's sales before their root divides its counts


@bare_kernel
def _count(
    sources: Csr, lines: Csr, rarities: Array, work: tuple[Array, ...], found: Csr, totals: Array
) -> None:
    """`found.bounds` arrives with each list's room, and leaves with the lists packed one after another."""
    sums, touched, best = work
    end = room_start = 0
    for source in range(totals.size):
        room, room_start = found.bounds[source + 1] - room_start, found.bounds[source + 1]
        count = read = 0
        for at in range(sources.bounds[source + 1] - 1, sources.bounds[source] - 1, -1):
            basket, weight = sources.indices[at], sources.weights[at]
            totals[source] += weight
            for line in range(lines.bounds[basket], lines.bounds[basket + 1]):
                item = np.uint32(lines.indices[np.uint64(line)])
                touched[np.uint64(count)] = item
                count += sums[item] == 0
                sums[item] += weight
            read += lines.bounds[basket + 1] - lines.bounds[basket]
            if read > MOST_READ:
                break
        size = min(count, room)
        for at in range(size):
            best[at] = heap.EMPTY
        for at in range(count):
            entry = heap.pack_row(sums[touched[at]] * rarities[touched[at]], touched[at])
            if entry > best[0]:
                heap.replace_least(best, size, entry)
        heap.sort_descending(best, size)
        for at in range(size):
            row = heap.row_of(best[at])
            found.indices[end], found.weights[end] = row, sums[row]
            end += 1
        found.bounds[source + 1] = end
        for at in range(count):
            sums[touched[at]] = 0


def find_companions(holdings: csr_array, lines: Csr, sales: Array, depth: int) -> tuple[Csr, Array]:
    """Each source's list, best first, and the total weight of the baskets that were read for it.

    `holdings[b, s]` is the weight of basket b for source s, which is positive. An entry's weight is that of
    the baskets that hold its item. Entries are chosen by their weight over the root of the item's sales.
    """
    by_source = holdings.tocsc()
    sources = Csr.of(by_source.indptr, by_source.indices, by_source.data)
    reachable = np.diff(bounds_of(lines.lengths[sources.indices])[sources.bounds])
    bounds = bounds_of(np.minimum(reachable, depth))
    found = Csr(bounds, np.empty(bounds[-1], np.int32), np.empty(bounds[-1], np.float32))
    work = np.zeros(len(sales), np.float32), np.empty(len(sales) + 1, np.int32), np.empty(depth, np.int64)
    totals, rarities = np.zeros(len(reachable), np.float32), (sales + RARITY_PRIOR) ** -0.5
    _count(sources, lines, rarities.astype(np.float32), work, found, totals)
    return Csr(bounds, found.indices[: bounds[-1]].copy(), found.weights[: bounds[-1]].copy()), totals
