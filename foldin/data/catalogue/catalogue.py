"""Each item's values, kept by row. Columns and masks are derived from them when a filter needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import orjson

from foldin.arrays import Array, empty, grown
from foldin.arrays.jit import kernel
from foldin.arrays.keys import ITEMS
from foldin.arrays.keytable import MISSING
from foldin.data.catalogue.cache import ELIGIBILITY, FilterCache
from foldin.data.catalogue.shelves import Shelves
from foldin.data.catalogue.values import ValueTable, pairs_of
from foldin.data.changes import Change, DeleteItems, PutItems
from foldin.data.corpus import Corpus
from foldin.data.features import TEXT_FIELD
from foldin.schemas.records import Record

ALL_FIELDS = "*"


@kernel
def _collect(
    starts: Array, lengths: Array, codes: Array, fields: Array, wanted: int, rows: Array, found: Array
) -> int:
    """List the rows' codes of one field: `found[0]` gets positions in `rows`, and `found[1]` the codes."""
    count = 0
    for at in range(rows.size):
        start = starts[rows[at]]
        for place in range(start, start + lengths[rows[at]]):
            if fields[codes[place]] == wanted:
                if count < found.shape[1]:
                    found[0, count], found[1, count] = at, codes[place]
                count += 1
    return count


@dataclass
class Catalogue:
    values: ValueTable = field(default_factory=ValueTable)
    item_values: Shelves = field(default_factory=lambda: Shelves(np.zeros(0, np.int32)))
    documents: Shelves = field(default_factory=lambda: Shelves(np.zeros(0, np.uint8)))  # JSON, for `fields`
    field_counts: Array = field(default_factory=empty(np.int64))  # how many values of each the items hold
    eligible: Array = field(default_factory=empty(np.uint8))  # the corpus's, as of the last change
    listed: bool = False  # likewise
    cache: FilterCache = field(default_factory=FilterCache, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.eligible)

    def apply(self, corpus: Corpus, change: Change) -> None:
        """Take in a change that `corpus` has already taken in."""
        known, count = len(self), len(corpus.items)
        if count > known:
            self.item_values.grow(count)
            self.documents.grow(count)
            self.eligible = grown(self.eligible, count)
            self.eligible[known:] = corpus.eligible[known:]
            self.cache.note(np.arange(known, count, dtype=np.int32), [ELIGIBILITY], count)
        if corpus.listed != self.listed:
            self.listed, self.eligible[:] = corpus.listed, corpus.eligible
            self.cache.clear()
        if isinstance(change, PutItems):
            self._put(corpus, [record["id"] for record in change.records], change.records)
        elif isinstance(change, DeleteItems):
            self._put(corpus, change.ids, [{}] * len(change.ids))

    def _follow_eligibility(self, corpus: Corpus, rows: Array) -> None:
        rows = rows[self.eligible[rows] != corpus.eligible[rows]]
        if len(rows):
            self.eligible[rows] = corpus.eligible[rows]
            self.cache.note(rows, [ELIGIBILITY], len(self))

    def _put(self, corpus: Corpus, ids: list[str], records: list[Record]) -> None:
        rows = corpus.items.find(ITEMS.keys(ids))
        values = [
            {**(record.get("features") or {}), **(record.get("attributes") or {})} for record in records
        ]
        pairs = [pairs_of(held) for held in values]
        lengths = np.fromiter(map(len, pairs), np.int32, len(rows))
        self._put_values(rows, lengths, self.values.add(list(chain.from_iterable(pairs))))
        for held, record in zip(values, records, strict=True):
            if record.get("text") is not None:
                held.setdefault(TEXT_FIELD, record["text"])
        documents = [orjson.dumps(held) if held else b"" for held in values]
        lengths = np.fromiter(map(len, documents), np.int32, len(rows))
        self.documents.put(rows, lengths, np.frombuffer(b"".join(documents), np.uint8))
        self._follow_eligibility(corpus, rows)

    def _put_values(self, rows: Array, lengths: Array, codes: Array) -> None:
        shelves, fields = self.item_values, self.values.fields
        former = shelves.data[shelves.positions(rows)]
        self.field_counts = grown(self.field_counts, len(self.values.field_table))
        np.subtract.at(self.field_counts, fields[former], 1)
        np.add.at(self.field_counts, fields[codes], 1)
        if self.cache.bytes:
            owners = rows.astype(np.int64) << 32
            before, after = (
                np.repeat(owners, shelves.lengths[rows]) | former,
                np.repeat(owners, lengths) | codes,
            )
            changed = fields[
                np.array(list(set(before.tolist()) ^ set(after.tolist())), np.int64) & 0xFFFFFFFF
            ]
            if len(changed):
                self.cache.note(rows, self.values.field_table.keys[changed].tolist(), len(self))
        shelves.put(rows, lengths, codes)

    def count_values(self, name: str) -> int:
        """How many values of the field all items hold together."""
        row = self.values.field_row(name)
        return 0 if row == MISSING else int(self.field_counts[row])

    def values_of(self, rows: Array, name: str) -> tuple[Array, Array]:
        """The rows' values of one field, as rising positions in `rows` and the code at each."""
        shelves, wanted = self.item_values, self.values.field_row(name)
        room = len(rows)
        while True:
            found = np.empty((2, room), np.int32)
            count = _collect(
                shelves.starts, shelves.lengths, shelves.data, self.values.fields, wanted, rows, found
            )
            if count <= room:
                return found[0, :count], found[1, :count]
            room = count

    def fields_of(self, rows: Array, names: Sequence[str]) -> list[Record]:
        """For each row, the named features and attributes that it has, and its `text`, as they were sent."""
        data = self.documents.data.data
        places = zip(self.documents.starts[rows].tolist(), self.documents.lengths[rows].tolist(), strict=True)
        found: list[Record] = [
            orjson.loads(data[start : start + length]) if length else {} for start, length in places
        ]
        if ALL_FIELDS in names:
            return found
        return [{name: held[name] for name in names if name in held} for held in found]
