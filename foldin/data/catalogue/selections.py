"""The eligible items that pass a filter, as a set that is kept up to date row by row."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from threading import Lock
from typing import Literal

import numpy as np

from foldin import deadline
from foldin.arrays import Array
from foldin.arrays.keys import ITEMS
from foldin.arrays.keytable import MISSING
from foldin.arrays.rowset import RowSet
from foldin.data.catalogue.cache import ELIGIBILITY
from foldin.data.catalogue.catalogue import Catalogue
from foldin.data.catalogue.columns import cached_column, column_of
from foldin.data.catalogue.language import EVERYTHING, ID_FIELD, Clause, Condition, clauses
from foldin.data.catalogue.values import KIND_NAMES, TEXT, field_key, kinds_compared, texts_passing
from foldin.data.corpus import Corpus

REBUILT_SHARE = 1 / 16  # with more edits than this to catch up on, starting afresh is quicker
NOTHING = Clause("$in", "", ())
SEEN_ONCE = False  # stands in the cache for a selection that was not kept
LARGE = 500_000  # items
_versions = itertools.count()


def _evaluate(condition: Condition, test: Callable[[Clause], Array]) -> Array:
    """`test` gives a new array of flags or of bits."""
    if isinstance(condition, Clause):
        return test(condition)
    if not condition.parts:
        return ~test(NOTHING)
    join = np.bitwise_and if condition.operator == "$and" else np.bitwise_or
    passing = _evaluate(condition.parts[0], test)
    for part in condition.parts[1:]:
        join(passing, _evaluate(part, test), out=passing)
    return np.invert(passing, out=passing) if condition.operator == "$nor" else passing


def _named_rows(corpus: Corpus, clause: Clause) -> Array:
    named = corpus.items.find(ITEMS.keys(spelt[1:] for spelt in clause.operand if spelt[0] == '"'))
    known: Array = named[named != MISSING]
    return known


def _ids_passing(corpus: Corpus, clause: Clause, rows: Array) -> Array:
    """Which of `rows` have an id that passes the clause."""
    if clause.operator == "$in":
        return np.isin(rows, _named_rows(corpus, clause))
    if isinstance(clause.operand, str):
        return texts_passing(corpus.item_ids, rows, clause)
    return np.full(len(rows), clause.operator == "$exists")


def _rows_passing(catalogue: Catalogue, clause: Clause, rows: Array) -> Array:
    places, codes = catalogue.values_of(rows, clause.field)
    passing = np.zeros(len(rows), np.bool_)
    passing[places[catalogue.values.passing(clause, codes)]] = True
    return passing


def _bits_passing(corpus: Corpus, catalogue: Catalogue, clause: Clause) -> Array:
    """The bits of all the items that pass the clause, eligible or not."""
    deadline.check()
    column, edited = column_of(catalogue, clause.field)
    passing = column.passing(catalogue, clause)
    if len(edited):
        passing.assign(edited, _rows_passing(catalogue, clause, edited))
    if clause.field == ID_FIELD and clause.operator == "$in":
        passing |= RowSet.of_rows(_named_rows(corpus, clause), len(catalogue))
    elif clause.field == ID_FIELD:
        passing |= RowSet.of_mask(_ids_passing(corpus, clause, np.arange(len(catalogue), dtype=np.int32)))
    return passing.bits


def passing(corpus: Corpus, catalogue: Catalogue, condition: Condition, rows: Array) -> Array:
    """Which of `rows` meet the condition, eligible or not."""

    def test(clause: Clause) -> Array:
        deadline.check()
        found = _rows_passing(catalogue, clause, rows)
        return found | _ids_passing(corpus, clause, rows) if clause.field == ID_FIELD else found

    return _evaluate(condition, test)


def holders(catalogue: Catalogue, name: str, codes: Array) -> Array:
    """The rows of the items that have any of these values in one field. A row may repeat."""
    column, edited = column_of(catalogue, name)
    rows = column.holders(codes)
    if not len(edited):
        return rows
    places, held = catalogue.values_of(edited, name)
    return np.concatenate((rows[~np.isin(rows, edited)], edited[places[np.isin(held, codes)]]))


def _mistakes(catalogue: Catalogue, tests: list[Clause]) -> Iterator[str]:
    """Describes each clause that no item can pass, because of its field's name or its value's kind."""
    for clause in tests:
        name, compared = clause.field, kinds_compared(clause)
        held = catalogue.kinds_held(name) + ([TEXT] if name == ID_FIELD else [])
        if not held:
            yield f'no item has the field "{name}"'
        elif compared and compared.isdisjoint(held):
            holds = " and ".join(KIND_NAMES[kind] for kind in held)
            yield f'the field "{name}" holds {holds}, but is compared with {KIND_NAMES[min(compared)]}'


class Selection(RowSet):
    """The eligible items that meet a condition. `version` changes whenever the set does."""

    warnings: list[str]

    def __init__(self, corpus: Corpus, catalogue: Catalogue, condition: Condition) -> None:
        self.condition, self._clauses = condition, list(clauses(condition))
        self.key_bytes = sum(map(_operand_size, self._clauses))
        self._field_keys = [ELIGIBILITY, *{field_key(clause.field) for clause in self._clauses}]
        self._lock = Lock()
        self._build(corpus, catalogue)
        self._check(catalogue)
        self.position = catalogue.cache.position

    def _build(self, corpus: Corpus, catalogue: Catalogue) -> None:
        if self.condition == EVERYTHING:
            bits = RowSet.of_mask(corpus.eligible).bits
        else:
            bits = _evaluate(self.condition, partial(_bits_passing, corpus, catalogue))
            bits &= select(corpus, catalogue, EVERYTHING).bits
        super().__init__(bits, len(catalogue))
        self.version = next(_versions)

    def _check(self, catalogue: Catalogue) -> None:
        self.warnings = list(dict.fromkeys(_mistakes(catalogue, self._clauses)))

    def edits(self, catalogue: Catalogue) -> Array:
        return catalogue.cache.edited_since(self.position, self._field_keys)

    def catch_up(self, corpus: Corpus, catalogue: Catalogue) -> None:
        with self._lock:
            if self.size < len(catalogue):
                self.grow(len(catalogue))
                self.version = next(_versions)
            if len(edited := self.edits(catalogue)):
                if len(edited) > max(64, REBUILT_SHARE * len(catalogue)):
                    self._build(corpus, catalogue)
                else:
                    self._retest(corpus, catalogue, np.unique(edited) if len(edited) > 1 else edited)
                self._check(catalogue)
            self.position = catalogue.cache.position

    def _retest(self, corpus: Corpus, catalogue: Catalogue, rows: Array) -> None:
        now = passing(corpus, catalogue, self.condition, rows) & corpus.eligible[rows].view(np.bool_)
        if (now != self.contains(rows)).any():
            self.assign(rows, now)
            self.version = next(_versions)


def _operand_size(clause: Clause) -> int:
    operands = clause.operand if clause.operator == "$in" else [str(clause.operand)]
    return sum(4 * len(text) + 64 for text in operands) + 4 * len(clause.field) + 256


def select(corpus: Corpus, catalogue: Catalogue, condition: Condition) -> Selection:
    selection: Selection | Literal[False] | None = catalogue.cache.get(condition)
    if not selection:
        # A large set is kept from its second use on. Filters that are used once would push out the others.
        is_kept = selection is SEEN_ONCE or len(catalogue) < LARGE
        selection = Selection(corpus, catalogue, condition)
        size = selection.key_bytes + is_kept * selection.most_bytes
        catalogue.cache.put(condition, selection if is_kept else SEEN_ONCE, size, len(catalogue))
    elif selection.position != catalogue.cache.position:
        selection.catch_up(corpus, catalogue)
    return selection


def is_prepared(catalogue: Catalogue, condition: Condition) -> bool:
    """Whether `select` can answer from what is cached, without reading every item's values."""
    selection: Selection | Literal[False] | None = catalogue.cache.get(condition)
    if selection and (
        selection.position == catalogue.cache.position or len(selection.edits(catalogue)) < 1_000
    ):
        return True
    return all(cached_column(catalogue, clause.field) for clause in clauses(condition))
