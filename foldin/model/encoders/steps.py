"""Users' liked events in order, as steps. Events that share a time or an order are one step."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import bare_helper, bare_kernel, kernel
from foldin.data.changes import NO_ORDER
from foldin.data.sequences import Sequences
from foldin.model.encoders.users import LOOK_BACK

LATEST_STEPS = 64  # how many of the latest events a query reads in order
SESSION_SECONDS = 1_800.0
LONGEST_SESSION = 64  # more events than this in half an hour are an import, and not a visit
SESSION_ITEMS = 16

Columns = tuple[Array, Array, Array, Array]


def columns_of(sequences: Sequences) -> Columns:
    pool = sequences.pool
    return pool.items, pool.weights, pool.times, pool.orders


@bare_helper
def _read_back(
    events: Columns, start: int, stop: int, found: Array, begins: Array, first: int, end: int
) -> int:
    """Fill `found[first:end]` from its end with the latest liked events. Returns where they start.

    `begins` marks each step's first event. An item that comes twice in a row is read once.
    """
    (items, weights, times, orders), to = events, end
    for at in range(stop - 1, max(start, stop - LOOK_BACK) - 1, -1):
        if to == first:
            break
        if weights[at] > 0 and (to == end or items[at] != items[found[to]]):
            if to < end:
                same_order = orders[at] != NO_ORDER and orders[at] == orders[found[to]]
                begins[to] = times[at] != times[found[to]] and not same_order
            to -= 1
            found[to], begins[to] = at, True
    return to


@bare_kernel
def _read_users(events: Columns, starts: Array, stops: Array, longest: Array, steps: "Steps") -> None:
    bounds, found, begins = steps
    for user in range(starts.size - 1, -1, -1):
        end = bounds[user + 1]
        bounds[user] = _read_back(events, starts[user], stops[user], found, begins, end - longest[user], end)


class Steps(NamedTuple):
    """The k-th user's events are at `positions[bounds[k]:bounds[k + 1]]` in the pool of sequences."""

    bounds: Array
    positions: Array
    begins: Array  # whether the event is the first of its step

    @classmethod
    def read(cls, sequences: Sequences, users: Array, longest: Array | int) -> "Steps":
        starts, stops = sequences.starts[users], sequences.stops[users]
        lengths = np.minimum(stops - starts, longest)
        size = int(lengths.sum())
        steps = cls(np.full(len(users) + 1, size), np.empty(size, np.int64), np.empty(size, np.bool_))
        _read_users(columns_of(sequences), starts, stops, lengths, steps)
        first = steps.bounds[0]
        return cls(steps.bounds - first, steps.positions[first:], steps.begins[first:])


@kernel
def latest_steps(events: Columns, start: int, stop: int, session: Array) -> tuple[Array, Array]:
    """A user's latest items and then the session's, and how many steps before the last each one is."""
    found, begins = np.empty(LATEST_STEPS, np.int64), np.ones(LATEST_STEPS, np.bool_)
    end = max(LATEST_STEPS - session.size, 0)
    first = _read_back(events, start, stop, found, begins, 0, end)
    items, back = np.empty(LATEST_STEPS, np.int32), np.empty(LATEST_STEPS, np.int64)
    to, steps = LATEST_STEPS, 0
    for at in range(LATEST_STEPS - 1, first - 1, -1):
        item = events[0][found[at]] if at < end else session[session.size - LATEST_STEPS + at]
        if to == LATEST_STEPS or item != items[to]:
            to -= 1
            items[to], back[to] = item, steps
            steps += begins[at]
    return items[to:], back[to:]


@kernel
def current_session(events: Columns, start: int, stop: int) -> Array:
    """The latest items that a user liked in their last half hour of activity, after their last order.

    The result is empty if they liked nothing before that, or if there are more than LONGEST_SESSION.
    """
    items, weights, times, orders = events
    found, count, last = np.empty(LONGEST_SESSION, np.int32), 0, -np.inf
    for at in range(stop - 1, max(start, stop - LOOK_BACK) - 1, -1):
        if weights[at] > 0:
            last = max(last, times[at])
            if orders[at] != NO_ORDER or times[at] < last - SESSION_SECONDS:
                return found[found.size - min(count, SESSION_ITEMS) :]
            if count == found.size:
                break
            count += 1
            found[found.size - count] = items[at]
    return found[:0]
