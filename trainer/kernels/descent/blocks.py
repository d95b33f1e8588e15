"""A block is a few interactions of one user, and the negatives drawn for them. It is the unit of one step.

The user's features are then summed and updated once for all of them, and their items score independently.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from foldin.arrays import Array
from foldin.arrays.jit import bare_kernel, helper
from foldin.arrays.simd import prefetch
from foldin.trainer.kernels.descent.tables import plain

BLOCK = 8
# The Bloom filter's size. About one unseen pair in fifty then passes for known, and is not drawn.
PAIRS_PER_WORD = 4


class Blocks(NamedTuple):
    bounds: Array
    users: Array  # one for each block
    items: Array
    weights: Array
    candidates: Array  # empty: every item below `candidate_count`
    candidate_count: int
    known: Array  # a Bloom filter of the pairs that are no use as negatives


def make_blocks(
    users: Array,
    items: Array,
    weights: Array,
    candidates: int | Array,
    known: list[tuple[Array, Array]],
    shuffled: bool,
) -> Blocks:
    """Group interactions by user, keeping each user's in their order unless `shuffled`."""
    users, items, weights = plain(users, np.int32), plain(items, np.int32), plain(weights, np.float32)
    if shuffled or (users[1:] < users[:-1]).any():
        within = (
            np.random.default_rng(0).integers(2**31, size=len(users)) if shuffled else np.arange(len(users))
        )
        order = np.argsort(users.astype(np.int64) << 32 | within)
        users, items, weights = users[order], items[order], weights[order]
    bounds = np.empty(len(users) + 1, np.int64)
    bounds = bounds[: _cut(users, bounds)].copy()
    bloom = np.zeros(64 + sum(len(rows) for rows, _ in known) // PAIRS_PER_WORD, np.uint64)
    for known_users, known_items in known:
        _add_to_bloom(bloom, plain(known_users, np.int32), plain(known_items, np.int32))
    listed, count = (
        (candidates, len(candidates)) if isinstance(candidates, np.ndarray) else (None, candidates)
    )
    return Blocks(bounds, users[bounds[:-1]], items, weights, plain(listed, np.int32), int(count), bloom)


@bare_kernel
def _cut(users: Array, bounds: Array) -> int:
    """Write where each block of the sorted `users` starts and where the last ends, and count those."""
    count, start = 0, 0
    for at in range(users.size):
        if at == 0 or users[at] != users[start] or at - start == BLOCK:
            bounds[count] = start = at
            count += 1
    bounds[count] = users.size
    return count + 1


@helper
def mix(bits: Any) -> Any:
    """SplitMix64's output function."""
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


@helper
def below(bits: Any, limit: Any) -> Any:
    """Random bits as a number from 0 up to `limit`."""
    return ((bits >> uint64(32)) * uint64(limit)) >> uint64(32)


@helper
def _fingerprint(known: Array, user: Any, item: Any) -> tuple[Any, Any]:
    """The word of the Bloom filter for a pair, and its two bits there."""
    bits = (mix(uint64(user)) ^ uint64(item)) * uint64(0x9E3779B97F4A7C15)
    one, low = uint64(1), uint64(63)
    return below(bits, known.size), one << (bits >> uint64(20) & low) | one << (bits >> uint64(26) & low)


@bare_kernel
def _add_to_bloom(known: Array, users: Array, items: Array) -> None:
    for at in range(users.size):
        word, mask = _fingerprint(known, users[at], items[at])
        known[word] |= mask


@helper
def shuffle(order: Array, seed: Any) -> None:
    for at in range(uint64(order.size)):
        other = below(mix(seed + at), at + uint64(1))
        order[at], order[other] = order[other], order[at]


@helper
def draw(blocks: Blocks, block: Any, each: int, spare: int, seed: Any, items: Array) -> tuple[Any, Any]:
    """Write a block's items into `items`, then `each` drawn ones for each of them, and `spare` more.

    Return how many are the block's own, and how many there are in all.
    """
    start = uint64(blocks.bounds[block])
    count = uint64(blocks.bounds[block + uint64(1)]) - start
    total = count + count * uint64(each) + uint64(spare)
    for at in range(count):
        items[at] = blocks.items[start + at]
    bits, user = mix(seed + block), blocks.users[block]
    for at in range(count, total):
        bits = bits * uint64(6364136223846793005) + uint64(1442695040888963407)  # Knuth's generator
        pick = below(bits, blocks.candidate_count)
        item = items[at] = uint32(blocks.candidates[pick]) if blocks.candidates.size else uint32(pick)
        prefetch(blocks.known, _fingerprint(blocks.known, user, item)[0])
    return count, total


@helper
def mark_usable(known: Array, user: Any, items: Array, count: Any, total: Any, usable: Array) -> None:
    """Set `usable` to 0 for each drawn item that the user knows, and to 1 for the other drawn ones."""
    for at in range(count, total):
        word, mask = _fingerprint(known, user, items[at])
        usable[at] = float32(known[word] & mask != mask)
