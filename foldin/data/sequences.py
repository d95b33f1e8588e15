"""Every user's interactions, one by one and in order of time."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import bare_helper, bare_kernel, kernel
from foldin.data.changes import NO_ORDER, NewInteractions
from foldin.data.segments import Segments
from foldin.schemas.weights import Action, action_of

# Kernels compare with plain integers.
OTHER, IMPRESSION, CART, PURCHASE, REMOVAL, RETURN = map(int, Action)
MIXER = 0x9E3779B97F4A7C15  # Knuth's multiplicative hash


class Events(NamedTuple):
    """Interactions as columns."""

    items: Array  # int32 rows
    weights: Array  # float32; never positive for a return or a removal
    times: Array  # float64 epoch seconds
    types: Array  # uint16 places in `Corpus.types`
    actions: Array  # uint8 values of `Action`
    quantities: Array  # float32 units, without a sign; 1 if none was sent
    orders: Array  # int32, equal for the lines of one order of one user; NO_ORDER outside an order

    @classmethod
    def blank(cls) -> "Events":
        dtypes = np.int32, np.float32, np.float64, np.uint16, np.uint8, np.float32, np.int32
        return cls(*(np.zeros(0, dtype) for dtype in dtypes))

    @classmethod
    def from_change(cls, change: NewInteractions, items: Array, types: Array) -> "Events":
        """`items` has each interaction's item row, and `types` the place of each of the change's types."""
        count, codes = len(change), change.type_codes
        events = cls(
            items,
            change.weights.astype(np.float32),
            change.times.astype(np.float64),
            types[codes],
            np.empty(count, np.uint8),
            np.ones(count, np.float32),
            np.zeros(count, np.int32),
        )
        actions = np.array([_actions(type) for type in change.types], np.uint8).reshape(-1, 3)[codes]
        _classify(events, events.times.view(np.uint64), actions, change.quantities, change.order_keys)
        return events

    def take(self, positions: Array | slice) -> "Events":
        return Events(*(column[positions] for column in self))


def match_events(users: Array, events: Events, wanted_users: Array, wanted: Events) -> Array:
    """Marks one equal event of the same user for each wanted one. Further equal events stay unmarked."""
    unmatched = Counter(zip(*(column.tolist() for column in (wanted_users, *wanted)), strict=True))
    marked = np.isin(events.times, wanted.times) & np.isin(events.items, wanted.items)
    suspects = np.flatnonzero(marked)
    columns = (column[suspects].tolist() for column in (users, *events))
    for at, event in zip(suspects.tolist(), zip(*columns, strict=True), strict=True):
        unmatched[event] -= 1
        marked[at] = unmatched[event] >= 0
    return marked


@lru_cache(1_024)
def _actions(type: str) -> tuple[int, int, int]:
    """The type's action on its own, with a quantity or an order id, and with a negative quantity."""
    return int(action_of(type)), int(action_of(type, ordered=True)), int(action_of(type, negative=True))


@bare_kernel
def _classify(events: Events, time_bits: Array, actions: Array, quantities: Array, order_keys: Array) -> None:
    """Fill in the events' actions, quantities and orders. `actions` has the `_actions` of each one's type."""
    for at in range(time_bits.size):
        action = actions[at, 0]
        if order_keys.size and order_keys[at] != NO_ORDER:
            action, events.orders[at] = actions[at, 1], order_keys[at] | 1
        if quantities.size and not np.isnan(quantities[at]):
            action, events.quantities[at] = actions[at, 2 if quantities[at] < 0 else 1], abs(quantities[at])
        events.actions[at] = action
        if action >= REMOVAL:
            events.weights[at] = min(events.weights[at], 0)
        elif action == IMPRESSION and events.weights[at] != 0:
            events.actions[at] = OTHER
        elif action == PURCHASE and events.orders[at] == NO_ORDER:
            # Purchases with one timestamp are an order. Its number is even, and that of an order id is odd.
            events.orders[at] = 2 + 2 * np.int64(time_bits[at] * np.uint64(MIXER) >> np.uint64(35))


@bare_helper
def _precedence(events: Events, at: int) -> float:
    """Orders events that share a time: impressions, others by weight, what takes back, and last dislikes.

    The table does not keep the order of arrival, so nothing that is derived from a tie may depend on it.
    """
    if events.weights[at] < 0:
        return 2e30
    if events.actions[at] >= REMOVAL:
        return 1e30
    return -1.0 if events.actions[at] == IMPRESSION else float(events.weights[at])


@bare_helper
def _sort_key(events: Events, at: int) -> tuple[float, float, float]:
    return events.times[at], _precedence(events, at), events.quantities[at]


@bare_helper
def _is_later(events: Events, at: int, other: int) -> bool:
    """Equal events keep their places."""
    if events.times[at] != events.times[other]:
        return bool(events.times[at] > events.times[other])
    key, other_key = _sort_key(events, at), _sort_key(events, other)
    return key > other_key or (key == other_key and at > other)


@bare_kernel
def _sort_runs(events: Events, order: Array, bounds: Array) -> None:
    """Sort each run of the positions in `order`. Shellsort suits runs that are short or nearly sorted."""
    for run in range(bounds.size - 1):
        first, stop, gap = bounds[run], bounds[run + 1], 1
        while 9 * gap < stop - first:
            gap = 3 * gap + 1
        while gap:
            for at in range(first + gap, stop):
                moving, to = order[at], at
                while to >= first + gap and _is_later(events, order[to - gap], moving):
                    order[to] = order[to - gap]
                    to -= gap
                order[to] = moving
            gap //= 3


@bare_helper
def _copy(source: Events, at: int, target: Events, to: int) -> None:
    target.items[to] = source.items[at]
    target.weights[to] = source.weights[at]
    target.times[to] = source.times[at]
    target.types[to] = source.types[at]
    target.actions[to] = source.actions[at]
    target.quantities[to] = source.quantities[at]
    target.orders[to] = source.orders[at]


class Added(NamedTuple):
    """Where new events went. Those of `users[k]` are at `positions[bounds[k]:bounds[k + 1]]`, rising."""

    users: Array
    bounds: Array
    positions: Array

    @property
    def counts(self) -> Array:
        counts: Array = self.bounds[1:] - self.bounds[:-1]
        return counts


@bare_kernel
def _insert(
    pool: Events, starts: Array, stops: Array, targets: Array, new: Events, order: Array, added: Added
) -> None:
    """Merge `new[order]` into each user's sequence from its end, and fill in `added.positions`."""
    for k in range(added.users.size):
        user, first, last = added.users[k], added.bounds[k], added.bounds[k + 1]
        start, old = starts[user], stops[user]
        to = targets[k] + old - start + last - first
        starts[user], stops[user] = targets[k], to
        for at in range(last - 1, first - 1, -1):
            while old > start and _sort_key(pool, old - 1) > _sort_key(new, order[at]):
                old, to = old - 1, to - 1
                _copy(pool, old, pool, to)
            to -= 1
            _copy(new, order[at], pool, to)
            added.positions[at] = to
        if targets[k] != start:
            for at in range(old - start):
                _copy(pool, start + at, pool, targets[k] + at)


@kernel
def _run_bounds(values: Array) -> Array:
    """Where each run of equal values starts, followed by the end."""
    bounds, count = np.empty(values.size + 1, np.int64), 0
    for at in range(values.size + 1):
        if at in (0, values.size) or values[at] != values[at - 1]:
            bounds[count] = at
            count += 1
    return bounds[:count]


def _by_user(users: Array) -> Added:
    """For sorted users, with the positions still to be filled in."""
    bounds = _run_bounds(users)
    return Added(users[bounds[:-1]].astype(np.int32), bounds, np.empty(len(users), np.int64))


@dataclass
class Sequences(Segments):
    """Each user's events, oldest first. Events that share a time have no order of their own."""

    pool: Events = field(default_factory=Events.blank)

    def of(self, user: int) -> Events:
        return self.pool.take(slice(self.starts[user], self.stops[user]))

    def newest_time(self) -> float:
        return float(self.last_times().max(initial=-np.inf))

    def add(self, users: Array, new: Events) -> Added:
        """Take in events in any order. One costs as many steps as its user has later events."""
        order = np.argsort(users, kind="stable")
        added = _by_user(users[order])
        _sort_runs(new, order, added.bounds)
        targets = self._reserve(added.users, added.counts)
        _insert(self.pool, self.starts, self.stops, targets, new, order, added)
        return added

    def remove(self, users: Array) -> tuple[Array, Events]:
        """Empty the sequences of distinct users, and return the events that they held with their users."""
        positions, owners = self.positions_and_users(users)
        self.clear(users)
        return owners, self.pool.take(positions)

    def only(self, kept: Array) -> tuple["Sequences", Added]:
        """A compact copy with the events that the mask `kept` marks in the pool, all of them as added."""
        positions, owners = self.positions_and_users(np.arange(len(self), dtype=np.int32))
        chosen = kept[positions]
        positions, owners = positions[chosen], owners[chosen]
        copy = Sequences()
        copy.pack(np.bincount(owners, minlength=len(self)), self.pool.take(positions))
        return copy, _by_user(owners)._replace(positions=np.arange(len(positions)))
