"""How many distinct users each item had in a window of time, kept exact as the window moves.

A window is counted when it is first asked for. After that only some users are counted again: those whose
events have changed, and those with an event that has since crossed the edge of a period.
"""

from threading import Lock
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array, grow_to
from foldin.arrays.jit import kernel
from foldin.arrays.keytable import MISSING
from foldin.arrays.ragged import Ragged
from foldin.data.catalogue.cache import DerivedCache
from foldin.data.changes import Change, DeleteInteractions, DeleteUser, MergeUsers, NewInteractions
from foldin.data.corpus import Corpus
from foldin.data.sequences import Events
from foldin.retrieval.picking import Ceilings

EARLIER_PERIODS = 3  # that a trend compares the window with
TREND_PRIOR = 5  # users added to the expected count, so that a rise from none to two is no trend
EVENTS_KEY = 1  # under which changes to users' events are journalled
QUICK_EDITS = 1_000


class Window(NamedTuple):
    seconds: float
    types: tuple[int, ...] | None  # the codes of the types that count; None counts all positive events
    trending: bool


@kernel
def _list_cells(
    sequences: tuple[Events, Array, Array],
    users: Array,
    counted_types: Array,
    clock: tuple[float, float, int],
    marks: Array,
    lengths: Array,
    due: Array,
) -> Array:
    """Each user's distinct cells, `item * periods + period`, where period 0 is the latest.

    Writes how many each user has in `lengths`, and in `due` the time at which they next change. `marks` has
    a flag for each cell, and is all false between calls.
    """
    (events, starts, stops), (newest, seconds, periods) = sequences, clock
    cells, count = np.empty(1_024, np.int32), 0
    for k in range(users.size):
        user, first = users[k], count
        due[user] = np.inf
        for at in range(stops[user] - 1, starts[user] - 1, -1):
            period = np.floor((newest - events.times[at]) / seconds)
            if not 0 <= period < periods:
                break
            if counted_types[events.types[at]] if counted_types.size else events.weights[at] > 0:
                # The margin covers rounding. Counting a user again too early does no harm.
                due[user] = min(due[user], events.times[at] + (period + 1) * seconds - 1e-3)
                cell = events.items[at] * periods + int(period)
                if not marks[cell]:
                    if count == cells.size:
                        cells = np.concatenate((cells, cells))
                    marks[cell], cells[count] = True, cell
                    count += 1
        lengths[k] = count - first
        for at in range(first, count):
            marks[cells[at]] = False
    return cells[:count]


class _WindowCounts:
    def __init__(self, window: Window) -> None:
        self._window, self._periods = window, 1 + EARLIER_PERIODS * window.trending
        self._cells = Ragged()  # by user: the cells that they are counted in
        self._due = np.zeros(0)  # by user
        self._counts = np.zeros(0, np.int32)  # by cell
        self._marks = np.zeros(0, np.bool_)
        self._totals = np.zeros(self._periods, np.int64)  # of the counts, by period
        self.scores, self.ceilings = np.zeros(0, np.float32), Ceilings()
        self.newest, self.position, self.lock = -np.inf, 0, Lock()

    def size(self) -> int:
        return self._cells.indices.nbytes + 32 * len(self._due) + 6 * len(self._counts) + self.scores.nbytes

    def recount(self, corpus: Corpus, changed_users: Array) -> None:
        periods, sequences, items = self._periods, corpus.sequences, len(corpus.items)
        self._cells.grow(len(corpus.users))
        self._due, self.scores = grow_to(self._due, len(corpus.users), np.inf), grow_to(self.scores, items)
        self._counts, self._marks = (grow_to(table, items * periods) for table in (self._counts, self._marks))
        users = np.union1d(changed_users, np.flatnonzero(self._due <= corpus.newest))
        counted_types = np.zeros(0 if self._window.types is None else len(corpus.types) + 1, np.bool_)
        counted_types[list(self._window.types or ())] = True
        lengths = np.empty(len(users), np.int64)
        events = sequences.pool, sequences.starts, sequences.stops
        clock = corpus.newest, float(self._window.seconds), periods
        cells = _list_cells(events, users, counted_types, clock, self._marks, lengths, self._due)
        former, earlier = self._cells.indices[self._cells.positions(users)], self._earlier_periods()
        for listed, step in ((former, -1), (cells, 1)):
            np.add.at(self._counts, listed, np.int32(step))
            self._totals += step * np.bincount(listed % periods, minlength=periods)
        self._cells.put(users, lengths, cells)
        few = len(former) + len(cells) < items and earlier == self._earlier_periods()
        self._rescore(np.concatenate((former, cells)) // periods if few else np.arange(items))
        self.newest = corpus.newest

    def _earlier_periods(self) -> int:
        """How many periods before the window the data reaches back, and at least one."""
        return max(1, int(np.flatnonzero(self._totals).max(initial=0)))

    def _rescore(self, rows: Array) -> None:
        counts = self._counts.reshape(-1, self._periods)[rows]
        if self._window.trending:
            # The rise is given in standard deviations of a Poisson count.
            expected = counts[:, 1:].sum(axis=1) / self._earlier_periods()
            self.scores[rows] = (counts[:, 0] - expected) / np.sqrt(expected + TREND_PRIOR)
        else:
            self.scores[rows] = counts[:, 0]
        self.ceilings.follow(self.scores, rows)


def _scale(corpus: Corpus) -> int:
    """The size of the data, which the cache's budget follows."""
    return len(corpus.sequences.pool.items) + 2 * len(corpus.users) + 2 * len(corpus.items)


class Windows:
    """The windows that this process was asked for lately. Queries in several threads share them."""

    def __init__(self) -> None:
        self._cache = DerivedCache()

    def follow(self, corpus: Corpus, change: Change) -> None:
        """Note whose events were changed by a change that `corpus` has taken in."""
        if not self._cache.bytes:
            return
        match change:
            case NewInteractions(keys) | DeleteInteractions(NewInteractions(keys)):
                users = corpus.user_owners[corpus.users.find(keys)]
            case MergeUsers(keys, into):
                users = corpus.users.find(np.append(keys, into))
            case DeleteUser(keys):
                users = corpus.users.find(keys)
            case _:
                return
        self._cache.note(users[users != MISSING], [EVENTS_KEY], _scale(corpus))

    def is_prepared(self, corpus: Corpus, window: Window) -> bool:
        """Whether `scores` has only a few users to count."""
        counts: _WindowCounts | None = self._cache.get(window)
        return (
            counts is not None
            and self._cache.position - counts.position < QUICK_EDITS
            and 0 <= corpus.newest - counts.newest < window.seconds / 100
        )

    def scores(self, corpus: Corpus, window: Window) -> tuple[Array, Ceilings]:
        """The scores by item row, and their ceilings. Callers must not change them."""
        cache = self._cache
        counts: _WindowCounts | None = cache.get(window)
        if counts is None or corpus.newest < counts.newest:  # the newest event was deleted
            counts = _WindowCounts(window)
            counts.recount(corpus, np.arange(len(corpus.users)))
            counts.position = cache.position
            cache.put(window, counts, counts.size(), _scale(corpus))
        elif counts.position != cache.position or len(counts.scores) < len(corpus.items):
            with counts.lock:
                if counts.position != cache.position or len(counts.scores) < len(corpus.items):
                    counts.recount(corpus, cache.edited_since(counts.position, [EVENTS_KEY]))
                    counts.position = cache.position
                    cache.put(window, counts, counts.size(), _scale(corpus))
        return counts.scores, counts.ceilings
