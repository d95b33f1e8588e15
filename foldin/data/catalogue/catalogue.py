"""Each item's values, kept by row. Columns and sets are derived from them when a filter needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import orjson

from foldin import deadline, limits
from foldin.arrays import Array, empty, grow_to
from foldin.arrays.jit import kernel
from foldin.arrays.keys import ITEMS
from foldin.arrays.keytable import MISSING
from foldin.arrays.ragged import Ragged
from foldin.data.catalogue.cache import ELIGIBILITY, DerivedCache
from foldin.data.catalogue.language import ID_FIELD, Value
from foldin.data.catalogue.values import KIND_NAMES, ValueTable, pairs_of
from foldin.data.changes import Change, DeleteItems, PutItems
from foldin.data.corpus import Corpus
from foldin.data.features import GROUP_FIELD, TEXT_FIELD
from foldin.errors import TooLarge
from foldin.schemas.records import Record

ALL_FIELDS = "*"
# Holds each record's `group` apart from any feature of that name. No record or filter can name this field.
VARIANTS = "$group"


@kernel
def _collect(
    starts: Array, stops: Array, codes: Array, fields: Array, wanted: int, rows: Array, found: Array
) -> int:
    """List the rows' codes of one field: `found[0]` gets positions in `rows`, and `found[1]` the codes."""
    count = 0
    for at in range(rows.size):
        for place in range(starts[rows[at]], stops[rows[at]]):
            if fields[codes[place]] == wanted:
                if count < found.shape[1]:
                    found[0, count], found[1, count] = at, codes[place]
                count += 1
    return count


def values_at(held: Record, name: str) -> list[Value]:
    """The values that features or attributes hold under a field's name or a dotted path."""
    roots = {root: value for root, value in held.items() if f"{name}.".startswith(f"{root}.")}
    return [value for path, value in pairs_of(roots) if path == name and value is not None]


def _named(held: Record, names: Sequence[str]) -> Record:
    """Those of the fields that are held. A dotted path names a part of a map."""
    found = {}
    for name in names:
        if name in held:
            found[name] = held[name]
        elif "." in name:
            for key, inner in held.items():
                if isinstance(inner, dict) and name.startswith(f"{key}."):
                    for part in _named(inner, [name[len(key) + 1 :]]).values():
                        found[name] = part
    return found


def filterable(record: Record) -> Record:
    """The fields of a record that filters can test."""
    held = {**(record.get("features") or {}), **(record.get("attributes") or {})}
    if group := record.get("group"):
        held.setdefault(GROUP_FIELD, group)
    return held


@dataclass
class Catalogue:
    values: ValueTable = field(default_factory=ValueTable)
    item_values: Ragged = field(default_factory=Ragged)  # codes
    # The bytes of each item's JSON, for `fields`.
    documents: Ragged = field(default_factory=lambda: Ragged(indices=np.zeros(0, np.uint8)))
    # How many values the items hold, by field and by kind.
    field_counts: Array = field(default_factory=empty(np.int64, len(KIND_NAMES)))
    eligible: Array = field(default_factory=empty(np.uint8))  # the corpus's, as of the last change
    listed: bool = False  # likewise
    variant_count: int = 0  # of the items that have a group
    longest_document: int = 0  # in bytes, of all that were ever held
    cache: DerivedCache = field(default_factory=DerivedCache, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.eligible)

    def apply(self, corpus: Corpus, change: Change) -> None:
        """Take in a change that `corpus` has already taken in."""
        known, count = len(self), len(corpus.items)
        if count > known:
            self.item_values.grow(count)
            self.documents.grow(count)
            self.eligible = grow_to(self.eligible, count)
            self.eligible[known:] = corpus.eligible[known:]
            self.cache.note(np.arange(known, count, dtype=np.int32), [ELIGIBILITY], count)
        if corpus.listed != self.listed:
            self.listed, self.eligible[:] = corpus.listed, corpus.eligible
            self.cache.clear()
        if isinstance(change, PutItems):
            self._put(corpus, [record["id"] for record in change.records], change.records)
        elif isinstance(change, DeleteItems):
            self._put(corpus, change.ids, [{}] * len(change.ids))
        elif not corpus.listed:  # until there are records, an item is eligible while an event names it
            self._follow_eligibility(corpus, corpus.recounted)

    def _follow_eligibility(self, corpus: Corpus, rows: Array) -> None:
        rows = rows[self.eligible[rows] != corpus.eligible[rows]]
        if len(rows):
            self.eligible[rows] = corpus.eligible[rows]
            self.cache.note(rows, [ELIGIBILITY], len(self))

    def _put(self, corpus: Corpus, ids: list[str], records: list[Record]) -> None:
        rows = corpus.items.find(ITEMS.keys(ids))
        values = [filterable(record) for record in records]
        pairs = [pairs_of(held) for held in values]
        for listed, record in zip(pairs, records, strict=True):
            if group := record.get("group"):
                listed.append((VARIANTS, group))
        lengths = np.fromiter(map(len, pairs), np.int32, len(rows))
        self._put_values(rows, lengths, self.values.add(list(chain.from_iterable(pairs))))
        for held, record in zip(values, records, strict=True):
            if record.get("text") is not None:
                held.setdefault(TEXT_FIELD, record["text"])
        documents = [orjson.dumps(held) if held else b"" for held in values]
        lengths = np.fromiter(map(len, documents), np.int32, len(rows))
        self.longest_document = int(lengths.max(initial=self.longest_document))
        self.documents.put(rows, lengths, np.frombuffer(b"".join(documents), np.uint8))
        self._follow_eligibility(corpus, rows)

    def _put_values(self, rows: Array, lengths: Array, codes: Array) -> None:
        held, fields = self.item_values, self.values.fields
        former = held.indices[held.positions(rows)]
        self.field_counts = grow_to(self.field_counts, len(self.values.field_table))
        np.subtract.at(self.field_counts, (fields[former], self.values.kinds[former]), 1)
        np.add.at(self.field_counts, (fields[codes], self.values.kinds[codes]), 1)
        if self.cache.bytes:
            owners = rows.astype(np.int64) << 32
            before, after = (
                np.repeat(owners, held.stops[rows] - held.starts[rows]) | former,
                np.repeat(owners, lengths) | codes,
            )
            changed = np.unique(fields[np.setxor1d(before, after) & 0xFFFFFFFF])
            if len(changed):
                self.cache.note(rows, self.values.field_table.keys[changed].tolist(), len(self))
        held.put(rows, lengths, codes)
        self.variant_count = self.count_values(VARIANTS)

    def count_values(self, name: str) -> int:
        """How many values of the field all items hold together."""
        row = self.values.field_row(name)
        return 0 if row == MISSING else sum(self.field_counts[row].tolist())

    def kinds_held(self, name: str) -> list[int]:
        """The kinds of value that some item has in the field."""
        row = self.values.field_row(name)
        counts = [] if row == MISSING else self.field_counts[row].tolist()
        return [kind for kind, count in enumerate(counts) if count]

    def values_named(self, corpus: Corpus, row: int, name: str) -> list[Value]:
        """One item's values of a field or a dotted path, as a filter sees them."""
        if name == ID_FIELD:
            return [corpus.item_ids[row]]
        (held,) = self.fields_of(np.array([row]), [ALL_FIELDS])
        return values_at(held, name)

    def values_of(self, rows: Array, name: str) -> tuple[Array, Array]:
        """The rows' values of one field, as rising positions in `rows` and the code at each."""
        held, wanted = self.item_values, self.values.field_row(name)
        room = len(rows)
        while True:
            found = np.empty((2, room), np.int32)
            count = _collect(held.starts, held.stops, held.indices, self.values.fields, wanted, rows, found)
            if count <= room:
                return found[0, :count], found[1, :count]
            room = count

    def fields_of(self, rows: Array, names: Sequence[str]) -> list[Record]:
        """For each row, the named features and attributes that it has, and its `text`, as they were sent."""
        data, whole = self.documents.indices.data, ALL_FIELDS in names
        starts, stops = self.documents.starts[rows].tolist(), self.documents.stops[rows].tolist()
        measured, size = sum(stops) - sum(starts) > limits.ANSWER_BYTES, 0
        found: list[Record] = []
        for start, stop in zip(starts, stops, strict=True):
            held = orjson.loads(data[start:stop]) if start < stop else {}
            found.append(held if whole else _named(held, names))
            if measured:
                deadline.check()
                size += stop - start if whole else len(orjson.dumps(found[-1]))
                if size > limits.ANSWER_BYTES and len(found) > 1:
                    limit = f"{limits.ANSWER_BYTES >> 20} MiB"
                    raise TooLarge(f"the answer is over the limit of {limit}; ask for fewer items or fields")
        return found
