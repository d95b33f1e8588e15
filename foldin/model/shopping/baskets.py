"""Baskets: a shop's orders, or its users' sessions if it has next to no orders of several items."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array, spans
from foldin.arrays.csr import Csr, bounds_of, paired
from foldin.arrays.jit import kernel
from foldin.data.corpus import Corpus
from foldin.data.sequences import PURCHASE, Events

SESSION_GAP = 1_800  # seconds without an event that end a session
# Longer baskets are cut into pieces, because the work of counting pairs grows with the square of the size.
LONGEST_ORDER, LONGEST_SESSION = 200, 24
MOST_LINES = 5_000_000  # the latest that are read
SAMPLED_EVENTS = 100_000  # that place the time from which lines are read
# Orders are used once they have this many lines beyond their first, or one for each 50 in sessions.
ENOUGH_LINES, SESSION_LINES_PER_ORDER_LINE = 2_000, 50


class Baskets(NamedTuple):
    """Oldest first. A line is one item in one basket."""

    lines: Csr  # by basket, its distinct items
    users: Array
    times: Array  # of each basket's first event
    by_orders: bool

    def first(self, count: int) -> "Baskets":
        bounds = self.lines.bounds[: count + 1]
        lines = Csr(bounds, self.lines.indices[: bounds[-1]])
        return Baskets(lines, self.users[:count], self.times[:count], self.by_orders)


@kernel
def _positive_events(events: Events, starts: Array, stops: Array, since: float, found: Array) -> int:
    """List the users and the positions of positive events in `found`, as far as it has room."""
    count = 0
    for user in range(starts.size):
        for at in range(starts[user], stops[user]):
            if events.weights[at] > 0 and events.times[at] >= since and count < found.shape[1]:
                found[0, count], found[1, count] = user, at
                count += 1
    return count


@kernel
def _flag_first_lines(bounds: Array, items: Array, last_baskets: Array, flags: Array) -> None:
    for basket in range(bounds.size - 1):
        for at in range(bounds[basket], bounds[basket + 1]):
            flags[at] = last_baskets[items[at]] != basket
            last_baskets[items[at]] = basket


def _latest_events(corpus: Corpus) -> tuple[Array, Array]:
    """The users and the positions of about MOST_LINES positive events, by user and then by time."""
    sequences, since = corpus.sequences, -np.inf
    pool = sequences.pool
    if len(pool.times) > MOST_LINES:
        step = len(pool.times) // SAMPLED_EVENTS
        times = np.sort(pool.times[::step][pool.weights[::step] > 0])
        since = times[-MOST_LINES // step :].min(initial=np.inf)
    found = np.empty((2, min(len(pool.times), 2 * MOST_LINES)), np.int64)
    users, positions = found[:, : _positive_events(pool, sequences.starts, sequences.stops, since, found)]
    return users, positions


def read_baskets(corpus: Corpus) -> Baskets:
    pool, (users, positions) = corpus.sequences.pool, _latest_events(corpus)
    opens = (np.diff(users, prepend=-1) != 0) | (np.diff(pool.times[positions], prepend=0) > SESSION_GAP)
    bought = np.flatnonzero(pool.actions[positions] == PURCHASE)
    orders = paired(users[bought], pool.orders[positions[bought]].view(np.uint32))
    by_order = np.argsort(orders, kind="stable")
    opens_order = np.diff(orders[by_order], prepend=-1) != 0
    needed = min(ENOUGH_LINES, np.count_nonzero(~opens) / SESSION_LINES_PER_ORDER_LINE)
    if by_orders := bool(len(bought) and np.count_nonzero(~opens_order) >= needed):
        users, positions, opens = users[bought[by_order]], positions[bought[by_order]], opens_order
    places = np.arange(len(opens))
    places -= np.maximum.accumulate(places * opens)
    starts = np.flatnonzero(places % (LONGEST_ORDER if by_orders else LONGEST_SESSION) == 0)
    stops = np.append(starts, len(opens))[1:]
    by_time = np.argsort(pool.times[positions[starts]], kind="stable")
    starts, stops = starts[by_time], stops[by_time]
    items, bounds = pool.items[positions[spans(starts, stops)]], bounds_of(stops - starts)
    first = np.empty(len(items), np.bool_)
    _flag_first_lines(bounds, items, np.full(len(corpus.items), -1), first)
    lines = Csr(bounds_of(first)[bounds], items[first])
    return Baskets(lines, users[starts].astype(np.int32), pool.times[positions[starts]], by_orders)
