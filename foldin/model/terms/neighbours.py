"""Votes of the user's past items for items that the same people touched (RP3beta; Paudel et al. 2016)."""

from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from foldin.arrays import Array
from foldin.arrays.csr import Csr, bounds_of, counting_sort
from foldin.arrays.jit import kernel
from foldin.model.config import TermWeight
from foldin.model.context import Context, add_entry
from foldin.model.events import Events, shares
from foldin.model.terms.base import Term, TermSource
from foldin.model.terms.votes import add_votes, build_lists, keep_best, votes_for

LONGEST_LIST, SHORTEST_LIST = 200, 8
ENTRIES = 24_000_000  # the most in all lists together, unless the shortest lists need more
NEARBY = 128  # two items count as touched together if they are within this many places in a history
MOST_USERS = 4_096  # an item's neighbours are found from an even sample of this many of its users
HALF_LIFE = 0.2  # as a share of all interactions
# A pair's count is divided by these powers of the history's length and of each item's count.
LENGTH_POWER, SOURCE_POWER, TARGET_POWER = 0.7, 0.9, 0.6
FEWEST_VOTES = 16  # for each past item, however long the history


@kernel
def _fill(by_user: Csr, users: Array, by_item: tuple[Array, Array, Array], lists: Csr, rows: Array) -> None:
    item_bounds, positions, discounts = by_item
    sums, listed = np.zeros(discounts.size, np.float32), np.empty(discounts.size + 1, np.int32)
    best, (bounds, items, weights) = np.empty(LONGEST_LIST, np.int64), by_user
    for item in rows:
        count, stride = 0, (item_bounds[item + 1] - item_bounds[item]) // MOST_USERS + 1
        for k in range(item_bounds[item], item_bounds[item + 1], stride):
            at = positions[k]
            start, stop = max(bounds[users[at]], at - NEARBY), min(bounds[users[at] + 1], at + NEARBY)
            share = np.float32(stride * (stop - start) ** -LENGTH_POWER)
            for other in range(np.uint64(start), np.uint64(stop)):
                count = add_entry(sums, listed, count, items[other], share * weights[other])
        sums[item] = 0
        first, last = lists.bounds[item], lists.bounds[item + 1]
        keep_best(sums, listed[:count], discounts, best, lists.indices[first:last], lists.weights[first:last])


def find_neighbours(events: Events, shares: Array, item_count: int, threads: int) -> Csr:
    """`shares` are the events' weights before ageing."""
    liked = shares > 0
    users, items = events.users[liked], events.items[liked]
    if not len(items):
        return Csr()
    weights = (shares * np.exp2(-events.ages / HALF_LIFE))[liked]
    weights /= weights.mean()
    lengths, item_users = np.bincount(users), np.bincount(items, minlength=item_count)
    counts = 1 + np.bincount(items, weights, item_count).astype(np.float32)
    # Items that many have touched are in many queries, and have the evidence for a long list.
    sizes = np.minimum(np.bincount(items, lengths[users] - 1, item_count), LONGEST_LIST)
    sizes = np.minimum(sizes, np.maximum(item_users * (ENTRIES / len(items)), SHORTEST_LIST))
    item_bounds = bounds_of(item_users)
    by_item = (item_bounds, counting_sort(items, item_bounds), counts**-TARGET_POWER)
    fill = partial(_fill, Csr(bounds_of(lengths), items, weights), users, by_item)
    return build_lists(sizes.astype(np.int64), fill, counts**-SOURCE_POWER, threads)


def _depth(context: Context) -> int:
    return max(context.table.blend.vote_budget // max(len(context.past_items), 1), FEWEST_VOTES)


@dataclass
class NeighbourTerm(Term):
    default_weight = TermWeight(long=0.5, short=0.5)

    lists: Csr = field(default_factory=Csr)

    @classmethod
    def build(cls, source: TermSource) -> Self:
        corpus, _, events, threads = source
        return cls(find_neighbours(events, shares(corpus.histories, events), len(corpus.items), threads))

    def add(self, context: Context, weight: float) -> None:
        voters = context.past_items, context.past_weights, 1 / (context.past_norm or 1.0)
        add_votes(context, self.lists, voters, _depth(context), weight)

    def sources(self, context: Context, row: int) -> Array:
        sources: Array = context.past_weights * votes_for(
            row, self.lists, context.past_items, _depth(context)
        )
        return sources
