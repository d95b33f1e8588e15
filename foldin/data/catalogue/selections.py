"""The eligible items that pass a filter, as a mask that is kept up to date row by row."""

import itertools
from collections.abc import Callable, Iterator
from threading import Lock

import numpy as np

from foldin import deadline
from foldin.arrays import Array, grow_to, spans
from foldin.arrays.keys import ITEMS
from foldin.arrays.keytable import MISSING
from foldin.data.catalogue.cache import ELIGIBILITY
from foldin.data.catalogue.catalogue import Catalogue
from foldin.data.catalogue.columns import cached_column, column_of
from foldin.data.catalogue.language import ID_FIELD, Clause, Condition, clauses
from foldin.data.catalogue.values import FIELDS, KIND_NAMES, TEXT, kinds_compared, texts_passing
from foldin.data.corpus import Corpus

REBUILT_SHARE = 1 / 16  # with more edits than this to catch up on, starting afresh is quicker
_versions = itertools.count()


def _evaluate(condition: Condition, test: Callable[[Clause], Array], count: int) -> Array:
    if isinstance(condition, Clause):
        return test(condition)
    if not condition.parts:
        return np.ones(count, np.bool_)
    join = np.logical_and if condition.operator == "$and" else np.logical_or
    passing = _evaluate(condition.parts[0], test, count)
    for part in condition.parts[1:]:
        join(passing, _evaluate(part, test, count), out=passing)
    return np.logical_not(passing, out=passing) if condition.operator == "$nor" else passing


def _ids_passing(corpus: Corpus, clause: Clause, rows: Array | None) -> Array:
    """Which of `rows`, or of all items, have an id that passes the clause."""
    count = len(corpus.items) if rows is None else len(rows)
    if clause.operator == "$in":
        named = corpus.items.find(ITEMS.keys(spelt[1:] for spelt in clause.operand if spelt[0] == '"'))
        if rows is not None:
            return np.isin(rows, named)
        passing = np.zeros(count, np.bool_)
        passing[named[named != MISSING]] = True
        return passing
    if isinstance(clause.operand, str):
        return texts_passing(
            corpus.item_ids, np.arange(count, dtype=np.int32) if rows is None else rows, clause
        )
    return np.full(count, clause.operator == "$exists")


def _rows_passing(catalogue: Catalogue, clause: Clause, rows: Array) -> Array:
    places, codes = catalogue.values_of(rows, clause.field)
    passing = np.zeros(len(rows), np.bool_)
    passing[places[catalogue.values.passing(clause, codes)]] = True
    return passing


def _all_passing(catalogue: Catalogue, clause: Clause) -> Array:
    column, edited = column_of(catalogue, clause.field)
    if clause.operator == "$in":
        places = column.places(catalogue.values.listed(clause))
    else:
        places = np.flatnonzero(catalogue.values.passing(clause, column.codes))
    passing = column.mask(places, len(catalogue))
    if len(edited):
        passing[edited] = _rows_passing(catalogue, clause, edited)
    return passing


def passing(corpus: Corpus, catalogue: Catalogue, condition: Condition, rows: Array | None = None) -> Array:
    """Which of `rows`, or of all items, meet the condition, eligible or not."""

    def test(clause: Clause) -> Array:
        deadline.check()
        found = _all_passing(catalogue, clause) if rows is None else _rows_passing(catalogue, clause, rows)
        return found | _ids_passing(corpus, clause, rows) if clause.field == ID_FIELD else found

    return _evaluate(condition, test, len(catalogue) if rows is None else len(rows))


def holders(catalogue: Catalogue, name: str, codes: Array) -> Array:
    """The rows of the items that have any of these values in one field. A row may repeat."""
    column, edited = column_of(catalogue, name)
    places = column.places(codes)
    rows: Array = column.rows[spans(column.bounds[places], column.bounds[places + 1])]
    if not len(edited):
        return rows
    places, held = catalogue.values_of(edited, name)
    return np.concatenate((rows[~np.isin(rows, edited)], edited[places[np.isin(held, codes)]]))


class RowSet:
    """A set of items. Callers must not change `mask` or `rows`."""

    def __init__(self, mask: Array) -> None:
        self.mask, self.count = mask, int(np.count_nonzero(mask))
        self._rows: Array | None = None

    @property
    def rows(self) -> Array:
        """The rows in ascending order. They are cached only if they take less memory than the mask."""
        if (rows := self._rows) is None:
            rows = np.flatnonzero(self.mask).astype(np.int32)
            self._rows = rows if rows.nbytes <= max(len(self.mask), 2**13) else None
        return rows


def _mistakes(catalogue: Catalogue, condition: Condition) -> Iterator[str]:
    """Describes each clause that no item can pass, because of its field's name or its value's kind."""
    for clause in clauses(condition):
        name, compared = clause.field, kinds_compared(clause)
        held = catalogue.kinds_held(name) + ([TEXT] if name == ID_FIELD else [])
        if not held:
            yield f'no item has the field "{name}"'
        elif compared and compared.isdisjoint(held):
            holds = " and ".join(KIND_NAMES[kind] for kind in held)
            yield f'the field "{name}" holds {holds}, but is compared with {KIND_NAMES[min(compared)]}'


class Selection(RowSet):
    """The eligible items that meet a condition. `version` changes whenever the mask does."""

    warnings: list[str]

    def __init__(self, corpus: Corpus, catalogue: Catalogue, condition: Condition) -> None:
        self.condition = condition
        self.key_bytes = sum(map(_operand_size, clauses(condition)))
        self._field_keys = [ELIGIBILITY, *map(FIELDS.key, {clause.field for clause in clauses(condition)})]
        self._lock = Lock()
        self._build(corpus, catalogue)
        self._check(catalogue)
        self.position = catalogue.cache.position

    def _build(self, corpus: Corpus, catalogue: Catalogue) -> None:
        super().__init__(passing(corpus, catalogue, self.condition) & corpus.eligible.view(np.bool_))
        self.version = next(_versions)

    def _check(self, catalogue: Catalogue) -> None:
        self.warnings = list(dict.fromkeys(_mistakes(catalogue, self.condition)))

    def edits(self, catalogue: Catalogue) -> Array:
        return catalogue.cache.edited_since(self.position, self._field_keys)

    def catch_up(self, corpus: Corpus, catalogue: Catalogue) -> None:
        with self._lock:
            if len(self.mask) < len(catalogue):
                self.mask, self.version = grow_to(self.mask, len(catalogue)), next(_versions)
            if len(edited := self.edits(catalogue)):
                if len(edited) > max(64, REBUILT_SHARE * len(catalogue)):
                    self._build(corpus, catalogue)
                else:
                    self._retest(corpus, catalogue, np.unique(edited) if len(edited) > 1 else edited)
                self._check(catalogue)
            self.position = catalogue.cache.position

    def _retest(self, corpus: Corpus, catalogue: Catalogue, rows: Array) -> None:
        now = passing(corpus, catalogue, self.condition, rows) & corpus.eligible[rows].view(np.bool_)
        before = self.mask[rows]
        if (now != before).any():
            self.count += int(np.count_nonzero(now)) - int(np.count_nonzero(before))
            self.mask[rows], self._rows, self.version = now, None, next(_versions)


def _operand_size(clause: Clause) -> int:
    operands = clause.operand if clause.operator == "$in" else [str(clause.operand)]
    return sum(4 * len(text) + 64 for text in operands) + 4 * len(clause.field) + 256


def select(corpus: Corpus, catalogue: Catalogue, condition: Condition) -> Selection:
    selection: Selection | None = catalogue.cache.get(condition)
    if selection is None:
        selection = Selection(corpus, catalogue, condition)
        catalogue.cache.put(condition, selection, 2 * len(catalogue) + selection.key_bytes, len(catalogue))
    elif selection.position != catalogue.cache.position:
        selection.catch_up(corpus, catalogue)
    return selection


def is_prepared(catalogue: Catalogue, condition: Condition) -> bool:
    """Whether `select` can answer from what is cached, without reading every item's values."""
    selection: Selection | None = catalogue.cache.get(condition)
    if selection and (
        selection.position == catalogue.cache.position or len(selection.edits(catalogue)) < 1_000
    ):
        return True
    return all(cached_column(catalogue, clause.field) for clause in clauses(condition))
