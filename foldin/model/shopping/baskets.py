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
MOST_LINES = 5_000_000  # the latest that are read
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


def _positive_events(sequences: Sequences, users: Array, since: float = -np.inf) -> tuple[Array, Array]:
    """The positions of these users' positive events from a time on, and each one's user."""
    found, owners = sequences.positions_and_users(users)
    kept = (sequences.pool.weights[found] > 0) & (sequences.pool.times[found] >= since)
    return found[kept], owners[kept]


def _latest_events(sequences: Sequences) -> tuple[Array, Events]:
    """About MOST_LINES positive events after their users, by user and then by time."""
    since, total = -np.inf, int(sequences.lengths.sum())
    if total > MOST_LINES:
        times = np.sort(sequences.sample_times(lambda users: _positive_events(sequences, users)[0]))
        since = times[-MOST_LINES * SAMPLED_ROWS // total :].min(initial=np.inf)
    parts, room = [], 2 * MOST_LINES  # events that share a time may be far more than were wanted
    for block in sequences.blocks():
        found, owners = (column[:room] for column in _positive_events(sequences, block, since))
        parts.append((owners, *sequences.pool.take(found)))
        room -= len(found)
    users, *columns = map(np.concatenate, zip(*parts, strict=True))
    return users, Events(*columns)


def read_baskets(corpus: Corpus) -> Baskets:
    users, pool = _latest_events(corpus.sequences)
    positions, bought = np.arange(len(users)), np.flatnonzero(pool.actions == PURCHASE)
    opens = (np.diff(users, prepend=-1) != 0) | (np.diff(pool.times, prepend=0) > SESSION_GAP)
    orders = paired(users[bought], pool.orders[bought].view(np.uint32))
    by_order = np.argsort(orders, kind="stable")
    opens_order = np.diff(orders[by_order], prepend=-1) != 0
    needed = min(ENOUGH_LINES, np.count_nonzero(~opens) / SESSION_LINES_PER_ORDER_LINE)
    if by_orders := bool(len(bought) and np.count_nonzero(~opens_order) >= needed):
        users, positions, opens = users[bought[by_order]], bought[by_order], opens_order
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
