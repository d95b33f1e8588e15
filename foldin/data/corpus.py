"""The stored facts as arrays: who and what exists, their features, and who did what."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import orjson

from foldin.arrays import NO_ROWS, Array, appended, empty, grown
from foldin.arrays.keys import ITEM_FEATURES, ITEMS, USER_FEATURES, USERS, Namespace
from foldin.arrays.keytable import MISSING, KeyTable
from foldin.arrays.ragged import Ragged, Texts
from foldin.data.changes import (
    Change,
    DeleteItems,
    DeleteUser,
    MergeUsers,
    NewInteractions,
    PutItems,
    PutUsers,
    factorised,
)
from foldin.data.features import GROUP_FIELD, Encoder, description
from foldin.data.histories import Histories, Touches
from foldin.schemas.records import Record
from foldin.schemas.weights import type_name

# An item's status.
NAMED, AVAILABLE, UNAVAILABLE, DELETED = range(4)  # NAMED: by interactions alone, with no record
TYPE_BITS = 64  # further types share the last bit
DESCRIPTIONS = Namespace("description")


@dataclass
class Corpus:
    """Rows are only ever added. Features are metadata alone, at the weights that the records give them."""

    item_encoder: Encoder = field(default_factory=Encoder)
    user_encoder: Encoder = field(default_factory=Encoder)

    items: KeyTable = field(default_factory=KeyTable)
    item_ids: Texts = field(default_factory=Texts)
    item_features: Ragged = field(default_factory=Ragged)
    # Each item's `vector`, or zeros. Has no columns until a vector is sent.
    item_dense: Array = field(default_factory=empty(np.float32, 0))
    item_descriptions: Array = field(default_factory=empty(np.int64))  # hashes, to skip edits of stock alone
    # The row in `features` that stands for each item's group, or MISSING. Variants have the same row.
    item_groups: Array = field(default_factory=empty(np.int32))
    item_status: Array = field(default_factory=empty(np.uint8))
    eligible: Array = field(default_factory=empty(np.uint8))  # 1 where the item may be recommended
    listed: bool = False  # whether any item record was ever sent

    users: KeyTable = field(default_factory=KeyTable)
    user_owners: Array = field(default_factory=empty(np.int32))  # the user's own row, unless merged away
    user_features: Ragged = field(default_factory=Ragged)
    user_recorded: Array = field(default_factory=empty(np.bool_))
    user_is_guest: Array = field(default_factory=empty(np.bool_))  # the row is one guest's order
    histories: Histories = field(default_factory=Histories)
    types: list[str] = field(default_factory=list)  # by bit
    _type_bits: dict[str, int] = field(default_factory=dict, init=False)

    features: KeyTable = field(default_factory=KeyTable)  # of items and of users
    feature_names: Texts = field(default_factory=Texts)  # "" for a user's, which may be personal
    feature_counts: Array = field(default_factory=empty(np.int32))  # the records that carry each

    def __post_init__(self) -> None:
        self._index_types()

    def item_row(self, item_id: str) -> int:
        """MISSING for an unknown or deleted item."""
        row = self.items.row(ITEMS.key(item_id))
        return MISSING if row == MISSING or self.item_status[row] == DELETED else row

    def item_rows(self, item_ids: Iterable[str]) -> Array:
        rows = self.items.find(ITEMS.keys(item_ids))
        known = np.flatnonzero(rows != MISSING)
        rows[known[self.item_status[rows[known]] == DELETED]] = MISSING
        return rows

    def user_row(self, user_id: str) -> int:
        """The row of the user, or of whoever they were merged into; or MISSING."""
        row = self.users.row(USERS.key(user_id))
        return MISSING if row == MISSING else int(self.user_owners[row])

    def type_mask(self, types: Iterable[str]) -> int:
        """The bits of `Touches.types` that stand for these types."""
        return sum({self._type_bits.get(type_name(word), 0) for word in types})

    def _index_types(self) -> None:
        for at in range(len(self._type_bits), len(self.types)):
            self._type_bits[self.types[at]] = 1 << min(at, TYPE_BITS - 1)

    def count_items(self) -> int:
        """Items with a record; until there is one, those that interactions name."""
        status = self.item_status
        return int(np.count_nonzero((status != DELETED) & ((status != NAMED) | (not self.listed))))

    def count_users(self) -> int:
        """Users with a record or an interaction. A merged pair counts once, and guests do not count."""
        present = self.user_recorded | (self.histories.stops > self.histories.starts) & ~self.user_is_guest
        return int(np.count_nonzero(present & (self.user_owners == np.arange(len(self.users)))))

    def rows_of(self, change: NewInteractions) -> tuple[Array, Array]:
        """The user and item rows of interactions, made if need be."""
        items = self._add_items(change.item_ids, change.item_keys)[change.item_codes]
        users = self._add_users(change.user_keys)
        return self.user_owners[users], items

    def apply(self, change: Change) -> Array:
        """Take in one change. Returns the rows of the items that are new or described differently."""
        known, described = len(self.items), NO_ROWS
        match change:
            case NewInteractions():
                self._add_interactions(change)
            case PutItems(records):
                described = self._put_items(records)
            case DeleteItems(ids):
                described = self._delete_items(ids)
            case PutUsers(user_keys, records):
                rows = self._add_users(user_keys)
                self.user_recorded[rows] = True
                self._describe(self.user_features, rows, records, self.user_encoder, USER_FEATURES)
            case DeleteUser(user_keys):
                self._delete_users(user_keys)
            case MergeUsers(user_keys, into):
                self._merge_users(user_keys, into)
        if len(self.items) == known:
            return described
        return np.concatenate(
            (described[described < known], np.arange(known, len(self.items), dtype=np.int32))
        )

    def _add_items(self, ids: list[str], keys: Array | None = None) -> Array:
        rows, firsts = self.items.add(ITEMS.keys(ids) if keys is None else keys)
        if len(firsts):
            count = len(self.items)
            self.item_ids.extend([ids[at] for at in firsts.tolist()])
            self.item_features.grow(count)
            self.item_dense = grown(self.item_dense, count)
            self.item_descriptions = grown(self.item_descriptions, count)
            self.item_groups = grown(self.item_groups, count, MISSING)
            self.item_status = grown(self.item_status, count, NAMED)
            self.eligible = grown(self.eligible, count, not self.listed)
            self.histories.grow(len(self.users), count)
        return rows

    def _add_users(self, keys: Array) -> Array:
        rows, firsts = self.users.add(keys)
        if len(firsts):
            count = len(self.users)
            self.user_owners = appended(self.user_owners, rows[firsts])
            self.user_features.grow(count)
            self.user_recorded = grown(self.user_recorded, count)
            self.user_is_guest = grown(self.user_is_guest, count)
            self.histories.grow(count, len(self.items))
        return rows

    def _add_interactions(self, change: NewInteractions) -> None:
        users, items = self.rows_of(change)
        if len(change.order_keys):
            self.user_is_guest[users[change.user_keys == change.order_keys]] = True
        names = [type_name(word) for word in change.types]
        self.types += [name for name in dict.fromkeys(names) if name not in self._type_bits]
        self._index_types()
        bits = np.array([self._type_bits[name] for name in names], np.uint64)
        self.histories.add(users, Touches(items, change.weights, change.times, bits[change.type_codes]))

    def _put_items(self, records: list[Record]) -> Array:
        if not self.listed:
            self.listed, self.eligible[:] = True, 0
        rows = self._add_items([record["id"] for record in records])
        available = np.array([record.get("available") is not False for record in records], np.bool_)
        self.item_status[rows], self.eligible[rows] = np.where(available, AVAILABLE, UNAVAILABLE), available
        descriptions = DESCRIPTIONS.keys(orjson.dumps(description(record)).decode() for record in records)
        edited = np.flatnonzero(descriptions != self.item_descriptions[rows])
        self.item_descriptions[rows] = descriptions
        rows, records = rows[edited], [records[at] for at in edited.tolist()]
        self._describe(self.item_features, rows, records, self.item_encoder, ITEM_FEATURES)
        self.item_dense[rows], self.item_groups[rows] = 0, MISSING
        for row, record in zip(rows.tolist(), records, strict=True):
            if group := record.get("group"):
                self.item_groups[row] = self.features.row(ITEM_FEATURES.key(f"{GROUP_FIELD}:{group}"))
            if vector := record.get("vector"):
                if len(vector) != self.item_dense.shape[1]:  # the store holds one length at a time
                    self.item_dense = np.zeros((len(self.items), len(vector)), np.float32)
                self.item_dense[row] = vector
        return rows

    def _delete_items(self, ids: list[str]) -> Array:
        rows = self._add_items(ids)
        self.item_status[rows], self.item_groups[rows] = DELETED, MISSING
        self.eligible[rows] = self.item_descriptions[rows] = self.item_dense[rows] = 0
        self._clear(self.item_features, rows)
        return rows

    def _describe(
        self, table: Ragged, rows: Array, records: list[Record], encoder: Encoder, namespace: Namespace
    ) -> None:
        encoded = [encoder.encode(record) for record in records]
        names, codes = factorised([name for found in encoded for name in found])
        distinct, firsts = self.features.add(namespace.keys(names))
        self.feature_names.extend([names[at] if namespace is ITEM_FEATURES else "" for at in firsts.tolist()])
        self.feature_counts = grown(self.feature_counts, len(self.features))
        self._clear(table, rows)
        weights = np.array([weight for found in encoded for weight in found.values()], np.float32)
        table.put(rows, np.array([len(found) for found in encoded], np.int64), distinct[codes], weights)
        self.feature_counts[distinct] += np.bincount(codes, minlength=len(distinct))

    def _clear(self, table: Ragged, rows: Array) -> None:
        np.subtract.at(self.feature_counts, table.indices[table.positions(rows)], 1)
        table.clear(rows)

    def _delete_users(self, keys: Array) -> None:
        rows = self.users.find(keys)
        rows = rows[rows != MISSING]
        for row in rows.tolist():
            self.histories.remove(row)
        self._clear(self.user_features, rows)
        self.user_recorded[rows], self.user_owners[rows] = False, rows

    def _merge_users(self, keys: Array, into: int) -> None:
        rows = self._add_users(np.append(keys, into))
        rows, owner = rows[:-1], rows[-1]
        self.user_owners[rows], self.user_recorded[rows] = owner, False
        self._clear(self.user_features, rows)
        for row in rows.tolist():
            moved = self.histories.remove(row)
            self.histories.add(np.full(len(moved.items), owner), moved)
