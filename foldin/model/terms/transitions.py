"""Votes of the latest few items for the items that tend to follow them (sequential rules)."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from foldin.arrays import NO_ROWS, Array, append_rows
from foldin.arrays.csr import NO_WEIGHTS, Csr
from foldin.arrays.jit import kernel
from foldin.data.corpus import Corpus
from foldin.model.config import TermWeight
from foldin.model.context import Context, add_entry
from foldin.model.encoders.steps import LATEST_STEPS, Steps
from foldin.model.events import LONGEST, Clock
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
    events: tuple[Array, Array, Array, Array],
    discounts: Array,
    by_item: tuple[Array, Array],
    lists: Csr,
    rows: Array,
) -> None:
    (items, weights, begins, begins_user), (item_bounds, positions) = events, by_item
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
    sequences, item_count = corpus.sequences, len(corpus.items)
    clock = Clock.of(sequences.sample_times(lambda users: Steps.read(sequences, users, LONGEST).positions))
    columns: Any = NO_ROWS, NO_WEIGHTS, np.zeros(0, np.bool_), np.zeros(0, np.bool_)
    event_counts, totals = np.zeros(item_count, np.int64), np.zeros(item_count)
    for users in sequences.blocks():
        bounds, found, begins = Steps.read(sequences, users, LONGEST)
        items = sequences.pool.items[found]
        weights = np.exp2(-clock.ages(sequences.pool.times[found]) / HALF_LIFE)
        begins_user = np.zeros(len(found) + 1, np.bool_)
        begins_user[bounds] = True
        columns = tuple(map(append_rows, columns, (items, weights, begins, begins_user[:-1])))
        np.add.at(event_counts, items, 1)
        np.add.at(totals, items, weights.astype(np.float64))
    if not len(items := columns[0]):
        return Csr()
    counts = 1 + (totals * len(items) / totals.sum()).astype(np.float32)
    sizes = np.minimum(2 * STEPS_AHEAD * event_counts, LONGEST_LIST)
    if sources is not None:
        sizes *= np.bincount(sources, minlength=item_count) > 0
    fill = partial(_fill, columns, counts**-TARGET_POWER)
    return build_lists(items, event_counts, sizes, fill, counts**-SOURCE_POWER, threads)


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
