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
VOTE_COLUMNS = 4
CHANCE, SUPPORT, AGREEMENT, FEATURE_CHANCE = range(VOTE_COLUMNS)
WEIGHT_PRIOR = 0.5  # added to the weight of a source's baskets, so that a single basket proves little
VOTING_FEATURES = 5  # of each cart item's leading ones
NEW_BASKETS = 48  # the most that one query looks up among those that are newer than the snapshot
NEARBY_EVENTS = 1_000  # the most that are read on each side of a new line, since impressions have no limit
# The columns of `Scratch.baskets`. There is room for an order's items on each side of its new line.
USER, SIZE, FIRST_ITEM = range(3)
BASKET_COLUMNS = FIRST_ITEM + 2 * LONGEST_ORDER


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
    baskets: Array  # the new baskets that were looked up
    best: Array  # a heap of the items with the most votes
    steps: Array  # what one visit adds to the tallies of each of its items
    totals: Array


@bare_helper
def is_line(tables: Tables, at: int) -> bool:
    """Whether the event at this position puts an item in a basket."""
    events = tables.events
    return bool(events.weights[at] > 0 and (not tables.by_orders or events.actions[at] == PURCHASE))


@bare_helper
def _gather(tables: Tables, slots: Array, line: int, start: int, stop: int, step: int, basket: Array) -> None:
    """Add the items of a new line's basket that lie in one direction. An inverted slot marks each one."""
    events, time, order = tables.events, tables.new_lines.times[line], tables.new_lines.orders[line]
    reach = LONGEST_ORDER if tables.by_orders else LONGEST_SESSION // 2
    for at in range(start, stop, step):
        if not reach or abs(events.times[at] - time) > SESSION_GAP:
            break
        if is_line(tables, at) and (not tables.by_orders or events.orders[at] == order):
            item, time, reach = events.items[at], events.times[at], reach - 1
            if slots[item] >= 0:
                slots[item], basket[FIRST_ITEM + basket[SIZE]] = ~slots[item], item
                basket[SIZE] += 1


@bare_helper
def _find_basket(tables: Tables, slots: Array, line: int, basket: Array) -> None:
    """Write the user and the distinct items of a new line's basket. That of an erased line is empty."""
    times, time = tables.events.times, tables.new_lines.times[line]
    user = tables.owners[tables.new_lines.users[line]]
    first, last = tables.starts[user], tables.stops[user]
    start, stop = first, last
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if times[middle] < time else (start, middle)
    basket[USER], basket[SIZE] = user, 0
    if start < last and times[start] == time:
        _gather(tables, slots, line, start, min(last, start + NEARBY_EVENTS), 1, basket)
        _gather(tables, slots, line, start - 1, max(first, start - NEARBY_EVENTS) - 1, -1, basket)
        for at in range(FIRST_ITEM, FIRST_ITEM + basket[SIZE]):
            slots[basket[at]] = ~slots[basket[at]]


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
            _find_basket(tables, scratch.slots, line, baskets[found])
            counted = False  # only each user's latest basket votes
            for k in range(found):
                counted |= baskets[k, USER] == baskets[found, USER]
            if baskets[found, SIZE] > 1 and not counted:
                total += baskets[found, SIZE] ** -SIZE_POWER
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
        weight = baskets[k, SIZE] ** -SIZE_POWER
        for at in range(FIRST_ITEM, FIRST_ITEM + baskets[k, SIZE]):
            count = _vote(scratch, count, baskets[k, at], CHANCE, chance * weight)
            scratch.votes[baskets[k, at], SUPPORT] += support * weight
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
