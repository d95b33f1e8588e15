"""Customers with long histories."""

import numpy as np
import pytest

from foldin.model import TermWeight
from tests.trainer.fit.shops import DAY, Trained, corpus_of, count, interactions, likes

CATEGORIES, SIZE, CUSTOMERS = 30, 20, 60
NOW = 100 * DAY


@pytest.fixture(scope="module")
def shop():
    """Each customer keeps to ten categories, and never buys from the last."""
    rng = np.random.default_rng(0)
    items = [
        {"id": f"{category}-{k}", "features": {"category": f"c{category}", "brand": f"b{rng.integers(50)}"}}
        for category in range(CATEGORIES)
        for k in range(SIZE)
    ]
    records = [
        {
            "user_id": f"u{user}",
            "item_id": f"{category}-{int(SIZE * rng.random() ** 2)}",
            "timestamp": day * DAY,
        }
        for user in range(CUSTOMERS)
        for usual in [rng.choice(CATEGORIES - (user < 20), 10, replace=False)]
        for day in range(20)
        for category in rng.choice(usual, 6, replace=False)
    ]
    return Trained(corpus=corpus_of(items, records), dim=16)


VIEWED = [f"{CATEGORIES - 1}-{k}" for k in (3, 4, 5)]


def steered(lists):
    return np.mean([count(f"{CATEGORIES - 1}-", found) > 0 for found in lists])


def test_item_ids_bring_their_category_into_a_long_historys_top_ten(shop):
    corpus, rows = shop.corpus, shop.corpus.item_rows(VIEWED)

    def top(user, session):
        query = shop.scorer.for_user(corpus, user, session)
        return shop.best(query, np.append(corpus.histories.of(user).items, rows))

    assert steered(top(user, rows[:0]) for user in range(20)) < 0.2
    assert steered(top(user, rows) for user in range(20)) >= 0.8


def test_intent_lifts_a_few_unseen_items_of_a_shared_category_and_none_for_unrelated_items(shop):
    def values(items):
        subject = shop.scorer.user_subject(shop.corpus, 0, shop.corpus.item_rows(items))
        query = shop.scorer.query(shop.corpus, subject, {"intent": TermWeight(1.0, 1.0)})
        return query.score(np.arange(len(shop.corpus.items)), bias_weight=0.0)

    shop.apply(interactions(likes(["u0"], ["1-0"]), start=NOW - DAY))
    lifted = shop.corpus.item_ids.take(np.flatnonzero(values(VIEWED) > 1))

    assert count(f"{CATEGORIES - 1}-", set(lifted) - set(VIEWED)) == len(lifted) == 4
    assert values(["2-0", "3-1", "4-2"]).max() < values(VIEWED).max() / 10


def test_views_steer_for_half_an_hour(shop):
    users = [f"u{user}" for user in range(20)]

    shop.apply(interactions(likes(users, VIEWED), start=NOW))
    assert steered(map(shop.for_user, users)) >= 0.8
    assert shop.query(0).session_length == 3

    shop.apply(interactions(likes(users, ["0-0"]), start=NOW + 3_600))
    assert shop.query(0).session_length == 1
