"""What a term reads about one query, and the three places where it can add to the score.

A score is `vector · item's vector + profile · item's features + item_scores[item] + item's bias`. Searching,
exporting and explaining know only this form, so they work for any term. Nothing here costs in proportion to
the catalogue.
"""

import threading
from typing import NamedTuple

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.jit import bare_helper, bare_kernel
from foldin.arrays.keytable import MISSING
from foldin.arrays.ragged import Ragged
from foldin.data.corpus import Corpus
from foldin.model.encoders.steps import Columns, columns_of, current_session, latest_steps
from foldin.model.encoders.users import WINDOW, list_past
from foldin.model.table import ItemTable

CANCELLED = np.float32(1e-30)  # stands for a sum of zero, because zero marks an entry as unused


@bare_helper
def add_entry(sums: Array, listed: Array, count: int, index: int, amount: float) -> int:
    """Add to a sparse sum whose entries in use are `listed[:count]`. Returns the new count."""
    before = sums[np.uint32(index)]
    listed[np.uint64(count)] = index
    after = before + amount
    sums[np.uint32(index)] = after if after != 0 else CANCELLED
    return count + int(before == 0)


@bare_kernel
def _clear(sums: tuple[tuple[Array, Array, int], ...]) -> None:
    for totals, listed, count in sums:
        for k in range(count):
            totals[np.uint32(listed[k])] = 0


@bare_kernel
def _add_entries(
    totals: Array, listed: Array, count: int, indices: Array, amounts: Array, factor: float
) -> int:
    for k in range(indices.size):
        count = add_entry(totals, listed, count, indices[k], factor * amounts[k])
    return count


class SparseSum:
    """A long vector that is zero except at `listed[:count]`."""

    __slots__ = ("count", "listed", "spare", "totals")

    def __init__(self, size: int) -> None:
        self.totals, self.spare = np.zeros(size, np.float32), np.zeros(size, np.float32)
        self.listed, self.count = np.zeros(2 * size, np.int32), 0

    def add(self, indices: Array, amounts: Array, factor: float) -> None:
        self.count = _add_entries(self.totals, self.listed, self.count, indices, amounts, factor)

    def arrays(self) -> tuple[Array, Array, Array, int]:
        """For a term's kernel: zeros in which to sum its own part, then `totals`, `listed` and `count`.

        The kernel lists its part's entries from `count` on, scales them, moves them into `totals` and
        returns the new count. The first term works in `totals` itself, which touches half as much memory.
        """
        return self.spare if self.count else self.totals, self.totals, self.listed, self.count


class ThreadScratch:
    """The arrays that one thread's queries take turns to use. Untouched pages of zeros take no memory."""

    def __init__(self, items: int, features: int) -> None:
        self.items, self.features = items, features
        self.item_scores, self.profile = SparseSum(items), SparseSum(features)
        self.past = np.zeros(2 * WINDOW, np.int32), np.zeros(2 * WINDOW, np.float32)
        self.marks = np.zeros(items, np.bool_)  # all false between calls
        self.owner: Array | None = None  # the `vector` of the query that the arrays hold


class _Local(threading.local):
    def __init__(self) -> None:
        self.scratch = ThreadScratch(0, 0)


local = _Local()


class Subject(NamedTuple):
    """The user or item that a query is about."""

    user: int = MISSING
    session: Array = NO_ROWS  # item rows, oldest first; for a stored item, that item alone
    base: Array | None = None  # the sum of the embeddings that come from no past item
    record: Ragged | None = None  # an inline item's features, as one row
    content_share: float | None = None  # for an item, the content term's share of a similarity


class Context:
    """`past_items` and `past_weights` are the session and then the history, latest first.

    The session is the subject's own, after whatever the user did in the last half hour.
    """

    __slots__ = (
        *("concentration", "corpus", "for_item", "item_scores", "past_items", "past_norm", "past_weights"),
        *("profile", "session_length", "subject", "table", "vector", "_steps"),
    )

    def __init__(self, table: ItemTable, corpus: Corpus, subject: Subject) -> None:
        self.table, self.corpus, self.subject = table, corpus, subject
        self.for_item = subject.content_share is not None
        self._steps: tuple[Array, Array] | None = None

    def start(self) -> None:
        """Take over this thread's scratch, with no term added yet."""
        table, histories, scratch, user = self.table, self.corpus.histories, local.scratch, self.subject.user
        items, features = len(table.biases), len(table.weights.idf)
        if items >= scratch.items or features >= scratch.features:
            sizes = max(2 * items + 2, scratch.items), max(2 * features + 2, scratch.features)
            scratch = local.scratch = ThreadScratch(*sizes)
        scores, profile = self.item_scores, self.profile = scratch.item_scores, scratch.profile
        _clear(
            ((scores.totals, scores.listed, scores.count), (profile.totals, profile.listed, profile.count))
        )
        scores.count = profile.count = 0
        self.vector = scratch.owner = np.zeros(table.vectors.shape[1], np.float32)

        start, stop = (0, 0) if user == MISSING else (histories.starts.item(user), histories.stops.item(user))
        session, blend = self.subject.session, table.blend
        is_active = start < stop and histories.pool.times.item(stop - 1) >= table.active_since
        if is_active:
            session = np.concatenate((current_session(*self._events()), session))
        history = histories.pool.items, histories.pool.weights, start, stop
        count, total, norm = list_past(history, session, blend.decay, blend.window, scratch.past)
        self.past_items, self.past_weights = scratch.past[0][:count], scratch.past[1][:count]
        self.past_norm, self.session_length = norm, min(len(session), blend.window)
        is_short = not norm or (blend.ordered and (is_active or len(session)))
        self.concentration = 1.0 if is_short else norm / total  # 1 for one item, and 1 / √n for n equal ones

    def _events(self) -> tuple[Columns, int, int]:
        sequences, user = self.corpus.sequences, self.subject.user
        start, stop = (0, 0) if user == MISSING else (sequences.starts.item(user), sequences.stops.item(user))
        return columns_of(sequences), start, stop

    def steps(self) -> tuple[Array, Array]:
        """The latest items in order, repeats included, and how many steps before the last each one is."""
        self._steps = self._steps or latest_steps(*self._events(), self.subject.session)
        return self._steps

    def by_past_item(self, items: Array, amounts: Array) -> Array:
        """Move amounts from any items to their first places among `past_items`."""
        matches = items[:, None] == self.past_items
        moved: Array = amounts @ (matches & (matches.cumsum(axis=1) == 1))
        return moved
