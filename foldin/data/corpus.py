"""The stored facts as arrays: who and what exists, their features, and who did what."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import orjson

from foldin.arrays import NO_ROWS, Array, append_rows, empty, grow_to
from foldin.arrays.keys import ITEM_FEATURES, ITEMS, USER_FEATURES, USERS, Namespace
from foldin.arrays.keytable import MISSING, KeyTable
from foldin.arrays.ragged import Ragged, Texts
from foldin.data.changes import (
    Change,
    DeleteInteractions,
    DeleteItems,
    DeleteUser,
    MergeUsers,
    NewInteractions,
    PutItems,
    PutUsers,
    factorize,
)
from foldin.data.features import GROUP_FIELD, Encoder, description
from foldin.data.histories import FIRST_TYPES, Histories
from foldin.data.item_vectors import ItemVectors
from foldin.data.sequences import IMPRESSION, Events, Sequences, match_events
from foldin.schemas.records import Record
from foldin.schemas.weights import type_name

# An item's status. A NAMED item appears in interactions, but has no record.
NAMED, AVAILABLE, UNAVAILABLE, DELETED = range(4)
LAST_TYPE = np.iinfo(np.uint16).max  # the code that all further types share
DESCRIPTIONS = Namespace("description")


@dataclass
class Corpus:
    """Items, users and features each have rows, which are only ever added.

    The features are those of the records, at the weights that the records give them. Ids are not among them.
    """

    item_encoder: Encoder = field(default_factory=Encoder)
    user_encoder: Encoder = field(default_factory=Encoder)

    items: KeyTable = field(default_factory=KeyTable)
    item_ids: Texts = field(default_factory=Texts)
    item_features: Ragged = field(default_factory=Ragged)
    item_vectors: ItemVectors = field(default_factory=ItemVectors)
    # A hash of what is learned from each record, so that an edit of its stock does not encode it again.
    item_descriptions: Array = field(default_factory=empty(np.int64))
    # The row in `features` that stands for each item's group, or MISSING. Variants have the same row.
    item_groups: Array = field(default_factory=empty(np.int32))
    item_status: Array = field(default_factory=empty(np.uint8))
    eligible: Array = field(default_factory=empty(np.uint8))  # 1 where the item may be recommended
    item_event_counts: Array = field(default_factory=empty(np.int32))
    # The items that gained or lost events in the last change. A row may be there more than once.
    recounted: Array = field(default_factory=empty(np.int32), init=False)
    listed: bool = False  # whether any item record was ever sent
    # Until then, whether an interaction that was not sent with the public key has named each item, or any.
    item_confirmed: Array = field(default_factory=empty(np.bool_))
    any_confirmed: bool = False

    users: KeyTable = field(default_factory=KeyTable)
    user_owners: Array = field(default_factory=empty(np.int32))  # the user's own row, unless merged away
    user_features: Ragged = field(default_factory=Ragged)
    user_recorded: Array = field(default_factory=empty(np.bool_))
    user_is_merged: Array = field(default_factory=empty(np.bool_))  # on either side of a merge
    user_is_guest: Array = field(default_factory=empty(np.bool_))  # the row is one guest's order
    sequences: Sequences = field(default_factory=Sequences)
    histories: Histories = field(default_factory=Histories)
    newest: float = -np.inf  # the time of the latest event
    has_impressions: bool = False  # whether any was ever taken in; if not, rankings need not look for them
    types: list[str] = field(default_factory=FIRST_TYPES.copy)  # by code
    _type_codes: dict[str, int] = field(default_factory=dict, init=False)

    features: KeyTable = field(default_factory=KeyTable)  # of items and of users
    feature_names: Texts = field(default_factory=Texts)  # "" for a user's, which may be personal
    feature_counts: Array = field(default_factory=empty(np.int32))  # how many records have each

    def __post_init__(self) -> None:
        self._type_codes = {name: min(code, LAST_TYPE) for code, name in enumerate(self.types)}

    def item_row(self, item_id: str) -> int:
        """The item's row, or MISSING if it is unknown or deleted."""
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

    def is_merged(self, user_id: str) -> bool:
        """Whether this id was merged into another, or another into it."""
        row = self.users.row(USERS.key(user_id))
        return row != MISSING and bool(self.user_is_merged[row])

    def type_codes(self, types: Iterable[str]) -> list[int]:
        """The distinct codes of those of these types that are known."""
        return list({self._type_codes[name] for name in map(type_name, types) if name in self._type_codes})

    def count_items(self) -> int:
        """How many items have a record. Until any has had one, those that interactions name are counted."""
        return int(
            np.count_nonzero(np.isin(self.item_status, (AVAILABLE, UNAVAILABLE)) | (self.eligible != 0))
        )

    def count_users(self) -> int:
        """Users with a record or an interaction. A merged pair counts once, and guests do not count."""
        present = self.user_recorded | (self.histories.stops > self.histories.starts) & ~self.user_is_guest
        return int(np.count_nonzero(present & (self.user_owners == np.arange(len(self.users)))))

    def with_events(self, kept: Array) -> "Corpus":
        """A corpus for reading, with only the events that the mask `kept` marks in the pool of sequences."""
        sequences, added = self.sequences.only(kept)
        histories = Histories()
        histories.grow(len(self.users))
        histories.grow_items(len(self.items))
        histories.update(sequences, added)
        histories.compact()
        return replace(self, sequences=sequences, histories=histories, newest=sequences.newest_time())

    def with_users(self, kept: Array) -> "Corpus":
        """A view for reading, with only the events of the users that the mask `kept` marks.

        The items' counts are still those of all users.
        """
        return replace(
            self, sequences=self.sequences.with_users(kept), histories=self.histories.with_users(kept)
        )

    def rows_of(self, change: NewInteractions) -> tuple[Array, Array]:
        """The user and item rows of interactions, made if need be."""
        items = self._add_items(change.item_ids, change.item_keys)[change.item_codes]
        users = self._add_users(change.user_keys)
        return self.user_owners[users], items

    def register(self, change: NewInteractions) -> tuple[Array, Events]:
        """Add the interactions' users and items, and count them. Returns what the users' lists gain."""
        users, items = self.rows_of(change)
        if len(change.order_keys):
            self.user_is_guest[users[change.user_keys == change.order_keys]] = True
        events = self._events(change, items)
        self.has_impressions |= bool((events.actions == IMPRESSION).any())
        self._recount(items, 1)
        if not self.listed:
            self._confirm(items[~change.public] if len(change.public) else items)
        self.newest = float(change.times.max(initial=self.newest))
        return users, events

    def apply(self, change: Change) -> Array:
        """Take in one change. Returns the rows of the items that are new or described differently."""
        known, described, self.recounted = len(self.items), NO_ROWS, NO_ROWS
        match change:
            case NewInteractions():
                self._add_events(*self.register(change))
            case DeleteInteractions(interactions):
                self._delete_interactions(interactions)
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
            self.item_vectors.grow(count)
            self.item_descriptions = grow_to(self.item_descriptions, count)
            self.item_groups = grow_to(self.item_groups, count, MISSING)
            self.item_status = grow_to(self.item_status, count, NAMED)
            self.eligible = grow_to(self.eligible, count)
            self.item_event_counts = grow_to(self.item_event_counts, count)
            self.item_confirmed = grow_to(self.item_confirmed, count)
            self.histories.grow_items(count)
        return rows

    def _add_users(self, keys: Array) -> Array:
        rows, firsts = self.users.add(keys)
        if len(firsts):
            count = len(self.users)
            self.user_owners = append_rows(self.user_owners, rows[firsts])
            self.user_features.grow(count)
            self.user_recorded = grow_to(self.user_recorded, count)
            self.user_is_merged = grow_to(self.user_is_merged, count)
            self.user_is_guest = grow_to(self.user_is_guest, count)
            self.sequences.grow(count)
            self.histories.grow(count)
        return rows

    def _add_type(self, word: str) -> int:
        if (name := type_name(word)) not in self._type_codes:
            self._type_codes[name] = min(len(self.types), LAST_TYPE)
            self.types.append(name)
        return self._type_codes[name]

    def _events(self, change: NewInteractions, items: Array) -> Events:
        return Events.from_change(change, items, np.array(list(map(self._add_type, change.types)), np.uint16))

    def _add_events(self, users: Array, events: Events) -> None:
        self.histories.update(self.sequences, self.sequences.add(users, events))

    def _remove_events(self, users: Array) -> tuple[Array, Events]:
        self.histories.remove(users)
        return self.sequences.remove(users)

    def _recount(self, items: Array, step: int) -> None:
        np.add.at(self.item_event_counts, items, np.int32(step))
        self.recounted = items
        if not self.listed:  # then an item exists for as long as an interaction names it
            trusted = self.item_confirmed[items] | (not self.any_confirmed)
            self.eligible[items] = (
                (self.item_event_counts[items] > 0) & (self.item_status[items] == NAMED) & trusted
            )

    def _confirm(self, items: Array) -> None:
        """Anyone can make an id up in a page. So once the shop itself names items, only those are served."""
        if not len(items := items[~self.item_confirmed[items]]):
            return
        if not self.any_confirmed:
            self.any_confirmed, self.eligible[:] = True, 0
            self.recounted = np.arange(len(self.items), dtype=np.int32)
        self.item_confirmed[items], self.eligible[items] = True, self.item_status[items] == NAMED

    def _discount(self, deleted: Events) -> None:
        self._recount(deleted.items, -1)
        if (deleted.times >= self.newest).any():
            self.newest = self.sequences.newest_time()

    def _delete_interactions(self, change: NewInteractions) -> None:
        users, items = self.rows_of(change)
        owners, events = self._remove_events(np.unique(users))
        deleted = match_events(owners, events, users, self._events(change, items))
        self._add_events(owners[~deleted], events.take(~deleted))
        self._discount(events.take(deleted))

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
        self.item_groups[rows] = MISSING
        for row, record in zip(rows.tolist(), records, strict=True):
            if group := record.get("group"):
                self.item_groups[row] = self.features.row(ITEM_FEATURES.key(f"{GROUP_FIELD}:{group}"))
            self.item_vectors.put(row, record.get("vector"))
        return rows

    def _delete_items(self, ids: list[str]) -> Array:
        rows = self._add_items(ids)
        self.item_status[rows] = DELETED
        self.item_groups[rows] = self.item_vectors.slots[rows] = MISSING
        self.eligible[rows] = self.item_descriptions[rows] = 0
        self._clear(self.item_features, rows)
        return rows

    def _describe(
        self, table: Ragged, rows: Array, records: list[Record], encoder: Encoder, namespace: Namespace
    ) -> None:
        encoded = [encoder.encode(record) for record in records]
        names, codes = factorize([name for found in encoded for name in found])
        distinct, firsts = self.features.add(namespace.keys(names))
        self.feature_names.extend([names[at] if namespace is ITEM_FEATURES else "" for at in firsts.tolist()])
        self.feature_counts = grow_to(self.feature_counts, len(self.features))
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
        self._discount(self._remove_events(rows)[1])
        self._clear(self.user_features, rows)
        self.user_recorded[rows] = self.user_is_merged[rows] = False
        self.user_owners[rows] = rows

    def _merge_users(self, keys: Array, into: int) -> None:
        rows = self._add_users(np.append(keys, into))
        self.user_is_merged[rows] = True
        rows, owner = rows[:-1], rows[-1]
        self.user_owners[rows], self.user_recorded[rows] = owner, False
        self._clear(self.user_features, rows)
        visitors, events = self._remove_events(rows)
        self._add_events(np.full_like(visitors, owner), events)
        self.recounted = events.items
