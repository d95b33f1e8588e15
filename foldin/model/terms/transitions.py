"""Votes of the latest few items for the items that tend to follow them (sequential rules)."""

from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from foldin.arrays import Array
from foldin.arrays.csr import Csr, bounds_of, counting_sort
from foldin.arrays.jit import kernel
from foldin.data.corpus import Corpus
from foldin.model.config import TermWeight
from foldin.model.context import Context, add_entry
from foldin.model.encoders.steps import LATEST_STEPS, Steps
from foldin.model.events import LONGEST, ages
from foldin.model.terms.base import Term, TermSource
from foldin.model.terms.votes import add_votes, build_lists, keep_best, votes_for

LONGEST_LIST = 64
STEPS_AHEAD, EVENTS_AHEAD = 4, 32  # an item that comes k steps later counts 1 / k, within these limits
MOST_EVENTS = 4_096  # an item's list is made from an even sample of this many of its events
HALF_LIFE = 0.5  # as a share of all interactions
SOURCE_POWER, TARGET_POWER = 0.8, 0.3  # a pair's count is divided by these powers of each item's count
VOTERS = 6
FADING = (0.5 ** np.arange(LATEST_STEPS)).astype(np.float32)  # a voter's weight, by steps before the last


@kernel
def _fill(
    events: tuple[Array, Array, Array, Array], by_item: tuple[Array, Array, Array], lists: Csr, rows: Array
) -> None:
    (items, weights, begins, begins_user), (item_bounds, positions, discounts) = events, by_item
    sums, listed = np.zeros(discounts.size, np.float32), np.empty(discounts.size + 1, np.int32)
    best = np.empty(LONGEST_LIST, np.int64)
    for item in rows:
        count, stride = 0, (item_bounds[item + 1] - item_bounds[item]) // MOST_EVENTS + 1
        for k in range(item_bounds[item], item_bounds[item + 1], stride):
            steps = 0
            for at in range(positions[k] + 1, min(positions[k] + 1 + EVENTS_AHEAD, items.size)):
                steps += begins[at]
                if steps > STEPS_AHEAD or begins_user[at]:
                    break
                if steps:
                    count = add_entry(sums, listed, count, items[at], stride * weights[at] / steps)
        sums[item] = 0
        first, last = lists.bounds[item], lists.bounds[item + 1]
        keep_best(sums, listed[:count], discounts, best, lists.indices[first:last], lists.weights[first:last])


def find_transitions(corpus: Corpus, threads: int, sources: Array | None = None) -> Csr:
    """For each item, or for the `sources` alone, what followed it."""
    pool, item_count = corpus.sequences.pool, len(corpus.items)
    bounds, found, begins = Steps.read(corpus.sequences, np.arange(len(corpus.users)), LONGEST)
    if not len(found):
        return Csr()
    items, weights = pool.items[found], np.exp2(-ages(pool.times[found]) / HALF_LIFE)
    weights /= weights.mean()
    begins_user = np.zeros(len(found) + 1, np.bool_)
    begins_user[bounds] = True
    events, counts = np.bincount(items, minlength=item_count), 1 + np.bincount(items, weights, item_count)
    sizes, item_bounds = np.minimum(2 * STEPS_AHEAD * events, LONGEST_LIST), bounds_of(events)
    if sources is not None:
        sizes *= np.bincount(sources, minlength=item_count) > 0
    by_item = (item_bounds, counting_sort(items, item_bounds), (counts**-TARGET_POWER).astype(np.float32))
    fill = partial(_fill, (items, weights, begins, begins_user), by_item)
    return build_lists(sizes, fill, (counts**-SOURCE_POWER).astype(np.float32), threads)


def _voters(context: Context) -> tuple[Array, Array]:
    items, back = context.steps()
    return items[-VOTERS:], FADING.take(back[-VOTERS:])


@dataclass
class TransitionTerm(Term):
    default_weight = TermWeight(long=0.5, short=1.0)
    needs_order = True

    lists: Csr = field(default_factory=Csr)

    @classmethod
    def build(cls, source: TermSource) -> Self:
        return cls(find_transitions(source.corpus, source.threads))

    def add(self, context: Context, weight: float) -> None:
        add_votes(context, self.lists, (*_voters(context), 1.0), LONGEST_LIST, weight)

    def sources(self, context: Context, row: int) -> Array:
        items, weights = _voters(context)
        return context.by_past_item(items, weights * votes_for(row, self.lists, items, LONGEST_LIST))
