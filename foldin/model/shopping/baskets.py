"""Baskets: a shop's orders, or its users' sessions if it has next to no orders of several items."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array, spans
from foldin.arrays.csr import Csr, bounds_of, paired
from foldin.arrays.jit import kernel
from foldin.data.corpus import Corpus
from foldin.data.segments import SAMPLED_ROWS
from foldin.data.sequences import PURCHASE, Events, Sequences

SESSION_GAP = 1_800  # seconds without an event that end a session
# Longer baskets are cut into pieces, because the work of counting pairs grows with the square of the size.
LONGEST_ORDER, LONGEST_SESSION = 200, 24
MOST_LINES = 5_000_000  # the latest that are read, of orders or else of sessions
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
def _flag_first_lines(bounds: Array, items: Array, last_baskets: Array, flags: Array) -> None:
    for basket in range(bounds.size - 1):
        for at in range(bounds[basket], bounds[basket + 1]):
            flags[at] = last_baskets[items[at]] != basket
            last_baskets[items[at]] = basket


def _lines(
    sequences: Sequences, users: Array, by_orders: bool, since: float = -np.inf
) -> tuple[Array, Array]:
    """The positions of these users' lines from a time on, and each one's user."""
    pool, (found, owners) = sequences.pool, sequences.positions_and_users(users)
    if by_orders:
        bought = pool.actions[found] == PURCHASE
        found, owners = found[bought], owners[bought]
    kept = (pool.weights[found] > 0) & (pool.times[found] >= since)
    return found[kept], owners[kept]


def _latest_lines(sequences: Sequences, by_orders: bool) -> tuple[Array, Events]:
    """About MOST_LINES lines after their users, by user and then by time."""
    since, total = -np.inf, int(sequences.lengths.sum())
    if total > MOST_LINES:
        times = np.sort(sequences.sample_times(lambda users: _lines(sequences, users, by_orders)[0]))
        if len(older := times[: -MOST_LINES * SAMPLED_ROWS // total]):
            since = times[len(older)]
    parts, room = [], 2 * MOST_LINES  # events that share a time may be far more than were wanted
    for block in sequences.blocks():
        found, owners = (column[:room] for column in _lines(sequences, block, by_orders, since))
        parts.append((owners, *sequences.pool.take(found)))
        room -= len(found)
    users, *columns = map(np.concatenate, zip(*parts, strict=True))
    return users, Events(*columns)


class _Lines(NamedTuple):
    """The lines of one basket after another."""

    users: Array
    items: Array
    times: Array
    opens: Array  # whether each is the first of its basket

    @property
    def joining(self) -> int:
        return int(np.count_nonzero(~self.opens))


def _orders(sequences: Sequences) -> _Lines:
    users, pool = _latest_lines(sequences, True)
    orders = paired(users, pool.orders.view(np.uint32))
    by_order = np.argsort(orders, kind="stable")
    opens = np.diff(orders[by_order], prepend=-1) != 0
    return _Lines(users[by_order], pool.items[by_order], pool.times[by_order], opens)


def _sessions(sequences: Sequences) -> _Lines:
    users, pool = _latest_lines(sequences, False)
    opens = (np.diff(users, prepend=-1) != 0) | (np.diff(pool.times, prepend=0) > SESSION_GAP)
    return _Lines(users, pool.items, pool.times, opens)


def _chosen_lines(sequences: Sequences) -> tuple[_Lines, bool]:
    """The lines, and whether they are of orders. Orders are read by themselves, so views take no room."""
    orders = _orders(sequences)
    if orders.joining < ENOUGH_LINES:
        sessions = _sessions(sequences)
        if not len(orders.items) or orders.joining * SESSION_LINES_PER_ORDER_LINE < sessions.joining:
            return sessions, False
    return orders, True


def read_baskets(corpus: Corpus) -> Baskets:
    (users, items, times, opens), by_orders = _chosen_lines(corpus.sequences)
    places = np.arange(len(opens))
    places -= np.maximum.accumulate(places * opens)
    starts = np.flatnonzero(places % (LONGEST_ORDER if by_orders else LONGEST_SESSION) == 0)
    stops = np.append(starts, len(opens))[1:]
    by_time = np.argsort(times[starts], kind="stable")
    starts, stops = starts[by_time], stops[by_time]
    items, bounds = items[spans(starts, stops)], bounds_of(stops - starts)
    first = np.empty(len(items), np.bool_)
    _flag_first_lines(bounds, items, np.full(len(corpus.items), -1), first)
    lines = Csr(bounds_of(first)[bounds], items[first])
    return Baskets(lines, users[starts].astype(np.int32), times[starts], by_orders)
