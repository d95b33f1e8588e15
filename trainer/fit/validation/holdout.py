"""Hide part of a corpus's interactions, and ask for it back."""

from dataclasses import dataclass, replace

import numpy as np

from foldin.arrays import Array, spans
from foldin.arrays.csr import Csr, bounds_of
from foldin.arrays.keytable import MISSING
from foldin.data.corpus import Corpus
from foldin.data.histories import Histories
from foldin.model import Scorer
from foldin.model.context import Subject
from foldin.model.events import latest_positions

LONGEST_SESSION = 4
# A session is asked for what came next. Over the following weeks, best-sellers would answer any session.
NEXT_ITEMS = 12


@dataclass
class EvalQueries:
    """Query q is asked for `users[q]` (MISSING for a visitor) with list q of `sessions`."""

    users: Array
    sessions: Csr
    relevant: Csr

    def __len__(self) -> int:
        return len(self.users)

    def take(self, chosen: Array) -> "EvalQueries":
        return EvalQueries(self.users[chosen], self.sessions.take(chosen), self.relevant.take(chosen))

    def seen(self, corpus: Corpus) -> Csr:
        """For each query, the items that are not to be recommended: its history or its session."""
        if len(self.sessions.indices):
            return self.sessions
        starts, stops = corpus.histories.starts[self.users], corpus.histories.stops[self.users]
        return Csr(bounds_of(stops - starts), corpus.histories.pool.items[spans(starts, stops)])

    def subjects(self, scorer: Scorer, corpus: Corpus) -> list[Subject]:
        users = enumerate(self.users.tolist())
        return [scorer.user_subject(corpus, user, self.sessions.row(at)) for at, user in users]

    def sample(self, most: int, random: np.random.Generator) -> "EvalQueries":
        return self.take(np.sort(random.permutation(len(self))[:most]))


@dataclass
class Holdout:
    corpus: Corpus  # what may be learned from
    new: Array  # by item: whether all its interactions are hidden
    known: EvalQueries  # of users with a history, for any hidden item
    new_items: EvalQueries  # of the same users, for new items
    visitors: EvalQueries  # from the first few hidden items of a user, for the next ones

    def sample(self, most: int, random: np.random.Generator) -> "Holdout":
        """With at most this many queries of each kind."""
        kinds = (self.known, self.new_items, self.visitors)
        return Holdout(self.corpus, self.new, *(queries.sample(most, random) for queries in kinds))

    def cases(self) -> dict[str, tuple[EvalQueries, Array]]:
        """Each kind of query, and a mask of the items that may answer it."""
        eligible = self.corpus.eligible != 0
        return {
            "known users": (self.known, eligible),
            "new items": (self.new_items, eligible & self.new),
            "visitors": (self.visitors, eligible),
        }


def _lists(owners: Array, items: Array, asked: Array) -> Csr:
    """The items of each asked user. `owners` and `asked` are sorted."""
    kept = np.isin(owners, asked)
    return Csr(np.searchsorted(owners[kept], np.append(asked, np.iinfo(np.int32).max)), items[kept])


def _latest(times: Array, share: float, random: np.random.Generator) -> Array:
    """A mask of this share of the times. Chance decides among those that tie for the last places."""
    if not len(times):
        return np.zeros(0, np.bool_)
    border = np.quantile(times, 1 - share, method="higher")
    later, tied = times > border, times == border
    late: Array = later | tied & (random.random(len(times)) * tied.sum() < share * len(times) - later.sum())
    return late


def _with_only(histories: Histories, found: Array, users: Array) -> Histories:
    """The histories that these positions in the pool make, given in order with their users."""
    bounds = bounds_of(np.bincount(users, minlength=len(histories.starts)))
    pool = histories.pool.take(found)
    counts = np.bincount(pool.items[pool.weights > 0], minlength=len(histories.item_counts)).astype(np.int32)
    return Histories(bounds[:-1].copy(), bounds[1:].copy(), bounds[1:].copy(), pool, counts)


def hold_out(
    corpus: Corpus,
    timed: bool,
    late_share: float,
    new_share: float,
    visitor_share: float,
    random: np.random.Generator,
) -> Holdout:
    """Hide the latest interactions (random ones, if they have no times), and some whole items and users.

    With a `visitor_share` of 0, no user is hidden and anyone's late items make a session.
    """
    histories = corpus.histories
    found, users = latest_positions(histories)
    items, liked = histories.pool.items[found], histories.pool.weights[found] > 0
    late = _latest(histories.pool.times[found] * timed, late_share, random)
    new = random.random(len(corpus.items)) < new_share
    visiting = (random.random(len(corpus.users)) < visitor_share)[users]
    kept = ~(late | new[items] | visiting)
    rest = replace(corpus, histories=_with_only(histories, found[kept], users[kept]))
    has_history = (rest.histories.stops > rest.histories.starts)[users]
    askable = liked & (corpus.eligible[items] != 0)

    def of_users(relevant: Array) -> EvalQueries:
        relevant = relevant & askable & has_history
        asked = np.unique(users[relevant])
        return EvalQueries(
            asked, Csr(np.zeros(len(asked) + 1, np.int64)), _lists(users[relevant], items[relevant], asked)
        )

    recent = late if timed else np.True_
    visit = askable & (visiting & recent & ~new[items] if visitor_share else late)
    owners, seen = users[visit], items[visit]
    lengths = np.bincount(owners, minlength=len(corpus.users))
    shown = np.minimum(random.integers(1, LONGEST_SESSION + 1, len(lengths)), lengths - 1)
    after = np.arange(len(owners)) - bounds_of(lengths)[owners] - shown[owners]
    parts = after < 0, (after >= 0) & ((after < NEXT_ITEMS) | (not timed))
    asked = np.flatnonzero(shown > 0)
    sessions, relevant = (_lists(owners[part], seen[part], asked) for part in parts)
    visitors = EvalQueries(np.full(len(asked), MISSING), sessions, relevant)
    return Holdout(rest, new, of_users(late), of_users(new[items] & recent), visitors)
