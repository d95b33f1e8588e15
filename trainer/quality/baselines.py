"""The simple rules that a few lines of SQL would give. Each scores every item by a count."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from foldin.arrays import Array
from foldin.arrays.csr import paired
from foldin.data.corpus import Corpus
from foldin.data.sequences import PURCHASE

# Takes a user's row, or MISSING, and the items in a cart.
Rule = Callable[[int, Array], Array]
LATEST_LINES = 2_000_000  # of orders that are counted, which bounds the cost of one query


def _counts(rows: Array, columns: Array, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def liked_events(corpus: Corpus) -> tuple[Array, Array]:
    """The places of the events with a positive weight, by user and then time, and the user of each."""
    positions, users = corpus.sequences.positions_and_users(np.arange(len(corpus.users), dtype=np.int32))
    liked = corpus.sequences.pool.weights[positions] > 0
    return positions[liked], users[liked]


def orders(corpus: Corpus, after: float = -np.inf) -> sparse.csr_array:
    """The latest orders after a time, as rows that hold a 1 for each of their items."""
    pool, (positions, users) = corpus.sequences.pool, liked_events(corpus)
    lines = np.flatnonzero((pool.actions[positions] == PURCHASE) & (pool.times[positions] > after))
    lines = lines[np.argsort(pool.times[positions[lines]], kind="stable")[-LATEST_LINES:]]
    positions, users = positions[lines], users[lines]
    distinct, numbers = np.unique(paired(users, pool.orders[positions].view(np.uint32)), return_inverse=True)
    return _counts(numbers, pool.items[positions], (len(distinct), len(corpus.items))).sign()


def what_came_next(training: Corpus, asked: Corpus) -> Rule:
    """How often each item directly followed the user's latest one."""
    positions, users = liked_events(training)
    items, same_user = training.sequences.pool.items[positions], users[1:] == users[:-1]
    transitions = _counts(items[:-1][same_user], items[1:][same_user], (len(training.items),) * 2)

    def rule(user: int, _: Array) -> Array:
        events = asked.sequences.of(user)
        return np.ravel(transitions[events.items[events.weights > 0][-1:]].sum(axis=0))

    return rule


def own_purchases(training: Corpus) -> Rule:
    """How often the user bought each item."""

    def rule(user: int, _: Array) -> Array:
        events = training.sequences.of(user)
        return np.bincount(events.items[events.actions == PURCHASE], minlength=len(training.items))

    return rule


def same_orders(training: Corpus) -> Rule:
    """How often each item was in an order with those in the cart."""
    by_order = orders(training)
    by_item = by_order.T.tocsr()
    return lambda _, cart: np.ravel((by_item[cart] @ by_order).sum(axis=0))
