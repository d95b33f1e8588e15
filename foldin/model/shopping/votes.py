"""The votes of a cart's items and their features for other items. These helpers fill a thread's scratch."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.csr import Csr
from foldin.arrays.jit import bare_helper
from foldin.arrays.keytable import MISSING
from foldin.data.sequences import PURCHASE, Events
from foldin.model.shopping.baskets import LONGEST_ORDER, LONGEST_SESSION, SESSION_GAP
from foldin.model.shopping.counts import FEATURE_WEIGHT, IDF, INVERSE_LENGTH, SIZE_POWER, NewLines

# The columns of `Scratch.votes`. CHANCE estimates the chance that an item is in a basket with one of the
# cart's. SUPPORT gives more say to cart items with many baskets. FEATURE_CHANCE is CHANCE by features.
# AGREEMENT sums the roots of the listed chances, so it is high if several of the cart's items vote.
CHANCE, SUPPORT, AGREEMENT, FEATURE_CHANCE = range(4)
WEIGHT_PRIOR = 0.5  # added to the weight of a source's baskets, so that a single basket proves little
VOTING_FEATURES = 5  # of each cart item's leading ones
NEW_BASKETS = 48  # the most that one query looks up among those that are newer than the snapshot


class Tables(NamedTuple):
    """`BasketCounts` and the users' events, as kernels take them."""

    by_orders: bool
    items: Array
    features: Array
    leading: Array
    item_companions: Csr
    item_weights: Array
    feature_companions: Csr
    complements: Csr
    postings: Csr
    new_lines: NewLines
    growth: Array
    events: Events
    starts: Array
    stops: Array
    owners: Array


class Scratch(NamedTuple):
    """One thread's work space. `votes`, `slots` and `profiles` are all zero between queries."""

    votes: Array  # by item
    voted: Array  # the items that have votes
    slots: Array  # by item, one more than its position among the rows that are being scored
    profiles: Array  # by feature
    baskets: Array  # the span of events, order, size and user of each new basket that was looked up
    best: Array  # a heap of the items with the most votes
    steps: Array  # what one visit adds to the tallies of each of its items
    totals: Array


@bare_helper
def is_line(tables: Tables, at: int) -> bool:
    """Whether the event at this position puts an item in a basket."""
    events = tables.events
    return bool(events.weights[at] > 0 and (not tables.by_orders or events.actions[at] == PURCHASE))


@bare_helper
def _is_in_order(tables: Tables, at: int, order: int) -> bool:
    return is_line(tables, at) and (not tables.by_orders or tables.events.orders[at] == order)


@bare_helper
def _find_basket(tables: Tables, line: int, found: Array) -> None:
    """Write the span of events around a new line, its order, size and user. An erased line has size 0."""
    times, time, order = tables.events.times, tables.new_lines.times[line], tables.new_lines.orders[line]
    user = tables.owners[tables.new_lines.users[line]]
    first, last = tables.starts[user], tables.stops[user]
    start, stop = first, last
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if times[middle] < time else (start, middle)
    reach, size = LONGEST_ORDER if tables.by_orders else LONGEST_SESSION // 2, 0
    if start < last and times[start] == time:
        middle, stop = start, start + 1
        while start > max(first, middle - reach) and times[start] - times[start - 1] <= SESSION_GAP:
            start -= 1
        while stop < min(last, middle + reach) and times[stop] - times[stop - 1] <= SESSION_GAP:
            stop += 1
        for at in range(start, stop):
            size += _is_in_order(tables, at, order)
    found[0], found[1], found[2], found[3], found[4] = start, stop, order, size, user


@bare_helper
def _vote(scratch: Scratch, count: int, item: int, column: int, amount: float) -> int:
    """Add a positive amount, and return how many items now have votes."""
    votes, row = scratch.votes, np.uint32(item)
    scratch.voted[np.uint64(count)] = item
    count += int(votes[row, CHANCE] + votes[row, FEATURE_CHANCE] == 0)
    votes[row, column] += amount
    return count


@bare_helper
def add_item_votes(tables: Tables, scratch: Scratch, count: int, source: int, cart_size: int) -> int:
    """Votes from the source's own list and from its baskets since. Returns how many items have votes."""
    lists, baskets, line = tables.item_companions, scratch.baskets, tables.new_lines.latest[source]
    listed = source < tables.item_weights.size
    total, found = tables.item_weights[source] if listed else 0.0, 0
    for _ in range(NEW_BASKETS // cart_size):
        if line != MISSING:
            _find_basket(tables, line, baskets[found])
            counted = False  # only each user's latest basket votes
            for k in range(found):
                counted |= baskets[k, 4] == baskets[found, 4]
            if baskets[found, 3] > 1 and not counted:
                total += baskets[found, 3] ** -SIZE_POWER
                found += 1
            line = tables.new_lines.previous[line]
    chance = 1 / (total + WEIGHT_PRIOR) / cart_size
    support = 1 / np.sqrt(total + WEIGHT_PRIOR) / cart_size
    if listed:
        for at in range(lists.bounds[source], lists.bounds[source + 1]):
            count = _vote(scratch, count, lists.indices[at], CHANCE, chance * lists.weights[at])
            scratch.votes[lists.indices[at], SUPPORT] += support * lists.weights[at]
            scratch.votes[lists.indices[at], AGREEMENT] += np.sqrt(chance * lists.weights[at] / cart_size)
    for k in range(found):
        weight = baskets[k, 3] ** -SIZE_POWER
        for at in range(baskets[k, 0], baskets[k, 1]):
            if _is_in_order(tables, at, baskets[k, 2]):
                count = _vote(scratch, count, tables.events.items[at], CHANCE, chance * weight)
                scratch.votes[tables.events.items[at], SUPPORT] += support * weight
    return count


@bare_helper
def add_feature_votes(tables: Tables, scratch: Scratch, count: int, source: int, cart_size: int) -> int:
    """Votes from the lists of the source's features, which is all that a new item has."""
    lists = tables.feature_companions
    for place in range(VOTING_FEATURES):
        feature = tables.leading[source, place]
        if 0 <= feature < lists.bounds.size - 1:
            share = (tables.features[feature, IDF] * tables.items[source, INVERSE_LENGTH]) ** 2
            chance = share / (tables.features[feature, FEATURE_WEIGHT] + WEIGHT_PRIOR) / cart_size
            for at in range(lists.bounds[feature], lists.bounds[feature + 1]):
                count = _vote(scratch, count, lists.indices[at], FEATURE_CHANCE, chance * lists.weights[at])
    return count
