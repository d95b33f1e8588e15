"""The eligible items that pass a filter, as a mask that is kept up to date row by row."""

import itertools
from collections.abc import Callable
from threading import Lock

import numpy as np

from foldin.arrays import Array, grown
from foldin.arrays.keys import ITEMS
from foldin.arrays.keytable import MISSING
from foldin.data.catalogue.cache import ELIGIBILITY
from foldin.data.catalogue.catalogue import Catalogue
from foldin.data.catalogue.columns import cached_column, column_of
from foldin.data.catalogue.language import ID_FIELD, Clause, Condition, clauses
from foldin.data.catalogue.values import FIELDS, texts_passing
from foldin.data.corpus import Corpus

REBUILT_SHARE = 1 / 16  # with more edits than this to catch up on, starting afresh is quicker
# Rough costs in seconds, for telling slow requests from quick ones.
CLAUSE_COST, VALUE_COST, MASK_ROW_COST, TESTED_ROW_COST = 30e-6, 1.5e-6, 1e-9, 30e-9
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
        found = _all_passing(catalogue, clause) if rows is None else _rows_passing(catalogue, clause, rows)
        return found | _ids_passing(corpus, clause, rows) if clause.field == ID_FIELD else found

    return _evaluate(condition, test, len(catalogue) if rows is None else len(rows))


def holding(catalogue: Catalogue, name: str, codes: set[int]) -> Array:
    """A mask of the items that have any of these codes in one field."""
    column, edited = column_of(catalogue, name)
    wanted = np.fromiter(codes, np.int32, len(codes))
    mask = column.mask(column.places(wanted), len(catalogue))
    if len(edited):
        places, held = catalogue.values_of(edited, name)
        mask[edited] = False
        mask[edited[places[np.isin(held, wanted)]]] = True
    return mask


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


class Selection(RowSet):
    """The eligible items that meet a condition. `version` changes whenever the mask does."""

    def __init__(self, corpus: Corpus, catalogue: Catalogue, condition: Condition) -> None:
        self.condition = condition
        self.key_bytes = sum(map(_operand_size, clauses(condition)))
        self._names = list(dict.fromkeys(clause.field for clause in clauses(condition)))
        self._field_keys = [ELIGIBILITY, *map(FIELDS.key, self._names)]
        self._lock = Lock()
        self._build(corpus, catalogue)
        self._note_absent(catalogue)
        self.position = catalogue.cache.position

    def _build(self, corpus: Corpus, catalogue: Catalogue) -> None:
        super().__init__(passing(corpus, catalogue, self.condition) & corpus.eligible.view(np.bool_))
        self.version = next(_versions)

    def _note_absent(self, catalogue: Catalogue) -> None:
        self.absent_fields = [n for n in self._names if n != ID_FIELD and not catalogue.count_values(n)]

    def edits(self, catalogue: Catalogue) -> Array:
        return catalogue.cache.edited_since(self.position, self._field_keys)

    def catch_up(self, corpus: Corpus, catalogue: Catalogue) -> None:
        with self._lock:
            if len(self.mask) < len(catalogue):
                self.mask, self.version = grown(self.mask, len(catalogue)), next(_versions)
            if len(edited := self.edits(catalogue)):
                if len(edited) > max(64, REBUILT_SHARE * len(catalogue)):
                    self._build(corpus, catalogue)
                else:
                    self._retest(corpus, catalogue, np.unique(edited) if len(edited) > 1 else edited)
                self._note_absent(catalogue)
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


def column_cost(catalogue: Catalogue, name: str) -> float:
    """About how many seconds it takes to mark the items with some of a field's values."""
    kept = cached_column(catalogue, name)
    tested = len(kept[1]) + len(kept[0].codes) / 4 if kept else len(catalogue) + catalogue.count_values(name)
    return CLAUSE_COST + MASK_ROW_COST * len(catalogue) + TESTED_ROW_COST * tested


def selection_cost(catalogue: Catalogue, condition: Condition) -> tuple[float, int | None]:
    """About how many seconds `select` would take, and how many items it passed when last asked."""
    selection: Selection | None = catalogue.cache.get(condition)
    if selection and selection.position == catalogue.cache.position:
        return 0.0, selection.count
    edits = len(selection.edits(catalogue)) if selection else len(catalogue)
    cost = 0.0
    for clause in clauses(condition) if edits else ():
        cost += VALUE_COST * (len(clause.operand) if clause.operator == "$in" else 1)
        if edits > REBUILT_SHARE * len(catalogue):
            cost += column_cost(catalogue, clause.field)
        else:
            cost += CLAUSE_COST + 4 * TESTED_ROW_COST * edits
    return cost, selection.count if selection else None
