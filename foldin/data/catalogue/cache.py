"""The sets and columns that this process has built, and a journal of edits that keeps them current."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from threading import Lock
from typing import Any

import numpy as np

from foldin.arrays import Array, append_rows

LEAST_BYTES = 64 * 2**20
BYTES_PER_ITEM = 32
ENTRY_BYTES = 2**14  # charged on top of each entry, which bounds their number on a small catalogue
ELIGIBILITY = 0  # a change of eligibility is journalled as if it were a field with this key


class DerivedCache:
    """A cache that drops the least recently used. Queries in several threads share it."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = Lock()
        self.bytes = 0
        self.position = 0  # how many item edits there have been
        self._edits = np.zeros(0, np.int32)  # the rows of the latest edits
        self._changed_at: dict[int, int] = {}

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: object, size: int, items: int) -> None:
        budget = max(LEAST_BYTES, BYTES_PER_ITEM * items)
        if size + ENTRY_BYTES > budget:  # it would push out all the others, and then itself
            return
        with self._lock:
            self.bytes += size + ENTRY_BYTES - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, size + ENTRY_BYTES
            while self.bytes > budget:
                self.bytes -= self._entries.popitem(last=False)[1][1]

    def clear(self) -> None:
        self._entries.clear()
        self._changed_at.clear()
        self.bytes, self._edits = 0, np.zeros(0, np.int32)

    def note(self, rows: Array, field_keys: Iterable[int], items: int) -> None:
        """Record that these fields changed, in these rows alone."""
        self.position += len(rows)
        self._changed_at.update(dict.fromkeys(field_keys, self.position))
        self._edits = append_rows(self._edits, rows)
        if len(self._edits) > max(items, 2**16):
            self.clear()

    def edited_since(self, position: int, field_keys: Iterable[int]) -> Array:
        """The rows whose values of these fields may have changed since `position`. A row may repeat."""
        if any(self._changed_at.get(key, 0) > position for key in field_keys):
            return self._edits[len(self._edits) - (self.position - position) :]
        return self._edits[:0]
