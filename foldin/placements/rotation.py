"""Rotation: remembering what a user was shown and ignored, and resting those items for a while.

For each user of a placement there are a fixed number of slots, one for each item shown. Slots fill in the
order of the ranking, so a slot's number stands for its item's rank. An item that was shown `count` times
is moved from `rank` to (rank + RANK_OFFSET) * (1 + count) ** 2, and it rests if that is off the page.

Working on ranks treats every ranking alike, whatever its scores mean. It also settles which items rest
before the search, which therefore goes no deeper than the page.
"""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.jit import bare_helper, bare_kernel, kernel
from foldin.arrays.keytable import MISSING, find_row
from foldin.data.catalogue.catalogue import VARIANTS
from foldin.data.changes import Entry, Position, PutItems
from foldin.data.histories import HistoryEntries
from foldin.snapshot import Snapshot
from foldin.store.placements.served import Shown

HALF_LIFE_SECONDS = 14 * 86_400  # long enough that a weekly e-mail remembers the last three
FORGOTTEN_COUNT = 0.25
REMEMBERED_SECONDS = 4 * HALF_LIFE_SECONDS  # older answers are not worth reading
RANK_OFFSET = 3  # without it, nothing would ever move the first item
SLOTS = 64
USERS = 2**17  # over all placements, at about a kilobyte each
OLDEST = 255
FADED_AT, FORGIVEN_UNTIL = range(2)


class Slots(NamedTuple):
    """One row for each remembered user of a placement."""

    keys: Array  # of the items
    counts: Array  # how often each was shown and ignored, fading with time; 0 in a free slot
    ages: Array  # how many first pages have been served since each was shown
    positions: Array  # from 1, in the pages since the latest first page; 0 if it is in none of them
    clocks: Array  # FADED_AT and FORGIVEN_UNTIL, in epoch seconds


class Groups(NamedTuple):
    """What a kernel needs in order to find an item's group."""

    item_slots: Array
    starts: Array
    stops: Array
    codes: Array
    fields: Array  # by code
    field: int


def _groups(snapshot: Snapshot) -> Groups | None:
    if not snapshot.catalogue.variant_count:
        return None
    held, values, items = snapshot.catalogue.item_values, snapshot.catalogue.values, snapshot.corpus.items
    return Groups(
        items.slots, held.starts, held.stops, held.indices, values.fields, values.field_row(VARIANTS)
    )


@bare_helper
def _group_of(groups: Groups, row: int) -> int:
    if row != MISSING:
        for at in range(groups.starts[row], groups.stops[row]):
            if groups.fields[groups.codes[at]] == groups.field:
                return int(groups.codes[at])
    return MISSING


@bare_helper
def _forgive(keys: Array, counts: Array, row: int, item_keys: Array, groups: Groups | None) -> None:
    """Clear the counts of an item and its variants."""
    for slot in range(keys.size):
        if keys[slot] == item_keys[row]:
            counts[slot] = 0
    if groups is not None:
        group = _group_of(groups, row)
        for slot in range(keys.size if group != MISSING else 0):
            if (
                counts[slot]
                and _group_of(groups, find_row(groups.item_slots, item_keys, keys[slot])) == group
            ):
                counts[slot] = 0


@bare_helper
def _bring_up_to_date(
    slots: Slots,
    entry: int,
    now: float,
    history: HistoryEntries,
    start: int,
    stop: int,
    item_keys: Array,
    groups: Groups | None,
) -> None:
    """Fade the counts, and clear those of the items that the user has responded to since."""
    keys, counts, clocks = slots.keys[entry], slots.counts[entry], slots.clocks[entry]
    if now > clocks[FADED_AT]:
        fading = np.float32(0.5 ** ((now - clocks[FADED_AT]) / HALF_LIFE_SECONDS))
        for slot in range(counts.size):
            count = counts[slot] * fading
            counts[slot] = count if count >= FORGOTTEN_COUNT else 0
        clocks[FADED_AT] = now
    forgiven_until, at = clocks[FORGIVEN_UNTIL], stop - 1
    while at >= start and history.times[at] > forgiven_until:
        if history.weights[at] > 0 and history.times[at] <= now:
            clocks[FORGIVEN_UNTIL] = max(clocks[FORGIVEN_UNTIL], history.times[at])
            _forgive(keys, counts, history.items[at], item_keys, groups)
        at -= 1


@kernel
def _withheld(
    slots: Slots,
    entry: int,
    now: float,
    offset: int,
    n: int,
    history: HistoryEntries,
    start: int,
    stop: int,
    item_slots: Array,
    item_keys: Array,
    groups: Groups | None,
) -> Array:
    _bring_up_to_date(slots, entry, now, history, start, stop, item_keys, groups)
    counts, width = slots.counts[entry], slots.counts.shape[1]
    moved = np.empty(width, np.float32)
    for slot in range(width):
        moved[slot] = (slot + RANK_OFFSET) * (1 + counts[slot]) ** 2
    rows, found = np.empty(width, np.int32), 0
    for slot in range(width):
        withheld = 0 < slots.positions[entry, slot] <= offset
        if offset == 0 and counts[slot] > 0:
            # The ranks past the last slot belong to items that were never shown.
            ahead = max(0, int(moved[slot]) - RANK_OFFSET - width)
            if ahead < n:
                for other in range(width):
                    ahead += moved[other] < moved[slot]
            withheld = ahead >= n
        row = find_row(item_slots, item_keys, slots.keys[entry, slot]) if withheld else MISSING
        if row != MISSING:
            rows[found] = row
            found += 1
    return rows[:found]


@bare_helper
def _slot_for(slots: Slots, entry: int, key: int) -> int:
    """The item's slot, or else the first free one, or else the one that was shown longest ago."""
    keys, counts, ages = slots.keys[entry], slots.counts[entry], slots.ages[entry]
    for slot in range(keys.size):
        if keys[slot] == key:
            return slot
    chosen, oldest = MISSING, 0
    for slot in range(keys.size):
        if slots.positions[entry, slot]:
            continue
        if counts[slot] == 0:
            return slot
        if ages[slot] > oldest:
            chosen, oldest = slot, ages[slot]
    return chosen


@bare_kernel
def _note(slots: Slots, entry: int, offset: int, shown: Array) -> None:
    if offset == 0:
        for slot in range(slots.ages.shape[1]):
            slots.ages[entry, slot] = min(slots.ages[entry, slot] + 1, OLDEST)
            slots.positions[entry, slot] = 0
    for at in range(shown.size):
        slot = _slot_for(slots, entry, shown[at])
        if slot == MISSING:
            break
        known = slots.keys[entry, slot] == shown[at]
        slots.counts[entry, slot] = slots.counts[entry, slot] + 1 if known else 1
        slots.keys[entry, slot] = shown[at]
        slots.ages[entry, slot] = 0
        slots.positions[entry, slot] = offset + at + 1


@bare_kernel
def _replay(
    slots: Slots,
    entries: Array,
    shown: Shown,
    history: HistoryEntries,
    starts: Array,
    stops: Array,
    keys: Array,
    groups: Groups | None,
) -> None:
    for k in range(entries.size):
        if entries[k] != MISSING:
            _bring_up_to_date(slots, entries[k], shown.times[k], history, starts[k], stops[k], keys, groups)
            _note(slots, entries[k], shown.offsets[k], shown.item_keys[shown.bounds[k] : shown.bounds[k + 1]])


@bare_kernel
def _clear(slots: Slots, entry: int) -> None:
    for slot in range(slots.keys.shape[1]):
        slots.keys[entry, slot] = slots.counts[entry, slot] = slots.positions[entry, slot] = 0


class Rotation:
    """What the latest users of each placement were shown. It belongs to one thread."""

    def __init__(self, users: int = USERS, width: int = SLOTS) -> None:
        # Zeros take no memory until they are written.
        columns = (np.zeros((users, width), kind) for kind in (np.int64, np.float32, np.uint8, np.int16))
        self._slots = Slots(*columns, np.zeros((users, 2)))  # type: ignore[call-arg]
        self._entries: dict[str, OrderedDict[int, int]] = {}  # by placement and user, least recent first
        self._never_used = iter(range(users))
        self._freed: list[int] = []

    def withheld(
        self, snapshot: Snapshot, placement: str, user_key: int, user: int, now: float, offset: int, n: int
    ) -> Array:
        """The rows of the items that rest, for a first page. For a later page, those of the earlier pages.

        `user` is the user's row, or MISSING.
        """
        entries = self._entries.get(placement)
        if entries is None or (entry := entries.get(user_key)) is None:
            return NO_ROWS
        histories, items = snapshot.corpus.histories, snapshot.corpus.items
        start, stop = (0, 0) if user == MISSING else (histories.starts.item(user), histories.stops.item(user))
        return _withheld(
            self._slots,
            entry,
            now,
            offset,
            n,
            histories.pool,
            start,
            stop,
            items.slots,
            items.keys,
            _groups(snapshot),
        )

    def note(self, placement: str, user_key: int, now: float, offset: int, item_keys: Array) -> None:
        """Count an answer as shown. `withheld` has just brought the user's slots up to date."""
        _note(self._slots, self._entry(placement, user_key, now), offset, item_keys)

    def replay(self, snapshot: Snapshot, placement: str, shown: Shown) -> None:
        """Count answers that were served earlier or elsewhere."""
        corpus = snapshot.corpus
        user_keys, users = shown.user_keys.copy(), corpus.users.find(shown.user_keys)
        known = np.flatnonzero(users != MISSING)
        owners, histories = corpus.user_owners[users[known]], corpus.histories
        user_keys[known] = corpus.users.keys[owners]
        starts, stops = np.zeros((2, len(users)), np.int64)
        starts[known], stops[known] = histories.starts[owners], histories.stops[owners]
        entries = [
            self._entry(placement, key, time) if key else MISSING
            for key, time in zip(user_keys.tolist(), shown.times.tolist(), strict=True)
        ]
        keys, groups = corpus.items.keys, _groups(snapshot)
        _replay(self._slots, np.array(entries, np.int64), shown, histories.pool, starts, stops, keys, groups)

    def move(self, user_key: int, into_key: int | None) -> None:
        """Hand a visitor's slots to the user who has none of their own yet. With no user, erase them."""
        for entries in self._entries.values():
            if (entry := entries.pop(user_key, None)) is None:
                continue
            if into_key is None or into_key in entries:
                self._free(entry)
            else:
                entries[into_key] = entry

    def forget(self, placement: str) -> None:
        for entry in self._entries.pop(placement, {}).values():
            self._free(entry)

    def _free(self, entry: int) -> None:
        _clear(self._slots, entry)
        self._freed.append(entry)

    def _entry(self, placement: str, user_key: int, now: float) -> int:
        if (entries := self._entries.get(placement)) is None:
            entries = self._entries[placement] = OrderedDict()
        if (entry := entries.get(user_key)) is not None:
            entries.move_to_end(user_key)
            return entry
        if not self._freed and (entry := next(self._never_used, None)) is None:
            # The largest placement makes room, so that an export to every user cannot displace the others.
            self._free(max(self._entries.values(), key=len).popitem(last=False)[1])
        entries[user_key] = entry = self._freed.pop() if entry is None else entry
        self._slots.clocks[entry] = now
        return entry


def warm_up() -> None:
    """Compile the kernels, so that no request has to."""
    rotation, grouped, ones = Rotation(1), Snapshot.empty(), np.ones(1, np.int64)
    grouped.apply(Entry(Position(), PutItems([{"id": size, "group": "shirt"} for size in "sm"])))
    for snapshot in (Snapshot.empty(), grouped):
        rotation.replay(snapshot, "", Shown(np.zeros(1), ones, ones, np.arange(2), ones))
        rotation.withheld(snapshot, "", 1, MISSING, 0.0, 0, 1)
    rotation.note("", 1, 0.0, 0, ones)
    rotation.forget("")
