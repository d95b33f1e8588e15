"""Every user's distinct items: what the user's events on each of them add up to.

An item's weight is found by reading those events from the latest to the earliest:

- The latest event with a weight decides the sign. Weights add up until one of the other sign is met.
- A return cancels as many units of the purchases before it, the latest first, and with them that share of
  their weight. A removal from the cart does the same to additions. Units that are left over cancel nothing.

New events are read in the same way, but only as far back as they can change anything.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from foldin.arrays import Array, empty, grow_to
from foldin.arrays.jit import bare_helper, bare_kernel
from foldin.data.segments import Segments
from foldin.data.sequences import CART, PURCHASE, REMOVAL, RETURN, Added, Events, Sequences
from foldin.schemas.weights import IMPRESSION_TYPES

HEAVIEST = 1e9  # keeps a sum of repeats finite
ROUNDING = 1e-3  # what is left of a weight after returns counts as nothing if it is less than this
# Type k has bit k of `HistoryEntries.types`. The impressions come first, then events with no type.
FIRST_TYPES = [*IMPRESSION_TYPES, ""]
SEEN = 1 << len(IMPRESSION_TYPES)  # `types` is at least this once there was more than an impression
SHARED_BIT = 31  # stands for all further types
NOWHERE = -1


class HistoryEntries(NamedTuple):
    """What users did with items, as columns. In a history, each item appears once."""

    items: Array  # int32 rows
    weights: Array  # float32: below 0 for a dislike, and 0 for an item that was only seen, or taken back
    times: Array  # float64 epoch seconds of the latest event with a weight; of any event, if `weights` is 0
    types: Array  # uint32, one bit for each type that occurred

    @classmethod
    def blank(cls) -> "HistoryEntries":
        return cls(*(np.zeros(0, dtype) for dtype in (np.int32, np.float32, np.float64, np.uint32)))

    def take(self, positions: Array | slice) -> "HistoryEntries":
        return HistoryEntries(*(column[positions] for column in self))


# What has been read so far of one user's events on one item. Each pair of numbers is kept twice: first
# over all the events that were read, then over the old ones alone. The difference is what the new ones do.
TALLY = np.dtype(
    [
        ("item", np.int32),
        ("sign", np.int8),  # of the latest weight, or 0 before one is met
        ("complete", np.bool_),  # the other sign was met, so earlier events do not count
        ("reduced", np.bool_),  # a return or removal was met
        ("entry", np.int64),  # the item's place in the history, or NOWHERE
        ("latest", np.int64),  # the places of the latest event, and of the latest with a weight
        ("latest_weighted", np.int64),
        ("types", np.uint64),
        ("weight", np.float64),  # the entry's: as it was, until `_settle` replaces it
        ("sums", np.float64, 2),
        ("removed", np.float64, 2),  # units that have not yet met the additions that they cancel
        ("returned", np.float64, 2),
    ],
    align=True,
)
Tally = Any  # one record of TALLY


@bare_helper
def _begin(tally: Tally, item: int) -> None:
    tally.item, tally.sign, tally.complete, tally.reduced = item, 0, False, False
    tally.entry = tally.latest = tally.latest_weighted = NOWHERE
    tally.types, tally.weight = 0, 0.0
    for view in range(2):
        tally.sums[view] = tally.removed[view] = tally.returned[view] = 0.0


@bare_helper
def _uncancelled(waiting: Array, view: int, units: float) -> float:
    """Cancel an event's units against those that are waiting, and return the share of them that is left."""
    cancelled = min(waiting[view], units)
    waiting[view] -= cancelled
    return 1.0 - cancelled / units if cancelled else 1.0


@bare_helper
def _read(tally: Tally, events: Events, at: int, is_new: bool) -> None:
    """Take in the event before those that were read already."""
    weight, action, units = float(events.weights[at]), events.actions[at], float(events.quantities[at])
    tally.types |= np.uint64(1) << np.uint64(min(events.types[at], SHARED_BIT))
    if tally.latest == NOWHERE:
        tally.latest = at
    if weight != 0:
        tally.types |= np.uint64(SEEN)
        if tally.sign == 0:
            tally.sign, tally.latest_weighted = 1 if weight > 0 else -1, at
    tally.complete |= weight * tally.sign < 0
    if tally.complete:
        return
    for view in range(1 if is_new else 2):
        if weight >= 0 and action == REMOVAL:
            tally.removed[view] += units
            tally.reduced = True
        elif weight >= 0 and action == RETURN:
            tally.returned[view] += units
            tally.reduced = True
        elif weight >= 0 and action == CART:
            tally.sums[view] += weight * _uncancelled(tally.removed, view, units)
        elif weight >= 0 and action == PURCHASE:
            tally.sums[view] += weight * _uncancelled(tally.returned, view, units)
        else:
            tally.sums[view] += weight


@bare_helper
def _reaches_further(tally: Tally) -> bool:
    """Whether the new events change how much of the earlier ones is cancelled."""
    if tally.complete or tally.sign < 0:
        return False
    removed, returned = tally.removed[0] - tally.removed[1], tally.returned[0] - tally.returned[1]
    return bool(min(removed, returned) < 0 or (max(removed, returned) > 0 and tally.weight > 0))


@bare_helper
def _read_back(events: Events, start: int, stop: int, new: Array, slots: Array, tallies: Array) -> int:
    """Tally one user's events, of which those at `new` are new. Returns the earliest place that was read."""
    at, unread, reaching = stop, new.size, 0
    while at > start and (unread or reaching):
        at -= 1
        slot = slots[np.uint32(events.items[at])]
        if slot:
            tally = tallies[slot - 1]
            is_new = unread > 0 and new[unread - 1] == at
            unread -= is_new
            reaching -= _reaches_further(tally)
            _read(tally, events, at, is_new)
            reaching += _reaches_further(tally)
    return at


@bare_helper
def _settle(tally: Tally, read_all: bool) -> None:
    """Work out the entry's weight, and leave in `latest` the event that gives its time, or NOWHERE."""
    weight = tally.sums[0]
    if not (read_all or tally.complete or tally.weight * tally.sign < 0):
        weight += tally.weight - tally.sums[1]
    if tally.reduced and tally.sign > 0 and weight < ROUNDING:
        weight = 0.0
    tally.weight = max(-HEAVIEST, min(HEAVIEST, weight))
    if weight != 0:
        tally.latest = tally.latest_weighted


@bare_helper
def _copy(source: HistoryEntries, at: int, target: HistoryEntries, to: int) -> None:
    target.items[to] = source.items[at]
    target.weights[to] = source.weights[at]
    target.times[to] = source.times[at]
    target.types[to] = source.types[at]


@bare_helper
def _find_entries(
    pool: HistoryEntries, start: int, stop: int, count: int, slots: Array, tallies: Array
) -> None:
    """Start each of the first `count` tallies from its item's entry in this history, if there is one."""
    for at in range(stop - 1, start - 1, -1):
        slot = slots[np.uint32(pool.items[np.uint64(at)])]
        if slot:
            tally = tallies[slot - 1]
            tally.entry, tally.weight, tally.types = at, pool.weights[at], pool.types[at]
            count -= 1
            if not count:
                return


@bare_helper
def _drop_moved(pool: HistoryEntries, stop: int, events: Events, tallies: Array) -> tuple[int, int]:
    """Update the entries whose time stays, and drop the others. Returns the new stop and how many move."""
    first_gap, moving = stop, 0
    for slot in range(tallies.size):
        tally = tallies[slot]
        at = tally.entry
        if at != NOWHERE and (tally.latest == NOWHERE or events.times[tally.latest] == pool.times[at]):
            pool.weights[at], pool.types[at], tally.latest = tally.weight, tally.types, NOWHERE
            continue
        moving += 1
        if at != NOWHERE:
            pool.items[at], first_gap = NOWHERE, min(first_gap, at)
    to = first_gap
    for at in range(first_gap, stop):
        if pool.items[at] != NOWHERE:
            _copy(pool, at, pool, to)
            to += 1
    return to, moving


@bare_helper
def _count_lone(pool: HistoryEntries, start: int, stop: int, lone_counts: Array, step: int) -> None:
    if stop - start == 1 and pool.weights[start] > 0:
        lone_counts[pool.items[start]] += step


@bare_kernel
def _update(
    pool: HistoryEntries,
    histories: tuple[Array, Array, Array, Array],
    targets: Array,
    sequences: tuple[Array, Array, Events],
    added: Added,
    slots: Array,
    tallies: Array,
) -> None:
    """Bring each user's history up to date at its target. `slots` is by item, and zero before and after."""
    starts, stops, item_counts, lone_counts = histories
    event_starts, event_stops, events = sequences
    for k in range(added.users.size):
        user, new = added.users[k], added.positions[added.bounds[k] : added.bounds[k + 1]]
        start, stop = targets[k], targets[k] + stops[user] - starts[user]
        if start != starts[user]:
            for at in range(stop - start):
                _copy(pool, starts[user] + at, pool, start + at)
        _count_lone(pool, start, stop, lone_counts, -1)
        count = 0
        for at in new:
            if not slots[events.items[at]]:
                _begin(tallies[count], events.items[at])
                count += 1
                slots[events.items[at]] = count
        _find_entries(pool, start, stop, count, slots, tallies)
        earliest = _read_back(events, event_starts[user], event_stops[user], new, slots, tallies)
        for slot in range(count):
            tally = tallies[slot]
            item_counts[tally.item] -= tally.weight > 0
            _settle(tally, earliest == event_starts[user])
            item_counts[tally.item] += tally.weight > 0
        old, moving = _drop_moved(pool, stop, events, tallies[:count])
        to = old + moving
        starts[user], stops[user] = start, to
        # The events are in order of time, so the moving entries can be merged in from the end.
        for at in range(event_stops[user] - 1, earliest - 1, -1):
            slot = slots[events.items[at]]
            if slot and tallies[slot - 1].latest == at:
                while old > start and pool.times[old - 1] > events.times[at]:
                    old, to = old - 1, to - 1
                    _copy(pool, old, pool, to)
                tally, to = tallies[slot - 1], to - 1
                pool.items[to], pool.weights[to] = tally.item, tally.weight
                pool.times[to], pool.types[to] = events.times[at], tally.types
        for slot in range(count):
            slots[tallies[slot].item] = 0
        _count_lone(pool, start, stops[user], lone_counts, 1)


@dataclass
class Histories(Segments):
    """Each user's entries, oldest first."""

    pool: HistoryEntries = field(default_factory=HistoryEntries.blank)
    item_counts: Array = field(default_factory=empty(np.int32))  # users whose weight for the item is positive
    lone_counts: Array = field(default_factory=empty(np.int32))  # those of them who have no other entry
    longest: int = 0  # no history has more entries than this
    _slots: Array = field(default_factory=empty(np.int32), init=False)  # scratch for `_update`

    def grow_items(self, count: int) -> None:
        self.item_counts, self.lone_counts = (
            grow_to(self.item_counts, count),
            grow_to(self.lone_counts, count),
        )

    def of(self, user: int) -> HistoryEntries:
        return self.pool.take(slice(self.starts[user], self.stops[user]))

    def update(self, sequences: Sequences, added: Added) -> None:
        """Follow events that `sequences` has just taken in. A user's cost grows with their distinct items."""
        users, counts, item_count = added.users, added.counts, len(self.item_counts)
        if not len(users):
            return
        targets = self._reserve(users, counts, item_count)
        self._slots = grow_to(self._slots, item_count)
        _update(
            self.pool,
            (self.starts, self.stops, self.item_counts, self.lone_counts),
            targets,
            (sequences.starts, sequences.stops, sequences.pool),
            added,
            self._slots,
            np.empty(min(counts.max(), item_count), TALLY),
        )
        self.longest = int((self.stops[users] - self.starts[users]).max(initial=self.longest))

    def remove(self, users: Array) -> None:
        """Empty the histories of distinct users."""
        for counts, counted in (
            (self.item_counts, users),
            (self.lone_counts, users[self.stops[users] - self.starts[users] == 1]),
        ):
            positions = self.positions(counted)
            np.subtract.at(counts, self.pool.items[positions[self.pool.weights[positions] > 0]], 1)
        self.clear(users)
