"""Held-out questions about order and baskets: the next item, the next basket and what is bought together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from foldin.arrays import NO_ROWS, Array, spans
from foldin.arrays.keytable import MISSING
from foldin.data.corpus import Corpus
from foldin.data.sequences import PURCHASE
from foldin.schemas.queries import RankingName
from foldin.trainer.fit.validation.holdout import Holdout
from foldin.trainer.quality import baselines

LARGEST_CART = 3
USERS_TRIED = 20  # for each question that is wanted, so that data which has none is not read in full


class Question(NamedTuple):
    relevant: Array
    user: int = MISSING
    cart: Array = NO_ROWS


class Case(NamedTuple):
    """Questions for one ranking, and the simple rule that it is compared with."""

    questions: list[Question]
    corpus: Corpus  # what is known when they are asked
    ranking: RankingName
    exclude_seen: bool
    rule_name: str
    rule: baselines.Rule


@dataclass
class NextActions:
    """Draws questions from the events that are later than all those which the holdout trains on."""

    corpus: Corpus
    holdout: Holdout
    most: int  # questions in each case
    random: np.random.Generator

    def __post_init__(self) -> None:
        self._cut = self.holdout.corpus.newest
        # The holdout hides some items altogether. They have a case of their own.
        self.allowed: Array = (self.corpus.eligible != 0) & ~self.holdout.new

    def cases(self) -> Iterator[tuple[str, Case]]:
        """Those that the data has. Each is made when it is reached, since it may hold a corpus of its own."""
        makers = {
            "next item": self._next_item,
            "next basket": self._next_basket,
            "bought together": self._together,
        }
        return ((name, case) for name, make in makers.items() if (case := make()))

    def _of_users(self, question_of: Callable[[int], Question | None]) -> list[Question]:
        sequences = self.corpus.sequences
        users = np.flatnonzero((sequences.stops > sequences.starts) & ~self.corpus.user_is_guest)
        users = self.random.permutation(users[sequences.pool.times[sequences.stops[users] - 1] > self._cut])
        return list(
            islice(filter(None, map(question_of, users[: USERS_TRIED * self.most].tolist())), self.most)
        )

    def _next_item(self) -> Case | None:
        """Asks for the last item that was new to a user, knowing all that the user did before it."""
        sequences, known = self.corpus.sequences, {}

        def question_of(user: int) -> Question | None:
            events = sequences.of(user)
            liked = np.flatnonzero(events.weights > 0)
            items, times = events.items[liked], events.times[liked]
            # Events that share a time have no order, so none of them comes next.
            alone = (np.diff(times, prepend=np.inf) > 0) & (np.diff(times, append=np.inf) > 0)
            is_first = np.isin(np.arange(len(items)), np.unique(items, return_index=True)[1])
            found = np.flatnonzero(alone & is_first & (times > self._cut) & self.allowed[items])
            if not len(found):
                return None
            known[user] = np.searchsorted(events.times, times[found[-1]])
            return Question(items[found[-1:]], user)

        if not (questions := self._of_users(question_of)):
            return None
        kept, starts = sequences.pool.times <= self._cut, sequences.starts[list(known)]
        kept[spans(starts, starts + list(known.values()))] = True
        asked = self.corpus.with_events(kept)
        rule = baselines.what_came_next(self.holdout.corpus, asked)
        return Case(questions, asked, "recommend", True, "what came next", rule)

    def _next_basket(self) -> Case | None:
        """Asks for a returning customer's first held-out order, including items that they had before."""
        training = self.holdout.corpus

        def question_of(user: int) -> Question | None:
            events, past = self.corpus.sequences.of(user), training.sequences.of(user)
            bought = (events.actions == PURCHASE) & (events.weights > 0) & self.allowed[events.items]
            earlier = past.orders[past.actions == PURCHASE]
            later = np.flatnonzero(bought & (events.times > self._cut) & ~np.isin(events.orders, earlier))
            if not len(later) or not len(earlier):
                return None
            return Question(
                np.unique(events.items[later[events.orders[later] == events.orders[later[0]]]]), user
            )

        if not (questions := self._of_users(question_of)):
            return None
        return Case(
            questions, training, "recommend", False, "own purchases", baselines.own_purchases(training)
        )

    def _together(self) -> Case | None:
        """Shows a few items of a held-out order, as a stranger's cart, and asks for the rest."""
        orders = baselines.orders(self.corpus, self._cut)
        questions = []
        for order in self.random.permutation(np.flatnonzero(orders @ self.allowed > 1))[: self.most]:
            items = orders.indices[orders.indptr[order] : orders.indptr[order + 1]].astype(np.int32)
            items = self.random.permutation(items[self.allowed[items]])
            shown = self.random.integers(1, min(LARGEST_CART + 1, len(items)))
            questions.append(Question(items[shown:], cart=items[:shown]))
        if not questions:
            return None
        training = self.holdout.corpus
        return Case(questions, training, "together", True, "same orders", baselines.same_orders(training))
