"""Votes of the user's past items for items that the same people touched (RP3beta; Paudel et al. 2016)."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from foldin.arrays import NO_ROWS, Array, append_rows
from foldin.arrays.csr import NO_WEIGHTS, Csr
from foldin.arrays.jit import kernel
from foldin.arrays.simd import prefetch
from foldin.model.config import TermWeight
from foldin.model.context import Context, add_entry
from foldin.model.encoders.sums import AHEAD, LINE
from foldin.model.events import Events, event_blocks, shares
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
def _fill(
    events: tuple[Array, Array, Array],
    discounts: Array,
    by_item: tuple[Array, Array],
    lists: Csr,
    rows: Array,
) -> None:
    (items, weights, reaches), (item_bounds, positions) = events, by_item
    sums, listed = np.zeros(discounts.size, np.float32), np.empty(discounts.size + 1, np.int32)
    best = np.empty(LONGEST_LIST, np.int64)
    for item in rows:
        count, stride = 0, (item_bounds[item + 1] - item_bounds[item]) // MOST_USERS + 1
        for k in range(item_bounds[item], item_bounds[item + 1], stride):
            at, coming = positions[k], positions[min(k + AHEAD * stride, positions.size - 1)]
            prefetch(reaches, 2 * coming)
            for line in (-LINE, 0, LINE):
                prefetch(items, coming + line)
                prefetch(weights, coming + line)
            start, stop = at - reaches[at, 0], at + reaches[at, 1]
            share = np.float32(stride * (stop - start) ** -LENGTH_POWER)
            for other in range(np.uint64(start), np.uint64(stop)):
                count = add_entry(sums, listed, count, items[other], share * weights[other])
        sums[item] = 0
        first, last = lists.bounds[item], lists.bounds[item + 1]
        keep_best(sums, listed[:count], discounts, best, lists.indices[first:last], lists.weights[first:last])


def find_neighbours(blocks: Iterable[tuple[Events, Array]], item_count: int, threads: int) -> Csr:
    """Each block has all the events of some users, and their weights before ageing."""
    # `reaches` has how many places an event's window in its history goes back, and how many forward.
    items, weights, reaches = NO_ROWS, NO_WEIGHTS, np.zeros((0, 2), np.uint8)
    item_users, pairs, totals = *np.zeros((2, item_count), np.int64), np.zeros(item_count)
    for events, event_shares in blocks:
        liked = events.take(event_shares > 0)
        aged = event_shares[event_shares > 0] * np.exp2(-liked.ages / HALF_LIFE)
        bounds = liked.by_user()[1]
        lengths, places = np.diff(bounds), np.arange(len(aged))
        back, forward = places - np.repeat(bounds[:-1], lengths), np.repeat(bounds[1:], lengths) - places
        items, weights = append_rows(items, liked.items), append_rows(weights, aged)
        reaches = append_rows(reaches, np.minimum((back, forward), NEARBY).T)
        for sums, amounts in (item_users, 1), (pairs, back + forward - 1), (totals, aged.astype(np.float64)):
            np.add.at(sums, liked.items, amounts)
    if not len(items):
        return Csr()
    counts = 1 + (totals * len(items) / totals.sum()).astype(np.float32)
    # Items that many have touched are in many queries, and have the evidence for a long list.
    earned = np.clip(item_users * (ENTRIES / len(items)), SHORTEST_LIST, LONGEST_LIST).astype(np.int64)
    fill = partial(_fill, (items, weights, reaches), counts**-TARGET_POWER)
    return build_lists(items, item_users, np.minimum(pairs, earned), fill, counts**-SOURCE_POWER, threads)


def _depth(context: Context) -> int:
    return max(context.table.blend.vote_budget // max(len(context.past_items), 1), FEWEST_VOTES)


@dataclass
class NeighbourTerm(Term):
    default_weight = TermWeight(long=0.5, short=0.5)

    lists: Csr = field(default_factory=Csr)

    @classmethod
    def build(cls, source: TermSource) -> Self:
        histories = source.corpus.histories
        blocks = (
            (events, shares(histories, events)) for events in event_blocks(histories, source.config.timed)
        )
        return cls(find_neighbours(blocks, len(source.corpus.items), source.threads))

    def add(self, context: Context, weight: float) -> None:
        voters = context.past_items, context.past_weights, 1 / (context.past_norm or 1.0)
        add_votes(context, self.lists, voters, _depth(context), weight)

    def sources(self, context: Context, row: int) -> Array:
        sources: Array = context.past_weights * votes_for(
            row, self.lists, context.past_items, _depth(context)
        )
        return sources
