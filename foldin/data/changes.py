"""The entries of the change log. Each carries all that a process needs to bring its snapshot up to date.

Users appear by key alone wherever their id is not needed.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array, empty
from foldin.arrays.keys import ITEMS, Namespace
from foldin.schemas.records import Record

# An entry is applied between two requests, so each is kept to a few milliseconds' work.
INTERACTIONS_PER_ENTRY = 2_000
RECORDS_PER_ENTRY = 100
RECORD_BYTES_PER_ENTRY = 2**17  # an entry ends with the record that takes it past this
ORDERS = Namespace("order")
NO_ORDER = 0
PUBLIC_ID_PREFIX = "public:"  # starts the id of every interaction that was sent with the public key


def factorize(texts: Sequence[str]) -> tuple[list[str], Array]:
    """The distinct texts in order of appearance, and each text's position among them."""
    codes: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    coded = np.fromiter(map(codes.__getitem__, texts), np.int32, len(texts))
    return list(codes), coded


def order_keys(order_ids: list[str], codes: Array) -> Array:
    """The key of each row's order, where row k has the id `order_ids[codes[k]]` and "" means no order."""
    keys = ORDERS.keys(order_ids)
    if "" in order_ids:
        keys[order_ids.index("")] = NO_ORDER
    by_row: Array = keys[codes]
    return by_row


def _drop_unused(texts: list[str], codes: Array) -> tuple[list[str], Array]:
    if len(texts) == 1 and len(codes):
        return texts, codes
    used, renumbered = np.unique(codes, return_inverse=True)
    return [texts[code] for code in used.tolist()], renumbered.astype(np.int32)


@dataclass
class NewInteractions:
    """Interactions as columns. Row k's item is `item_ids[item_codes[k]]`, and its type is coded likewise.

    A guest has no user id, so each guest's order stands as a user whose key is the order's key.
    """

    user_keys: Array  # int64
    item_ids: list[str]
    item_codes: Array  # int32
    types: list[str]  # as sent; "" for none
    type_codes: Array  # int32
    weights: Array  # float32
    times: Array  # float64, epoch seconds
    # Each of these is empty if no row has a value, which keeps entries of plain clicks small.
    quantities: Array = field(default_factory=empty(np.float32))  # as sent; NaN for none
    order_keys: Array = field(default_factory=empty(np.int64))  # NO_ORDER for none
    public: Array = field(default_factory=empty(np.bool_))  # whether it was sent with the public key

    def __len__(self) -> int:
        return len(self.user_keys)

    @cached_property
    def item_keys(self) -> Array:
        """The keys of `item_ids`. They are cached, since hashing is much of the work of applying an entry."""
        return ITEMS.keys(self.item_ids)

    def only(self, rows: Array | slice) -> "NewInteractions":
        optional = self.quantities, self.order_keys, self.public
        return NewInteractions(
            self.user_keys[rows],
            *_drop_unused(self.item_ids, self.item_codes[rows]),
            *_drop_unused(self.types, self.type_codes[rows]),
            self.weights[rows],
            self.times[rows],
            *(column[rows] if len(column) else column for column in optional),
        )


@dataclass
class DeleteInteractions:
    """Interactions that were deleted on request. They leave the served histories at once."""

    interactions: NewInteractions


@dataclass
class PutItems:
    records: list[Record]  # distinct ids


@dataclass
class DeleteItems:
    ids: list[str]  # distinct


@dataclass
class PutUsers:
    user_keys: Array  # distinct
    records: list[Record]


@dataclass
class DeleteUser:
    user_keys: Array  # the user's own and their aliases'


@dataclass
class MergeUsers:
    user_keys: Array  # the merged user's own and their aliases'
    into: int


@dataclass
class Learned:
    """Newly learned weights. `patch` is a packed `foldin.model.Patch`. An erasure may empty it."""

    generation: int
    patch: Array = field(default_factory=lambda: np.zeros(0, np.uint8))


@dataclass
class Published:
    """A newer snapshot is ready to be fetched."""

    snapshot: str


@dataclass
class Expired:
    """Old interactions left the store. They leave memory with the next snapshot."""

    count: int


Change = (
    NewInteractions
    | DeleteInteractions
    | PutItems
    | DeleteItems
    | PutUsers
    | DeleteUser
    | MergeUsers
    | Learned
    | Published
    | Expired
)


class Position(NamedTuple):
    """A place in the log. The token is random, so a log rewound by a restore cannot pass for this one."""

    seq: int = 0
    token: int = 0


class Entry(NamedTuple):
    position: Position
    change: Change


def size(change: Change) -> int:
    """How many records the change touches."""
    match change:
        case NewInteractions():
            return len(change)
        case DeleteInteractions(interactions):
            return len(interactions)
        case PutItems(records) | PutUsers(_, records):
            return len(records)
        case DeleteItems(ids):
            return len(ids)
        case Expired(count):
            return count
        case DeleteUser() | MergeUsers():
            return 1
    return 0


def _spans(count: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, count, step))


def record_spans(sizes: Sequence[int]) -> Iterator[slice]:
    """Cut records into entries, given the length of each one's JSON."""
    start = total = 0
    for stop, size in enumerate(sizes, 1):
        total += size
        if stop - start == RECORDS_PER_ENTRY or total > RECORD_BYTES_PER_ENTRY or stop == len(sizes):
            yield slice(start, stop)
            start, total = stop, 0


def pieces(change: Change) -> list[Change]:
    """The change, cut into entries. Records are cut by `record_spans` instead, while they are JSON."""
    match change:
        case NewInteractions() if len(change) > INTERACTIONS_PER_ENTRY:
            return [change.only(span) for span in _spans(len(change), INTERACTIONS_PER_ENTRY)]
        case DeleteInteractions(deleted):
            return [
                DeleteInteractions(deleted.only(span))
                for span in _spans(len(deleted), INTERACTIONS_PER_ENTRY)
            ]
        case DeleteItems(ids):
            return [DeleteItems(ids[span]) for span in _spans(len(ids), RECORDS_PER_ENTRY)]
    return [change]


def without_users(change: Change, user_keys: Array) -> Change:
    """What is left of a change once these users are erased from it."""
    match change:
        case NewInteractions():
            return change.only(~np.isin(change.user_keys, user_keys))
        case DeleteInteractions(interactions):
            return DeleteInteractions(interactions.only(~np.isin(interactions.user_keys, user_keys)))
        case PutUsers(keys, records):
            kept = np.flatnonzero(~np.isin(keys, user_keys))
            return PutUsers(keys[kept], [records[at] for at in kept])
        case Learned():
            return replace(change, patch=change.patch[:0])  # the next snapshot has these weights
    return change
