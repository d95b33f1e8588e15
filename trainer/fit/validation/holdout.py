"""Hide part of a corpus's interactions, and ask for it back.

Events are split before they are added up into histories. Someone who buys milk every day is then still a
milk buyer in what is learned from, and is not asked for milk as if it were new to them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from foldin.arrays import Array, spans
from foldin.arrays.csr import Csr, bounds_of
from foldin.arrays.jit import kernel
from foldin.arrays.keytable import MISSING
from foldin.data.changes import NO_ORDER
from foldin.data.corpus import Corpus
from foldin.data.histories import Histories
from foldin.data.loading import Batch, load_events
from foldin.data.seen import withheld
from foldin.data.sequences import IMPRESSION, Events, Sequences
from foldin.model import Scorer
from foldin.model.context import Subject
from foldin.model.events import LONGEST
from foldin.progress import Progress

LONGEST_SESSION = 4
LONGEST_LEAD_IN = 6  # the most hidden events that are shown before a next item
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
        """For each query, the items that are not to be recommended: its history and its session."""
        known = np.flatnonzero(self.users != MISSING)
        starts, stops = corpus.histories.starts[self.users[known]], corpus.histories.stops[self.users[known]]
        flags = withheld(corpus, self.users[known], True)
        owners = np.append(np.repeat(known, stops - starts)[flags], self.sessions.owners())
        items = np.append(corpus.histories.pool.items[spans(starts, stops)[flags]], self.sessions.indices)
        return Csr(
            bounds_of(np.bincount(owners, minlength=len(self))), items[np.argsort(owners, kind="stable")]
        )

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
    next_items: EvalQueries  # from a user's history and first few hidden steps, for the very next step

    def sample(self, most: int, random: np.random.Generator) -> "Holdout":
        """With at most this many queries of each kind."""
        kinds = (self.known, self.new_items, self.visitors, self.next_items)
        return Holdout(self.corpus, self.new, *(queries.sample(most, random) for queries in kinds))

    def widened(self, others: Corpus, timed: bool, folder: Path | None, progress: Progress) -> "Holdout":
        """With other users to learn from too. Their later events are hidden, and those on the new items."""
        newest = self.corpus.newest if timed else others.newest

        def batches() -> Iterator[Batch]:
            for sequences in self.corpus.sequences, others.sequences:
                for block in sequences.blocks():
                    found, users = sequences.positions_and_users(block)
                    kept = (sequences.pool.times[found] <= newest) & ~self.new[sequences.pool.items[found]]
                    yield users[kept], sequences.pool.take(found[kept])

        corpus = replace(others, sequences=Sequences(), histories=Histories(), newest=newest)
        corpus.histories.grow_items(len(corpus.items))
        load_events(corpus, batches(), folder, progress)
        return replace(self, corpus=corpus)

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


def _thinned(marked: Array, users: Array) -> Array:
    """The mask with an even sample of about LONGEST marks at most for each user.

    Otherwise a crawler's events could be all of the latest, and nobody else would be asked anything.
    """
    places = np.flatnonzero(marked)
    strides = -(-np.bincount(users[places]) // LONGEST)
    thinned = np.zeros_like(marked)
    thinned[places] = np.arange(len(places)) % strides[users[places]] == 0
    return thinned


def _latest(times: Array, counted: Array, share: float, random: np.random.Generator) -> Array:
    """A mask of the latest times, with this share of the counted ones. Chance decides a tie at the border."""
    if not counted.any():
        return np.zeros(len(times), np.bool_)
    border = np.quantile(times[counted], 1 - share, method="higher")
    later, tied = times > border, times == border
    chance = (share * counted.sum() - later[counted].sum()) / tied[counted].sum()
    late: Array = later | tied & (random.random(len(times)) < chance)
    return late


@kernel
def _first_likes(events: Events, found: Array, bounds: Array, kept: Array, items: int) -> tuple[Array, Array]:
    """Mark each user's first hidden like of an item, and those of them on items that are new to the user."""
    first, unseen = np.zeros(found.size, np.bool_), np.zeros(found.size, np.bool_)
    seen_by, liked_by = np.full(items, -1, np.int32), np.full(items, -1, np.int32)
    for user in range(bounds.size - 1):
        for k in range(bounds[user], bounds[user + 1]):
            if kept[k] and events.actions[found[k]] != IMPRESSION:
                seen_by[events.items[found[k]]] = user
        for k in range(bounds[user], bounds[user + 1]):
            item = events.items[found[k]]
            if not kept[k] and events.weights[found[k]] > 0 and liked_by[item] != user:
                liked_by[item], first[k], unseen[k] = user, True, seen_by[item] != user
    return first, unseen


def _next_items(users: Array, events: Events, unseen: Array, random: np.random.Generator) -> EvalQueries:
    """For each user, one hidden step that has something new to them, with the steps before as a session."""
    begins_user = np.diff(users, prepend=-1) != 0
    same_order = (np.diff(events.orders, prepend=0) == 0) & (events.orders != NO_ORDER)
    begins = begins_user | (np.diff(events.times, prepend=0) != 0) & ~same_order
    places, steps = np.arange(len(users)), np.cumsum(begins)
    step_starts, user_starts = (np.maximum.accumulate(places * mask) for mask in (begins, begins_user))
    shown = step_starts - user_starts
    drawn = random.permutation(np.flatnonzero(unseen & (shown > 0) & (shown <= LONGEST_LEAD_IN)))
    asked, firsts = np.unique(users[drawn], return_index=True)
    chosen = drawn[firsts]
    sessions = Csr(bounds_of(shown[chosen]), events.items[spans(user_starts[chosen], step_starts[chosen])])
    relevant = unseen & np.isin(steps, steps[chosen])
    return EvalQueries(asked, sessions, _lists(users[relevant], events.items[relevant], asked))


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
    sequences, pool = corpus.sequences, corpus.sequences.pool
    found, users = sequences.positions_and_users(np.arange(len(corpus.users), dtype=np.int32))
    items, counted = pool.items[found], _thinned(pool.weights[found] != 0, users)
    late = _latest(pool.times[found] * timed, counted, late_share, random)
    new = random.random(len(corpus.items)) < new_share
    visiting = (random.random(len(corpus.users)) < visitor_share)[users]
    kept, in_pool = ~(late | new[items] | visiting), np.zeros(len(pool.items), np.bool_)
    in_pool[found] = kept
    rest = corpus.with_events(in_pool)
    first, unseen = _first_likes(pool, found, bounds_of(sequences.lengths), kept, len(new))
    following = np.flatnonzero(late & ~new[items] & (pool.weights[found] > 0) & timed)
    next_items = _next_items(users[following], pool.take(found[following]), unseen[following], random)
    hidden = np.flatnonzero(first & (corpus.eligible[items] != 0))
    users, items, late, visiting, unseen = (
        column[hidden] for column in (users, items, late, visiting, unseen)
    )
    has_history = (rest.histories.stops > rest.histories.starts)[users]

    def of_users(relevant: Array) -> EvalQueries:
        relevant = relevant & unseen & has_history
        asked = np.unique(users[relevant])
        return EvalQueries(
            asked, Csr(np.zeros(len(asked) + 1, np.int64)), _lists(users[relevant], items[relevant], asked)
        )

    recent = late if timed else np.True_
    visit = visiting & recent & ~new[items] if visitor_share else late
    owners, seen = users[visit], items[visit]
    lengths = np.bincount(owners, minlength=len(corpus.users))
    shown = np.minimum(random.integers(1, LONGEST_SESSION + 1, len(lengths)), lengths - 1)
    after = np.arange(len(owners)) - bounds_of(lengths)[owners] - shown[owners]
    parts = after < 0, (after >= 0) & ((after < NEXT_ITEMS) | (not timed))
    asked = np.flatnonzero(shown > 0)
    sessions, relevant = (_lists(owners[part], seen[part], asked) for part in parts)
    visitors = EvalQueries(np.full(len(asked), MISSING), sessions, relevant)
    return Holdout(rest, new, of_users(late), of_users(new[items] & recent), visitors, next_items)
