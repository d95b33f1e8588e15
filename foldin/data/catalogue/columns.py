"""Posting lists for one field, so that a new filter visits few items however many it matches."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array, spans
from foldin.arrays.csr import bounds_of, counting_sort
from foldin.arrays.jit import bare_kernel, kernel
from foldin.arrays.rowset import RowSet, no_bits, put
from foldin.data.catalogue.catalogue import Catalogue
from foldin.data.catalogue.language import Clause
from foldin.data.catalogue.values import ValueTable, field_key, threshold_of

# A column is rebuilt once this share of the items may have changed. Until then those are tested by row.
STALE_SHARE = 1 / 64
STALE_ROWS = 512
# A column has about this many cuts, with no fewer postings between two than it takes to be worth caching.
CUTS, LEAST_POSTINGS = 64, 8_192


@bare_kernel
def _put_runs(column: tuple[Array, Array, Array], runs: Array, bits: Array) -> int:
    """Put in the rows of each run of values, but for those between two cuts that are worth caching.

    Those parts of the runs are moved to the front of `runs`. Returns how many there are.
    """
    (bounds, rows, cuts), left = column, 0
    for run in range(len(runs)):
        start = first = last = runs[run, 0]
        stop = runs[run, 1]
        if cuts.size and bounds[stop] - bounds[start] >= LEAST_POSTINGS:
            first, last = stop, start
            for cut in cuts:
                if start <= cut <= stop:
                    first, last = min(first, cut), max(last, cut)
            first = min(first, last)
        if first < last:
            runs[left, 0], runs[left, 1], left = first, last, left + 1
        for begin, end in ((start, first), (last, stop)):
            for at in range(bounds[begin], bounds[end]):
                put(bits, rows[np.uint64(at)])
    return left


@kernel
def _runs_of_codes(held: Array, by_code: Array, codes: Array) -> Array:
    """A run of one value for each distinct code that the column holds."""
    runs, count, previous = np.empty((codes.size, 2), np.int64), 0, -1
    for code in np.sort(codes):
        low, high = 0, held.size
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if held[by_code[middle]] < code else (low, middle)
        if code != previous and low < held.size and held[by_code[low]] == code:
            runs[count, 0], runs[count, 1], count = by_code[low], by_code[low] + 1, count + 1
        previous = code
    return runs[:count]


def _runs_of(passing: Array) -> Array:
    """The start and stop of each run of true flags."""
    return np.flatnonzero(np.diff(passing, prepend=False, append=False)).reshape(-1, 2)


class Column(NamedTuple):
    """At `position`, the items with `codes[k]` were `rows[bounds[k]:bounds[k + 1]]`.

    Numbers and dates are in ascending order, so a comparison passes one run of the values. The items between
    two `cuts` are cached as a set, and a filter with a new limit then visits only the items beyond them.
    """

    name: str
    codes: Array
    by_code: Array  # the order that sorts `codes`
    numbers: Array  # by which the values are sorted
    kind: int | None  # of all the values, if they have just one
    bounds: Array
    rows: Array
    cuts: Array  # positions in `codes`
    position: int

    def holders(self, codes: Array) -> Array:
        """The rows that have any of these codes. A row may repeat."""
        starts, stops = self.bounds[_runs_of_codes(self.codes, self.by_code, codes)].T
        rows: Array = self.rows[spans(starts, stops)]
        return rows

    def _runs_passing(self, values: ValueTable, clause: Clause) -> Array:
        if clause.operator == "$in":
            return _runs_of_codes(self.codes, self.by_code, values.listed(clause))
        if clause.operator == "$exists":
            return np.array([[0, len(self.codes)]])
        if (threshold := threshold_of(clause, self.kind)) is None:
            return _runs_of(values.passing(clause, self.codes))
        low, high = self.numbers.searchsorted(threshold), self.numbers.searchsorted(threshold, "right")
        side = np.array([[0, low] if clause.operator in ("$lt", "$lte") else [high, len(self.codes)]])
        if low == high:
            return side
        return np.concatenate((side, low + _runs_of(values.passing(clause, self.codes[low:high]))))

    def passing(self, catalogue: Catalogue, clause: Clause) -> RowSet:
        """A new set of the items that passed the clause at `position`."""
        runs, bits = self._runs_passing(catalogue.values, clause), no_bits(len(catalogue))
        for at in range(_put_runs((self.bounds, self.rows, self.cuts), runs, bits)):
            between = self._between(catalogue, runs[at : at + 1])
            bits[: len(between)] |= between
        return RowSet(bits, len(catalogue))

    def _between(self, catalogue: Catalogue, run: Array) -> Array:
        key = (self.name, self.position, run.tobytes())
        bits: Array | None = catalogue.cache.get(key)
        if bits is None:
            bits = no_bits(len(catalogue))
            _put_runs((self.bounds, self.rows, self.cuts[:0]), run, bits)
            catalogue.cache.put(key, bits, bits.nbytes, len(catalogue))
        return bits


def cached_column(catalogue: Catalogue, name: str) -> tuple[Column, Array] | None:
    """The field's column and the rows where it may be out of date, if the column is cached."""
    if (column := catalogue.cache.get(name)) is None:
        return None
    edited = catalogue.cache.edited_since(column.position, [field_key(name)])
    return (column, edited) if len(edited) <= max(STALE_ROWS, STALE_SHARE * len(catalogue)) else None


def column_of(catalogue: Catalogue, name: str) -> tuple[Column, Array]:
    """The field's column and the rows where it may be out of date."""
    if kept := cached_column(catalogue, name):
        return kept
    holders = np.arange(len(catalogue) if catalogue.count_values(name) else 0, dtype=np.int32)
    rows, codes = catalogue.values_of(holders, name)
    values, counts = catalogue.values, np.bincount(codes)
    held = np.flatnonzero(counts).astype(np.int32)
    held = held[np.argsort(values.numbers[held], kind="stable")]
    places = np.empty(len(counts), np.int32)
    places[held], bounds = np.arange(len(held)), bounds_of(counts[held])
    rows = rows[counting_sort(places[codes], bounds)]
    # A value that many items have lies between two cuts of its own.
    after = bounds.searchsorted(np.arange(0, len(rows), max(len(rows) // CUTS, LEAST_POSTINGS)), "right")
    cuts = np.unique(np.concatenate((after - 1, after, [len(held)])))
    kinds = catalogue.kinds_held(name)
    column = Column(
        *(name, held, held.argsort(), values.numbers[held], kinds[0] if len(kinds) == 1 else None),
        *(bounds, rows, cuts, catalogue.cache.position),
    )
    # A column's size is not charged. All columns together are about as large as the catalogue's own values,
    # and one that did not fit the budget would be built again for every new filter.
    catalogue.cache.put(name, column, 0, len(catalogue))
    return column, rows[:0]
